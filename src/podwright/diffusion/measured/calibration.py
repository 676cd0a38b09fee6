"""`calibrate` for runs that generate images or clips."""

from dataclasses import replace
from pathlib import Path

from podwright.base.files import Source
from podwright.diffusion.measured.pool import LATENCY, STEP, pool_of
from podwright.diffusion.measured.runs import DiffusionRun, Generation, read_diffusion_runs
from podwright.evidence.pool import SiteFit
from podwright.evidence.results import Calibrated, check_enough, check_not_too_many, with_doubts
from podwright.evidence.rows import Skipped
from podwright.profile.constants import packaged_constants
from podwright.profile.profile import (
    Calibration,
    DiffusionCalibration,
    ProfileSource,
    load_profile,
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
    site = SiteFit(pool, defaults, _SPREAD_OF_BOUNDS, _NOISE)
    own = DiffusionCalibration(
        runs=len(pool.runs),
        scopes=tuple(sorted(site.scopes)),
        constants=site.values,
        latency_range=site.range_of([LATENCY, STEP]),
    )
    replaced = f"These runs replace those of generation in {profile}."
    notes = [*table.notes, *([replaced] if given.diffusion else [])]
    chips = {run.question.job.cluster.chip.key for run in pool.runs}
    return with_doubts(site.result(replace(given, diffusion=own), chips, skipped, notes))


def _is_used(run: DiffusionRun) -> bool:
    return isinstance(run.question, Generation) and any(run.measured.values())
