"""Many runs as columns, so that a fit prices them all at once."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from podwright.base.columns import Floats, round_up
from podwright.evidence.pool import RunPool
from podwright.evidence.ranges import mean_over_sources
from podwright.evidence.results import Scores
from podwright.evidence.rows import Skipped
from podwright.profile.constants import Constants
from podwright.profile.profile import Profile
from podwright.profile.rl import RlConstants
from podwright.rl.measured.runs import FIGURES, RlRun
from podwright.rl.passes import micro_tokens_of
from podwright.rl.pricing import Priced, price
from podwright.rl.rollout import Rollouts, generating_part
from podwright.rl.search import ROLLOUT_TPS, Search
from podwright.rl.step import Work, constant_keys, phases_of

SCORED = {
    "rl_step": ("step_time_s",),
    "generation": ("generation_s",),
    "logprob": ("logprob_s", "ref_logprob_s", "all_logprob_s"),
    "update": ("update_s", "critic_update_s"),
    "sync": ("sync_s",),
}


class RlPool(RunPool[RlRun, Priced]):
    def keys_of_runs(self) -> list[tuple[str, ...]]:
        return [constant_keys(run.job) for run in self.runs]

    @cached_property
    def measured(self) -> Floats:
        """[figure, run], with NaN for what is unknown or tells nothing."""
        return np.array([_scored(run) for run in self.runs], float).reshape(-1, len(FIGURES)).T

    @cached_property
    def _work(self) -> Work:
        return Work(*np.array([each.work for each in self.priced]).reshape(-1, len(Work._fields)).T)

    def predict(self, table: Constants) -> Floats:
        """[figure, run], as a table defines them."""
        phases = phases_of(self._work, RlConstants(**self.columns(table, RlConstants)))
        figures = {
            "step_time_s": phases.step_s(self._work.runs_ahead),
            "generation_s": phases.generation,
            "sync_s": phases.sync,
            "logprob_s": phases.logprobs,
            "ref_logprob_s": phases.reference,
            "all_logprob_s": phases.logprobs + phases.reference,
            "value_s": phases.values,
            "update_s": phases.update + phases.offload,  # whose timer has the offloading
            "critic_update_s": phases.critic_update,
        }
        return np.array([figures[name] for name in FIGURES])

    def comparable(self, predicted: Floats) -> Floats:
        """Where a row has no time for the weights, its generation includes them."""
        generation, sync = map(FIGURES.index, ("generation_s", "sync_s"))
        joined = np.where(predicted > 0, predicted, np.nan)
        joined[generation] += predicted[sync] * np.isnan(self.measured[sync])
        return joined

    def scores(self, ratios: Floats) -> Scores:
        return {f"{name}_error": self.mean(np.abs(1 / ratios - 1), name) for name in SCORED}

    def mean(self, values: Floats, score: str) -> float | None:
        own = values[list(map(FIGURES.index, SCORED[score]))]
        return mean_over_sources(own.ravel(), np.tile(self.sources, len(own)))


def pool_of(runs: Sequence[RlRun], profile: Profile) -> tuple[RlPool, list[Skipped]]:
    shared = dict[Hashable, Rollouts]()

    def priced(run: RlRun) -> Priced:
        rollouts = shared.setdefault(generating_part(run.job), Rollouts(run.job, profile))
        return as_run(run, profile, rollouts)

    return RlPool.pricing(runs, priced)


def as_run(run: RlRun, profile: Profile, rollouts: Rollouts | None = None) -> Priced:
    """What a row leaves open takes its framework's default, or else the best value."""
    job, pins = run.job, run.pins
    usual = replace(pins, memory_share=pins.memory_share or job.stack.memory_share)
    degrees = (tp for tp in ROLLOUT_TPS if tp >= job.stack.rollout_tp)
    search = Search(job, usual, profile, 0, rollouts)
    if not pins.rollout_tp and (pins.rollout_chips or pins.placement != "separate"):
        chips = pins.rollout_chips or job.cluster.chips
        engines = [each[0] for each in search.engines(chips, is_colocated=False)]
        roomy = [each.tp for each in engines if search.rollouts.is_roomy(each, chips)]
        tp = next((tp for tp in degrees if tp in roomy), engines[-1].tp if engines else None)
        search.pins = replace(usual, rollout_tp=tp)
    layout = search.best_splits(job.staleness, must_launch=False)[0].layout
    found = price(job, layout, profile, search.rollouts)
    # A budget that a rank's whole share of an update does not fill is never reached.
    share = micro_tokens_of(job, math.ceil(job.minibatch / layout.trainer.dp))[1]
    split = layout.trainer.tp * (2 * layout.trainer.cp if layout.trainer.cp > 1 else 1)
    tokens = min(run.worst_micro_tokens or layout.micro_tokens, share)
    fullest = replace(layout, micro_tokens=int(round_up(tokens, split)))
    if not pins.memory_share and not layout.rollout_chips:  # whoever ran it chose one that fits
        search.pins = replace(search.pins, memory_share=None)
        fitting = search.best_splits(job.staleness, must_launch=False)[0].layout
        fullest = replace(fullest, rollout=fitting.rollout)
    if fullest == layout:
        return found
    worst = price(job, fullest, profile, search.rollouts)
    return replace(found, peaks=worst.peaks, holds=worst.holds, host_bytes=worst.host_bytes)


def _scored(run: RlRun) -> list[float | None]:
    circular = {"update_s"} if run.length_is_from_update else set()
    known = set(FIGURES) - circular if run.knows_lengths else set()
    return [run.measured[name] if name in known else None for name in FIGURES]
