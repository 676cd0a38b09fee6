"""Ranges, low and high, and how those of independent causes combine."""

import math

Range = tuple[float, float]


def combined(value: float, *factors: Range) -> Range:
    """The range of `value` times independent factors: on each side, logarithms add in squares."""
    down = math.hypot(*(math.log(min(low, 1)) for low, _ in factors))
    up = math.hypot(*(math.log(max(high, 1)) for _, high in factors))
    return value * math.exp(-down), value * math.exp(up)


def scaled(value: float | None, factors: Range) -> Range | None:
    return None if value is None else (value * factors[0], value * factors[1])


def factors_of(value: float, ends: Range) -> Range:
    return ends[0] / value, ends[1] / value


def overlap(one: Range, other: Range) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


def widened(factors: Range, times: float) -> Range:
    return factors[0] ** times, factors[1] ** times
