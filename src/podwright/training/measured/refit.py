"""The constants and ranges of training, from the published runs, and how they do on unseen ones."""

from collections.abc import Iterable, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Floats
from podwright.evidence.folds import fits_without, predict_unseen
from podwright.evidence.ranges import fit_widths, unseen_ends, with_widths
from podwright.model.counts import active_parameters, parameters
from podwright.profile.constants import Constants
from podwright.profile.profile import Profile
from podwright.training.measured.doubts import DOUBTS, job_doubts, memory_doubts
from podwright.training.measured.fit import fit_runs
from podwright.training.measured.pool import Pool, Predictions
from podwright.training.measured.runs import TrainingRecord, run_group, series_of_sources
from podwright.training.measured.scores import measured

# Below serving's, as most doubts here are shares that seldom come near 1.
_RIDGES = {"step_time": 0.2, "peak_memory": 0.35}
_SETTLINGS = 2  # of the rows' empty cells, each followed by a fit

Rows = dict[str, dict[str, object]]  # by a run's id


class Refitted(NamedTuple):
    constants: Constants
    ranges: Constants
    fits: Mapping[str, Constants]  # without each series
    left_out: Rows  # each run's figures and ranges under those
    timed: Rows  # the index of those that have a step time


def refit(pool: Pool, profile: Profile) -> Refitted:
    """Pre-training and fine-tuning together, as they share most constants and some series."""
    truth, constants = measured(pool.runs), profile.training
    series = np.array(list(map(series_of_sources().get, truth.source)))
    for _ in range(_SETTLINGS):
        constants = fit_runs(pool, constants)
    settled = pool.settled(constants)
    fits = fits_without(lambda used: fit_runs(settled.of(used), constants), series)

    def priced(table: Constants) -> Floats:
        chosen = pool.settled(table)
        return np.vstack([chosen.predict(table), chosen.shares(table)])

    step_s, peak_gib, fill, *shares = predict_unseen(priced, fits, series)
    unseen, jobs = Predictions(step_s, peak_gib, fill), [run.question.job for run in pool.runs]
    others = {name: _timed_chips(compress(pool.runs, series != name)) for name in fits}
    doubts = {
        "step_time": np.c_[
            [job_doubts(job, others[name]) for job, name in zip(jobs, series, strict=True)],
            np.transpose(shares),
        ],
        "peak_memory": np.array(list(map(memory_doubts, jobs, peak_gib)), float),
    }
    ratios = truth.step_time_s / step_s, truth.peak_memory_gib / peak_gib
    ranges, ends = profile.ranges, []
    # The times of a source's runs with and without experts err apart, and are scored apart.
    peer_groups = np.char.add(truth.source, truth.group), truth.source
    for figure, own, peers in zip(DOUBTS, ratios, peer_groups, strict=True):
        held, ridge = doubts[figure], _RIDGES[figure]
        widths = fit_widths(own, held, peers, ridge)
        ranges = with_widths(ranges, figure, DOUBTS[figure], widths)
        ends.append(unseen_ends(own, held, peers, series, ridge))
    return Refitted(
        constants, ranges, fits, _left_out(pool, unseen, *ends), _index(settled, step_s)
    )


def _timed_chips(runs: Iterable[TrainingRecord]) -> set[str]:
    return {run.question.job.cluster.chip.key for run in runs if run.step_time_s}


def _left_out(pool: Pool, unseen: Predictions, time_ends: Floats, memory_ends: Floats) -> Rows:
    columns = unseen._asdict()
    for name, ends in (("step_time_s", time_ends), ("peak_memory_gib", memory_ends)):
        columns[f"{name}_low"], columns[f"{name}_high"] = columns[name] * ends.T
    return {
        run.id: {"id": run.id} | {name: f"{column[row]:.5g}" for name, column in columns.items()}
        for row, run in enumerate(pool.runs)
    }


def _index(settled: Pool, unseen_s: Floats) -> Rows:
    def entry(run: TrainingRecord, row: int, step_s: float) -> dict[str, object]:
        job, layout = run.question.job, settled.work.layouts.row(row)
        # A schedule that was only the fastest guess at an empty cell is no evidence.
        is_known = "schedule" in run.question.pins or layout.schedule in ("1f1b", "interleaved")
        return {
            "id": run.id,
            "source": run.source,
            "group": run_group(job),
            "model": job.model.name,
            "family": job.model.family,
            "parameters": parameters(job.model),
            "active_parameters": active_parameters(job.model),
            "chip": job.cluster.chip.key,
            "architecture": job.cluster.chip.architecture,
            "chips": job.cluster.chips,
            "seq_len": job.seq_len,
            "precision": job.precision,
            "stack": job.stack,
            "schedule": layout.schedule if layout.pp > 1 and is_known else "",
            "offload": "+".join(job.offload),
            "zero": layout.zero,
            "step_time_s": step_s,
            "mfu": round(job.peak_step_s / step_s, 3),
            "error": round(unseen_s[row] / step_s - 1, 3),
        }

    return {
        run.id: entry(run, row, run.step_time_s)
        for row, run in enumerate(settled.runs)
        if run.step_time_s
    }
