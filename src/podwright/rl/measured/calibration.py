"""`calibrate` for runs of reinforcement learning."""

from dataclasses import replace

import numpy as np

from podwright.base.files import Source
from podwright.evidence.pool import SiteFit
from podwright.evidence.results import Calibrated, check_enough, check_not_too_many, with_doubts
from podwright.evidence.rows import Skipped
from podwright.profile.constants import packaged_constants
from podwright.profile.profile import (
    Calibration,
    ProfileSource,
    RlCalibration,
    load_profile,
)
from podwright.rl.measured.pool import pool_of
from podwright.rl.measured.runs import FIGURES, RlRun, RlTable
from podwright.rl.measured.validation import rl_table

# A site's value is expected within this share of the span of a constant's bounds, in logarithms.
# For generation that is 30%, about the error on a series that the fit has not seen.
_SPREAD_OF_BOUNDS = 0.25
# Of a figure's logarithm, between runs of one site. A phase errs more than the sum of them.
_NOISE = np.array([0.06 if name == "step_time_s" else 0.12 for name in FIGURES])
_JUDGED = ("rl_step_error", "generation_error")


def calibrate_rl(runs: Source | RlTable, profile: ProfileSource | None) -> Calibrated:
    """On top of the profile's training and serving, since a step is made of those."""
    base, table, defaults = load_profile(profile), rl_table(runs), packaged_constants("rl")
    origin, given = "what was given" if table is runs else runs, base.calibration or Calibration()
    check_not_too_many(len(table.runs), origin)
    pool, unpriced = pool_of(list(filter(_is_timed, table.runs)), base)
    silent = (
        Skipped(run.id, f"row {run.row}: it lacks a time or a mean length.", run.row)
        for run in table.runs
        if not _is_timed(run)
    )
    of_dpo = (Skipped(run.id, f"row {run.row}: DPO is not timed.", run.row) for run in table.pairs)
    skipped = sorted([*table.skipped, *unpriced, *silent, *of_dpo], key=lambda row: row.row)
    check_enough(len(pool.runs), "a time and a mean length", origin, skipped)
    site = SiteFit(pool, defaults, _SPREAD_OF_BOUNDS, _NOISE[:, None])
    own = RlCalibration(
        runs=len(pool.runs),
        scopes=tuple(sorted(site.scopes)),
        constants=site.values,
        step_time_range=site.range_of([FIGURES.index("step_time_s")]),
    )
    replaced = f"These runs replace those of reinforcement learning in {profile}."
    notes = [*table.notes, *([replaced] if given.rl else [])]
    chips = {run.job.cluster.chip.key for run in pool.runs}
    result = site.result(replace(given, rl=own), chips, skipped, notes)
    # The short phases err by half on the published runs too, so they raise no doubt.
    before, left_out = (
        {key: by[key] for key in _JUDGED} for by in (result.before, result.left_out)
    )
    return replace(
        result, notes=with_doubts(replace(result, before=before, left_out=left_out)).notes
    )


def _is_timed(run: RlRun) -> bool:
    return run.knows_lengths and any(run.measured[name] for name in FIGURES)
