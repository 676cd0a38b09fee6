"""The page as HTML: the form, and beside it the parts of a report or a message."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup

from podwright.base.mentions import Mention, mentions
from podwright.base.options import flag
from podwright.frameworks.diffusion.export import GENERATION_TARGETS
from podwright.frameworks.export import TRAINING_TARGETS
from podwright.frameworks.serving.export import SERVING_TARGETS
from podwright.report.document import Code, Document
from podwright.report.html import prose, templates
from podwright.report.text import printable
from podwright.web.address import address_of, to_query
from podwright.web.forms import FORMS, UPLOADS
from podwright.web.question import Question, default_question

_TABS = {
    "plan": "Plan",
    "compare": "GPU against TPU",
    "serving": "Serving",
    "fit": "Does it fit?",
    "diffusion": "Images and video",
    "rl": "RL",
    "buy": "What to buy",
    "topology": "Pod",
}
_POD_TABS = {"topology": "Topology", "goodput": "Goodput"}
# A plan of reinforcement learning goes only to its own stack.
_TARGETS = {"serving": SERVING_TARGETS, "rl": (), "diffusion": GENERATION_TARGETS}


class Parts(NamedTuple):
    """A report without its charts, parted where the form and the charts go in."""

    lead: str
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


def parts_of(page: Document, question: Question) -> Parts:
    parts: Any = templates().get_template("parts.html").module
    spelt = partial(in_fields, question)
    return Parts(
        lead=str(parts.lead(page, spelt) + parts.summary(page, spelt)),
        basis=str(parts.basis(page, None, spelt)).replace(
            '<a href="http', '<a target="_blank" href="http'
        ),
    )


def in_fields(question: Question, line: str) -> Markup:
    """A line with the form's labels for flags. Advice with a value is a link that takes it."""
    if isinstance(line, Code):
        return prose(line)
    return Markup().join(
        prose(part) if isinstance(part, str) else _fields(question, part)
        for part in mentions(line, question.form.options)
    )


def _fields(question: Question, run: list[Mention]) -> Markup:
    fields = {field.option: field for field in reversed(question.form.fields)}
    if not all(each.name in fields for each in run):
        flags = " ".join(
            flag(each.name) + (f" {each.value}" if isinstance(each.value, str) else "")
            for each in run
        )
        return Markup("<code>{}</code> (on the command line)").format(printable(flags))
    typed = {fields[each.name]: _typed(each) for each in run}
    words = ", ".join(
        f"{field.label}: {text}" if text else field.label for field, text in typed.items()
    )
    changed = replace(question, typed=tuple((question.entries | typed).values()))
    if all(typed.values()) and changed != question:
        return Markup('<a class="remedy" href="{}" data-go>{}</a>').format(
            address_of(changed), printable(words)
        )
    return Markup('<b class="field-name">{}</b>').format(printable(words))


def _typed(mention: Mention) -> str:
    if isinstance(mention.value, bool):
        return "yes" if mention.value else "no"
    return "" if mention.is_placeholder else mention.value or ""


def whole_page(
    question: Question,
    *,
    problems: Sequence[str] = (),
    message: Message | None = None,
    answer: Answer | None = None,
    command: str | None = None,
) -> str:
    in_pod = question.page in _POD_TABS
    return (
        _templates()
        .get_template("web.html")
        .render(
            question=question,
            address=address_of(question),
            config=to_query(question).get("config", ""),
            uploads=UPLOADS,
            page_tabs=_tabs(_TABS, "topology" if in_pod else question.page),
            pod_tabs=_tabs(_POD_TABS, question.page) if in_pod else [],
            targets=_TARGETS.get(
                question.page, _TARGETS.get(question.form.command, TRAINING_TARGETS)
            ),
            prose=partial(in_fields, question),
            problems=problems,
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
