"""`validate` for runs of diffusion models, and the fit to the published ones."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from podwright.base.columns import Flags, Floats
from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.ranges import factors_of
from podwright.diffusion.measured.doubts import RANGES, Doubts, doubts_of, trust_in
from podwright.diffusion.measured.pool import LATENCY, PEAK, RATE, STEP, DiffusionPool, pool_of
from podwright.diffusion.measured.runs import (
    MEASURED,
    DiffusionRun,
    packaged_diffusion_runs,
    read_diffusion_runs,
)
from podwright.diffusion.search import Replica
from podwright.evidence.folds import fits_without, predict_unseen
from podwright.evidence.keyed import Prior, fit_keyed, source_weights
from podwright.evidence.ranges import Widths, fit_widths, mean_over_sources, with_widths
from podwright.evidence.results import Validation
from podwright.evidence.tables import packaged_rows
from podwright.profile.constants import Constants, packaged_constants
from podwright.profile.profile import Profile, ProfileSource, load_profile
from podwright.training.estimate import Estimate

LEFT_OUT = "diffusion/left_out.csv"
_PRIOR = Prior(start=0.15, exception=0.08, noise=0.05, outlier=0.3)
_RIDGE = 0.2  # there are few sources to show a doubt
_SCORED = {"latency": LATENCY, "diffusion_step": STEP, "rate": RATE, "peak_memory": PEAK}
_RANGED = {"time": [LATENCY, STEP], "memory": [PEAK]}


class Refitted(NamedTuple):
    constants: Constants
    ranges: Constants
    left_out: list[dict[str, object]]  # each run's figures and ranges, fitted without its series


def validate_diffusion(runs: Source | None, profile: ProfileSource | None) -> Validation:
    constants = load_profile(profile)
    table = packaged_diffusion_runs() if runs is None else read_diffusion_runs(Path(runs))
    pool, unpriced = pool_of(table.runs, constants)
    skipped = sorted([*table.skipped, *unpriced], key=lambda row: row.row)
    if not pool.runs:
        raise InputError(f"No run can be predicted. The first: {skipped[0].why}")
    predicted, ends = pool.predict(constants.diffusion), _ends(pool, constants)
    ratios, count = pool.measured / predicted, len(pool.runs) + len(skipped)
    summary: dict[str, Any] = {
        "rows": count,
        "predicted": len(pool.runs),
        "coverage": len(pool.runs) / count,
        "chips": sorted({run.question.job.cluster.chip.key for run in pool.runs}),
        **_all_scores(pool, ratios, ends),
    }
    if runs is None and profile is None:
        summary["series_left_out"] = _all_scores(pool, *_left_out())
    rows = {row.row: {"id": row.id, "skipped": row.why} for row in skipped}
    for place, (run, priced) in enumerate(zip(pool.runs, pool.priced, strict=True)):
        rows[run.row] = _row(
            run, priced.fits, predicted[:, place], ends[:, place], ratios[:, place]
        )
    return Validation(
        rows=[rows[row] for row in sorted(rows)], summary=summary, notes=list(table.notes)
    )


def refit(profile: Profile) -> Refitted:
    """Only runs of generation are fitted. Those of training keep training's constants."""
    pool, skipped = pool_of(packaged_diffusion_runs().runs, profile)
    assert not skipped, skipped
    series, sources = np.array([run.series for run in pool.runs]), _sources(pool)
    fits = fits_without(
        lambda used: _fit(pool.of(used & pool.generates), profile.diffusion), series
    )
    ratios = pool.measured / predict_unseen(pool.predict, fits, series)
    doubts = np.zeros((len(pool.runs), len(Doubts._fields)))
    replicas = [each for each in pool.priced if isinstance(each, Replica)]
    doubts[pool.generates] = [doubts_of(each) for each in replicas]
    ranges, ends = packaged_constants(RANGES), _ends(pool, profile)

    def widths(name: str, used: Flags) -> Widths:
        own = np.where(used & pool.generates, ratios[_RANGED[name]], np.nan)
        if name == "memory":  # too few sources report it to tell one tail from the other
            own = np.concatenate([own, 1 / own])
        tiled = np.tile(doubts, (len(own), 1)), np.tile(sources, len(own))
        return fit_widths(own.ravel(), *tiled, _RIDGE)

    for name, places in _RANGED.items():
        ranges = with_widths(ranges, name, Doubts._fields, widths(name, pool.generates))
        for label in fits:
            own = np.flatnonzero((series == label) & pool.generates)
            ends[np.ix_(np.array(places), own)] = widths(name, series != label).at(doubts[own])
    counts = Counter(each.job.cluster.chip.architecture for each in replicas)
    ranges |= {"runs": replace(ranges["runs"], by=dict(sorted(counts.items())))}
    values = np.concatenate([ratios[..., None], ends], axis=2).swapaxes(0, 1)
    left_out: list[dict[str, object]] = [
        dict[str, object](id=run.id)
        | {name: f"{n:.4g}" for name, n in zip(_columns(), own.flat, strict=True)}
        for run, own in zip(pool.runs, values, strict=True)
    ]
    return Refitted(_fit(pool.of(pool.generates), profile.diffusion), ranges, left_out)


def scores(pool: DiffusionPool, ratios: Floats, used: Flags | None = None) -> dict[str, Any]:
    """`ratios` are [figure, run], of measured over predicted."""
    errors = np.abs(1 / ratios - 1) * np.where(True if used is None else used, 1, np.nan)
    return {
        f"{name}_error": mean_over_sources(errors[place], _sources(pool))
        for name, place in _SCORED.items()
    }


def _fit(pool: DiffusionPool, constants: Constants) -> Constants:
    """From each constant's start, so that no series leaves a trace in a fit without it."""
    start = {
        name: replace(each, value=each.start, by=dict.fromkeys(each.by, each.start) | each.starts)
        for name, each in constants.items()
        if each.start
    }
    counted = ~np.isnan(pool.measured)
    weights = np.stack([source_weights(_sources(pool), row) for row in counted])

    def errors(table: Constants) -> Floats:
        return np.asarray(np.log(pool.predict(table) / pool.measured))[counted]

    keys = pool.keys[0], np.broadcast_to(pool.keys[1], counted.shape)[counted]
    return fit_keyed(constants | start, errors, weights[counted], keys, _PRIOR)


def _ends(pool: DiffusionPool, profile: Profile) -> Floats:
    """[figure, run, 2]: as factors on a prediction."""

    def of(each: Replica | Estimate) -> list[tuple[float, float]]:
        if isinstance(each, Replica):
            time, memory, _ = trust_in(each, profile)
        else:
            time = factors_of(each.step_time_s, each.step_time_s_range)
            memory = factors_of(each.peak_memory_gib, each.peak_memory_gib_range)
        return [time, time, (1 / time[1], 1 / time[0]), memory]

    return np.array([of(each) for each in pool.priced]).swapaxes(0, 1)


def _all_scores(pool: DiffusionPool, ratios: Floats, ends: Floats) -> dict[str, Any]:
    inside = np.where(np.isnan(ratios), np.nan, (ends[..., 0] <= ratios) & (ratios <= ends[..., 1]))
    sources = _sources(pool)

    def called(outcome: str) -> float | None:
        pairs = zip(pool.runs, pool.priced, strict=True)
        right = [each.fits == (outcome == "ok") for run, each in pairs if run.outcome == outcome]
        return float(np.mean(right)) if right else None

    return {
        **scores(pool, ratios),
        "latency_inside": mean_over_sources(inside[LATENCY], sources),
        "peak_memory_inside": mean_over_sources(inside[PEAK], sources),
        "ran_called_fitting": called("ok"),
        "oom_called_not_fitting": called("oom"),
        "by_source": {
            source: {"rows": int((sources == source).sum())}
            | scores(pool, ratios, sources == source)
            for source in dict.fromkeys(sources.tolist())
        },
    }


def _row(
    run: DiffusionRun, fits: bool, figures: Floats, ends: Floats, ratios: Floats
) -> dict[str, Any]:
    def known(value: float) -> float | None:
        return None if np.isnan(value) else float(value)

    predicted: dict[str, Any] = {}
    for name, value, factors in zip(MEASURED, figures, ends, strict=True):
        predicted[name] = known(value)
        predicted[f"{name}_range"] = known(value) and (value * factors).tolist()
    return {
        "id": run.id,
        "source": run.source,
        "predicted": predicted | {"fits": fits},
        "measured": run.measured | {"outcome": run.outcome},
        **{f"{name}_error": known(1 / ratios[place] - 1) for name, place in _SCORED.items()},
    }


def _sources(pool: DiffusionPool) -> Any:
    return np.array([run.source for run in pool.runs])


def _columns() -> list[str]:
    return [f"{figure}_{part}" for figure in MEASURED for part in ("ratio", "low", "high")]


def _left_out() -> tuple[Floats, Floats]:
    """As the last refit found them."""
    rows = [[row[name] for name in _columns()] for row in packaged_rows(LEFT_OUT)]
    values = np.array(rows, float).reshape(len(rows), len(MEASURED), 3).swapaxes(0, 1)
    return values[..., 0], values[..., 1:]
