"""Scoring predictions of serving runs, and fitting the constants to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from podwright.base.columns import Flags, Floats
from podwright.evidence.fitting import fit_constants
from podwright.profile.constants import Constants
from podwright.profile.serving import Figure
from podwright.serving.measured.pool import ServingPool
from podwright.serving.measured.runs import ServingRun
from podwright.training.measured.ranges import inside_range, range_of

SCORED: tuple[Figure, ...] = get_args(Figure)  # in the order of the table's columns
_PULL = 0.03
FIGURE_WEIGHTS = np.array([[1], [0.3], [1]])  # a queue makes TTFT noisy
_TYPICAL_RUNS = 30  # a source of this many weighs 1


@dataclass(frozen=True)
class ServingTruth:
    source: NDArray[np.str_]
    figures: Floats  # [figure, run]; NaN where a run has none


def serving_truth(runs: Sequence[ServingRun]) -> ServingTruth:
    figures = np.array([run.measured for run in runs], float).T
    return ServingTruth(np.array([run.source for run in runs]), figures)


def errors_by_source(truth: ServingTruth, predicted: Floats) -> dict[str, dict[str, float | None]]:
    """The mean of |predicted / measured − 1|; for TTFT, the median."""
    errors = np.abs(predicted / truth.figures - 1)

    def error(figure: int, own: Flags) -> float | None:
        known = errors[figure, own & ~np.isnan(errors[figure])]
        middle = np.median if SCORED[figure] == "ttft" else np.mean
        return float(middle(known)) if len(known) else None

    return {
        source: {
            "rows": int((own := truth.source == source).sum()),
            **{f"{name}_error": error(figure, own) for figure, name in enumerate(SCORED)},
        }
        for source in dict.fromkeys(truth.source.tolist())
    }


def serving_scores(truth: ServingTruth, predicted: Floats) -> dict[str, float | None]:
    """Each source counts once, so that a large sweep does not outweigh a small one."""
    sources = errors_by_source(truth, predicted).values()
    known = {
        key: [error for source in sources if (error := source[key]) is not None]
        for key in (f"{name}_error" for name in SCORED)
    }
    return {key: float(np.mean(errors)) if errors else None for key, errors in known.items()}


def fit_serving(
    pool: ServingPool, truth: ServingTruth, constants: Constants, used: Flags
) -> Constants:
    """Runs of one source err together, so n of them count for about the root of n."""
    source = np.unique(truth.source, return_inverse=True)[1]
    counted = used & ~np.isnan(truth.figures)
    runs = np.stack([np.maximum(np.bincount(source, row), 1)[source] for row in counted])
    weights = FIGURE_WEIGHTS / np.sqrt(runs * _TYPICAL_RUNS)
    return fit_constants(
        constants,
        lambda trial: np.nan_to_num(np.log(pool.predict(trial) / truth.figures))[counted],
        pull=_PULL,
        weights=weights[counted],
    )


def serving_fits_without(
    pool: ServingPool, truth: ServingTruth, constants: Constants
) -> dict[str, Constants]:
    """For each source, a fit from the starting values to all the others' runs."""
    sources = dict.fromkeys(truth.source.tolist())
    return {name: fit_serving(pool, truth, constants, truth.source != name) for name in sources}


def predict_unseen_serving(
    pool: ServingPool, truth: ServingTruth, fits: Mapping[str, Constants]
) -> Floats:
    """Each run under the fit that left its source out."""
    predicted = np.full(truth.figures.shape, np.nan)
    for source, constants in fits.items():
        predicted[:, truth.source == source] = pool.predict(constants)[:, truth.source == source]
    return predicted


def with_ranges(constants: Constants, truth: ServingTruth, unseen: Floats) -> Constants:
    table, everywhere = dict(constants), np.ones(len(truth.source), bool)
    for figure, ratios in zip(SCORED, truth.figures / unseen, strict=True):
        bounds = range_of(ratios, truth.source, everywhere)
        for name, value in zip((f"{figure}_low", f"{figure}_high"), bounds, strict=True):
            table[name] = replace(table[name], value=value)
    return table


def serving_coverage(truth: ServingTruth, unseen: Floats) -> dict[str, float]:
    """The share of runs inside a range that was built without their source."""
    everywhere = np.ones(len(truth.source), bool)
    return {
        figure: float(inside_range(ratios, truth.source, everywhere).mean())
        for figure, ratios in zip(SCORED, truth.figures / unseen, strict=True)
    }
