"""The cheapest way to run all workloads on some kinds of chip, as a mixed-integer program.

Each workload takes one chip, or an API. A service's replicas run on owned, committed or hourly
chips, hour by hour. A job runs whole in one of those places. Held chips are set aside for it from
a run's start to its deadline: all day, or at night, or in a queue with other short jobs.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

from podwright.base.columns import Flags, Floats
from podwright.base.errors import NoPlanError
from podwright.buying.market import PLACES, Lot, Place, Supply
from podwright.buying.needs import HOURS, Calendar, Need, Run, Workload
from podwright.buying.silence import silenced

Row = dict[int, float]  # a coefficient for each variable

_GAP = 1e-5  # of the total, within which a mix counts as the cheapest
_MOST_EXACT, _WIDE_GAP = 500, 0.01  # counts of replicas, and the gap of a program with more
_MOST_S = 60
_SOLVED, _INFEASIBLE = 0, 2


@dataclass(frozen=True, kw_only=True)
class Rules:
    capex_usd: float = math.inf
    peak_w: float = math.inf
    only: Place | None = None  # for every workload that may run there
    apis: bool = True
    old_prices: bool = False
    goal: Literal["usd", "capex_usd", "peak_w"] = "usd"  # of a lot, to be least in all


class Choice(NamedTuple):
    """Where one workload runs. A service's replicas may be in several places."""

    chip: str | None  # None: an API
    place: Place | None = None
    run: Run | None = None
    hours: int = HOURS
    is_queued: bool = False


class Use(NamedTuple):
    """Chips in each period and hour."""

    workload: int
    chip: str
    place: Place
    working: Floats  # in the mean
    reserved: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Mix:
    value: float  # of the rules' goal
    choices: tuple[Choice, ...]
    lots: dict[Lot, int]
    uses: tuple[Use, ...]

    @property
    def chips(self) -> list[str]:
        return list(dict.fromkeys(choice.chip for choice in self.choices if choice.chip))

    def total(self, name: Literal["capex_usd", "peak_w"]) -> float:
        return float(sum(getattr(lot, name) * count for lot, count in self.lots.items()))


@dataclass
class _Matrix:
    costs: list[float] = field(default_factory=list)
    whole: list[bool] = field(default_factory=list)
    rows: list[tuple[Row, float, float]] = field(default_factory=list)

    def variable(self, cost: float, *, whole: bool = True) -> int:
        self.costs.append(cost)
        self.whole.append(whole)
        return len(self.costs) - 1

    def solve(
        self, whole: Flags | bool, least: Floats | float = 0, gap: float = _GAP
    ) -> tuple[float, Floats] | None:
        """Of the variables that should be whole, only those that are `whole` must."""
        if any(low > 0 and not row for row, low, _ in self.rows):
            return None
        entries = [(at, *each) for at, (row, _, _) in enumerate(self.rows) for each in row.items()]
        rows, columns, values = zip(*entries, strict=True)
        matrix = coo_array((values, (rows, columns)), (len(self.rows), len(self.costs)))
        _, lows, highs = zip(*self.rows, strict=True)
        with silenced():
            found = milp(
                self.costs,
                integrality=np.array(self.whole) & whole,
                bounds=Bounds(least, np.inf),
                constraints=LinearConstraint(matrix, lows, highs),
                options={
                    "mip_rel_gap": gap,
                    "time_limit": _MOST_S,
                    "presolve": bool(np.any(whole)),
                },
            )
        if found.status not in (_SOLVED, _INFEASIBLE):
            raise NoPlanError(
                f"The solver proved no mix the cheapest within {_MOST_S} s. Give fewer years, or "
                "fewer workloads with a schedule of their own.",
                {"options": []},
            )
        return (found.fun, found.x) if found.status == _SOLVED else None


def bound_of(
    workloads: Sequence[Workload], supplies: Sequence[Supply], calendar: Calendar, rules: Rules
) -> tuple[float, list[tuple[int, str]]]:
    """No mix costs less: it has fractions of servers and of choices, and each shift's mean load.

    The workloads that it runs on chips come beside it, each with its chip.
    """
    program = _Program(workloads, supplies, calendar, rules, by_the_hour=False)
    if (found := program.matrix.solve(whole=False)) is None:
        return math.inf, []
    taken = [
        (workload, choice.chip)
        for workload, choices in enumerate(program.choices)
        for variable, choice in choices.items()
        if choice.chip and found[1][variable] > 1e-6
    ]
    return found[0], list(dict.fromkeys(taken))


def cheapest_mix(
    workloads: Sequence[Workload], supplies: Sequence[Supply], calendar: Calendar, rules: Rules
) -> Mix | None:
    return _Program(workloads, supplies, calendar, rules, by_the_hour=True).solved()


class _Program:
    def __init__(
        self,
        workloads: Sequence[Workload],
        supplies: Sequence[Supply],
        calendar: Calendar,
        rules: Rules,
        *,
        by_the_hour: bool,
    ) -> None:
        self.workloads, self.calendar, self.rules = workloads, calendar, rules
        self.by_the_hour = by_the_hour
        self.matrix = _Matrix()
        self.choices: list[dict[int, Choice]] = [{} for _ in workloads]
        self.lots: dict[Lot, int] = {}
        # A service's variables, each with its chips in one period and some hours.
        self.replicas: list[tuple[int, int, str, Place, int, list[int], int]] = []
        for supply in supplies:
            self._add(supply)
        for workload, choices in zip(workloads, self.choices, strict=True):
            if rules.apis and (api_usd := workload.api_usd(calendar.years)) is not None:
                choices[self._variable(float(api_usd.sum()))] = Choice(None)
            self.matrix.rows.append((dict.fromkeys(choices, 1), 1, 1))
        for name in ("capex_usd", "peak_w"):
            row = {variable: getattr(lot, name) for lot, variable in self.lots.items()}
            self.matrix.rows.append((row, 0, getattr(rules, name)))

    def solved(self) -> Mix | None:
        if (found := self._solution()) is None:
            return None
        counts = found[1].round().astype(int).tolist()
        choices = tuple(next(c for at, c in own.items() if counts[at]) for own in self.choices)
        return Mix(
            value=float(np.dot(self.matrix.costs, counts)),
            choices=choices,
            lots={lot: counts[at] for lot, at in self.lots.items() if counts[at]},
            uses=(*self._services(counts), *self._jobs(choices)),
        )

    def _solution(self) -> tuple[float, Floats] | None:
        """Many counts of replicas are best rounded after all else is chosen, which costs little."""
        if len(self.replicas) > _MOST_EXACT:
            is_whole = np.array(self.matrix.whole)
            is_whole[[variable for variable, *_ in self.replicas]] = False
            if (bound := self.matrix.solve(is_whole)) is None:
                return None
            found = self.matrix.solve(True, bound[1].round() * is_whole, _WIDE_GAP / 10)
            if found and found[0] <= bound[0] * (1 + _WIDE_GAP):
                return found
            return self.matrix.solve(True, gap=_WIDE_GAP)
        return self.matrix.solve(True)

    def _variable(self, usd: float) -> int:
        return self.matrix.variable(usd if self.rules.goal == "usd" else 0)

    def _add(self, supply: Supply) -> None:
        rules, calendar = self.rules, self.calendar
        lots = [lot for lot in supply.lots if lot.is_current or rules.old_prices]
        offered = {lot.place for lot in lots} | ({"hourly"} if supply.hourly else set())
        needs = [workload.need(supply) for workload in self.workloads]
        # Hours in which all services need the same, and that lie in the same nights, are one.
        alike: list[list[list[int]]] = []
        for year in range(calendar.years):
            loads = (need.years[year].by_hour for need in needs if need.years and self.by_the_hour)
            curves = [*calendar.nights.values(), *loads]
            groups = defaultdict(list)
            for hour, values in enumerate(zip(*curves, strict=True)):
                groups[values].append(hour)
            alike.append(list(groups.values()))
        cells = [(at, hours) for at, year in enumerate(calendar.year) for hours in alike[year]]
        taken: dict[Place, list[Row]] = defaultdict(lambda: [{} for _ in cells])
        queues: dict[Place, list[tuple[int, int, Run]]] = defaultdict(list)
        for index, (workload, need) in enumerate(zip(self.workloads, needs, strict=True)):
            places = [p for p in PLACES if p in offered and p in self._places(workload)]
            if need.years and places:
                self._add_service(index, need, supply, places, cells, taken)
            for place in places if need.runs else ():
                self._add_job(index, need, supply, place, cells, taken[place], queues[place])
        for place, queue in queues.items():
            self._add_queue(place, queue, cells, taken[place])
        for place in PLACES[:2]:
            own = [lot for lot in lots if lot.place == place and place in taken]
            self.lots |= {lot: self.matrix.variable(getattr(lot, rules.goal)) for lot in own}
            for (period, _), row in zip(cells, taken.get(place, ()), strict=False):
                year = calendar.year[period]
                held = {self.lots[lot]: -lot.chips for lot in own if year in lot.years}
                self.matrix.rows.append((row | held, -math.inf, 0))

    def _places(self, workload: Workload) -> Collection[Place]:
        only = self.rules.only
        return [only] if only and only in workload.places else workload.places

    def _add_service(
        self,
        index: int,
        need: Need,
        supply: Supply,
        places: Sequence[Place],
        cells: Sequence[tuple[int, list[int]]],
        taken: dict[Place, list[Row]],
    ) -> None:
        chosen = self._variable(0)
        self.choices[index][chosen] = Choice(supply.key)
        for cell, (period, hours) in enumerate(cells):
            chips, by_hour = need.years[self.calendar.year[period]]
            row: Row = {chosen: -sum(by_hour[hour] for hour in hours) / len(hours)}
            for place in places:
                chip_hours = chips * len(hours) * self.calendar.days[period]
                variable = self._variable(chip_hours * supply.usd_per_used_hour(place))
                self.replicas.append((variable, index, supply.key, place, period, hours, chips))
                row[variable], taken[place][cell][variable] = 1, chips
            self.matrix.rows.append((row, 0, 0))

    def _add_job(
        self,
        index: int,
        need: Need,
        supply: Supply,
        place: Place,
        cells: Sequence[tuple[int, list[int]]],
        taken: list[Row],
        queue: list[tuple[int, int, Run]],
    ) -> None:
        windows = self.workloads[index].windows
        assert windows
        is_held, is_open = place != "hourly", self.calendar.is_open(index)
        has_company = is_held and sum(each.windows is not None for each in self.workloads) > 1
        ways = [(hours, False) for hours in (self.calendar.nights if is_held else [HOURS])]
        for run in need.runs:
            for hours, is_queued in [*ways, *([(HOURS, True)] if has_company else [])]:
                if not run.is_in_time(windows.deadline_days, hours):
                    continue
                usd = run.chip_hours(hours) * supply.usd_per_used_hour(place)
                # Of equal ways, the plainest is taken.
                variable = self._variable(
                    usd * len(windows.first_days) + (hours < HOURS) + is_queued
                )
                self.choices[index][variable] = Choice(supply.key, place, run, hours, is_queued)
                if is_queued:
                    queue.append((index, variable, run))
                    continue
                for (period, own), row in zip(cells, taken, strict=True):
                    if is_open[period] and self.calendar.nights[hours][own[0]]:
                        row[variable] = _reserved(run, place)

    def _add_queue(
        self,
        place: Place,
        queue: Sequence[tuple[int, int, Run]],
        cells: Sequence[tuple[int, list[int]]],
        taken: list[Row],
    ) -> None:
        """First come, first served: a run waits for at most one run of each other job."""
        jobs = {index: self.workloads[index].windows for index, _, _ in queue}
        deadlines = {index: windows.deadline_days for index, windows in jobs.items() if windows}
        slack = sum(deadlines.values())
        for job, deadline_days in deadlines.items():
            row = {at: run.late_days + slack * (index == job) for index, at, run in queue}
            self.matrix.rows.append((row, 0, deadline_days + slack))
        widths: dict[tuple[int, ...], int] = {}
        for (period, _), row in zip(cells, taken, strict=True):
            waiting = tuple(job for job in jobs if self.calendar.is_open(job)[period])
            if waiting and waiting not in widths:
                widths[waiting] = width = self.matrix.variable(0, whole=False)
                for job in waiting:
                    own = {at: _reserved(run, place) for index, at, run in queue if index == job}
                    self.matrix.rows.append((own | {width: -1}, -math.inf, 0))
            row |= {widths[waiting]: 1} if waiting else {}

    def _services(self, counts: Sequence[int]) -> Iterator[Use]:
        grids: dict[tuple[int, str, Place], Floats] = defaultdict(self._grid)
        for variable, index, chip, place, period, hours, chips in self.replicas:
            if counts[variable]:
                grids[index, chip, place][period, hours] = counts[variable] * chips
        return (Use(*key, grid, grid) for key, grid in grids.items())

    def _jobs(self, choices: Sequence[Choice]) -> Iterator[Use]:
        calendar = self.calendar
        for index, (workload, choice) in enumerate(zip(self.workloads, choices, strict=True)):
            if choice.chip and choice.place and choice.run and workload.windows:
                when = np.outer(calendar.is_open(index), calendar.nights[choice.hours])
                chip_hours = choice.run.chip_hours(choice.hours) * len(workload.windows.first_days)
                working = when * chip_hours / (calendar.days @ when).sum()
                reserved = when * _reserved(choice.run, choice.place)
                yield Use(index, choice.chip, choice.place, working, reserved)

    def _grid(self) -> Floats:
        return np.zeros((len(self.calendar.days), HOURS))


def _reserved(run: Run, place: Place) -> float:
    return run.chips + (run.spare_chips if place == "owned" else 0)
