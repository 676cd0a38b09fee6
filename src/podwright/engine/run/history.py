"""A training run as its folder records it. Reading it needs nothing of the [train] extra."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from podwright.base.columns import Floats
from podwright.base.errors import InputError, quoted
from podwright.base.files import Source, read_json, read_text, unversioned
from podwright.base.paths import expanded
from podwright.base.plans import read_plan
from podwright.base.ranges import Range
from podwright.base.results import Result
from podwright.base.units import MIB
from podwright.engine.run.names import METRICS, PREDICTED, RUN, RUN_VERSION
from podwright.training.plan_file import SavedPlan

MAX_METRICS_BYTES = 256 * MIB  # over a million steps
COLUMNS = (
    *("step", "loss", "validation_loss", "balance_loss", "grad_norm", "lr"),
    *("step_time_s", "tokens_per_s", "mfu"),
)
_MOST_POINTS = 600


class Curve(NamedTuple):
    """A point for each few steps: their mean, and their extremes, so that no spike is lost."""

    steps: list[float]
    means: list[float]
    ends: list[Range]
    steps_a_point: int


@dataclass(frozen=True, kw_only=True)
class RunHistory(Result, shown_by="engine.history"):
    """A figure is None where the run did not record it."""

    run: str
    model: str | None
    recipe: dict[str, Any]  # under the names of its flags
    steps: int  # so far
    first_loss: float
    loss: float  # of the last step
    validation_loss: float | None  # the last
    best_validation_loss: float | None
    best_validation_step: int | None
    largest_grad_norm: float | None
    # Medians, which the slow steps after each start do not move.
    step_time_s: float | None
    tokens_per_s: float | None
    mfu: float | None
    # What the latest command on this folder predicted, and for which chips and layout.
    predicted_tokens_per_s: float | None
    predicted_tokens_per_s_range: Range | None
    cluster: str | None
    layout: str | None
    warnings: tuple[str, ...]
    columns: dict[str, Floats] = field(repr=False, compare=False)  # NaN where a step has none

    def curve(self, name: str) -> Curve | None:
        if name not in self.columns:
            return None
        known = ~np.isnan(self.columns[name])
        steps, values = self.columns["step"][known], self.columns[name][known]
        each = math.ceil(len(steps) / _MOST_POINTS)
        starts = np.arange(0, len(steps), each)
        sizes = np.diff(starts, append=len(steps))
        at, means = ((np.add.reduceat(x, starts) / sizes).tolist() for x in (steps, values))
        lows, highs = (end.reduceat(values, starts).tolist() for end in (np.minimum, np.maximum))
        return Curve(at, means, list(zip(lows, highs, strict=True)), each)


def read_history(run: Source) -> RunHistory:
    """Read the folder of a run that has finished, is running or was killed."""
    folder = expanded(run)
    if not os.path.exists(folder / METRICS):  # noqa: PTH110 (Path's raises for a long name)
        raise InputError(
            f"{quoted(str(run))} is not a folder with a {METRICS}. Give the --out of `podwright "
            "train`, once that has taken a step."
        )
    columns, torn = _read_metrics(folder / METRICS)
    known = {name: column[~np.isnan(column)] for name, column in columns.items()}
    medians = {name: float(np.median(values)) for name, values in known.items()}
    best = np.nanargmin(columns["validation_loss"]) if "validation_loss" in columns else None
    model, recipe = _described(folder / RUN)
    plan = read_plan(folder / PREDICTED, SavedPlan) if (folder / PREDICTED).exists() else None
    predicted, predicted_range = _rate(plan.estimate, folder) if plan else (None, None)
    cut_short = f"The last line of {METRICS} is left out: it is being written, or a kill cut it."
    return RunHistory(
        run=folder.resolve().name,
        model=model,
        recipe=recipe,
        steps=int(columns["step"][-1]),
        first_loss=float(columns["loss"][0]),
        loss=float(columns["loss"][-1]),
        validation_loss=None if best is None else float(known["validation_loss"][-1]),
        best_validation_loss=None if best is None else float(columns["validation_loss"][best]),
        best_validation_step=None if best is None else int(columns["step"][best]),
        largest_grad_norm=float(known["grad_norm"].max()) if "grad_norm" in known else None,
        step_time_s=medians.get("step_time_s"),
        tokens_per_s=medians.get("tokens_per_s"),
        mfu=medians.get("mfu"),
        predicted_tokens_per_s=predicted,
        predicted_tokens_per_s_range=predicted_range,
        cluster=str(plan.cluster) if plan else None,
        layout=" ".join(plan.layout.flags()) if plan else None,
        warnings=((cut_short,) if torn else ()),
        columns=columns,
    )


def _read_metrics(path: Path) -> tuple[dict[str, Floats], bool]:
    """The columns that it has, and whether its last line is torn."""
    lines = read_text(path, MAX_METRICS_BYTES).rstrip().splitlines()
    rows: list[tuple[float, ...]] = []
    torn = False
    for number, line in enumerate(lines, 1):
        where = f"{path}, line {number:,}"
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=float)
        except (ValueError, RecursionError):
            # Only the line of a step that was under way can be open.
            if not (torn := number == len(lines) and not line.endswith("}")):
                raise InputError(f"{where}, is not valid JSON. Mend or remove it.") from None
            break
        rows.append(tuple(_figures(record, where)))
        if rows[-1][0] % 1 or rows[-1][0] <= (rows[-2][0] if len(rows) > 1 else -1):
            raise InputError(
                f"{where}: step {rows[-1][0]:g} is out of order. Keep one run's lines, as written."
            )
    if not rows:
        raise InputError(
            f"{path} holds no step yet. Repeat the command once the run has taken one."
        )
    columns = zip(COLUMNS, np.array(rows).T, strict=True)
    return {name: column for name, column in columns if not np.isnan(column).all()}, torn


def _figures(record: object, where: str) -> Iterator[float]:
    for name in COLUMNS:
        value = record.get(name) if isinstance(record, dict) else None
        if value is None and name in ("step", "loss"):
            raise InputError(f"{where}, has no {name}. Remove it.")
        if value is not None and not _is_figure(value):
            raise InputError(f"{where}: {name} is {quoted(value)}. Give a number, or remove it.")
        yield math.nan if value is None else value


def _is_figure(value: object) -> bool:
    return type(value) is float and abs(value) < 1e100


def _described(path: Path) -> tuple[str | None, dict[str, Any]]:
    """The model's name and the recipe."""
    if not path.exists():
        return None, {}
    match unversioned("run", RUN_VERSION, read_json(path), str(path)):
        case {"model": {"name": str(model)}, "recipe": dict(recipe)}:
            return model, {name: value for name, value in recipe.items() if _is_setting(value)}
    raise InputError(f"{path} names no model or no recipe. Restore it, or move it away.")


def _is_setting(value: object) -> bool:
    return isinstance(value, str | int) or _is_figure(value)


def _rate(estimate: dict[str, Any], folder: Path) -> tuple[float, Range]:
    match estimate:
        case {"tokens_per_s": rate, "tokens_per_s_range": [low, high]}:
            if all(map(_is_figure, (rate, low, high))):
                return rate, (low, high)
    raise InputError(f"{folder / PREDICTED} predicts no tokens_per_s. Restore it, or move it away.")
