"""The fits that each left one source or framework out. They ship, so scoring needs no refit."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from podwright.base.files import data_folder
from podwright.profile.constants import Constants, packaged_constants
from podwright.profile.profile import FINETUNING
from podwright.training.measured.fit import predict_unseen
from podwright.training.measured.pool import Pool, Predictions
from podwright.training.measured.runs import Packaged
from podwright.training.measured.scores import Measured

Table = Packaged | Literal["serving"]


def fits_file(table: Table) -> str:
    return f"{table}/left_out.json"


def constants_of(table: Table, training: Constants | None = None) -> Constants:
    """What prices a table's runs. Fine-tuning moves its own constants, and none of the others."""
    own = packaged_constants(table)
    if table != FINETUNING:
        return own
    others = training or packaged_constants("training")
    return {name: replace(constant, start=None) for name, constant in others.items()} | own


def left_out_fits(
    what: Literal["source", "framework"], table: Table = "training"
) -> dict[str, Constants]:
    text = (data_folder("podwright.evidence") / fits_file(table)).read_text("utf-8")
    stored, defaults = json.loads(text), constants_of(table)

    def constants(line: str) -> Constants:
        values = map(float, line.split())
        return defaults | {
            name: replace(old, value=next(values), by={key: next(values) for key in old.by})
            for name, old in _fitted(defaults).items()
        }

    if stored["constants"] != _names(defaults):
        raise RuntimeError("The constants have changed. Run `python -m podwright.api.refit`.")
    return {label: constants(line) for label, line in stored[what].items()}


def predict_left_out(
    pool: Pool, truth: Measured, what: Literal["source", "framework"], table: Packaged = "training"
) -> Predictions:
    """The packaged runs, each under the fit that saw nothing of its source or framework."""
    return predict_unseen(pool, left_out_fits(what, table), getattr(truth, what))


def stored_form(fits: Mapping[str, Mapping[str, Constants]], table: Table) -> str:
    """A line of numbers for each fit, in the order of the line of names."""

    def line(fit: Constants) -> str:
        return " ".join(f"{v:g}" for c in _fitted(fit).values() for v in (c.value, *c.by.values()))

    lines = {what: {label: line(fit) for label, fit in by.items()} for what, by in fits.items()}
    return json.dumps({"constants": _names(constants_of(table)), **lines}, indent=0) + "\n"


def _fitted(table: Constants) -> Constants:
    return {name: constant for name, constant in table.items() if constant.start}


def _names(table: Constants) -> str:
    return " ".join(
        label
        for name, c in _fitted(table).items()
        for label in (name, *(f"{name}.{key}" for key in c.by))
    )
