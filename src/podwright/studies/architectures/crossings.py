"""The lengths at which one architecture costs less than another."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

Span = tuple[int, int]  # of lengths, both included

_WIDEST_GAP = 4  # as a ratio, between two lengths that are priced


def grid(asked: Sequence[int], bends: Iterable[int]) -> list[int]:
    """The asked lengths, any `bends` among them, and powers of two to fill the wide gaps."""
    found = {*asked, *(bend for bend in bends if min(asked) < bend < max(asked))}
    for low, high in pairwise(sorted(found)):
        while high > low * _WIDEST_GAP:
            low = 2 ** int(math.log2(low * _WIDEST_GAP))
            found.add(low)
    return sorted(found)


def leads(lengths: Sequence[int], own: Sequence[float], other: Sequence[float]) -> tuple[Span, ...]:
    """Where `own` is the smaller. Infinity stands for what does not fit.

    The cost of a token is close to a constant plus a multiple of the length, so it is interpolated
    along a straight line.
    """
    gains = [theirs - ours for ours, theirs in zip(own, other, strict=True)]

    def edge(inside: int, outside: int) -> int:
        if not (0 <= outside < len(gains) and math.isfinite(gains[inside] - gains[outside])):
            return lengths[inside]
        share = gains[inside] / (gains[inside] - gains[outside])
        return round(lengths[inside] + share * (lengths[outside] - lengths[inside]))

    runs = [list(run) for ahead, run in groupby(range(len(gains)), lambda n: gains[n] > 0) if ahead]
    return tuple((edge(run[0], run[0] - 1), edge(run[-1], run[-1] + 1)) for run in runs)
