"""A screen's labelled lines on a page, so that each sentence is written once."""

import re
from collections.abc import Callable, Iterable

from rich.text import Text

from podwright.base.ranges import Range
from podwright.report.pages.page import KeyFigure
from podwright.report.text import under

Rows = Iterable[tuple[str, Text | str]]


def details(rows: Rows) -> list[tuple[str, str]]:
    return [(label.strip(), str(line).strip()) for label, line in rows]


def by_label(rows: Rows) -> dict[str, list[str]]:
    """A line without a label goes with the one before."""
    found: dict[str, list[str]] = {}
    last = ""
    for label, line in details(rows):
        last = label or last
        found.setdefault(last, []).append(line)
    return found


def details_without(rows: Rows, *labels: str) -> list[tuple[str, str]]:
    """Flags go on a line of their own, which a page sets as code."""
    kept = {
        label: [part for line in lines for part in re.split("(?<=:) (?=--)", line, maxsplit=1)]
        for label, lines in by_label(rows).items()
        if label not in labels
    }
    return [row for label, lines in kept.items() for row in under(label, lines)]


def sentences(rows: Rows) -> list[str]:
    """One for each label."""
    return [f"{label}: {joined(lines)}" for label, lines in by_label(rows).items()]


def joined(lines: Iterable[str]) -> str:
    return " ".join(line.removesuffix(".") + "." for line in lines)


def ranged(
    label: str, value: float | None, ends: Range | None, shown: Callable[[float], str]
) -> KeyFigure:
    if value is None:
        return KeyFigure(label, "not known")
    low, high = map(shown, ends or (value, value))
    span = f"{low.removesuffix(' ' + high.partition(' ')[2])} to {high}"  # one unit serves both
    return KeyFigure(label, shown(value), span * (low != high))
