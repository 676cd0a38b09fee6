"""Scores of a table of training runs, and a profile fitted to one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from podwright.base.columns import Flags, Floats
from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.ranges import Range
from podwright.base.units import GIB
from podwright.evidence.calibration import changes
from podwright.evidence.folds import cross_validated
from podwright.evidence.ranges import own_range
from podwright.evidence.results import (
    Calibrated,
    Validation,
    check_enough,
    check_not_too_many,
    with_doubts,
)
from podwright.evidence.rows import Skipped
from podwright.evidence.tables import packaged_rows
from podwright.model.counts import parameters
from podwright.profile.constants import Constants
from podwright.profile.machine import UNMEASURED
from podwright.profile.profile import (
    Calibrating,
    Calibration,
    Profile,
    ProfileSource,
    load_profile,
    profile_with,
    with_values,
)
from podwright.training.measured.pool import Pool, Predictions, pool_runs
from podwright.training.measured.questions import LocalLookup
from podwright.training.measured.runs import (
    Packaged,
    RunTable,
    TrainingRecord,
    packaged_runs,
    read_runs,
)
from podwright.training.measured.scores import Measured, by_source, coverage, measured, scores
from podwright.training.measured.site import scopes_of, site_values
from podwright.training.trust import Predicted, trust_in

RULE_OF_THUMB_MFU = 0.4
Lookup = Callable[[Calibration | None], LocalLookup]


def validate_training(
    runs: Source | RunTable | None,
    packaged: Packaged,
    profile: ProfileSource | None,
    lookup: Lookup,
) -> Validation:
    constants = load_profile(profile)
    table, origin = _table(
        packaged_runs(packaged) if runs is None else runs, lookup(constants.calibration)
    )
    constants = _with_machine(table, constants.calibration)
    pool, invalid = pool_runs(table.runs, constants)
    pool, skipped = _usable(pool, table, invalid, origin)
    truth, predicted = measured(pool.runs), pool.predict(constants.training)
    time_ends, memory_ends = _range_ends(pool, constants)
    rule_s = np.array([run.question.job.peak_step_s for run in pool.runs]) / RULE_OF_THUMB_MFU
    rule = scores(truth, predicted._replace(step_time_s=rule_s))
    summary = {
        "rows": len(pool.runs) + len(skipped),
        "predicted": len(pool.runs),
        "coverage": len(pool.runs) / (len(pool.runs) + len(skipped)),
        "chips": sorted({_chip(run) for run in pool.runs}),
        **scores(truth, predicted),
        **coverage(truth, time_ends, memory_ends),
        "rule_of_thumb": {key: score for key, score in rule.items() if key.startswith("step_time")},
        "by_source": by_source(truth, predicted),
    }
    if runs is None and profile is None:
        summary["series_left_out"] = left_out_scores(packaged)
    rows = {row.row: {"id": row.id, "skipped": row.why} for row in skipped}
    rows |= _rows(pool, predicted, time_ends, memory_ends)
    return Validation(
        rows=[rows[row] for row in sorted(rows)], summary=summary, notes=_notes(table)
    )


def left_out_predictions(table: Packaged) -> tuple[Predictions, Floats, Floats]:
    """With the ends of the ranges of time and of memory, as the last refit found them."""
    rows = packaged_rows(f"{table}/left_out.csv")

    def columns(*names: str) -> Floats:
        return np.array([[row[name] for name in names] for row in rows], float)

    time, memory = (columns(f"{name}_low", f"{name}_high") for name in Predictions._fields[:2])
    return Predictions(*columns(*Predictions._fields).T), time, memory


def left_out_scores(table: Packaged) -> dict[str, Any]:
    truth, (unseen, *ends) = measured(packaged_runs(table).runs), left_out_predictions(table)
    return {
        **scores(truth, unseen),
        **coverage(truth, *ends),
        "by_source": by_source(truth, unseen),
    }


def calibrate_training(
    runs: Source | RunTable, profile: ProfileSource | None, lookup: Lookup
) -> Calibrated:
    given = load_profile(profile).calibration
    table, origin = _table(runs, lookup(given))
    base = _with_machine(table, None)
    kept = given or Calibration()
    machine = base.calibration.machine if base.calibration else kept.machine
    told = [run for run in table.runs if run.ran is not None]
    check_not_too_many(len(told), origin)
    pool, invalid = pool_runs(told, base)
    silent = [
        Skipped(run.id, f"row {run.row}: it has no measurement.", run.row)
        for run in table.runs
        if run.ran is None
    ]
    pool, skipped = _usable(pool, table, [*invalid, *silent], origin)
    count = sum(bool(run.step_time_s or run.peak_memory_gib) for run in pool.runs)
    check_enough(count, "a step_time_s or peak_memory_gib", origin, skipped)
    truth = measured(pool.runs)
    values = site_values(pool, base.training)
    before, unseen = pool.predict(base.training), _across_folds(pool, base)
    chips = sorted({_chip(run) for run in pool.runs})
    scopes = scopes_of(pool)
    result = Calibrated(
        runs=len(pool.runs),
        chips=chips,
        before=scores(truth, before),
        left_out=scores(truth, unseen),
        fitted=scores(truth, pool.predict(with_values(base.training, values))),
        changes=changes(base.training, scopes, values),
        skipped=[{"id": row.id, "skipped": row.why} for row in skipped],
        notes=[*_notes(table), *_replaced(kept, profile)],
        calibration=replace(
            kept,
            runs=len(pool.runs),
            scopes=tuple(sorted(scopes)),
            timed_chips=tuple(sorted({_chip(run) for run in pool.runs if run.step_time_s})),
            step_time_ranges=_own_ranges(pool, truth, unseen, base),
            training=values,
            machine=machine,
        ),
    )
    return with_doubts(result)


def _replaced(given: Calibration, profile: ProfileSource | None) -> Iterator[str]:
    origin = "the given profile" if isinstance(profile, Calibrating) else profile
    if given.runs:
        yield f"These runs replace the training runs of {origin}."
    if given.rl:
        yield (
            f"The reinforcement learning in {origin} is kept, but was fitted on top of its earlier "
            "training. Calibrate those runs again."
        )


def _table(runs: Source | RunTable, local: LocalLookup) -> tuple[RunTable, Source]:
    """And what messages call it."""
    if isinstance(runs, RunTable):
        return runs, "what you gave"
    return read_runs(Path(runs), local), runs


def _with_machine(table: RunTable, given: Calibration | None) -> Profile:
    """With the constants of the machine that the table's runs on `local` were read for."""
    for machine in filter(None, (run.question.machine for run in table.runs)):
        return profile_with(replace(given or Calibration(), machine=machine))
    return profile_with(given)


def _usable(
    pool: Pool | None, table: RunTable, invalid: list[Skipped], origin: Source | None
) -> tuple[Pool, list[Skipped]]:
    skipped = sorted([*table.skipped, *invalid], key=lambda row: row.row)
    if pool is None:
        raise InputError(f"No row of {origin} can be used. The first: {skipped[0].why}")
    return pool, skipped


def _range_ends(pool: Pool, profile: Profile) -> tuple[Floats, Floats]:
    """[run, 2] of step time and of peak memory, as `estimate` gives them."""
    chosen = pool.settled(profile.training)
    step_s, peak_gib, _ = chosen.predict(profile.training)
    shares, count = chosen.shares(profile.training).T.tolist(), cache(parameters)
    time_ends, memory_ends = np.zeros((2, len(pool.runs), 2))
    for row, run in enumerate(pool.runs):
        question, job = run.question, run.question.job
        found = Predicted(step_s[row], shares[row], peak_gib[row] * GIB)
        own = replace(profile, machine=question.machine)
        trust = trust_in(job, chosen.work.layouts.row(row), count(job.model), found, own)
        time_ends[row], memory_ends[row] = trust.step_time, trust.memory
    return time_ends * step_s[:, None], memory_ends * peak_gib[:, None]


def _rows(
    pool: Pool, predicted: Predictions, time_ends: Floats, memory_ends: Floats
) -> dict[int, dict[str, Any]]:
    columns = (*predicted[:2], predicted.fits, time_ends, memory_ends)
    return {
        run.row: {
            "id": run.id,
            "source": run.source,
            "predicted": {
                "step_time_s": step_s,
                "step_time_s_range": time_range,
                "peak_memory_gib": peak_gib,
                "peak_memory_gib_range": memory_range,
                "fits": fits,
            },
            "measured": {
                "step_time_s": run.step_time_s,
                "peak_memory_gib": run.peak_memory_gib,
                "fits": run.ran,
            },
            "step_time_error": run.step_time_s and step_s / run.step_time_s - 1,
            "peak_memory_error": run.peak_memory_gib and peak_gib / run.peak_memory_gib - 1,
        }
        for run, step_s, peak_gib, fits, time_range, memory_range in zip(
            pool.runs, *(column.tolist() for column in columns), strict=True
        )
    }


def _notes(table: RunTable) -> list[str]:
    machines = filter(None, (run.question.machine for run in table.runs))
    return [*table.notes, *{UNMEASURED for machine in machines if not machine.measured}]


def _chip(run: TrainingRecord) -> str:
    return run.question.job.cluster.chip.key


def _across_folds(pool: Pool, base: Profile) -> Predictions:
    def fit(used: Flags) -> Constants:
        return with_values(base.training, site_values(pool.of(used), base.training))

    return Predictions(*cross_validated(fit, pool.predict, len(pool.runs)))


def _own_ranges(
    pool: Pool, truth: Measured, unseen: Predictions, base: Profile
) -> dict[str, Range]:
    ratios = truth.step_time_s / unseen.step_time_s
    usual = _range_ends(pool, base)[0] / pool.predict(base.training).step_time_s[:, None]
    timed = ~np.isnan(ratios)
    return {
        group: own_range(ratios[own], tuple(np.median(usual[own], axis=0).tolist()))
        for group in np.unique(truth.group[timed]).tolist()
        for own in [timed & (truth.group == group)]
    }
