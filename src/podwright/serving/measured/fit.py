"""Scoring predictions of serving runs, and fitting the constants to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from podwright.base.columns import Column, Flags, Floats, Ints
from podwright.evidence.calibration import Values, most_probable
from podwright.evidence.keyed import LogErrors, Prior, fit_keyed, source_weights
from podwright.evidence.ranges import share_inside
from podwright.profile.constants import Constants
from podwright.profile.serving import Metric
from podwright.serving.measured.pool import ServingPool
from podwright.serving.measured.runs import ServingRun

SCORED: tuple[Metric, ...] = get_args(Metric)  # in the order of the table's columns
_PRIOR = Prior(start=0.12, exception=0.08, noise=0.05, outlier=0.3)
_FIGURE_WEIGHTS = np.array([[1], [0.4], [1]])  # a queue makes TTFT noisy
# Among a deployment's runs, in logarithms: how they scatter, and how its constants differ.
_NOISE = np.array([0.08, 0.2, 0.04])
_QUEUED_NOISE = 1.0
_SPREAD, _WIDEST_WALK_SPREAD = 0.5, 2.0
_AGREEING = 5  # deviations among the runs that do not count as agreed
_WIDE_SHARE = 0.3  # of a deployment's spread, for what it shares with others
_SPREADS = {
    **dict.fromkeys(("engine_slowdown", "yearly_slowdown", "untuned_slowdown"), 0.0),
    **{"chip_slowdown": 0.12, "weight_read_slowdown": 0.2, "host_hidden": 0.3, "acceptance": 0.2},
    **{"expert_compute_slowdown": 0.8, "sequence_host_s": 1.0},
    **{"expert_read_slowdown": 0.3, "matvec_slowdown": 0.7},
    **{"request_s": 1.0, "stream_s": 1.0, "prompt_token_s": 1.5},  # front ends differ most
}


@dataclass(frozen=True)
class ServingTruth:
    source: NDArray[np.str_]
    figures: Floats  # [figure, run]; NaN where a run has none

    def of(self, used: Flags) -> "ServingTruth":
        return ServingTruth(self.source[used], self.figures[:, used])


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


def coverage(truth: ServingTruth, ends: Floats) -> dict[str, float | None]:
    """`ends` are [figure, run, 2]."""
    return {
        f"{name}_inside": share_inside(measured, own, truth.source)
        for name, measured, own in zip(SCORED, truth.figures, ends, strict=True)
    }


def fit_serving(pool: ServingPool, truth: ServingTruth, constants: Constants) -> Constants:
    counted = _counted(pool, truth)
    weights = _FIGURE_WEIGHTS * np.stack([source_weights(truth.source, row) for row in counted])
    errors, keys = _errors(pool, truth, 1)
    return fit_keyed(constants, errors, weights[counted], keys, _PRIOR)


def calibrated_values(pool: ServingPool, truth: ServingTruth, defaults: Constants) -> Values:
    spreads = {name: _SPREADS.get(name, _SPREAD) for name in defaults}
    spreads["key_walk_s"] = min(_SPREAD + _octaves_of_context(pool), _WIDEST_WALK_SPREAD)
    shared = {name: _WIDE_SHARE * spread for name, spread in spreads.items()}
    spreads["chip_slowdown"] = max(spreads["chip_slowdown"], _common_miss(pool, truth, defaults))
    return most_probable(defaults, *_errors(pool, truth, _noise(pool, truth)), (spreads, shared))


def _common_miss(pool: ServingPool, truth: ServingTruth, defaults: Constants) -> float:
    """In TPOT's logarithm. What all runs agree on is one factor on all work, however large."""
    misses = np.log(pool.predict(defaults) / truth.figures)[2]
    misses = misses[~np.isnan(misses)]
    return float(abs(misses.mean()) - _AGREEING * misses.std()) if len(misses) > 1 else 0


def _octaves_of_context(pool: ServingPool) -> float:
    """That every deployment's runs span. At one length, a key's time would pass for a fixed one."""
    loads = (run.replayed.benchmark.load for run in pool.traced)
    octaves = np.log2([load.input_tokens + load.output_tokens / 2 for load in loads])
    return float(min(np.ptp(octaves[pool.keys_of_run == n]) for n in range(len(pool.keys))))


def _noise(pool: ServingPool, truth: ServingTruth) -> Floats:
    """[figure, run]. Who waits for whose prompt is a matter of rhythm, which moves TTFT most.

    Beside a TPOT, throughput adds only that TTFT again, by Little's law.
    """
    noise = np.repeat(_NOISE[:, None], len(pool.traced), axis=1)
    runs = [run.replayed.benchmark for run in pool.traced]
    noise[0, ~np.isnan(truth.figures[2])] = _QUEUED_NOISE
    noise[1, [run.kind != "batch" and run.load.users != 1 for run in runs]] = _QUEUED_NOISE
    return noise


def _counted(pool: ServingPool, truth: ServingTruth) -> Flags:
    return ~np.isnan(truth.figures + pool.simulated)


def _errors(
    pool: ServingPool, truth: ServingTruth, noise: Column
) -> tuple[LogErrors, tuple[list[tuple[str, ...]], Ints]]:
    counted = _counted(pool, truth)

    def errors(table: Constants) -> Floats:
        return np.asarray(np.log(pool.predict(table) / truth.figures) / noise)[counted]

    return errors, (pool.keys, np.broadcast_to(pool.keys_of_run, counted.shape)[counted])
