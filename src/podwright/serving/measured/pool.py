"""Many serving benchmarks as columns, so that a fit prices them all at once.

Under these loads the order of steps does not depend on how long they take. So the scheduler runs
once, and each figure is a weighted sum of step times.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from podwright.base.columns import Flags, Floats, Ints
from podwright.profile.constants import Constants
from podwright.profile.profile import Profile
from podwright.profile.serving import ServingConstants
from podwright.serving.cost.charges import ACCOUNTS
from podwright.serving.cost.memory import memory_of
from podwright.serving.cost.step import (
    Host,
    Step,
    Tables,
    constant_keys,
    front_end_s,
    host_of,
    with_host_s,
)
from podwright.serving.cost.work import Work, derive_work
from podwright.serving.measured.runs import Benchmark
from podwright.serving.replica import Replica
from podwright.serving.simulation.requests import LENGTH_SPREAD, all_at_once, varied
from podwright.serving.simulation.rules import rules_for
from podwright.serving.simulation.scheduler import Served, serve

ROUNDS = 10  # requests for each user of a closed loop, as InferenceX sends
WAVES = 3  # full batches, where all requests are queued at once
_BINS_AN_OCTAVE = 4  # steps this alike are priced as their mean
_STATIC_UTILIZATION = 0.98  # a batch that ran at once had all the memory it could get


@dataclass(frozen=True, kw_only=True)
class Traced:
    """One benchmark's kinds of step."""

    accounts: Floats  # [kind, account]
    sequences: Floats
    has_prompts: Floats
    weights: Floats  # [figure, kind]: in the seconds for a token, in the mean TTFT and TPOT
    host: Host
    keys: tuple[str, ...]
    front_end_tokens: int  # 0 where the benchmark calls the engine directly
    fits: bool


@dataclass(frozen=True, kw_only=True)
class ServingPool:
    traced: tuple[Traced, ...]
    run_of_kind: Ints
    accounts: Floats  # [account, kind]
    sequences: Floats
    has_prompts: Floats
    weights: Floats
    host: Host  # of columns
    keys: tuple[tuple[str, ...], ...]  # the distinct ones
    keys_of_run: Ints
    front_end_tokens: Floats

    @property
    def fits(self) -> Flags:
        return np.array([run.fits for run in self.traced])

    def predict(self, table: Constants) -> Floats:
        """[figure, run]: output tokens a second, TTFT and TPOT in ms; NaN where there is none."""
        values = {
            field.name: np.array([table[field.name].value_for(*keys) for keys in self.keys])
            for field in fields(ServingConstants)
        }
        by_run, by_kind = (
            ServingConstants(**{name: column[rows] for name, column in values.items()})
            for rows in (self.keys_of_run, self.keys_of_run[self.run_of_kind])
        )
        chip_s = sum(
            amounts * getattr(by_kind, account)
            for account, amounts in zip(ACCOUNTS, self.accounts, strict=True)
        )
        step_s = with_host_s(chip_s, self.sequences, self.has_prompts, self.host, by_kind)
        token_s, ttft_s, tpot_s = (np.bincount(self.run_of_kind, w * step_s) for w in self.weights)
        outside_s = (self.front_end_tokens > 0) * front_end_s(self.front_end_tokens, by_run)
        ttft_ms = (ttft_s + outside_s) * 1e3
        return np.stack([1 / token_s, ttft_ms, np.where(tpot_s > 0, tpot_s * 1e3, np.nan)])


def pool_benchmarks(benchmarks: Sequence[Benchmark], profile: Profile) -> ServingPool:
    works: dict[Replica, Work] = {}
    traced = []
    for benchmark in benchmarks:
        alike = replace(benchmark.replica, max_batch=1)
        if alike not in works:
            works[alike] = derive_work(alike, profile)
        traced.append(_trace(benchmark, works[alike], profile))
    run_of_kind = np.repeat(np.arange(len(traced)), [len(run.sequences) for run in traced])
    keys = tuple(dict.fromkeys(run.keys for run in traced))
    return ServingPool(
        traced=tuple(traced),
        run_of_kind=run_of_kind,
        accounts=np.concatenate([run.accounts for run in traced]).T.copy(),
        sequences=np.concatenate([run.sequences for run in traced]),
        has_prompts=np.concatenate([run.has_prompts for run in traced]),
        weights=np.concatenate([run.weights for run in traced], axis=1),
        host=Host(*np.array([run.host for run in traced], float)[run_of_kind].T),
        keys=keys,
        keys_of_run=np.array([keys.index(run.keys) for run in traced]),
        front_end_tokens=np.array([run.front_end_tokens for run in traced], float),
    )


def _trace(benchmark: Benchmark, work: Work, profile: Profile) -> Traced:
    served, schedulers, fits = _served(benchmark, profile)
    columns = np.array([stretch.step[:5] for stretch in served.stretches], float)  # no images
    counts = np.array([stretch.steps for stretch in served.stretches])
    weights = _weights(served, schedulers) * counts
    if benchmark.load == "batch":  # the last of a pipeline's turns starts this much of a step late
        pp = benchmark.replica.layout.pp
        weights[0, 0] *= 1 + (min(benchmark.concurrency or 1, pp) - 1) / pp / counts[0]
    bins = np.round(np.log2(1 + columns) * _BINS_AN_OCTAVE)
    kind = np.unique(bins, axis=0, return_inverse=True)[1].ravel()
    means = np.stack([np.bincount(kind, c * counts) for c in columns.T]) / np.bincount(kind, counts)
    steps = [Step(round(d), c, round(n), round(t), p) for d, c, n, t, p in means.T.tolist()]
    tables = Tables(benchmark.replica, work)
    return Traced(
        accounts=np.array([tables.amount(step) for step in steps]),
        sequences=means[0] + means[2],
        has_prompts=(means[2] > 0) * 1.0,
        weights=np.stack([np.bincount(kind, figure) for figure in weights]),
        host=host_of(benchmark.replica, work),
        keys=constant_keys(benchmark.replica),
        front_end_tokens=benchmark.input_tokens * (benchmark.load == "concurrency"),
        fits=fits,
    )


def _served(benchmark: Benchmark, profile: Profile) -> tuple[Served, float, bool]:
    """One scheduler's share in steps of a second, how many such shares there are, and the fit."""
    replica, users = benchmark.replica, benchmark.concurrency
    if benchmark.load == "batch":
        replica = replace(replica, memory_utilization=_STATIC_UTILIZATION)
    cache, length = (
        memory_of(replica, profile).cache,
        benchmark.input_tokens + benchmark.output_tokens,
    )
    rules = rules_for(replica, cache)
    if not (fits := cache.requests(length) > 0):  # it ran, so its time is still worth predicting
        room = rules.max_batch * cache.request_blocks(length)
        rules = replace(rules, cache=replace(cache, blocks=room))
    schedulers: float = replica.cluster.chips // replica.layout.stage_chips
    if users is None or benchmark.load == "max":
        own, count = None, WAVES * max(min(rules.max_batch, rules.cache.requests(length)), 1)
    else:
        own = int(-(-users // schedulers))
        schedulers, count = users / own, own * (ROUNDS if benchmark.load == "concurrency" else 1)
    if benchmark.load == "batch":
        rules = replace(rules, mixes_prefill=False)
    requests = all_at_once(count, benchmark.input_tokens, benchmark.output_tokens)
    if benchmark.load == "concurrency":
        outputs = varied(benchmark.output_tokens, count, LENGTH_SPREAD, np.random.default_rng(0))
        requests = replace(requests, output_tokens=outputs, users=own)
    served = serve(requests, rules, lambda _: 1, logged=True)
    if benchmark.load == "batch":  # a static batch gives its first tokens together
        decoding_s = (s.end_s - s.steps for s in served.stretches if s.step.decodes)
        first_token_s = np.maximum(served.first_token_s, next(decoding_s, 0))
        served = replace(served, first_token_s=first_token_s)
    return served, schedulers, fits


def _weights(served: Served, schedulers: float) -> Floats:
    """[figure, stretch]: what a second of one of its steps adds to each."""
    ends = np.array([0, *(stretch.end_s for stretch in served.stretches)])
    count, outputs = len(served.requests), served.requests.output_tokens

    def under_way(start_s: Floats, end_s: Floats, weights: Floats) -> Floats:
        first, last = (np.searchsorted(ends, time_s - 0.5) for time_s in (start_s, end_s))
        changes = np.bincount(first, weights, len(ends)) - np.bincount(last, weights, len(ends))
        return np.cumsum(changes)[:-1] / count

    return np.stack(
        [
            np.full(len(ends) - 1, 1 / (outputs.sum() * schedulers)),
            under_way(served.requests.arrival_s, served.first_token_s, np.ones(count)),
            under_way(served.first_token_s, served.finish_s, 1 / np.maximum(outputs - 1, 1)),
        ]
    )
