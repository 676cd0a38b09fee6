"""The fastest layouts of a run.

The two halves meet only in the split of the chips and, where they share them, in memory. So each
half is priced once for each split, and the trainer's layouts meet the engine's as columns.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Floats, round_up
from podwright.base.errors import InputError
from podwright.base.units import GIB
from podwright.profile.profile import Profile
from podwright.rl.job import RlJob, RlLayout, RolloutLayout
from podwright.rl.options import Placement
from podwright.rl.passes import Passes, padded_tokens, price_passes, suits_others, trainer_job
from podwright.rl.pricing import peaks_of, pools_of
from podwright.rl.rollout import Rollouts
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

    def best_of_each_split(self, staleness: int, *, must_launch: bool = True) -> list[Candidate]:
        """Fastest first, and then those that do not fit. Raises `InputError` without any."""
        found, problems = list[Candidate](), list[InputError]()
        for rollout_chips in self.splits():
            try:
                found.append(self._best(rollout_chips, staleness, must_launch))
            except InputError as error:
                problems.append(error)
        if not found:
            raise problems[0]
        return sorted(found, key=lambda each: (each.excess_bytes, each.step_s))

    def fastest(self) -> Candidate | None:
        """Of those that fit. A split whose trainer alone is too slow needs no simulation."""
        best = None
        for rollout_chips in self.splits():
            with suppress(InputError):
                within_s = best.step_s if best else math.inf
                if self._training_s(rollout_chips) < within_s:
                    found = self._best(rollout_chips, self.job.staleness, must_launch=True)
                    best = found if not found.excess_bytes and found.step_s < within_s else best
        return best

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
        least = int(round_up(job.episodes.most_tokens, _BUDGET_STEP))
        found = [least if job.stack.packs else padded_tokens(job)]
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
        held, problem = False, None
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
                problem = error
                continue
            if refusal:
                problem = InputError(f"The engine does not start: {refusal}. Change --rollout-tp.")
                continue
            held, problem = held or self.rollouts.holds(own[0], chips), None
            yield own
        if problem and (pins.rollout_tp or not degrees[1:]):
            raise problem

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
                samples = max(budget // padded_tokens(job), 1)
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

    def _training_s(self, rollout_chips: int | None) -> float:
        """The least of any layout, whether or not it fits."""
        job, where = self.job, {"idle_offload": False, "is_colocated": rollout_chips is None}
        trainers = self._trainers(pools_of(job, rollout_chips)[1], True)
        works = (work_of(job, each.passes, 0, **where) for each in trainers)
        constants = constants_for(job, self.profile)
        return min(float(np.min(phases_of(work, constants).training_s)) for work in works)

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
        for shares in engines:
            excess = np.empty((len(shares), rows))
            for place, rollout in enumerate(shares):
                server = self.rollouts.server(rollout, chips, job.staleness)
                peaks = peaks_of(memory, server, is_colocated=where["is_colocated"])
                over = np.maximum(np.max(np.broadcast_arrays(*peaks), 0) - self._usable_bytes, 0)
                lacking = self.rollouts.lacking_bytes(rollout, chips)
                excess[place] = over + lacking
            share_of, least = excess.argmin(axis=0), excess.min(axis=0)
            hopeful = least == least.min()
            generation_s: Floats = np.full(rows, np.inf)
            for place in np.unique(share_of[hopeful]) if not least.min() else ():
                time_s = self.rollouts.time_s(shares[place], chips, job.staleness)
                generation_s[hopeful & (share_of == place)] = time_s
            work = work_of(job, trainers.passes, np.minimum(generation_s, 1e12), **where)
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
            found.append(Candidate(float(step_s[row]), float(least[row]), layout))
            self.layouts_evaluated += rows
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
