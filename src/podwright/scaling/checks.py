"""Whether some runs can determine a law, and which runs to add if not."""

import numpy as np

from podwright.base.columns import Floats
from podwright.base.errors import InputError
from podwright.base.ranges import Range
from podwright.base.words import plural
from podwright.scaling.law import LEAST_EXPONENT, MOST_EXPONENT
from podwright.scaling.solver import Points

LEAST_RUNS = 8  # with fewer, five constants follow the noise and the ranges come out too narrow
LEAST_LEVELS = 3  # a scale, an exponent and the floor
LEAST_SPREAD = 2  # of the largest size or token count over the smallest
_SAME = 0.03  # values nearer than this share are one level
_ON_A_LINE = 0.1  # scatter of log tokens about a line in log size
_UNDETERMINED = 10  # an exponent's range, high over low
_GRID = "Three sizes, 3 times apart, each at 5, 20 and 80 tokens a parameter, make a start."


def check_runs(points: Points) -> None:
    sizes, tokens = _levels(points.size), _levels(points.tokens)
    different = len(set(zip(sizes, tokens, strict=True)))
    if different < LEAST_RUNS:
        raise InputError(
            f"The law has five constants, which need at least {LEAST_RUNS} different runs; "
            f"these are {different}. {_GRID}"
        )
    for what, logs, levels, cure in (
        ("model size", points.size, sizes, "Add a smaller and a larger model."),
        ("token count", points.tokens, tokens, "Add shorter and longer runs of the same models."),
    ):
        count, spread = len(set(levels)), np.exp(np.ptp(logs))
        if count < LEAST_LEVELS:
            raise InputError(
                f"The runs have {plural(count, what)}, and an exponent needs {LEAST_LEVELS}. {cure}"
            )
        if spread < LEAST_SPREAD:
            raise InputError(
                f"The {what}s differ only {spread:.2f}-fold, and an exponent needs "
                f"{LEAST_SPREAD}-fold. {cure}"
            )
    _check_off_a_line(points)
    _check_falls(points)


def check_exponent(name: str, what: str, value: float, spread: Range) -> None:
    at_a_bound = not LEAST_EXPONENT < value < MOST_EXPONENT
    if at_a_bound or spread[1] > spread[0] * _UNDETERMINED:
        raise InputError(
            f"The runs do not determine how loss falls with {what}: {name} could be anything from "
            f"{spread[0]:.2g} to {spread[1]:.2g}. Add runs with far fewer and far more {what}, "
            "and check for runs that diverged."
        )


def _levels(logs: Floats) -> list[int]:
    """For each value, which group of nearly equal values it is in."""
    firsts: list[float] = []
    for value in np.sort(logs):
        if not firsts or value > firsts[-1] + _SAME:
            firsts.append(value)
    return list(np.searchsorted(firsts, logs, side="right"))


def _check_off_a_line(points: Points) -> None:
    """On a line, the tokens follow from the size, so the two terms can stand in for each other."""
    slope = float(points.size @ points.tokens / (points.size @ points.size))
    if np.std(points.tokens - slope * points.size) > _ON_A_LINE:
        return
    size, tokens, _ = np.exp(points.means)
    if abs(slope + 1) < 0.1:
        raise InputError(
            f"All runs spend about {6 * size * tokens:.1e} FLOPs, which shows the best size for "
            "that budget but not how loss falls with more. Add runs at budgets 3 and 10 times "
            "smaller or larger."
        )
    alike = "In these runs the tokens follow from the size"
    if abs(slope - 1) < 0.1:
        alike = f"All runs have about {tokens / size:,.3g} tokens a parameter"
    raise InputError(
        f"{alike}, so the effects of size and of tokens cannot be told apart. Train two or three "
        "of the sizes again, on a quarter of the tokens and on four times as many."
    )


def _check_falls(points: Points) -> None:
    # Ranks, so that one diverged run cannot turn the trend.
    ranks = np.searchsorted(np.sort(points.loss), points.loss)
    trends = np.linalg.lstsq(np.column_stack([points.size, points.tokens]), ranks - ranks.mean())[0]
    rising = [what for what, trend in zip(("size", "tokens"), trends, strict=True) if trend > -1e-9]
    if rising:
        raise InputError(
            f"The loss does not fall with {' or with '.join(rising)}, so no such law describes "
            "these runs. Check that the column is a loss, from one tokenizer and one validation "
            "set, and drop runs that diverged with --drop-highest."
        )
