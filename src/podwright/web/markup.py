"""The page as HTML: the form, and beside it the parts of a report or a message."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader

from podwright.api.export import EXPORT_TARGETS
from podwright.report.pages.page import Page
from podwright.report.pages.write import templates
from podwright.web.address import address_of, to_query
from podwright.web.forms import FORMS
from podwright.web.question import Question, default_question

_TABS = {"plan": "Plan", "compare": "GPU against TPU", "serving": "Serving", "topology": "Pod"}
_POD_TABS = {"topology": "Topology", "goodput": "Goodput"}


class Parts(NamedTuple):
    """A report without its charts, parted where the form and the charts go in."""

    lead: str
    details: str
    basis: str


@dataclass(frozen=True)
class Answer:
    parts: Parts
    has_plan: bool


class Message(NamedTuple):
    heading: str
    lines: Sequence[str]
    kind: str  # error or warnings


class _Tab(NamedTuple):
    page: str
    title: str
    address: str
    takes_model: bool
    is_current: bool


def parts_of(page: Page) -> Parts:
    parts: Any = templates().get_template("parts.html").module
    cards = str(parts.warnings(page)).strip()
    if page.details:
        cards += f'<section class="card">{parts.details(page)}</section>'
    return Parts(
        lead=str(parts.lead(page, with_details=False)),
        details=cards,
        basis=str(parts.basis(page, command=None)).replace("<a ", '<a target="_blank" '),
    )


def whole_page(
    question: Question,
    *,
    faults: Sequence[str] = (),
    message: Message | None = None,
    answer: Answer | None = None,
    command: str | None = None,
) -> str:
    in_pod, serves = question.page in _POD_TABS, question.page == "serving"
    return (
        _templates()
        .get_template("web.html")
        .render(
            question=question,
            address=address_of(question),
            config=to_query(question).get("config", ""),
            page_tabs=_tabs(_TABS, "topology" if in_pod else question.page),
            pod_tabs=_tabs(_POD_TABS, question.page) if in_pod else [],
            targets=[target for target in EXPORT_TARGETS if (target == "vllm") == serves],
            faults=faults,
            message=message,
            answer=answer,
            command=command,
        )
    )


def _tabs(titles: dict[str, str], current: str) -> list[_Tab]:
    return [
        _Tab(
            page,
            title,
            address_of(default_question(page)),
            takes_model=FORMS[page].argument == "model",
            is_current=page == current,
        )
        for page, title in titles.items()
    ]


@cache
def _templates() -> Environment:
    from importlib.metadata import version

    reports = templates()
    assert reports.loader
    pages = reports.overlay(loader=ChoiceLoader([PackageLoader(__package__), reports.loader]))
    pages.filters = pages.filters | {"typed_in": lambda field, question: question.entries[field]}
    pages.globals = {**pages.globals, "plotly_version": version("plotly")}
    return pages
