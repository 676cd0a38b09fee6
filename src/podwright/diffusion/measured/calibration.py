"""`calibrate` for runs that generate images or clips."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from podwright.base.columns import Floats
from podwright.base.files import Source
from podwright.diffusion.measured.pool import LATENCY, STEP, DiffusionPool, pool_of
from podwright.diffusion.measured.runs import DiffusionRun, Generation, read_diffusion_runs
from podwright.diffusion.measured.validation import scores
from podwright.evidence.calibration import Values, changes, most_probable
from podwright.evidence.folds import cross_validated
from podwright.evidence.results import Calibrated, check_enough, check_not_too_many, with_doubts
from podwright.evidence.rows import Skipped
from podwright.profile.constants import Constants, packaged_constants
from podwright.profile.profile import (
    Calibration,
    DiffusionCalibration,
    ProfileSource,
    load_profile,
    with_values,
)

# A site's value is expected within this share of the span of a constant's bounds, in logarithms.
_SPREAD_OF_BOUNDS = 0.15
_NOISE = 0.04  # of a figure's logarithm, between runs of one site


def calibrate_diffusion(runs: Source, profile: ProfileSource | None) -> Calibrated:
    base, table = load_profile(profile), read_diffusion_runs(Path(runs))
    defaults, given = packaged_constants("diffusion"), base.calibration or Calibration()
    check_not_too_many(len(table.runs), runs)
    pool, unpriced = pool_of(list(filter(_is_used, table.runs)), base)
    unused = (
        Skipped(run.id, f"row {run.row}: it is no measured run of generation.", run.row)
        for run in table.runs
        if not _is_used(run)
    )
    skipped = sorted([*table.skipped, *unpriced, *unused], key=lambda row: row.row)
    check_enough(len(pool.runs), "a measurement of generation", runs, skipped)
    values = _site_values(pool, defaults)
    unseen = pool.measured / cross_validated(
        lambda used: with_values(defaults, _site_values(pool.of(used), defaults)),
        pool.predict,
        len(pool.runs),
    )
    scopes, times = {keys[0]: keys for keys in pool.keys[0]}, unseen[[LATENCY, STEP]]
    low, high = np.nanquantile(times, (0.1, 0.9)) if np.isfinite(times).any() else (1, 1)
    own = DiffusionCalibration(
        runs=len(pool.runs),
        scopes=tuple(sorted(scopes)),
        constants=values,
        latency_range=(round(min(float(low), 1), 3), round(max(float(high), 1), 3)),
    )
    replaced = f"These runs replace those of generation in {profile}."
    result = Calibrated(
        runs=len(pool.runs),
        chips=sorted({run.question.job.cluster.chip.key for run in pool.runs}),
        before=scores(pool, pool.measured / pool.predict(defaults)),
        left_out=scores(pool, unseen),
        fitted=scores(pool, pool.measured / pool.predict(with_values(defaults, values))),
        changes=changes(defaults, scopes, values),
        skipped=[{"id": row.id, "skipped": row.why} for row in skipped],
        notes=[*table.notes, *([replaced] if given.diffusion else [])],
        calibration=replace(given, diffusion=own),
    )
    return with_doubts(result)


def _is_used(run: DiffusionRun) -> bool:
    return isinstance(run.question, Generation) and any(run.measured.values())


def _site_values(pool: DiffusionPool, defaults: Constants) -> Values:
    counted = ~np.isnan(pool.measured)

    def errors(table: Constants) -> Floats:
        return np.asarray(np.log(pool.predict(table) / pool.measured) / _NOISE)[counted]

    spreads = {
        name: _SPREAD_OF_BOUNDS * float(np.log(each.bounds[1] / each.bounds[0]))
        for name, each in defaults.items()
        if each.bounds
    }
    keys = pool.keys[0], np.broadcast_to(pool.keys[1], counted.shape)[counted]
    return most_probable(defaults, errors, keys, [spreads])
