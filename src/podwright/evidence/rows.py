"""What tables of training runs and of serving runs have in common."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from podwright.base.errors import InputError, suggestion
from podwright.base.table import CellError, Row, Table
from podwright.model.load import load_model
from podwright.model.spec import ModelSpec

T = TypeVar("T")


@dataclass(frozen=True)
class Skipped:
    id: str
    why: str
    row: int


class ModelFinder:
    """Loads each model once: from `models/` beside the table, or as any MODEL argument."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._models: dict[str, ModelSpec | InputError] = {}

    def find(self, name: str) -> ModelSpec:
        if name not in self._models:
            beside = (self._folder / "models" / f"{stem}.json" for stem in (name, name.lower()))
            # Unlike Path's, this test never raises.
            found = filter(os.path.exists, (*beside, self._folder / name))
            try:
                self._models[name] = load_model(next(found, name))
            except InputError as error:
                self._models[name] = error
        model = self._models[name]
        if isinstance(model, InputError):
            raise model
        return model


def read_rows(
    path: Path, table: Table, known: Collection[str], read: Callable[[Row, str], T]
) -> tuple[tuple[T, ...], tuple[Skipped, ...], tuple[str, ...]]:
    """The rows that `read` takes, those that it does not, and a note on each unused column."""
    if not table.rows:
        raise InputError(f"{path} has a header but no runs. Add a row for each run.")
    runs, skipped = [], []
    for row in table.rows:
        name = row.text("id") or f"row {row.number_in_file}"
        try:
            row.refuse_surplus()
            runs.append(read(row, name))
        except CellError as error:
            skipped.append(Skipped(name, str(error), row.number_in_file))
    absent = set(known) - set(table.columns)
    notes = tuple(
        f"The column {name} is not used.{suggestion(name, absent)}" for name in table.other_columns
    )
    return tuple(runs), tuple(skipped), notes


def require(row: Row, columns: Collection[str]) -> None:
    for column in columns:
        if row.text(column) is None:
            raise row.fault(column, "it is empty, and a run needs it.")


def year_of(row: Row) -> int | None:
    year = row.whole("year")
    if year is not None and not 1990 <= year < 2100:
        raise row.fault("year", f"{year} is not a year. Write it like 2025.")
    return year
