"""Many runs as columns, so that a fit prices them all at once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import get_args

import numpy as np

from podwright.base.columns import Flags, Floats
from podwright.base.errors import InputError
from podwright.base.units import GIB
from podwright.diffusion.measured.runs import MEASURED, DiffusionRun, Generation
from podwright.diffusion.pricing import constant_keys, price_memory, price_time
from podwright.diffusion.search import Replica, best_replica, layouts_of
from podwright.diffusion.work import Work
from podwright.evidence.pool import RunPool
from podwright.evidence.ranges import mean_over_sources
from podwright.evidence.results import Scores
from podwright.evidence.rows import Skipped
from podwright.model.counts import forward_flops, training_flops
from podwright.profile.constants import Constants
from podwright.profile.diffusion import DiffusionConstants, Split
from podwright.profile.profile import Profile
from podwright.training.estimate import Estimate, estimates
from podwright.training.measured.questions import MEMORY_KINDS
from podwright.training.search.ranking import complete

LATENCY, STEP, RATE, PEAK = range(len(MEASURED))
SCORED = {"latency": LATENCY, "diffusion_step": STEP, "rate": RATE, "peak_memory": PEAK}


class DiffusionPool(RunPool[DiffusionRun, Replica | Estimate]):
    """Training has its own constants, so its runs are priced once."""

    @cached_property
    def generates(self) -> Flags:
        return np.array([isinstance(each, Replica) for each in self.priced])

    def keys_of_runs(self) -> list[tuple[str, ...]]:
        """Of those that generate."""
        return [constant_keys(each.job) for each in self._replicas]

    @cached_property
    def measured(self) -> Floats:
        """[figure, run], with NaN for what is unknown."""
        return np.array([list(run.measured.values()) for run in self.runs], float).T

    def predict(self, table: Constants) -> Floats:
        """[figure, run], as a table defines them."""
        figures = self._of_training.copy()
        if self._replicas:
            work, constants = (
                self._work,
                DiffusionConstants(**self.columns(table, DiffusionConstants)),
            )
            time, memory = price_time(work, constants), price_memory(work, constants)
            kinds = [MEMORY_KINDS.index(r.memory_kind) for r in compress(self.runs, self.generates)]
            peak = _of_kind(kinds, memory.total, memory.runtime, memory.allocator) / GIB
            for place, row in (
                (LATENCY, time.total),
                (STEP, time.denoising / work.steps),
                (PEAK, peak),
            ):
                figures[place, self.generates] = row
        figures[RATE] = self._chip_tflop / figures[STEP]
        return figures

    def scores(self, ratios: Floats) -> Scores:
        return {
            f"{name}_error": mean_over_sources(np.abs(1 / ratios[place] - 1), self.sources)
            for name, place in SCORED.items()
        }

    @cached_property
    def _replicas(self) -> list[Replica]:
        return [each for each in self.priced if isinstance(each, Replica)]

    @cached_property
    def _work(self) -> Work:
        return Work(*np.hstack([np.array(each.work) for each in self._replicas]))

    @cached_property
    def _of_training(self) -> Floats:
        figures = np.full((len(MEASURED), len(self.runs)), np.nan)
        for place, (run, each) in enumerate(zip(self.runs, self.priced, strict=True)):
            if isinstance(each, Estimate):
                beside = (np.array(each.memory_gib[name]) for name in ("runtime", "allocator"))
                kind = MEMORY_KINDS.index(run.memory_kind)
                figures[STEP, place] = each.step_time_s
                figures[PEAK, place] = _of_kind(kind, np.array(each.peak_memory_gib), *beside)
        return figures

    @cached_property
    def _chip_tflop(self) -> Floats:
        """In a step."""

        def of(each: Replica | Estimate) -> float:
            if isinstance(each, Estimate):
                job = each.job
                return job.batch * training_flops(job.model, job.seq_len, job.lora) / each.chips
            passes = each.job.batch * each.job.passes
            return passes * forward_flops(each.job.model, 1) / each.layout.chips

        return np.array([of(each) / 1e12 for each in self.priced])


def pool_of(runs: Sequence[DiffusionRun], profile: Profile) -> tuple[DiffusionPool, list[Skipped]]:
    return DiffusionPool.pricing(runs, lambda run: _as_run(run, profile))


def _as_run(run: DiffusionRun, profile: Profile) -> Replica | Estimate:
    """What a row leaves open takes the fastest value that fits."""
    asked = run.question
    if not isinstance(asked, Generation):
        found = estimates(*complete(asked.job, asked.pins, profile), None, profile)[0]
        if found.fits or not asked.may_cache:
            return found
        cached = replace(asked.job, encodes=False)
        return estimates(*complete(cached, asked.pins, profile), None, profile)[0]
    spaces = (
        list(layouts_of(asked.job, asked.chips, splits, asked.pins))
        for splits in (asked.job.splits, get_args(Split))
    )
    if not (layouts := next(filter(None, spaces), None)):
        raise InputError(f"its degrees cannot make up the {asked.chips} chips of a replica.")
    return best_replica(asked.job, layouts, profile)


def _of_kind(kind: int | list[int], device: Floats, runtime: Floats, allocator: Floats) -> Floats:
    return np.asarray(np.choose(kind, [device - runtime - allocator, device - runtime, device]))
