"""What workloads need of a chip, and when. This is all that the solver knows of them.

A need starts as a bound that no planner beats, and is tightened until it is the planner's own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Flags, Floats, Ints
from podwright.base.errors import InputError
from podwright.base.ranges import Range
from podwright.base.units import HOURS_PER_YEAR
from podwright.buying.market import Place, Supply
from podwright.economics.token_prices import ApiBill

HOURS = 24
DAYS_PER_YEAR = HOURS_PER_YEAR // HOURS
NIGHTS = (8, 16)  # hours a day, in which a job may have the chips that serving leaves
_MOST_PERIODS = 100


class Replicas(NamedTuple):
    """Of one service in one year."""

    chips: int  # of each
    by_hour: tuple[int, ...]  # with the spares


@dataclass(frozen=True, kw_only=True)
class Run:
    """One size of a job."""

    chips: float
    days: float  # the median, without a break
    late_days: float  # by which the deadline is judged
    spare_chips: int = 0  # that an owner holds beside them
    pause_hours: float = 0  # to stop and start again
    speed: Range = (1, 1)  # factors on the days

    def on_calendar(self, days: float, hours: int) -> float:
        """With only so many hours of each day."""
        return days if hours == HOURS else math.ceil(days * HOURS / (hours - self.pause_hours))

    def is_in_time(self, deadline_days: float, hours: int = HOURS) -> bool:
        works = hours == HOURS or hours > self.pause_hours
        return works and self.on_calendar(self.late_days, hours) <= deadline_days

    def chip_hours(self, hours: int = HOURS) -> float:
        return (
            self.chips * self.days * HOURS * (hours / (hours - self.pause_hours * (hours < HOURS)))
        )


@dataclass(frozen=True, kw_only=True)
class Need:
    """A service has replicas for each year, and a job its sizes. Neither: it cannot run."""

    years: tuple[Replicas, ...] = ()
    runs: tuple[Run, ...] = ()
    is_known: bool = False
    effort: float = 1  # of tightening it, where sizing a fleet takes 1
    why_not: str | None = None

    @property
    def can_run(self) -> bool:
        return bool(self.years or self.runs)


class Windows(NamedTuple):
    """A job's runs each have a deadline's time, and do not overlap."""

    first_days: range
    deadline_days: float


@dataclass(kw_only=True, eq=False)
class Workload(ABC):
    name: str
    places: Collection[Place]
    windows: Windows | None = None  # None for a service
    growth: float = 0  # in a year
    notes: tuple[str, ...] = ()
    _needs: dict[str, tuple[Need, Iterator[Need]]] = field(default_factory=dict)

    @abstractmethod
    def needs_on(self, supply: Supply) -> Iterator[Need]:
        """Ever tighter. The first is at hand, and the last is known."""

    def api_bill(self) -> ApiBill | None:
        """Of its first year, or of one run. None where no API may or can take it."""
        return None

    def need(self, supply: Supply) -> Need:
        if supply.key not in self._needs:
            self._needs[supply.key] = Need(), self.needs_on(supply)
            self.tighten(supply)
        return self._needs[supply.key][0]

    def tighten(self, supply: Supply) -> None:
        rest = self._needs[supply.key][1]
        try:
            need = next(rest)
        except InputError as error:  # the chip may lack the precision, or the stack
            need = Need(is_known=True, why_not=error.message)
        self._needs[supply.key] = need, rest

    def known_need(self, supply: Supply) -> Need:
        while not (need := self.need(supply)).is_known:
            self.tighten(supply)
        return need

    def growths(self, years: int) -> Floats:
        return np.asarray((1 + self.growth) ** np.arange(years, dtype=float))

    def api_usd(self, years: int) -> Floats | None:
        """In each year."""
        if (bill := self.api_bill()) is None:
            return None
        if self.windows is None:
            return bill.cost_usd * self.growths(years)
        runs = np.bincount(np.array(self.windows.first_days) // DAYS_PER_YEAR, minlength=years)
        return bill.cost_usd * runs


@dataclass(frozen=True, eq=False)
class Calendar:
    """Days of one year on which the same jobs may run are one period."""

    years: int
    windows: Sequence[Windows | None]  # of each workload
    nights: dict[int, Flags]  # by their length, which hours they hold. The whole day is among them

    @cached_property
    def _table(self) -> tuple[Ints, Ints, list[int]]:
        days = np.arange(self.years * DAYS_PER_YEAR)
        rows = np.zeros((1 + len(self.windows), len(days)), np.int64)
        rows[0] = days // DAYS_PER_YEAR
        for row, windows in zip(rows[1:], self.windows, strict=True):
            for first in windows.first_days if windows else ():
                row[first : first + math.ceil(windows.deadline_days if windows else 0)] = 1
        # Each job with gaps of its own doubles the periods. The shortest gaps are worth least.
        gaps = {
            at: each.first_days.step - math.ceil(each.deadline_days)
            for at, each in enumerate(self.windows)
            if each and each.first_days[1:]
        }
        left, joined = sorted(filter(gaps.get, gaps), key=gaps.__getitem__), list[int]()
        while True:
            periods, of_day = np.unique(rows, axis=1, return_inverse=True)
            if periods.shape[1] <= _MOST_PERIODS or not left:
                return periods, of_day.ravel(), joined
            joined.append(left.pop(0))
            open_days = np.flatnonzero(rows[1 + joined[-1]])
            rows[1 + joined[-1], open_days[0] : open_days[-1]] = 1

    @property
    def joined(self) -> list[int]:
        """The jobs that keep held chips between their runs too, so that the periods are few."""
        return self._table[2]

    @property
    def period_of_day(self) -> Ints:
        return self._table[1]

    @property
    def year(self) -> Ints:
        """Of each period, as the next two."""
        return np.asarray(self._table[0][0])

    @cached_property
    def days(self) -> Ints:
        return np.bincount(self.period_of_day)

    def is_open(self, workload: int) -> Flags:
        return np.asarray(self._table[0][1 + workload] > 0)


def nights_of(load: Floats) -> dict[int, Flags]:
    """The quietest stretches of a day with this load in each hour. A flat one has none."""
    found = {HOURS: np.ones(HOURS, bool)}
    for length in NIGHTS if np.ptp(load) > 0 else ():
        stretches = [np.roll(np.arange(HOURS) < length, first) for first in range(HOURS)]
        found[length] = min(stretches, key=lambda hours: (load[hours].max(), load[hours].sum()))
    return found
