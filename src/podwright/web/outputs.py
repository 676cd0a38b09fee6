"""The answer, then its downloads, then the pictures, each shown as soon as it is there."""

import json
from collections.abc import Callable
from functools import partial

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from podwright.api.export import EXPORT_TARGETS
from podwright.base.errors import InputError, PodwrightError, RunError
from podwright.report.pages.style import CONFIG
from podwright.web import markup, tasks
from podwright.web.pool import POOL
from podwright.web.question import Question, command_line

_cached = st.cache_data(max_entries=100, show_spinner=False)


def show(
    question: Question, lead: DeltaGenerator, rest: DeltaGenerator, busy: DeltaGenerator
) -> None:
    try:
        command = markup.command(command_line(question))
        with busy, st.spinner("Working it out"):
            answer = _answer(question)
    except InputError as error:
        lead.html(markup.message("Error", [str(error)], kind="error"))
        return
    except RunError as error:
        answer = (str(error),)
    if not isinstance(answer, tasks.Answer):
        lead.html(markup.message("No plan", answer, kind="warnings"))
        with rest.container(key="card-command"):
            st.html(command)
        return
    lead.html(answer.parts.lead)
    with rest:
        if answer.parts.details:
            st.html(answer.parts.details)
        with st.container(key="card-command"):
            st.html(command)
            _downloads(question, has_plan=answer.has_plan)
        charts = st.container(key="charts")
        st.html(answer.parts.basis)
    try:
        with busy, st.spinner("Drawing"):
            pictures = _pictures(question)
    except PodwrightError as error:
        charts.html(markup.message("No pictures", [str(error)], kind="warnings"))
        return
    for place, picture in enumerate(pictures):
        with charts.container(key=f"card-{place}"):
            _chart(picture, place)


def _heed() -> bool:
    """Streamlit ends a run that a newer one has replaced when it next touches its state."""
    return "tab" in st.session_state


@_cached
def _answer(question: Question) -> tasks.Answer | tuple[str, ...]:
    return POOL.run(tasks.answer, question, heed=_heed)


@_cached
def _pictures(question: Question) -> list[tasks.Picture]:
    return POOL.run(tasks.pictures, question, heed=_heed)


def _chart(picture: tasks.Picture, place: int) -> None:
    st.html(markup.caption(picture.title, picture.takeaway))
    st.plotly_chart(json.loads(picture.figure_json), theme=None, config=CONFIG, key=f"plot{place}")
    if picture.remark:
        st.html(markup.remarks(picture.remark))


@st.fragment
def _downloads(question: Question, *, has_plan: bool) -> None:
    def offer(label: str, task: Callable[[Question], str], name: str) -> None:
        _download(label, partial(POOL.run, task, question), name)  # made when it is clicked

    with st.container(horizontal=True, vertical_alignment="center"):
        if has_plan:
            offer("Plan", tasks.plan, "plan.json")
        offer("Report", tasks.report, f"{question.page}.html")
        offer("CSV", tasks.table, f"{question.page}.csv")
        if not has_plan:
            return
        serves = question.page == "serving"
        to = st.selectbox(
            "Export to",
            [target for target in EXPORT_TARGETS if (target == "vllm") == serves],
            index=None,
            placeholder="Export to…",
            key=f"export-{question.page}",
            label_visibility="collapsed",
            width=190,
        )
        slurm = bool(to) and not serves and st.checkbox("As a Slurm script")
    if to:
        _export(question, to, slurm=slurm)


def _export(question: Question, to: str, *, slurm: bool) -> None:
    try:
        export = POOL.run(tasks.export, question, to, slurm, heed=_heed)
    except PodwrightError as error:
        st.html(markup.message("No export", [str(error)], kind="error"))
        return
    _download(export.file_name, export.text, export.file_name)
    st.html(markup.remarks(f"Written for {export.written_for}.", *export.notes))


def _download(label: str, content: str | Callable[[], str], name: str) -> None:
    st.download_button(label, content, name, icon=":material/download:", on_click="ignore")
