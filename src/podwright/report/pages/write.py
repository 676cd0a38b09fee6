"""A result as one HTML file that opens offline, and its main table as CSV."""

import base64
import csv
import hashlib
import io
import math
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.resources import files
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from podwright.base.errors import InputError
from podwright.base.files import Source, write_whole
from podwright.report.pages.page import Cell, Page, Table
from podwright.report.pages.style import CONFIG
from podwright.report.text import printable

if TYPE_CHECKING:
    from jinja2 import Environment

MOST_ROWS_SHOWN = 200  # in HTML; the CSV has them all
_STARTS_A_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # also at full width
# A class of the API: its page's module and function. They are named, and not imported, because
# importing every command's code would nearly double the time of `plan --csv`.
PAGES = {
    "Search": ("training", "training_page"),
    "Estimate": ("training", "training_page"),
    "RunHistory": ("run", "run_page"),
    "Comparison": ("comparison", "comparison_page"),
    "Campaign": ("campaign", "campaign_page"),
    "ServingPlan": ("serving", "serving_page"),
    "Validation": ("validation", "validation_page"),
    "Roofline": ("roofline", "roofline_page"),
    "ScaleBudget": ("scaling_budget", "budget_page"),
    "ScalingFits": ("scaling_fit", "fits_page"),
    "RecommenderEstimate": ("recommender", "recommender_page"),
    "Topology": ("topology", "topology_page"),
    "Wiring": ("wiring", "wiring_page"),
    "Goodput": ("goodput", "goodput_page"),
    "Simulation": ("simulation", "simulation_page"),
}


def write_report(result: object, path: Source, *, command: str | None = None) -> None:
    """Write a result as one HTML page that opens offline, and that ends with `command`."""
    write_whole(Path(path), render_html(page_of(result), command))


def write_csv(result: object, path: Source) -> None:
    """Write a result's main table for a spreadsheet."""
    write_whole(Path(path), render_csv(page_of(result)))


def page_of(result: object) -> Page:
    kind = type(result).__name__
    if kind not in PAGES or not type(result).__module__.startswith("podwright."):
        raise InputError(
            f"There is no report of a {kind}. Give what plan, estimate, compare, plan_campaign, "
            "plan_serving, validate, roofline, scale_budget, fit_scaling_law, "
            "estimate_recommender, run_history or a pod function returns."
        )
    module, function = PAGES[kind]
    draw: Callable[[object], Page] = getattr(import_module(f"{__package__}.{module}"), function)
    return draw(result)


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
    pages.filters |= {"text": printable, "cell": _shown}
    pages.globals.update(
        version=version("podwright"), most_rows=MOST_ROWS_SHOWN, numeric_columns=_numeric_columns
    )
    return pages


def render_html(page: Page, command: str | None = None) -> str:
    from plotly.io.json import to_json_plotly
    from plotly.offline import get_plotlyjs

    own_script = (files(__package__) / "templates" / "page.js").read_text("utf-8")
    scripts = [get_plotlyjs(), own_script] if page.charts else []
    drawn = {"config": CONFIG, "figures": [chart.figure for chart in page.charts]}
    return (
        templates()
        .get_template("page.html")
        .render(
            page=page,
            command=command,
            # Without a "<", nothing in the data can end its element.
            drawn=to_json_plotly(drawn).replace("<", "\\u003c"),
            scripts=scripts,
            script_hashes=" ".join(map(_hash, scripts)) or "'none'",
        )
    )


def render_csv(page: Page) -> str:
    text = io.StringIO()
    rows = (page.table.headers, *page.table.rows)
    csv.writer(text, lineterminator="\n").writerows(map(_for_spreadsheet, row) for row in rows)
    return "\ufeff" + text.getvalue()  # without the mark, Excel does not read UTF-8


def _for_spreadsheet(cell: Cell) -> Cell:
    if isinstance(cell, str):
        text = printable(cell)
        return "'" * text.lstrip().startswith(_STARTS_A_FORMULA) + text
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
