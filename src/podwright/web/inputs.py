"""The tabs and the form. They show the question in the address, and a change rewrites it."""

from dataclasses import replace
from typing import cast

import streamlit as st

from podwright.base.errors import InputError
from podwright.model.load import CONFIG
from podwright.web.address import packed, to_query
from podwright.web.forms import Field, Rows
from podwright.web.question import Question, default_question

_TABS = {"plan": "Plan", "compare": "GPU against TPU", "serving": "Serving", "topology": "Pod"}
_POD_TABS = {"topology": "Topology", "goodput": "Goodput"}


def go_to(question: Question) -> None:
    st.query_params.from_dict(to_query(question))


def tabs(question: Question) -> None:
    st.session_state[f"last {question.page}"] = question
    with st.container(key="top", horizontal=True, vertical_alignment="center"):
        st.html('<p class="name">Podwright</p>', width="content")
        _tabs("tab", _TABS, "topology" if question.page in _POD_TABS else question.page, question)
        st.html('<a class="to-form" href="#form">Change the question ↓</a>', width="content")


def form(question: Question) -> None:
    st.html('<div id="form"></div>')
    if question.page in _POD_TABS:
        _tabs("pod", _POD_TABS, question.page, question)
    _rows(question.form.rows, question)
    typed = question.entries
    for title, rows in question.form.folds:
        key = f"{question.page}.{title}"
        # What an address sets must be seen. Once open, a fold is left to the visitor.
        if any(typed[field] for row in rows for field in row):
            st.session_state[key] = True
        with st.expander(title, expanded=key in st.session_state):
            _rows(rows, question)


def refused_upload() -> str | None:
    return cast(str | None, st.session_state.pop("refusal", None))


def _tabs(key: str, titles: dict[str, str], current: str, question: Question) -> None:
    st.session_state[key] = current
    st.segmented_control(
        "Page",
        list(titles),
        format_func=titles.__getitem__,
        key=key,
        required=True,
        on_change=_turn_page,
        args=(key, question),
        label_visibility="collapsed",
    )


def _turn_page(key: str, leaving: Question) -> None:
    """To the question last asked there. An uploaded model comes along."""
    page = st.session_state[key]
    question = st.session_state.get(f"last {page}") or default_question(page)
    go_to(question if leaving.config is None else _with_config(question, leaving.config))


def _rows(rows: Rows, question: Question) -> None:
    for row in rows:
        with st.container(horizontal=True):
            for field in row:
                _widget(field, question)
        if row[0].kind == "model":
            # A new key empties the box: from here on, the address holds the file.
            key = f"upload {st.session_state.get('uploads', 0)}"
            st.file_uploader(
                "Or upload a config.json", "json", key=key, on_change=_upload, args=(key, question)
            )


def _widget(field: Field, question: Question) -> None:
    key, text = _key(field, question), question.entries[field]
    value = (text or None) if field.choices else text
    if st.session_state.get(key, ...) != value:  # or it would wipe out what is being typed
        st.session_state[key] = value
    flag = "" if field.name == question.form.argument else f"`{field.flag}`"
    help_text = f"{flag} {field.help}".strip() if field.help else None
    if field.choices:
        st.selectbox(
            field.label,
            list(dict.fromkeys(filter(None, (*field.choices, text)))),
            index=0 if field.default and text else None,
            placeholder=field.hint,
            key=key,
            on_change=_edit,
            args=(question,),
        )
    else:
        st.text_input(
            field.label,
            placeholder=field.hint,
            help=help_text,
            key=key,
            on_change=_edit,
            args=(question,),
            autocomplete="off",
        )


def _key(field: Field, question: Question) -> str:
    return f"{question.page}-{field.name}"


def _edited(question: Question) -> Question:
    typed = tuple(st.session_state[_key(field, question)] or "" for field in question.form.fields)
    keeps_config = st.session_state.get(f"{question.page}-model") == CONFIG
    return Question(question.page, typed, question.config if keeps_config else None)


def _edit(question: Question) -> None:
    go_to(_edited(question))


def _upload(key: str, question: Question) -> None:
    if (file := st.session_state[key]) is None:
        return
    st.session_state["uploads"] = st.session_state.get("uploads", 0) + 1
    try:
        packed(config := file.getvalue())
    except InputError as error:
        st.session_state["refusal"] = str(error)
    else:
        go_to(_with_config(_edited(question), config))


def _with_config(question: Question, config: bytes) -> Question:
    typed = (CONFIG if field.kind == "model" else text for field, text in question.entries.items())
    takes_one = any(field.kind == "model" for field in question.form.fields)
    return replace(question, typed=tuple(typed), config=config if takes_one else None)
