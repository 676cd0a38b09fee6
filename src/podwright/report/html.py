"""A document as one HTML file that opens offline or in a notebook, and its main table as CSV."""

import base64
import csv
import hashlib
import io
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib.resources import files
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from podwright.base.files import Source, write_whole
from podwright.report.charts.style import CONFIG
from podwright.report.document import (
    Beside,
    Block,
    Cell,
    Code,
    Document,
    Frames,
    Listing,
    Share,
    Table,
    document_of,
)
from podwright.report.text import printable

if TYPE_CHECKING:
    from jinja2 import Environment

MOST_ROWS_SHOWN = 200  # in HTML; the CSV has them all
_STARTS_A_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # also at full width


def write_report(result: object, path: Source, *, command: str | None = None) -> None:
    """Write a result as one HTML page that opens offline, and that ends with `command`."""
    write_whole(Path(path), render_html(document_of(result), command))


def write_csv(result: object, path: Source) -> None:
    """Write a result's main table for a spreadsheet."""
    write_whole(Path(path), render_csv(document_of(result)))


@cache
def templates() -> "Environment":
    from importlib.metadata import version

    from jinja2 import Environment, PackageLoader, StrictUndefined

    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"text": printable, "cell": _shown, "in_report": _in_report}
    pages.tests |= {
        kind.__name__: kind.__instancecheck__ for kind in (Code, Frames, Listing, Share)
    }
    pages.globals.update(
        version=version("podwright"), most_rows=MOST_ROWS_SHOWN, numeric_columns=_numeric_columns
    )
    return pages


def render_html(page: Document, command: str | None = None) -> str:
    from plotly.io.json import to_json_plotly
    from plotly.offline import get_plotlyjs

    own_script = (files(__package__) / "templates" / "page.js").read_text("utf-8")
    scripts = [get_plotlyjs(), own_script] if page.charts else []
    drawn = {"config": CONFIG, "figures": [chart.figure for chart in page.charts]}
    brief = page.brief
    return (
        templates()
        .get_template("page.html")
        .render(
            page=replace(page, details=brief.rest, warnings=brief.warnings) if brief else page,
            prose=prose,
            command=command,
            charts=page.charts,
            # Without a "<", nothing in the data can end its element.
            drawn=to_json_plotly(drawn).replace("<", "\\u003c"),
            scripts=scripts,
            script_hashes=" ".join(map(_hash, scripts)) or "'none'",
        )
    )


def for_notebook(page: Document) -> str:
    """Without the charts, whose script would add megabytes to every cell."""
    from podwright.api.public import all_options
    from podwright.base.mentions import in_keywords

    def in_python(line: str) -> Markup:
        return prose(in_keywords(line, all_options()))

    return templates().get_template("notebook.html").render(page=page, prose=in_python)


def prose(line: str) -> Markup:
    """Messages put commands in backticks."""
    if isinstance(line, Code):
        flags = (
            Markup("<span>{}</span>").format(each) for each in re.split(" (?=--)", printable(line))
        )
        return Markup("<code>{}</code>").format(Markup(" ").join(flags))
    parts = enumerate(printable(line).split("`"))
    return Markup().join(Markup("<code>{}</code>").format(w) if at % 2 else w for at, w in parts)


def _in_report(blocks: Iterable[Block]) -> list[Block]:
    apart = (each for block in blocks for each in (block if isinstance(block, Beside) else [block]))
    return [each for each in apart if each and not (isinstance(each, Listing) and each.is_charted)]


def render_csv(page: Document) -> str:
    text = io.StringIO()
    table = page.table()
    rows = (table.headers, *table.rows)
    csv.writer(text, lineterminator="\n").writerows(map(_for_spreadsheet, row) for row in rows)
    return "\ufeff" + text.getvalue()  # without the mark, Excel does not read UTF-8


def _for_spreadsheet(cell: Cell) -> Cell:
    if isinstance(cell, str):
        text = printable(cell)
        return ("'" if text.lstrip().startswith(_STARTS_A_FORMULA) else "") + text
    return None if cell is None or not math.isfinite(cell) else cell


def _shown(cell: Cell) -> str:
    if isinstance(cell, str):
        return printable(cell)
    if cell is None or math.isnan(cell):
        return "\N{EN DASH}"
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, Integral) or cell == 0 or 999.95 <= abs(cell) < 1e15:
        return f"{cell:,.0f}"
    return f"{cell:#.4g}"


def _numeric_columns(table: Table) -> list[bool]:
    columns = range(len(table.headers))
    return [not any(isinstance(row[at], str | bool) for row in table.rows) for at in columns]


def _hash(script: str) -> str:
    """How a Content-Security-Policy names a script that may run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
