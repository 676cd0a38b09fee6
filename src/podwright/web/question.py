"""A visitor's question, as arguments of the API and as a command line."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError, one_of, quoted
from podwright.buying.scenario import flags_of, scenario_from
from podwright.hardware.load import is_local
from podwright.model.load import is_preset
from podwright.web.forms import FORMS, SWITCH, UPLOADS, Field, Form

MOST_CHARACTERS = 100  # of a field
_MOST_IN_LENGTHS = 3000  # which an upload fills


@dataclass(frozen=True)
class Question:
    page: str
    typed: tuple[str, ...]  # for each of the form's fields
    config: bytes | None = None  # a model's or a scenario's upload, typed as in `UPLOADS`

    @property
    def form(self) -> Form:
        return FORMS[self.page]

    @property
    def entries(self) -> dict[Field, str]:
        return dict(zip(self.form.fields, self.typed, strict=True))


def default_question(page: str) -> Question:
    return Question(page, tuple(field.default for field in FORMS[page].fields))


def arguments(question: Question) -> dict[str, Any]:
    """For the form's function. None of them can name a file, a hub's model or this machine."""
    found: dict[str, list[Any]] = {}
    for field, value in _given(question):
        found.setdefault(field.option, []).append(value)
    return {option: values if values[1:] else values[0] for option, values in found.items()}


def command_line(question: Question) -> str:
    words = ["podwright", *question.form.command.split()]
    for field, value in _given(question):
        if field.name == question.form.argument:
            words.append(str(value))
        elif field.kind == "switch":
            words.append(field.flag if value else field.flag.replace("--", "--no-"))
        else:
            words += [field.flag, str(value)]
    return shlex.join(words)


def check_scenario(path: Path) -> None:
    """An upload may set only what a field could: it names no file, and no model of the hub."""
    site = scenario_from(path, [], {})
    own = {"on": [*site.on], **site.options}, FORMS["buy"].options
    for keys, options in (own, *((table.keys, flags_of(table.kind)) for table in site.tables)):
        for name, value in keys.items():
            option = options.get(name)
            is_model = name == "model" or (option and option.metavar == "MODEL")
            if name == "on":
                for chip in value if isinstance(value, list) else [value]:
                    _value(Field(name, name, kind="hardware"), chip, uploaded=False)
            elif not is_preset(value) if is_model else option and not option.label:
                cure = "Name a preset, or use" if is_model else "Use"
                raise InputError(
                    f"The scenario's {name} would open a path or a hub id, which this page does "
                    f"not. {cure} the command line."
                )


def _given(question: Question) -> Iterator[tuple[Field, Any]]:
    for field, typed in question.entries.items():
        most = _MOST_IN_LENGTHS if field.name == "lengths" else MOST_CHARACTERS
        if len(typed) > most:
            raise InputError(f"{field.label} has {len(typed):,} characters. Give at most {most}.")
        if text := typed.strip():
            for word in text.split() if field.kind in ("words", "chips") else [text]:
                yield field, _value(field, word, uploaded=question.config is not None)


def _value(field: Field, text: str, *, uploaded: bool) -> object:
    if field.kind in UPLOADS and uploaded:
        return Path(UPLOADS[field.kind])  # in the worker's own folder
    if field.kind == "scenario":
        raise InputError(f"{quoted(text)} is no upload, and this page opens no path. Upload it.")
    # The API takes a preset's name as the preset, whatever files there are.
    if field.kind == "model" and not is_preset(text):
        raise InputError(
            f"{quoted(text)} is no preset, and this page opens no path and no hub id. "
            "Choose a preset, or upload a config.json."
        )
    if field.kind == "preset" and not is_preset(text):
        raise InputError(
            f"{quoted(text)} is no preset, and this page opens no path and no hub id. "
            "Choose a preset, or use the command line."
        )
    # Hardware comes from a file only under a name that holds .toml.
    if field.kind in ("hardware", "chips") and (set(text) & set("./\\~") or is_local(text)):
        raise InputError(
            f"{quoted(text)} would be a file or the machine that serves this page, and the page "
            "reads neither. Name a chip of the catalog, or use the command line."
        )
    if field.kind == "switch":
        return SWITCH[one_of(field.name, text, SWITCH)]
    return int(text) if field.kind == "whole" and text.isdecimal() else text
