"""The constants and ranges of serving, from the published runs, and how they do on unseen ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from podwright.base.columns import Floats
from podwright.evidence.ranges import TAIL, fit_widths, unseen_ends, with_widths
from podwright.evidence.results import Refitted
from podwright.profile.constants import Constants, packaged_constants
from podwright.profile.profile import Profile, with_values
from podwright.serving.cost.step import constant_keys
from podwright.serving.measured.caches import memory_error
from podwright.serving.measured.doubts import RANGES, Doubts, doubts_of
from podwright.serving.measured.fit import SCORED, calibrated_values, fit_serving, serving_truth
from podwright.serving.measured.pool import ServingPool, pool_of
from podwright.serving.measured.replay import Replayer
from podwright.serving.measured.runs import FIGURES, ServingRun

_SIMULATIONS = 2  # each followed by a fit
CALIBRATING, LEAST_OF_DEPLOYMENT, _DRAWS = 3, 6, 10


def refit(runs: Sequence[ServingRun], profile: Profile) -> Refitted:
    truth, replay = serving_truth(runs), Replayer(profile)
    benchmarks, series = [run.benchmark for run in runs], np.array([run.series for run in runs])
    constants = profile.serving
    for _ in range(_SIMULATIONS):
        pool = pool_of(benchmarks, replay, constants)
        constants = fit_serving(pool, truth, constants)
    fits = {
        name: fit_serving(pool.of(series != name), truth.of(series != name), constants)
        for name in dict.fromkeys(series.tolist())
    }
    unseen = ServingPool(
        [pool_of([run.benchmark], replay, fits[run.series]).traced[0] for run in runs]
    )
    chips = np.array([each.replica.cluster.chip.key for each in benchmarks])
    doubts = np.array(
        [
            doubts_of(
                run.benchmark.replica, each.replayed.situation, set(chips[series != run.series])
            )
            for run, each in zip(runs, unseen.traced, strict=True)
        ],
        float,
    )
    ratios, ends = truth.figures / unseen.simulated, np.zeros((len(SCORED), len(runs), 2))
    ranges = packaged_constants(RANGES)
    for figure, own, found in zip(SCORED, ratios, ends, strict=True):
        ranges = with_widths(ranges, figure, Doubts._fields, fit_widths(own, doubts, truth.source))
        found[:] = unseen_ends(own, doubts, truth.source, series)
    after = list(calibrations(runs, unseen, fits))
    ranges |= _calibrated_ranges(ranges, after)
    ranges |= {
        "runs": replace(ranges["runs"], by=dict(sorted(Counter(chips.tolist()).items()))),
        "memory_error": replace(ranges["memory_error"], value=round(memory_error(profile), 4)),
    }
    return Refitted(constants, ranges, _rows(runs, unseen.simulated, ends))


def deployments(runs: Sequence[ServingRun]) -> list[list[int]]:
    """The runs of each that differ only in their load, where at least six have a TPOT."""
    found = defaultdict(list)
    for place, run in enumerate(runs):
        benchmark, replica = run.benchmark, run.benchmark.replica
        settings = replica.stack, replica.precisions, replica.speculation, replica.cuda_graphs
        pools = benchmark.replicas, benchmark.prefill_chips
        if run.measured[-1]:
            found[run.source, constant_keys(replica)[0], settings, pools].append(place)
    return [places for places in found.values() if len(places) >= LEAST_OF_DEPLOYMENT]


def calibrations(
    runs: Sequence[ServingRun], pool: ServingPool, fits: dict[str, Constants]
) -> Iterator[tuple[str, Floats]]:
    """For random threes of each deployment: its source, and measured over predicted of the rest."""
    truth, rng = serving_truth(runs), np.random.default_rng(0)
    for places in deployments(runs):
        first = runs[places[0]]
        for _ in range(_DRAWS):
            drawn = np.split(rng.permutation(places), [CALIBRATING])
            seen, rest = (np.isin(np.arange(len(runs)), each) for each in drawn)
            values = calibrated_values(pool.of(seen), truth.of(seen), fits[first.series])
            predicted = pool.of(rest).predict(with_values(fits[first.series], values))
            yield first.source, truth.figures[:, rest] / predicted


def _calibrated_ranges(ranges: Constants, after: list[tuple[str, Floats]]) -> Constants:
    ratios = np.concatenate([each for _, each in after], axis=1)
    sources = np.concatenate([[source] * each.shape[1] for source, each in after])
    ends = {}
    for figure, own in zip(SCORED, ratios, strict=True):
        known = ~np.isnan(own)
        _, source, runs = np.unique(sources[known], return_inverse=True, return_counts=True)
        weights = 1 / runs[source]
        ends[figure] = np.quantile(
            own[known], (TAIL, 1 - TAIL), weights=weights, method="inverted_cdf"
        )
    error = np.mean([np.abs(1 / each[SCORED.index("tpot")] - 1).mean() for _, each in after])
    return {
        name: replace(
            ranges[name], by={key: round(float(both[end]), 3) for key, both in ends.items()}
        )
        for end, name in enumerate(("calibrated_low", "calibrated_high"))
    } | {"calibrated_error": replace(ranges["calibrated_error"], value=round(float(error), 3))}


def _rows(runs: Sequence[ServingRun], predicted: Floats, ends: Floats) -> list[dict[str, object]]:
    names = [f"{figure}{end}" for figure in FIGURES for end in ("", "_low", "_high")]
    values = np.concatenate([predicted[..., None], predicted[..., None] * ends], axis=2)
    return [
        {"id": run.id}
        | {name: f"{value:.4g}" for name, value in zip(names, own.ravel(), strict=True)}
        for run, own in zip(runs, values.swapaxes(0, 1), strict=True)
    ]
