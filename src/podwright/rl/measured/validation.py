"""`validate` for runs of reinforcement learning, and the fit to the published ones."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from podwright.base.columns import Flags, Floats
from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.units import GIB
from podwright.evidence.folds import fits_without, predict_unseen
from podwright.evidence.keyed import Prior, fit_keyed, source_weights
from podwright.evidence.ranges import Widths, fit_widths, mean_over_sources, with_widths
from podwright.evidence.results import Validation
from podwright.evidence.rows import Skipped
from podwright.evidence.tables import packaged_rows
from podwright.profile.constants import Constants, packaged_constants
from podwright.profile.profile import Profile, ProfileSource, load_profile
from podwright.rl.measured.doubts import GROUPS, LONG_PHASES, RANGES, Doubts, doubts_of, ranges_for
from podwright.rl.measured.pairs import PairsRun
from podwright.rl.measured.pool import RlPool, pool_of
from podwright.rl.measured.runs import FIGURES, RlRun, RlTable, packaged_rl_runs, read_rl_runs
from podwright.rl.pricing import Priced

LEFT_OUT = "rl/left_out.csv"
_PRIOR = Prior(start=0.12, exception=0.06, noise=0.05, outlier=0.4)
_SCORED = {
    "rl_step": ("step_time_s",),
    "generation": ("generation_s",),
    "logprob": ("logprob_s", "ref_logprob_s", "all_logprob_s"),
    "update": ("update_s", "critic_update_s"),
    "sync": ("sync_s",),
}
_GROUP_OF = dict.fromkeys(FIGURES, "phase") | {"step_time_s": "step"}
_GROUP_OF |= {f"{name}_s": "long_phase" for name in LONG_PHASES}
# A step is the sum of its phases, so each of those weighs less.
_FIGURE_WEIGHTS = np.array([{"step_time_s": 1, "generation_s": 0.7}.get(f, 0.3) for f in FIGURES])


class Refitted(NamedTuple):
    constants: Constants
    ranges: Constants
    left_out: list[dict[str, object]]  # each run's figures and ranges, fitted without its series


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
    ratios, ends = pool.measured / pool.comparable(predicted), ends.reshape(*predicted.shape, 2)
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
        summary["series_left_out"] = fit_scores | _all_scores(pool, *_left_out())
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
    series, sources = np.array([run.series for run in pool.runs]), _sources(pool)
    fits = fits_without(lambda used: fit_rl(pool.of(used), profile.rl), series)
    ratios = pool.measured / pool.comparable(predict_unseen(pool.predict, fits, series))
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
    values = np.concatenate([ratios[..., None], ends], axis=2).swapaxes(0, 1)
    left_out: list[dict[str, object]] = [
        dict[str, object](id=run.id)
        | {name: f"{n:.4g}" for name, n in zip(_columns(), own.flat, strict=True)}
        for run, own in zip(pool.runs, values, strict=True)
    ]
    return Refitted(fit_rl(pool, profile.rl), ranges, left_out)


def _for_a_new_series(widths: Widths, seen: int) -> Widths:
    """Runs of one series err together, and a few series understate how far the next one lies."""
    factor = (seen / (seen - 1)) ** 0.5  # Bessel's correction
    return Widths(round(widths.below * factor, 3), round(widths.above * factor, 3), widths.factors)


def fit_rl(pool: RlPool, constants: Constants) -> Constants:
    """From each constant's start, so that no series leaves a trace in a fit without it."""
    start = {
        name: replace(each, value=each.start, by=dict.fromkeys(each.by, each.start))
        for name, each in constants.items()
        if each.start
    }
    counted = ~np.isnan(pool.measured + pool.comparable(pool.predict(constants)))
    weights = np.stack([source_weights(_sources(pool), row) for row in counted])

    def errors(table: Constants) -> Floats:
        return np.asarray(np.log(pool.comparable(pool.predict(table)) / pool.measured))[counted]

    keys = pool.keys[0], np.broadcast_to(pool.keys[1], counted.shape)[counted]
    weighted = (weights * _FIGURE_WEIGHTS[:, None])[counted]
    return fit_keyed(constants | start, errors, weighted, keys, _PRIOR)


def scores(pool: RlPool, ratios: Floats, used: Flags | None = None) -> dict[str, float | None]:
    """`ratios` are [figure, run], of measured over predicted."""
    errors = np.abs(1 / ratios - 1) * np.where(True if used is None else used, 1, np.nan)
    return {f"{name}_error": _mean(pool, errors, figures) for name, figures in _SCORED.items()}


def _all_scores(pool: RlPool, ratios: Floats, ends: Floats) -> dict[str, Any]:
    inside = np.where(np.isnan(ratios), np.nan, (ends[..., 0] <= ratios) & (ratios <= ends[..., 1]))
    sources = _sources(pool)
    return {
        **scores(pool, ratios),
        **{f"{name}_inside": _mean(pool, inside, _SCORED[name]) for name in list(_SCORED)[:2]},
        "by_source": {
            source: {"rows": int((sources == source).sum())}
            | scores(pool, ratios, sources == source)
            for source in dict.fromkeys(sources.tolist())
        },
    }


def _mean(pool: RlPool, values: Floats, figures: tuple[str, ...]) -> float | None:
    own = values[list(map(FIGURES.index, figures))]
    return mean_over_sources(own.ravel(), np.tile(_sources(pool), len(figures)))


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
            for name, own in _SCORED.items()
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
        **{f"{name}_error": None for name in _SCORED},
    }


def _sources(pool: RlPool) -> Any:
    return np.array([run.source for run in pool.runs])


def _columns() -> list[str]:
    return [f"{figure}_{part}" for figure in FIGURES for part in ("ratio", "low", "high")]


def _left_out() -> tuple[Floats, Floats]:
    """As the last refit found them."""
    values = np.array(
        [[row[name] for name in _columns()] for row in packaged_rows(LEFT_OUT)], float
    )
    values = values.reshape(len(values), len(FIGURES), 3).swapaxes(0, 1)
    return values[..., 0], values[..., 1:]
