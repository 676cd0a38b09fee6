"""What every report holds, in the order in which it is read.

All text is plain, and is escaped when the page is written. Only text inside a figure needs
`style.plain`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Cell = str | int | float | bool | None  # None where a value is unknown or does not apply


@dataclass(frozen=True)
class KeyFigure:
    label: str  # "Peak memory"
    value: str  # "61.2 GiB"
    remark: str = ""  # "80% range 57.0 to 66.1"


@dataclass(frozen=True)
class Chart:
    title: str
    takeaway: str  # one sentence
    figure: "Figure"
    remark: str = ""  # under the picture: how to read it, or what it leaves out


@dataclass(frozen=True)
class Table:
    """The main table, which `--csv` writes."""

    title: str
    headers: Sequence[str]  # each with its unit: "Step time (s)", "MFU (%)"
    rows: Sequence[Sequence[Cell]]  # numbers as numbers, unrounded


@dataclass(frozen=True)
class Citation:
    text: str
    url: str = ""  # a link only if it is http or https


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str  # "Training llama-3-70b on 256xh100"
    question: str
    answer: str  # the headline
    answer_range: str = ""  # "80% range 9.1 s to 12.4 s"
    details: Sequence[tuple[str, str]] = ()  # labelled lines under the key figures
    key_figures: Sequence[KeyFigure] = ()
    warnings: Sequence[str] = ()
    draw: Callable[[], Iterable[Chart]] = field(repr=False, compare=False)
    table: Table
    assumptions: Sequence[str] = ()
    sources: Sequence[Citation] = ()

    @cached_property
    def charts(self) -> tuple[Chart, ...]:
        """Drawn when first asked for, so that the table alone does not wait for Plotly."""
        return tuple(self.draw())
