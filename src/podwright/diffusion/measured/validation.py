"""`validate` for runs of diffusion models, and the fit to the published ones."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from podwright.base.columns import Flags, Floats
from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.ranges import factors_of
from podwright.diffusion.measured.doubts import RANGES, Doubts, doubts_of, trust_in
from podwright.diffusion.measured.pool import (
    LATENCY,
    PEAK,
    SCORED,
    STEP,
    DiffusionPool,
    pool_of,
)
from podwright.diffusion.measured.runs import (
    MEASURED,
    DiffusionRun,
    packaged_diffusion_runs,
    read_diffusion_runs,
)
from podwright.diffusion.search import Replica
from podwright.evidence.folds import fits_without, predict_unseen
from podwright.evidence.keyed import Prior
from podwright.evidence.pool import LeftOut, are_inside
from podwright.evidence.ranges import Widths, fit_widths, mean_over_sources, with_widths
from podwright.evidence.results import Refitted, Validation
from podwright.profile.constants import packaged_constants
from podwright.profile.profile import Profile, ProfileSource, load_profile
from podwright.training.estimate import Estimate

LEFT_OUT = LeftOut("diffusion/left_out.csv", MEASURED)
_PRIOR = Prior(start=0.15, exception=0.08, noise=0.05, outlier=0.3)
_RIDGE = 0.2  # there are few sources to show a doubt
_RANGED = {"time": [LATENCY, STEP], "memory": [PEAK]}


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
        summary["series_left_out"] = _all_scores(pool, *LEFT_OUT.read())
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
    series, sources = np.array([run.series for run in pool.runs]), pool.sources
    fits = fits_without(
        lambda used: pool.of(used & pool.generates).fit(profile.diffusion, _PRIOR), series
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
    constants = pool.of(pool.generates).fit(profile.diffusion, _PRIOR)
    return Refitted(constants, ranges, LEFT_OUT.rows(pool.runs, ratios, ends))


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
    inside, sources = are_inside(ratios, ends), pool.sources

    def called(outcome: str) -> float | None:
        pairs = zip(pool.runs, pool.priced, strict=True)
        right = [each.fits == (outcome == "ok") for run, each in pairs if run.outcome == outcome]
        return float(np.mean(right)) if right else None

    return {
        **pool.scores(ratios),
        "latency_inside": mean_over_sources(inside[LATENCY], sources),
        "peak_memory_inside": mean_over_sources(inside[PEAK], sources),
        "ran_called_fitting": called("ok"),
        "oom_called_not_fitting": called("oom"),
        "by_source": pool.scores_by_source(ratios),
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
        **{f"{name}_error": known(1 / ratios[place] - 1) for name, place in SCORED.items()},
    }
