"""Answers and messages as HTML, since Streamlit's text elements read users' text as Markdown."""

import html
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from podwright.report.pages.page import Page
from podwright.report.pages.write import templates
from podwright.report.text import printable


class Parts(NamedTuple):
    """A report without its charts, parted where the form and the charts go in."""

    lead: str
    details: str
    basis: str


def parts_of(page: Page) -> Parts:
    parts: Any = templates().get_template("parts.html").module
    cards = str(parts.warnings(page)).strip()
    if page.details:
        cards += f'<section class="card">{parts.details(page)}</section>'
    return Parts(
        lead=_framed(parts.lead(page, with_details=False)),
        details=_framed(cards) if cards else "",
        basis=_framed(str(parts.basis(page, command=None)).replace("<a ", '<a target="_blank" ')),
    )


def style() -> str:
    """The reports' rules, held within their frame, and then the page's own."""
    reports = (files("podwright.report.pages") / "templates" / "page.css").read_text("utf-8")
    own = (files(__package__) / "web.css").read_text("utf-8")
    return f"<style>.report {{{reports.replace(':root', '&')}}}\n{own}</style>"


def message(heading: str, lines: Sequence[str], *, kind: str) -> str:
    """The command line's lines, with their indents."""
    rows = (
        f'<p class="indent-{len(line) - len(line.lstrip())}">{_prose(line.strip())}</p>'
        for line in lines
    )
    return _framed(
        f'<section class="card message {kind}" role="alert"><h2>{_prose(heading)}</h2>'
        f"{''.join(rows)}</section>"
    )


def caption(title: str, takeaway: str) -> str:
    return _framed(f"<h2>{_prose(title)}</h2><p>{_prose(takeaway)}</p>")


def remarks(*lines: str) -> str:
    return _framed("".join(f'<p class="remark">{_prose(line)}</p>' for line in lines))


def command(line: str) -> str:
    return _framed(f"<pre>{_text(line)}</pre>")


def _prose(line: str) -> str:
    """Messages put commands in backticks."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", _text(line))


def _text(line: str) -> str:
    """A flag does not break at its hyphens."""
    text = html.escape(printable(line))
    return re.sub(r"--[a-z][a-z-]*", r'<span class="flag">\g<0></span>', text)


def _framed(inner: str) -> str:
    return f'<div class="report">{inner}</div>'
