from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from podwright.base.errors import InputError
from podwright.scaling.fit import CONSTANTS, fit_law
from podwright.scaling.load import load_law
from podwright.scaling.runs import LossRecord, read_runs
from podwright.scaling.solver import as_law, points_of, solve, starts

EXAMPLE = Path(__file__).parents[2] / "examples" / "scaling_runs.csv"
LAW = load_law("besiroglu")


def grid(sizes=4, ratios=4):
    return [(n, n * r) for n in np.geomspace(5e7, 2e9, sizes) for r in np.geomspace(5, 160, ratios)]


def runs_at(points, noise=0.0, seed=0, loss=LAW.loss):
    factors = np.exp(np.random.default_rng(seed).normal(0, noise, len(points)))
    return [LossRecord(i, n, d, loss(n, d) * factors[i]) for i, (n, d) in enumerate(points)]


@pytest.mark.parametrize("name", ["besiroglu", "chinchilla"])
def test_a_known_law_is_recovered(name):
    known = load_law(name)
    fit = fit_law(runs_at(grid(), loss=known.loss), "x", 0)
    for constant in CONSTANTS:
        assert getattr(fit.law, constant) == pytest.approx(getattr(known, constant), rel=1e-4)
    assert not fit.outliers()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("c4", (1.620, 122.6, 242.6, 0.253, 0.262)),
        ("redpajama", (1.720, 106.1, 298.0, 0.243, 0.273)),
    ],
)
def test_the_overtraining_runs_give_the_fits_of_another_optimizer(source, expected):
    law = fit_law(read_runs(EXAMPLE).by_source[source], source, 0).law
    assert [getattr(law, name) for name in CONSTANTS] == pytest.approx(expected, rel=0.002)


@pytest.mark.slow
def test_scipy_finds_no_better_fit_of_a_resample():
    from scipy.optimize import least_squares

    runs = read_runs(EXAMPLE).by_source["c4"]
    n, d, loss = np.array([(run.parameters, run.tokens, run.loss) for run in runs]).T
    points, count = points_of(n, d, loss), len(runs)
    best, _ = solve(points, starts(points)[[13]], np.ones((1, count)))
    counts = np.random.default_rng(0).multinomial(count, np.ones(count) / count, 4)
    found, costs = solve(points, best.repeat(4, axis=0), counts.astype(float))

    def misses(x, times):
        e, a, b, alpha, beta = np.exp(x)
        return np.log((e + a / n**alpha + b / d**beta) / loss).repeat(times)

    for law, cost, times in zip(as_law(points, found), costs, counts, strict=True):
        other = least_squares(misses, np.log(law) + 0.01, loss="huber", f_scale=1e-3, args=(times,))
        assert cost == pytest.approx(other.cost, rel=1e-3)


def test_a_diverged_run_is_pointed_out_and_does_not_bend_the_law():
    runs = runs_at(grid(5, 5), noise=0.001)
    runs[12] = replace(runs[12], loss=9.0)
    fit = fit_law(runs, "x", 0)
    assert [run.row for run, _ in fit.outliers()] == [12]
    assert (fit.law.alpha, fit.law.beta) == pytest.approx((LAW.alpha, LAW.beta), abs=0.01)


def test_the_seed_decides_the_ranges_and_the_order_of_rows_does_not():
    runs = runs_at(grid(), noise=0.003)
    first, other = fit_law(runs, "x", 0), fit_law(runs, "x", 1)
    assert fit_law(runs[::-1], "x", 0) == first
    assert other.law.alpha == first.law.alpha
    assert other.range_of("alpha") != first.range_of("alpha")


LADDER = np.geomspace(5e7, 5e9, 10)


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        (runs_at(grid(3, 2) * 5), "at least 8 different runs; these are 6"),
        (runs_at(grid(1, 9)), "1 model size, "),
        (runs_at(grid(2, 5)), "2 model sizes"),
        (runs_at([(n, d) for n in LADDER for d in (1e10, 1e11)]), "2 token counts"),
        (runs_at([(n, d) for n in (1e9, 1.2e9, 1.5e9) for d in LADDER]), "only 1.50-fold"),
        (runs_at([(n, 20 * n) for n in LADDER]), "about 20 tokens a parameter"),
        (runs_at([(n, 1e20 / 6 / n) for n in LADDER]), "about 1.0e\\+20 FLOPs"),
        (runs_at([(n, n**1.3) for n in LADDER]), "tokens follow from the size"),
        (runs_at(grid(), loss=lambda n, d: 3.0), "does not fall with size or with tokens"),
        (runs_at(grid(), loss=lambda n, d: 9 - LAW.loss(n, d)), "does not fall"),
        (runs_at(grid(), 0.005, loss=lambda n, d: LAW.loss(n, 1e10)), "with tokens"),
        (runs_at(grid(), loss=lambda n, d: LAW.loss(n, 1e10)), "with tokens"),
        (runs_at(grid(), loss=lambda n, d: LAW.loss(1e9, d)), "with (size|parameters)"),
        (runs_at(grid(), 0.2, seed=1, loss=lambda n, d: 3.0), "not (fall|determine)"),
    ],
)
def test_runs_that_cannot_determine_a_law_are_refused(runs, words):
    with pytest.raises(InputError, match=words):
        fit_law(runs, "x", 0)


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "ratios"), [(4, 2), (3, 3), (6, 5)])
def test_the_ranges_hold_the_truth_about_four_times_in_five(sizes, ratios):
    held = []
    for seed in range(100):
        *runs, new = runs_at([*grid(sizes, ratios), (7e9, 1.4e11)], 0.005, seed)
        fit = fit_law(runs, "x", seed)
        ranges = [*map(fit.range_of, CONSTANTS), fit.next_run_range(7e9, 1.4e11)]
        truths = [*(getattr(LAW, name) for name in CONSTANTS), new.loss]
        held.append([low <= x <= high for (low, high), x in zip(ranges, truths, strict=True)])
    shares = np.mean(held, axis=0)
    assert shares.min() >= 0.7, shares
    assert shares.max() <= 0.97, shares
