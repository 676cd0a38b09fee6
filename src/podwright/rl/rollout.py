"""A step's generation, played by serving's scheduler on the replica that ends last."""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Column
from podwright.base.errors import InputError
from podwright.profile.profile import Profile
from podwright.profile.serving import find_serving_stack, serving_stack_of_year
from podwright.rl.episodes import Episodes
from podwright.rl.job import RlJob, RolloutLayout
from podwright.serving.search.space import Pins, Setup, Site, leanest, servers_on
from podwright.serving.simulation.requests import Requests
from podwright.serving.simulation.scheduler import serve
from podwright.serving.simulation.server import Server, server_of

_MOST_SIMULATED = 4096  # requests of a replica. Each further one adds what the last ones did
_MID_YEAR = 6


class Generation(NamedTuple):
    """A step's, on the replica that ends last."""

    engine_s: Column
    graphed_s: Column  # the same, if the engine had CUDA graphs
    output_tokens: Column  # that pass through one scheduler


class Rollouts:
    """Keeps each layout's steps and each simulation, for a search that asks again."""

    def __init__(self, job: RlJob, profile: Profile) -> None:
        engine = find_serving_stack(job.engine)
        if job.stack.year < engine.year:
            engine = serving_stack_of_year(job.engine, job.stack.year, _MID_YEAR)
        self._job = job
        self._setup = Setup(
            model=replace(job.model, context_length=job.episodes.most_tokens),
            stack=engine,
            profile=profile,
            precision=job.rollout_precision,
            cuda_graphs=job.cuda_graphs,
        )
        self._split, self._sized = cache(self._server), cache(self._with_share)
        self._simulated_s, self._graphed = cache(self._simulate_s), cache(self._with_graphs)

    def server(self, layout: RolloutLayout, chips: int, staleness: int = 0) -> Server:
        """One replica of a pool of so many chips. Raises `InputError` if it cannot be split so."""
        if chips % (size := max(layout.tp, layout.ep)):
            raise InputError(
                f"A replica of the engine has {size} chips, which does not divide the {chips} that "
                "generate. Change --rollout-tp."
            )
        return self._sized(layout, self._samples(layout, chips) * (staleness or 1))

    def holds(self, layout: RolloutLayout, chips: int) -> bool:
        return self.server(layout, chips).longest_request >= self._job.episodes.most_tokens

    def lacking_bytes(self, layout: RolloutLayout, chips: int) -> float:
        """Of a chip, for the weights and the longest sample's cache."""
        if self.holds(layout, chips):
            return 0
        memory = self.server(layout, chips).memory
        return max(memory.token_bytes * self._job.episodes.most_tokens - memory.cache_bytes, 1)

    def is_roomy(self, layout: RolloutLayout, chips: int) -> bool:
        """The weights leave a third of the engine's share."""
        memory = self.server(layout, chips).memory
        return self.holds(layout, chips) and memory.cache_bytes > memory.usable_bytes / 3

    def time_s(self, layout: RolloutLayout, chips: int, staleness: int = 0) -> float:
        """With several steps' samples under way at once, they share one tail."""
        steps = staleness or 1
        return self._time_s(layout, chips, steps) / steps

    def generation(self, layout: RolloutLayout, chips: int, staleness: int = 0) -> Generation:
        job, steps = self._job, staleness or 1
        return Generation(
            engine_s=self.time_s(layout, chips, staleness),
            graphed_s=self._time_s(layout, chips, steps, graphed=True) / steps,
            output_tokens=job.samples * job.episodes.output_tokens * layout.tp / chips,
        )

    def tail_s(self, layout: RolloutLayout, chips: int, staleness: int = 0) -> float:
        """What the step takes beyond a further one that could start as its places come free."""
        steps = staleness or 1
        # Two further steps, since a single one's time depends on where its longest answers fall.
        further_s = (
            self._time_s(layout, chips, steps + 2) - self._time_s(layout, chips, steps)
        ) / 2
        return max(self.time_s(layout, chips, staleness) - further_s, 0)

    def _samples(self, layout: RolloutLayout, chips: int) -> int:
        return math.ceil(self._job.samples * max(layout.tp, layout.ep) / chips)

    def _time_s(
        self, layout: RolloutLayout, chips: int, steps: int, *, graphed: bool = False
    ) -> float:
        count = self._samples(layout, chips) * steps
        server = self._sized(layout, count)
        if not self.holds(layout, chips):  # a run that ran all the same, or a pinned layout
            tokens = server.limits.batch * self._job.episodes.most_tokens
            server = replace(server, replica=replace(server.replica, cache_tokens=tokens))
        most = max(_MOST_SIMULATED // self._job.episodes.turns, 2 * server.rules.max_batch)
        timed = (
            self._graphed(layout.tp, layout.ep) if graphed else self._split(layout.tp, layout.ep)
        )
        if count <= most:
            return self._simulated_s(server, timed, count)
        half_s, whole_s = (self._simulated_s(server, timed, part) for part in (most // 2, most))
        return whole_s + (whole_s - half_s) * (count - most) / (most - most // 2)

    def _simulate_s(self, server: Server, timed: Server, count: int) -> float:
        """`server` has the limits and the cache, and `timed` the times of the steps."""
        job = self._job
        requests = requests_of(job.episodes, count, job.group, job.samples)
        return float(serve(requests, server.rules, timed.step_s).finish_s.max())

    def _server(self, tp: int, ep: int) -> Server:
        site = Site(cluster=self._job.cluster, chips=None, pins=Pins(tp=tp, ep=ep, pp=1))
        return servers_on(site, self._setup)[0]

    def _with_graphs(self, tp: int, ep: int) -> Server:
        server = self._split(tp, ep)
        if server.replica.cuda_graphs:
            return server
        return server_of(replace(server.replica, cuda_graphs=True), server.profile)

    def _with_share(self, layout: RolloutLayout, count: int) -> Server:
        server = self._split(layout.tp, layout.ep)
        batch = min(self._job.max_batch or server.limits.batch, 1 << (count - 1).bit_length())
        replica = replace(server.replica, memory_utilization=layout.memory_share, max_batch=batch)
        server = replace(server, replica=replica)
        is_cramped = server.longest_request < self._job.episodes.most_tokens
        return leanest(server, Pins()) if is_cramped else server


def generating_part(job: RlJob) -> Hashable:
    """Jobs that agree in this can share their `Rollouts`."""
    engine = job.engine, job.stack.year, job.rollout_precision, job.cuda_graphs, job.max_batch
    return job.model, job.cluster, job.episodes, job.prompts, job.group, engine


def requests_of(episodes: Episodes, count: int, group: int, among: int) -> Requests:
    """All are sent at once, and a group shares its prompt. Later turns follow their tools."""
    outputs, turns = episodes.outputs(count, max(among, count)), episodes.turns
    # The longest is equally likely anywhere in the queue, and so stands in its middle.
    order = np.insert(np.random.default_rng(0).permutation(count - 1), count // 2, count - 1)
    written = np.round(outputs[order] * np.arange(turns + 1)[:, None] / turns).astype(np.int64)
    read = episodes.input_tokens + episodes.tool_tokens * np.arange(turns)[:, None]
    names = [(-1 - sample // group, sample) for sample in range(count)]
    return Requests(
        arrival_s=np.zeros(count * turns),
        input_tokens=(read + written[:-1]).ravel(),
        output_tokens=np.maximum(np.diff(written, axis=0), 1).ravel(),
        users=count if turns > 1 else None,
        chained=turns > 1,
        turn_s=episodes.tool_s,
        prefixes=tuple(names * turns) if group > 1 or turns > 1 else None,
        common_tokens=episodes.input_tokens,
        prefix_piece_tokens=2**40,
        continues=turns > 1,
    )
