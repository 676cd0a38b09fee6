"""`validate` for runs of reinforcement learning, and the fit to the published ones."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from podwright.base.columns import Floats
from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.units import GIB
from podwright.evidence.folds import fits_without, predict_unseen
from podwright.evidence.keyed import Prior
from podwright.evidence.pool import LeftOut, are_inside
from podwright.evidence.ranges import Widths, fit_widths, with_widths
from podwright.evidence.results import Refitted, Validation
from podwright.evidence.rows import Skipped
from podwright.profile.constants import Constants, packaged_constants
from podwright.profile.profile import Profile, ProfileSource, load_profile
from podwright.rl.measured.doubts import GROUPS, LONG_PHASES, RANGES, Doubts, doubts_of, ranges_for
from podwright.rl.measured.pairs import PairsRun
from podwright.rl.measured.pool import SCORED, RlPool, pool_of
from podwright.rl.measured.runs import FIGURES, RlRun, RlTable, packaged_rl_runs, read_rl_runs
from podwright.rl.pricing import Priced

LEFT_OUT = LeftOut("rl/left_out.csv", FIGURES)
_PRIOR = Prior(start=0.12, exception=0.06, noise=0.05, outlier=0.4)
_GROUP_OF = dict.fromkeys(FIGURES, "phase") | {"step_time_s": "step"}
_GROUP_OF |= {f"{name}_s": "long_phase" for name in LONG_PHASES}
# A step is the sum of its phases, so each of those weighs less.
_FIGURE_WEIGHTS = np.array([{"step_time_s": 1, "generation_s": 0.7}.get(f, 0.3) for f in FIGURES])


def validate_rl(runs: Source | RlTable | None, profile: ProfileSource | None) -> Validation:
    constants = load_profile(profile)
    table = packaged_rl_runs() if runs is None else rl_table(runs)
    pool, unpriced = pool_of(table.runs, constants)
    rows: dict[int, dict[str, Any]] = {}
    for pairs in table.pairs:
        try:
            rows[pairs.row] = _row_of_pairs(pairs, constants)
        except InputError as error:
            unpriced.append(Skipped(pairs.id, f"row {pairs.row}: {error}", pairs.row))
    skipped = sorted([*table.skipped, *unpriced], key=lambda row: row.row)
    if not (pool.runs or rows):
        raise InputError(f"No run can be predicted. The first: {skipped[0].why}")
    predicted = pool.predict(constants.rl)
    ranges = [ranges_for(run.job, constants)[0] for run in pool.runs]
    ends = np.array([[own[_GROUP_OF[figure]] for own in ranges] for figure in FIGURES])
    ratios, ends = pool.ratios(predicted), ends.reshape(*predicted.shape, 2)
    for place, (run, priced) in enumerate(zip(pool.runs, pool.priced, strict=True)):
        rows[run.row] = _row(run, priced, predicted[:, place], ends[:, place], ratios[:, place])
    count, fit_scores = len(rows) + len(skipped), _fit_scores(rows.values())
    clusters = [run.job.cluster for run in pool.runs] + [run.job.cluster for run in table.pairs]
    summary: dict[str, Any] = {
        "rows": count,
        "predicted": len(rows),
        "coverage": len(rows) / count,
        "chips": sorted({cluster.chip.key for cluster in clusters}),
        **fit_scores,
        **_all_scores(pool, ratios, ends),
    }
    if runs is None and profile is None:
        summary["series_left_out"] = fit_scores | _all_scores(pool, *LEFT_OUT.read())
    rows |= {row.row: {"id": row.id, "skipped": row.why} for row in skipped}
    notes = list(table.notes)
    if not all(run.knows_lengths for run in pool.runs):
        notes.append(
            "A row without its batch or a mean length gets only its fit and the shares of its "
            "phases. Answers then have a fifth of their limit."
        )
    if table.pairs:
        notes.append("A row of DPO gets only its fit, with every pair at the longest length.")
    return Validation(rows=[rows[row] for row in sorted(rows)], summary=summary, notes=notes)


def rl_table(runs: Source | RlTable) -> RlTable:
    return runs if isinstance(runs, RlTable) else read_rl_runs(Path(runs))


def refit(profile: Profile) -> Refitted:
    pool, skipped = pool_of(packaged_rl_runs().runs, profile)
    assert not skipped, skipped
    series, sources = np.array([run.series for run in pool.runs]), pool.sources
    fits = fits_without(lambda used: _fit(pool.of(used), profile), series)
    ratios = pool.ratios(predict_unseen(pool.predict, fits, series))
    doubts = np.array([doubts_of(run.job) for run in pool.runs], float)
    ranges, ends = packaged_constants(RANGES), np.ones((*ratios.shape, 2))
    for name in GROUPS:
        places = [place for place, figure in enumerate(FIGURES) if _GROUP_OF[figure] == name]
        tiled = np.tile(doubts, (len(places), 1)), np.tile(sources, len(places))
        widths = _for_a_new_series(fit_widths(ratios[places].ravel(), *tiled), len(fits))
        ranges = with_widths(ranges, name, Doubts._fields, widths)
        for label in fits:
            others = np.where(series == label, np.nan, ratios[places]).ravel()
            own = np.ix_(np.array(places), np.flatnonzero(series == label))
            widths = _for_a_new_series(fit_widths(others, *tiled), len(fits) - 1)
            ends[own] = widths.at(doubts[series == label])
    counts = Counter(run.job.cluster.chip.architecture for run in pool.runs)
    ranges |= {"runs": replace(ranges["runs"], by=dict(sorted(counts.items())))}
    return Refitted(_fit(pool, profile), ranges, LEFT_OUT.rows(pool.runs, ratios, ends))


def _for_a_new_series(widths: Widths, seen: int) -> Widths:
    """Runs of one series err together, and a few series understate how far the next one lies."""
    factor = (seen / (seen - 1)) ** 0.5  # Bessel's correction
    return Widths(round(widths.below * factor, 3), round(widths.above * factor, 3), widths.factors)


def _fit(pool: RlPool, profile: Profile) -> Constants:
    return pool.fit(profile.rl, _PRIOR, _FIGURE_WEIGHTS[:, None])


def _all_scores(pool: RlPool, ratios: Floats, ends: Floats) -> dict[str, Any]:
    inside = are_inside(ratios, ends)
    return {
        **pool.scores(ratios),
        **{f"{name}_inside": pool.mean(inside, name) for name in list(SCORED)[:2]},
        "by_source": pool.scores_by_source(ratios),
    }


def _fit_scores(rows: Collection[dict[str, Any]]) -> dict[str, float | None]:
    def share(outcome: str) -> float | None:
        own = (row for row in rows if row["measured"]["outcome"] == outcome)
        right = [row["predicted"]["fits"] == (outcome == "ok") for row in own]
        return float(np.mean(right)) if right else None

    return {"ran_called_fitting": share("ok"), "oom_called_not_fitting": share("oom")}


def _row(
    run: RlRun, priced: Priced, figures: Floats, ends: Floats, ratios: Floats
) -> dict[str, Any]:
    predicted: dict[str, Any] = {}
    for name, value, factors in zip(FIGURES, figures.tolist(), ends, strict=True):
        is_known = run.knows_lengths and value > 0
        predicted[name] = value if is_known else None
        predicted[f"{name}_range"] = (value * factors).tolist() if is_known else None
    rate = run.job.tokens / run.job.cluster.chips / figures[0]
    phases = priced.phases._asdict()
    errors = dict(zip(FIGURES, (1 / ratios - 1).tolist(), strict=True))
    return {
        "id": run.id,
        "source": run.source,
        "predicted": predicted
        | {
            "tokens_per_s_per_chip": float(rate) if run.knows_lengths else None,
            "tokens_per_s_per_chip_range": (rate / ends[0, ::-1]).tolist()
            if run.knows_lengths
            else None,
            "shares": {name: part_s / sum(phases.values()) for name, part_s in phases.items()},
            "peak_memory_gib": priced.peak_bytes / GIB,
            "fits": priced.fits,
        },
        "measured": run.measured | {"outcome": run.outcome},
        **{
            f"{name}_error": next((errors[f] for f in own if not np.isnan(errors[f])), None)
            for name, own in SCORED.items()
        },
    }


def _row_of_pairs(run: PairsRun, profile: Profile) -> dict[str, Any]:
    found, untimed = run.estimate(profile), dict.fromkeys((*FIGURES, "tokens_per_s_per_chip"))
    return {
        "id": run.id,
        "source": run.source,
        "predicted": untimed
        | {f"{name}_range": None for name in untimed}
        | {"shares": None, "peak_memory_gib": found.peak_memory_gib, "fits": found.fits},
        "measured": untimed | {"peak_memory_gib": None, "outcome": run.outcome},
        **{f"{name}_error": None for name in SCORED},
    }
