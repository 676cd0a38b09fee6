"""Runs that are priced once and then predicted as columns: their fit, scores and calibration.

Arrays are [figure, run], with NaN for what is unknown. A ratio is measured over predicted.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from podwright.base.columns import Column, Flags, Floats, Ints
from podwright.base.errors import InputError
from podwright.base.ranges import Range
from podwright.evidence.calibration import Scopes, Values, changes, most_probable
from podwright.evidence.folds import Labels, cross_validated
from podwright.evidence.keyed import Keys, LogErrors, Prior, fit_keyed, source_weights
from podwright.evidence.results import Calibrated, Scores
from podwright.evidence.rows import Skipped
from podwright.evidence.tables import packaged_rows
from podwright.profile.constants import Constants
from podwright.profile.profile import Calibration, with_values


class Measured(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def source(self) -> str: ...
    @property
    def row(self) -> int: ...


Run = TypeVar("Run", bound=Measured)
Priced = TypeVar("Priced")


@dataclass(frozen=True)
class RunPool(ABC, Generic[Run, Priced]):
    runs: Sequence[Run]
    priced: Sequence[Priced]

    @classmethod
    def pricing(
        cls, runs: Iterable[Run], price: Callable[[Run], Priced]
    ) -> tuple[Self, list[Skipped]]:
        kept, priced, skipped = [], [], []
        for run in runs:
            try:
                priced.append(price(run))
            except InputError as error:
                skipped.append(Skipped(run.id, f"row {run.row}: {error}", run.row))
            else:
                kept.append(run)
        return cls(kept, priced), skipped

    @property
    @abstractmethod
    def measured(self) -> Floats: ...

    @abstractmethod
    def keys_of_runs(self) -> list[tuple[str, ...]]:
        """Under which each run finds its constants, its scope first."""

    @abstractmethod
    def predict(self, table: Constants) -> Floats: ...

    @abstractmethod
    def scores(self, ratios: Floats) -> Scores: ...

    def comparable(self, predicted: Floats) -> Floats:
        """As the rows have measured them."""
        return predicted

    def of(self, used: Flags) -> Self:
        return type(self)(list(compress(self.runs, used)), list(compress(self.priced, used)))

    def ratios(self, predicted: Floats) -> Floats:
        return self.measured / self.comparable(predicted)

    @cached_property
    def sources(self) -> Labels:
        return np.array([run.source for run in self.runs])

    @cached_property
    def keys(self) -> tuple[list[tuple[str, ...]], Ints]:
        """The distinct ones, and which of them each run has."""
        own = self.keys_of_runs()
        distinct = list(dict.fromkeys(own))
        return distinct, np.array([distinct.index(each) for each in own], int)

    def columns(self, table: Constants, constants: Any) -> dict[str, Floats]:
        """Each run's value of every field of that dataclass."""
        keys, own = self.keys
        return {
            each.name: np.array([table[each.name].value_for(*key) for key in keys])[own]
            for each in fields(constants)
        }

    def scores_by_source(self, ratios: Floats) -> dict[str, Scores]:
        return {
            source: {"rows": int((self.sources == source).sum())}
            | self.scores(np.where(self.sources == source, ratios, np.nan))
            for source in dict.fromkeys(self.sources.tolist())
        }

    def fit(self, constants: Constants, prior: Prior, figure_weights: Column = 1) -> Constants:
        """From each constant's start, so that no series leaves a trace in a fit without it."""
        start = {
            name: replace(
                each, value=each.start, by=dict.fromkeys(each.by, each.start) | each.starts
            )
            for name, each in constants.items()
            if each.start
        }
        counted = ~np.isnan(self.ratios(self.predict(constants)))
        weights = np.stack([source_weights(self.sources, row) for row in counted]) * figure_weights
        errors, keys = self._errors(counted, 1)
        return fit_keyed(constants | start, errors, weights[counted], keys, prior)

    def site_values(self, defaults: Constants, spread: float, noise: Column) -> Values:
        """A value is expected within `spread` of the span of its bounds, in logarithms."""
        counted = ~np.isnan(self.ratios(self.predict(defaults)))
        if not counted.any():
            return {}
        spreads = {
            name: spread * float(np.log(each.bounds[1] / each.bounds[0]))
            for name, each in defaults.items()
            if each.bounds
        }
        return most_probable(defaults, *self._errors(counted, noise), [spreads])

    def _errors(self, counted: Flags, noise: Column) -> tuple[LogErrors, Keys]:
        def errors(table: Constants) -> Floats:
            logs = np.log(self.comparable(self.predict(table)) / self.measured)
            return np.asarray(logs / noise)[counted]

        return errors, (self.keys[0], np.broadcast_to(self.keys[1], counted.shape)[counted])


class SiteFit:
    """A site's own values, and its runs' ratios under fits that did not see them."""

    def __init__(
        self, pool: RunPool[Any, Any], defaults: Constants, spread: float, noise: Column
    ) -> None:
        def fit(used: Flags) -> Constants:
            return with_values(defaults, pool.of(used).site_values(defaults, spread, noise))

        self._pool, self._defaults = pool, defaults
        self.scopes: Scopes = {keys[0]: keys for keys in pool.keys[0]}
        self.values = pool.site_values(defaults, spread, noise)
        self._unseen = pool.ratios(cross_validated(fit, pool.predict, len(pool.runs)))

    def range_of(self, figures: list[int]) -> Range:
        ratios = self._unseen[figures]
        low, high = np.nanquantile(ratios, (0.1, 0.9)) if np.isfinite(ratios).any() else (1, 1)
        return round(min(float(low), 1), 3), round(max(float(high), 1), 3)

    def result(
        self, calibration: Calibration, chips: set[str], skipped: list[Skipped], notes: list[str]
    ) -> Calibrated:
        pool, defaults = self._pool, self._defaults
        return Calibrated(
            runs=len(pool.runs),
            chips=sorted(chips),
            before=pool.scores(pool.ratios(pool.predict(defaults))),
            left_out=pool.scores(self._unseen),
            fitted=pool.scores(pool.ratios(pool.predict(with_values(defaults, self.values)))),
            changes=changes(defaults, self.scopes, self.values),
            skipped=[{"id": row.id, "skipped": row.why} for row in skipped],
            notes=notes,
            calibration=calibration,
        )


class LeftOut(NamedTuple):
    """A packaged table of each run's ratios and ranges, fitted without its series."""

    file: str
    figures: Sequence[str]

    def rows(
        self, runs: Sequence[Measured], ratios: Floats, ends: Floats
    ) -> list[dict[str, object]]:
        values = np.concatenate([ratios[..., None], ends], axis=2).swapaxes(0, 1)
        return [
            dict[str, object](id=run.id)
            | {name: f"{n:.4g}" for name, n in zip(self._columns(), own.flat, strict=True)}
            for run, own in zip(runs, values, strict=True)
        ]

    def read(self) -> tuple[Floats, Floats]:
        """The ratios and the ends, as the last refit found them."""
        rows = [[row[name] for name in self._columns()] for row in packaged_rows(self.file)]
        values = np.array(rows, float).reshape(len(rows), len(self.figures), 3).swapaxes(0, 1)
        return values[..., 0], values[..., 1:]

    def _columns(self) -> list[str]:
        return [f"{figure}_{part}" for figure in self.figures for part in ("ratio", "low", "high")]


def are_inside(ratios: Floats, ends: Floats) -> Floats:
    return np.where(np.isnan(ratios), np.nan, (ends[..., 0] <= ratios) & (ratios <= ends[..., 1]))
