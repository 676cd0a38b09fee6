"""What a worker does with a question. It runs in a folder of its own, and hands back plain data."""

import inspect
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import podwright
from podwright.base.errors import InputError, NoPlanError, one_of
from podwright.dataset.files import SUFFIXES
from podwright.dataset.read import read_lengths
from podwright.model.load import CONFIG, load_model
from podwright.report.document import Document, document_of
from podwright.report.html import render_csv, render_html
from podwright.training.data.lengths import lengths_in_brief
from podwright.web.forms import UPLOADS
from podwright.web.markup import Answer, parts_of
from podwright.web.question import (
    Question,
    arguments,
    check_scenario,
    command_line,
    default_question,
)


class Picture(NamedTuple):
    title: str
    takeaway: str
    figure_json: str
    remark: str


def answer(question: Question) -> Answer | tuple[str, ...]:
    """Or the lines that say why a search found nothing."""
    try:
        page = _solved(question)[1]
    except NoPlanError as error:
        return error.lines
    return Answer(parts_of(page, question), has_plan=page.has_plan)


def pictures(question: Question) -> list[Picture]:
    return [
        Picture(chart.title, chart.takeaway, chart.figure.to_json(), chart.remark)
        for chart in _solved(question)[1].charts
    ]


def report(question: Question) -> str:
    return render_html(_solved(question)[1], command_line(question))


def table(question: Question) -> str:
    return render_csv(_solved(question)[1])


def plan(question: Question) -> str:
    result, path = _solved(question)[0], Path("plan.json")
    if not isinstance(
        result,
        podwright.Search | podwright.ServingPlan | podwright.GenerationPlan | podwright.RlPlans,
    ):
        raise InputError(f"The page {question.page} has no plan. Download its report or its CSV.")
    result.save(path)
    return path.read_text("utf-8")


def export(question: Question, to: str | None, slurm: bool) -> podwright.Export:
    return podwright.export(_solved(question)[0], to, slurm=slurm)


def lengths(question: Question, suffix: str, content: bytes, columns: str) -> str:
    """An uploaded data set, as the field of lengths holds it."""
    path = Path(f"upload{one_of('kind of file', suffix, SUFFIXES)}")
    model = arguments(question).get("model")
    if question.config is not None:
        Path(CONFIG).write_bytes(question.config)
    vocabulary = load_model(model).decoder.head.vocabulary if model else 0
    path.write_bytes(content)
    try:
        found = read_lengths(
            path, None, None, vocabulary=vocabulary, needs_pairs=False, columns=columns
        )
    finally:
        path.unlink()
    return lengths_in_brief(found)


def warm_up(pages: tuple[str, ...]) -> None:
    """Import, read and compile what the first question of each page would wait for."""
    for page in pages:
        answer(default_question(page))
        pictures(default_question(page))


@lru_cache(maxsize=6)  # a search keeps every layout that it priced
def _solved(question: Question) -> tuple[Any, Document]:
    function, given = getattr(podwright, question.form.function), arguments(question)
    parameters = inspect.signature(function).parameters
    for field in question.form.fields:
        parameter = parameters.get(field.option)
        if parameter and parameter.default is parameter.empty and field.option not in given:
            raise InputError(f"{field.label} is missing. Give it like {field.default}.")
    if question.config is not None and (upload := question.form.upload):
        (path := Path(UPLOADS[upload.kind])).write_bytes(question.config)
        if upload.kind == "scenario":
            check_scenario(path)
    result = function(**given)
    return result, document_of(result)
