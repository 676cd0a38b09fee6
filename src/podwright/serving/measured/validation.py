"""`validate` and `calibrate`, for a table of serving runs."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.evidence.rows import Skipped
from podwright.profile.profile import (
    Calibration,
    ServingCalibration,
    default_profile,
    load_profile,
    with_values,
)
from podwright.serving.measured import calibration as site
from podwright.serving.measured.fit import (
    SCORED,
    errors_by_source,
    predict_unseen_serving,
    serving_scores,
    serving_truth,
)
from podwright.serving.measured.pool import pool_benchmarks
from podwright.serving.measured.runs import (
    FIGURES,
    ServingRun,
    packaged_serving_runs,
    read_serving_runs,
)
from podwright.training.measured.calibration import changes
from podwright.training.measured.left_out import left_out_fits
from podwright.training.measured.validated import (
    Calibrated,
    Validation,
    check_enough,
    check_not_too_many,
    with_doubts,
)


def validate_serving(runs: Source | None, profile: Source | None) -> Validation:
    constants = load_profile(profile)
    table = packaged_serving_runs() if runs is None else read_serving_runs(Path(runs))
    if not table.runs:
        raise InputError(f"No row of {runs} can be used. The first: {table.skipped[0].why}")
    pool = pool_benchmarks([run.benchmark for run in table.runs], constants)
    truth, predicted = serving_truth(table.runs), pool.predict(constants.serving)
    count = len(table.runs) + len(table.skipped)
    summary: dict[str, Any] = {
        "rows": count,
        "predicted": len(table.runs),
        "coverage": len(table.runs) / count,
        "chips": _chips(table.runs),
        **serving_scores(truth, predicted),
        "by_source": errors_by_source(truth, predicted),
    }
    if runs is None and profile is None:
        unseen = predict_unseen_serving(pool, truth, left_out_fits("source", "serving"))
        summary["source_left_out"] = serving_scores(truth, unseen)
    rows = {row.row: {"id": row.id, "skipped": row.why} for row in table.skipped} | {
        run.row: _row(run, figures, fits)
        for run, figures, fits in zip(
            table.runs, predicted.T.tolist(), pool.fits.tolist(), strict=True
        )
    }
    notes = list(table.notes)
    if not pool.fits.all():
        notes.append("A row that does not fit is priced as if its cache had no limit.")
    if constants.calibration and not constants.calibration.serving:
        notes.append("The profile holds no serving runs.")
    return Validation(rows=[rows[row] for row in sorted(rows)], summary=summary, notes=notes)


def calibrate_serving(path: Source, profile: Source | None) -> Calibrated:
    given, table = load_profile(profile).calibration or Calibration(), read_serving_runs(Path(path))
    runs = tuple(run for run in table.runs if any(run.measured))
    silent = (
        Skipped(run.id, f"row {run.row}: it has no measurement.", run.row)
        for run in table.runs
        if not any(run.measured)
    )
    skipped = sorted([*table.skipped, *silent], key=lambda row: row.row)
    check_not_too_many(len(runs), path)
    check_enough(len(runs), "an output_tokens_per_s, ttft_ms or tpot_ms", path, skipped)

    base, everywhere = default_profile(), np.ones(len(runs), bool)
    pool, truth = pool_benchmarks([run.benchmark for run in runs], base), serving_truth(runs)
    defaults, scopes = base.serving, site.scopes_of(pool, everywhere)
    values = site.calibrated_values(pool, truth, defaults, everywhere)
    unseen = site.predict_left_out(pool, truth, defaults)
    serving = ServingCalibration(
        runs=len(runs),
        scopes=tuple(sorted(scopes)),
        constants=values,
        ranges=site.own_ranges(truth, unseen, defaults),
    )
    replaced = [f"These runs replace the serving runs of {profile}."] if given.serving else []
    result = Calibrated(
        runs=len(runs),
        chips=_chips(runs),
        before=serving_scores(truth, pool.predict(defaults)),
        left_out=serving_scores(truth, unseen),
        fitted=serving_scores(truth, pool.predict(with_values(defaults, values))),
        changes=changes(defaults, scopes, values),
        skipped=[{"id": row.id, "skipped": row.why} for row in skipped],
        notes=[*table.notes, *replaced],
        _calibration=replace(given, serving=serving),
    )
    return with_doubts(result)


def _row(run: ServingRun, figures: list[float], fits: bool) -> dict[str, Any]:
    predicted = [None if math.isnan(value) else value for value in figures]
    return {
        "id": run.id,
        "source": run.source,
        "predicted": dict(zip(FIGURES, predicted, strict=True)) | {"fits": fits},
        "measured": dict(zip(FIGURES, run.measured, strict=True)),
        **{
            f"{name}_error": ours and theirs and ours / theirs - 1
            for name, ours, theirs in zip(SCORED, predicted, run.measured, strict=True)
        },
    }


def _chips(runs: tuple[ServingRun, ...]) -> list[str]:
    return sorted({run.benchmark.replica.cluster.chip.key for run in runs})
