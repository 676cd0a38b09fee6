"""What a result says. The terminal, a report, the web page and a notebook each show this one value.

All text is plain, and is escaped where it is shown. Only text inside a figure needs `style.plain`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, NamedTuple

from podwright.base.errors import InputError
from podwright.base.ranges import Range
from podwright.base.results import Result

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Cell = str | int | float | bool | None  # None where a value is unknown or does not apply
Cells = dict[str, Cell]
Row = tuple[str, str]  # a label and its line. Without a label, it goes with the one before
Tone = Literal["plain", "good", "doubtful", "bad"]


class Code(str):
    """Flags or a command, to be copied as they stand."""


class Share(NamedTuple):
    """A bar in a listing."""

    share: float
    cells: int
    colour: str


@dataclass
class Listing:
    """A table to read. Its first `left` columns hold words, and the others numbers."""

    headers: Sequence[str]
    left: int = 0
    title: str = ""
    legend: str = ""
    is_charted: bool = False  # a report has it as a chart or as its main table
    rows: list[tuple[Sequence[str | Share], str | None]] = field(default_factory=list)
    left_out: int = 0  # rows for which a screen has no room

    def add_row(self, *cells: str | Share, style: Literal["bold", "dim"] | None = None) -> None:
        self.rows.append((cells, style))


class Beside(NamedTuple):
    """Two narrow listings, where there is room."""

    first: Listing
    second: Listing


class Frames(NamedTuple):
    """Small pictures in text."""

    pictures: Sequence[Sequence[str]]


Block = list[Row] | Listing | Beside | Frames


class KeyFigure(NamedTuple):
    label: str  # "Peak memory"
    value: str  # "61.2 GiB"
    remark: str = ""  # "57.0 to 66.1 GiB"


class Chart(NamedTuple):
    title: str
    takeaway: str  # one sentence
    figure: "Figure"
    remark: str = ""  # under the picture: how to read it, or what it leaves out


class Table(NamedTuple):
    """The main table, which `--csv` writes."""

    title: str
    headers: Sequence[str]  # each with its unit: "Step time (s)", "MFU (%)"
    rows: Sequence[Sequence[Cell]]  # numbers as numbers, unrounded


class Brief(NamedTuple):
    """For those who decide. It opens a report beside the first chart, and is all that prints."""

    risks: Sequence[str]
    blocks: Sequence[Block]
    warnings: Sequence[str]  # in place of the document's, which need not fit on two pages
    rest: Sequence[Block]  # for the engineers


class Citation(NamedTuple):
    text: str
    url: str = ""  # a link only if it is http or https


@dataclass(frozen=True, kw_only=True)
class Document:
    """In the order of reading. What only a report shows is made when it is asked for."""

    title: str  # "Training llama-3-70b on 256 H100 GPUs"
    question: str  # what was understood
    answer: str  # the verdict, as a sentence without flags
    tone: Tone = "plain"
    how_sure: Sequence[str] = ()  # its range, and what else belongs to the verdict
    figures: Callable[[], Iterable[KeyFigure]] = tuple
    summary: Sequence[Block] = ()  # the rest of one screen, which is cut from its end if need be
    warnings: Sequence[str] = ()  # could overturn the answer, and are never left out
    has_plan: bool = False  # to save and export
    next_step: str = ""
    next_command: str = ""  # follows it, to be pasted
    details: Sequence[Block] = ()
    brief: Brief | None = None  # in a report, in place of the summary and the details
    draw: Callable[[], Iterable[Chart]] = tuple
    table: Callable[[], Table]
    summary_has_table: bool = False  # so a page does not show it again
    notes: Sequence[str] = ()  # one screen has all but those `on_method`
    sources: Callable[[], Iterable[Citation]] = tuple

    @cached_property
    def charts(self) -> tuple[Chart, ...]:
        return tuple(self.draw())


def document_of(result: object) -> Document:
    if not isinstance(result, Result):
        raise InputError(
            f"There is no report of a {type(result).__name__}. Give what one of Podwright's "
            "functions returns, such as `plan` or `plan_serving`."
        )
    module, _, function = result.shown_by.partition(":")
    build: Callable[[Result], Document] = resolve_name(
        f"{__package__}.{module}:{function or 'document'}"
    )
    return build(result)


def under(label: str, lines: Iterable[str]) -> list[Row]:
    """With the label on the first alone."""
    return [("" if index else label, line) for index, line in enumerate(lines)]


def listing(
    *headers: str, left: int = 0, title: str = "", legend: str = "", is_charted: bool = False
) -> Listing:
    return Listing(headers, left, title, legend, is_charted)


def ranged(
    label: str, value: float | None, ends: Range | None, shown: Callable[[float], str]
) -> KeyFigure:
    if value is None:
        return KeyFigure(label, "not known")
    low, high = map(shown, ends or (value, value))
    span = f"{low.removesuffix(' ' + high.partition(' ')[2])} to {high}"  # one unit serves both
    return KeyFigure(label, shown(value), span if low != high else "")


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
