"""The fastest layouts of a run.

The two halves meet only in the split of the chips and, where they share them, in memory. So each
half is priced once for each split, and the trainer's layouts meet the engine's as columns.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from podwright.base.columns import round_up
from podwright.base.errors import InputError
from podwright.base.units import GIB
from podwright.profile.profile import Profile
from podwright.rl.job import RlJob, RlLayout, RolloutLayout
from podwright.rl.options import Placement
from podwright.rl.passes import Passes, price_passes, row_tokens, suits_others, trainer_job
from podwright.rl.pricing import host_bytes_of, node_chips_of, peaks_of, pools_of
from podwright.rl.rollout import Generation, Rollouts
from podwright.rl.step import constants_for, memory_of, phases_of, work_of
from podwright.training.job import Job
from podwright.training.layout import Layouts
from podwright.training.layout import Pins as TrainerPins
from podwright.training.search.ranking import NEAR_TIE
from podwright.training.search.space import NoLayoutError, enumerate_layouts

# A colocated engine leaves a fifth, as frameworks advise: what the trainer frees is not all usable.
COLOCATED_SHARES, OWN_SHARE = (0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2), 0.85
MOST_SPLITS = 8
ROLLOUT_TPS = (1, 2, 4, 8, 16, 32, 64)
_AMPLE_TOKENS, _BUDGET_STEP = 16384, 1024  # a micro-batch that long keeps any chip busy
_PAST_BEST = 1.02
_ENDLESS = 1e12  # stands for the generation of a layout that does not fit


@dataclass(frozen=True, kw_only=True)
class Pins:
    placement: Placement | None = None
    rollout_chips: int | None = None
    rollout_tp: int | None = None
    rollout_ep: int = 1
    memory_share: float | None = None
    trainer: TrainerPins = field(default_factory=dict)
    micro_tokens: int | None = None
    idle_offload: bool | None = None
    steps_on_host: bool = False


class Candidate(NamedTuple):
    step_s: float
    excess_bytes: float  # beyond what a chip may hold; 0 if it fits
    layout: RlLayout
    rollout_s: float


class _Trainers(NamedTuple):
    micro_tokens: int
    layouts: Layouts
    passes: Passes


class Search:
    """`staleness` may differ from the job's, so that one search also prices running ahead."""

    def __init__(
        self,
        job: RlJob,
        pins: Pins,
        profile: Profile,
        margin: float,
        rollouts: Rollouts | None = None,
    ) -> None:
        self.job, self.pins, self.profile = job, pins, profile
        self.rollouts, self.layouts_evaluated = rollouts or Rollouts(job, profile), 0
        self._usable_bytes = (job.cluster.chip.memory_gib or 0) * GIB * (1 - margin)
        self._trainers = cache(self._price_trainers)

    def best_splits(
        self, staleness: int, count: int = 1, *, must_launch: bool = True, apart: bool = False
    ) -> list[Candidate]:
        """The best layout of up to so many: fastest first, and then those that do not fit.

        Raises `InputError` without any. A split that cannot be among them is not simulated.
        """
        found, problems = list[Candidate](), list[InputError]()
        splits = [each for each in self.splits() if each or not apart]
        # Even splits come first, since they are usually best, and so rule out the others.
        half = self.job.cluster.chips / 2
        for chips in sorted(splits, key=lambda each: abs(each - half) if each else -1):
            fitting = [each for each in found if not each.excess_bytes]
            try:
                if len(fitting) < count or (
                    self._least_s(chips, staleness, fitting, must_launch)
                    < fitting[count - 1].step_s
                ):
                    found.append(self._best(chips, staleness, must_launch))
            except InputError as error:
                problems.append(error)
            found.sort(key=lambda each: (each.excess_bytes, each.step_s))
        if not found and not apart:
            raise problems[0]
        return found[:count]

    def fastest(self) -> Candidate | None:
        """Of those that start and fit."""
        try:
            [found] = self.best_splits(self.job.staleness)
        except InputError:
            return None
        return None if found.excess_bytes else found

    def splits(self) -> list[int | None]:
        """The chips that only generate. Pools take whole nodes."""
        cluster, pins = self.job.cluster, self.pins
        if pins.rollout_chips or pins.placement == "colocated":
            return [pins.rollout_chips]
        unit = cluster.chips_per_node if cluster.chips > cluster.chips_per_node else 1
        units = cluster.chips // unit
        parts = {round(units * n / MOST_SPLITS) for n in range(1, MOST_SPLITS)} - {0, units}
        separate = [unit * part for part in sorted(parts)]
        return [*([None] if pins.placement is None else []), *separate]

    def budgets(self) -> list[int]:
        """Of a micro-batch's tokens. The least holds the longest sample."""
        if self.pins.micro_tokens:
            return [self.pins.micro_tokens]
        job = self.job
        found = [int(round_up(row_tokens(job), _BUDGET_STEP if job.stack.packs else 1))]
        while found[-1] < _AMPLE_TOKENS:
            found.append(2 * found[-1])
        return found

    def offloads(self, *, is_colocated: bool) -> list[bool]:
        if not (is_colocated and self.job.cluster.chip.host_gb_per_s):
            return [False]
        if self.pins.idle_offload is not None:
            return [self.pins.idle_offload]
        ways = {"never": [False], "optional": [False, True], "always": [True]}
        return ways[self.job.stack.idle_offload]

    def engines(self, chips: int, *, is_colocated: bool) -> Iterator[list[RolloutLayout]]:
        """For each degree that starts, its shares of the memory, largest first."""
        pins, domain = self.pins, self.job.cluster.fast_domain
        shares = COLOCATED_SHARES if is_colocated else (OWN_SHARE,)
        degrees = [tp for tp in ROLLOUT_TPS if not chips % max(tp, pins.rollout_ep)]
        held, starts, problems = False, False, list[InputError]()
        for tp in [pins.rollout_tp] if pins.rollout_tp else degrees:
            if held and tp > domain:  # across nodes only where nothing less holds a sample
                return
            own = [
                RolloutLayout(tp=tp, ep=pins.rollout_ep, memory_share=share)
                for share in ([pins.memory_share] if pins.memory_share else shares)
            ]
            try:
                refusal = self.rollouts.server(own[0], chips).refusal
            except InputError as error:
                problems.append(error)
                continue
            if refusal:
                problems.append(
                    InputError(f"The engine does not start: {refusal}. Change --rollout-tp.")
                )
                continue
            held, starts = held or self.rollouts.holds(own[0], chips), True
            yield own
        if problems and not starts:
            raise problems[0]

    def _price_trainers(self, chips: int, must_launch: bool) -> list[_Trainers]:
        job, found = self.job, []
        pins = {"micro_batch": 1, "vpp": 1, **self.pins.trainer}
        for budget in self.budgets():
            policy = trainer_job(job, chips, budget, steps_on_host=self.pins.steps_on_host)
            layouts = _layouts(job, policy, pins, must_launch=must_launch)
            keep = suits_others(job, policy, layouts)
            # Frameworks turn sequence parallelism on with tp.
            usual = (layouts.sequence_parallel == 1) | (layouts.tp == 1)
            keep &= usual if (keep & usual).any() else True
            if not job.stack.packs:
                samples = max(budget // row_tokens(job), 1)
                keep &= (job.minibatch // layouts.dp % samples == 0) | (not must_launch)
            if keep.any():
                layouts = layouts.take(keep)
                passes = price_passes(job, policy, layouts, self.profile)
                found.append(_Trainers(budget, layouts, passes))
        if not found:
            raise InputError(
                f"No layout of {chips} chips suits the policy, its critic and its reward model, "
                "and divides the mini-batch. Change --minibatch, or the layout."
            )
        return found

    def _least_s(
        self, rollout_chips: int | None, staleness: int, known: list[Candidate], must_launch: bool
    ) -> float:
        """No trainer beats its fastest layout, and no pool generates faster than a multiple."""
        job, where = self.job, {"idle_offload": False, "is_colocated": rollout_chips is None}
        trainers = self._trainers(pools_of(job, rollout_chips)[1], must_launch)
        works = (work_of(job, each.passes, Generation(0, 0, 0), **where) for each in trainers)
        phases = [phases_of(work, constants_for(job, self.profile)) for work in works]
        training_s = min(float(np.min(each.training_s)) for each in phases)
        pools = ((each.layout.rollout_chips, each.rollout_s) for each in known)
        larger_s = (
            s for chips, s in pools if chips and rollout_chips and not chips % rollout_chips
        )
        halves_s = training_s, max(larger_s, default=0)
        return (max(halves_s) if staleness else sum(halves_s)) + float(phases[0].sync)

    def _best(self, rollout_chips: int | None, staleness: int, must_launch: bool) -> Candidate:
        is_colocated = rollout_chips is None
        job = replace(self.job, staleness=0 if is_colocated else staleness)
        generating, training = pools_of(job, rollout_chips)
        engines = list(self.engines(generating, is_colocated=is_colocated))
        if not engines:
            raise InputError(f"No replica of the engine divides {generating} chips. Change --on.")
        found = [
            self._with_engines(job, trainers, engines, rollout_chips, idle_offload=offload)
            for trainers in self._trainers(training, must_launch)
            for offload in self.offloads(is_colocated=is_colocated)
        ]
        best = min(found, key=lambda each: (each.excess_bytes, each.step_s))
        # Of nearly equal ones the first is plainest: the smallest micro-batch, and no offload.
        near = (each for each in found if each.excess_bytes == best.excess_bytes)
        return next(each for each in near if each.step_s <= best.step_s * (1 + NEAR_TIE))

    def _with_engines(
        self,
        job: RlJob,
        trainers: _Trainers,
        engines: list[list[RolloutLayout]],
        rollout_chips: int | None,
        *,
        idle_offload: bool,
    ) -> Candidate:
        """Each of the trainer's layouts gives each degree of the engine the most that it can."""
        chips, constants = pools_of(job, rollout_chips)[0], constants_for(job, self.profile)
        where = {"idle_offload": idle_offload, "is_colocated": rollout_chips is None}
        memory = memory_of(job, trainers.passes, constants, **where)
        rows, found = len(trainers.layouts), list[Candidate]()
        host_room_bytes = job.host_capacity_bytes / node_chips_of(job, rollout_chips)
        for shares in engines:
            excess = np.empty((len(shares), rows))
            for place, rollout in enumerate(shares):
                server = self.rollouts.server(rollout, chips, job.staleness)
                peaks = peaks_of(memory, server, is_colocated=where["is_colocated"])
                over = np.maximum(np.max(np.broadcast_arrays(*peaks), 0) - self._usable_bytes, 0)
                on_host = np.maximum(host_bytes_of(memory, server) - host_room_bytes, 0)
                excess[place] = over + on_host + self.rollouts.lacking_bytes(rollout, chips)
            share_of, least = excess.argmin(axis=0), excess.min(axis=0)
            hopeful = least == least.min()
            generations = np.full((rows, len(Generation._fields)), _ENDLESS)
            for place in np.unique(share_of[hopeful]) if not least.min() else ():
                generation = self.rollouts.generation(shares[place], chips, job.staleness)
                generations[hopeful & (share_of == place)] = generation
            work = work_of(job, trainers.passes, Generation(*generations.T), **where)
            phases = phases_of(work, constants)
            step_s = np.where(hopeful, phases.step_s(work.runs_ahead), np.inf)
            # Where the other pool sets the pace, the faster trainer has more to spare.
            row = int(np.lexsort((np.asarray(phases.training_s), step_s.round(6)))[0])
            layout = RlLayout(
                rollout_chips=rollout_chips,
                rollout=shares[share_of[row]],
                trainer=trainers.layouts.row(row),
                micro_tokens=trainers.micro_tokens,
                idle_offload=idle_offload,
                steps_on_host=self.pins.steps_on_host,
            )
            rollout_s = float(np.asarray(phases.rollout_s)[row])
            found.append(Candidate(float(step_s[row]), float(least[row]), layout, rollout_s))
            self.layouts_evaluated += rows
            # A wider replica gains cache and a shorter tail, and loses in traffic. Once that has
            # come to cost more than it gains, it goes on so.
            if any(not e.excess_bytes and e.step_s * _PAST_BEST < found[-1].step_s for e in found):
                break
        return min(found, key=lambda each: (each.excess_bytes, each.step_s))


def _layouts(job: RlJob, policy: Job, pins: TrainerPins, *, must_launch: bool) -> Layouts:
    chips, cure = policy.cluster.chips, "Change that, or give another --trainer or --stack."
    if job.trainer == "fsdp":  # which messages would name after the stack that it is like
        policy = replace(policy, stack=replace(policy.stack, name=f"{job.stack.name}-fsdp"))
    try:
        return enumerate_layouts(policy, pins, (), must_launch=must_launch, cure=cure)
    except NoLayoutError:
        ranks, rest = divmod(
            chips, math.prod(int(pins.get(name, 1)) for name in ("tp", "cp", "pp"))
        )
        if rest or not job.minibatch % ranks:
            raise
    raise InputError(
        f"The trainer's {ranks} ranks cannot share a mini-batch of {job.minibatch:,} evenly. "
        "Change --minibatch, --prompts or --rollout-chips."
    )
