"""A main table, built row by row from its cells under their headers."""

from collections.abc import Iterable, Mapping

from podwright.base.ranges import Range
from podwright.report.pages.page import Cell, Table

Cells = dict[str, Cell]


def table_of(title: str, rows: Iterable[Mapping[str, Cell]]) -> Table:
    """A row may lack some columns."""
    listed = list(rows)
    headers = list(dict.fromkeys(header for row in listed for header in row))
    return Table(title, headers, [list(map(row.get, headers)) for row in listed])


def with_range(
    name: str, unit: str, value: float | None, ends: Range | None, times: float = 1
) -> Cells:
    figures = zip(("", ", low", ", high"), (value, *(ends or (None, None))), strict=True)
    return {f"{name}{end} ({unit})": figure and figure * times for end, figure in figures}


def percent(share: float | None) -> float | None:
    return share and 100 * share
