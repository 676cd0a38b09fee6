"""A law from runs: the best of several starts, then the same fit on resamples of the runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from podwright.base.ranges import Range, combined, factors_of
from podwright.scaling.checks import check_exponent, check_runs
from podwright.scaling.law import RANGE_PERCENTILES, Law, Span, range_around
from podwright.scaling.runs import LossRecord
from podwright.scaling.solver import HUBER_DELTA, as_law, points_of, solve, starts

CONSTANTS = ("E", "A", "B", "alpha", "beta")
RESAMPLES = 400
OUTLIER_SIGMAS = 5


@dataclass(frozen=True)
class Fit:
    law: Law
    runs: tuple[LossRecord, ...]
    misses: tuple[float, ...]  # of each run: log(measured / fitted)

    def range_of(self, constant: str) -> Range:
        column = CONSTANTS.index(constant)
        values = (resample[column] for resample in self.law.resamples)
        return range_around(getattr(self.law, constant), values)

    @property
    def scatter(self) -> float:
        """The standard deviation that the median miss implies, so that outliers do not count.

        A fit of this kind passes through as many runs as it has constants. Those show nothing.
        """
        free = np.sort(np.abs(self.misses))[len(CONSTANTS) :]
        return float(np.median(free)) / NormalDist().inv_cdf(0.75)

    def outliers(self) -> list[tuple[LossRecord, float]]:
        """With their misses, the worst first."""
        limit = OUTLIER_SIGMAS * max(self.scatter, HUBER_DELTA)
        pairs = zip(self.runs, self.misses, strict=True)
        return sorted((pair for pair in pairs if abs(pair[1]) > limit), key=lambda p: -abs(p[1]))

    def next_run_range(self, parameters: float, tokens: float) -> Range:
        """The uncertainty of the law, and the scatter of a single run about it."""
        loss = float(self.law.loss(parameters, tokens))
        factor = math.exp(self.scatter * NormalDist().inv_cdf(RANGE_PERCENTILES[1] / 100))
        of_law = self.law.loss_range(parameters, tokens) or (loss, loss)
        return combined(loss, factors_of(loss, of_law), (1 / factor, factor))


def fit_law(runs: Sequence[LossRecord], name: str, seed: int) -> Fit:
    """Raises `InputError` if the runs cannot determine the law."""
    # In order, so that the resamples do not depend on how the file was sorted.
    runs = sorted(runs, key=lambda run: (run.parameters, run.tokens, run.loss))
    sizes, tokens, losses = np.array([(run.parameters, run.tokens, run.loss) for run in runs]).T
    points, count = points_of(sizes, tokens, losses), len(runs)
    check_runs(points)

    grid = starts(points)
    found, costs = solve(points, grid, np.ones((len(grid), count)))
    best = found[[np.argmin(costs)]]
    counts = np.random.default_rng(seed).multinomial(count, np.ones(count) / count, RESAMPLES)
    resampled, _ = solve(points, best.repeat(RESAMPLES, axis=0), counts.astype(float))

    E, A, B, alpha, beta = as_law(points, best)[0].tolist()
    law = Law(
        name=name,
        source=f"fitted to {count} runs",
        data="the data of those runs",
        span=Span(
            parameters=(float(sizes.min()), float(sizes.max())),
            tokens=(float(tokens.min()), float(tokens.max())),
            tokens_per_parameter=(float((tokens / sizes).min()), float((tokens / sizes).max())),
        ),
        E=E,
        A=A,
        B=B,
        alpha=alpha,
        beta=beta,
        resamples=tuple(map(tuple, as_law(points, resampled).tolist())),
    )
    fit = Fit(law, tuple(runs), tuple(np.log(losses / law.loss(sizes, tokens)).tolist()))
    check_exponent("alpha", "parameters", alpha, fit.range_of("alpha"))
    check_exponent("beta", "tokens", beta, fit.range_of("beta"))
    return fit
