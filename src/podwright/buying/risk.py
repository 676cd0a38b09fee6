"""How sure a recommendation is: its chances, what would flip it, and what could cost most."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

import numpy as np

from podwright.base.columns import Column, Floats
from podwright.base.ranges import Range, factors_of
from podwright.buying.account import Account, Price, Worlds
from podwright.buying.market import Lot
from podwright.buying.needs import HOURS
from podwright.buying.workloads.planned import Live
from podwright.economics.constants import constant
from podwright.serving.search.chance import chance_below

Cause = Literal["price", "rents", "work", "growth", "life", "speed"]

DRAWS = 2000
_END = NormalDist().inv_cdf(0.9)  # of an 80% range, in deviations
_FACTORS = np.geomspace(1 / 8, 8, 419)  # a percent apart
_GROWTHS = np.arange(-50, 101) / 100
_LIVES = np.arange(10, 101) / 10
# What is judged to be a bad turn, where nothing was measured.
_BAD_WORK, _BAD_GROWTH, _BAD_LIFE_YEARS = 0.5, 0.25, 3


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One thing turns out otherwise.

    `value` is a factor on a price, on all `rents` and APIs, or on the `work`; the `growth` added in
    each year; or the `life` in years. With `speed`, all is at the slow end of its range.
    """

    cause: Cause
    value: float
    of: Price | None = None
    rival: int | None = None  # the option that is then cheaper
    utilization: float | None = None  # of the held chips, with less work
    way_out: int | None = None  # the option to which one would then move
    usd: float = 0  # more than that option costs then, or without one, more than was planned


def drawn_usd(accounts: Sequence[Account]) -> Floats:
    """Each one's total in the same worlds. Errors are independent; rents also drift together."""
    random = np.random.default_rng(0)

    def drawn(ends: Range) -> Floats:
        deviations = random.standard_normal(DRAWS) / _END
        return np.asarray(np.where(deviations > 0, ends[1], 1 / ends[0]) ** deviations)

    drift = drawn(constant("rent_drift").range)
    prices = {
        of: drawn(ends) * (drift if _drifts(of) else 1) for of, ends in _prices(accounts).items()
    }
    slowness = {key: drawn(ends) for key, ends in _speeds(accounts).items()}
    worlds = Worlds(count=DRAWS, prices=prices, slowness=slowness)
    return np.array([each.usd_in(worlds) for each in accounts])


def chances_of(account: Account) -> list[float | None]:
    """That each workload meets its targets with the chips of the plan. None for an API."""
    question, choices = account.question, account.mix.choices
    queued_days: dict[object, float] = {}
    for choice in choices:
        if choice.is_queued and choice.run:
            queued_days[choice[:2]] = queued_days.get(choice[:2], 0) + choice.run.days
    found: list[float | None] = []
    for workload, choice in zip(question.workloads, choices, strict=True):
        if isinstance(workload, Live) and choice.chip:
            found.append(workload.chance(account.supply(choice.chip), _idle(account, choice.chip)))
        elif (run := choice.run) and workload.windows:
            days = workload.windows.deadline_days
            if choice.hours < HOURS:
                days = int(days) * (choice.hours - run.pause_hours) / HOURS
            took = queued_days[choice[:2]] if choice.is_queued else run.days
            found.append(chance_below(days / took, run.speed))
        else:
            found.append(None)
    return found


def flips_of(accounts: Sequence[Account]) -> list[Turn]:
    """For each cause, the least turn each way after which the first is not the cheapest."""
    flips = list[Turn]()
    holds_other = np.array([_today(each) != _today(accounts[0]) for each in accounts])
    causes: list[tuple[Cause, Price | None, Floats, float]] = [
        *(("price", of, _FACTORS, 1) for of in _paid(accounts)),
        ("rents", None, _FACTORS, 1),
        ("work", None, _FACTORS, 1),
        ("growth", None, _GROWTHS, 0),
        ("life", None, _LIVES, _life_years(accounts)),
    ]
    for cause, of, values, planned in causes if accounts[1:] else ():
        worlds = _worlds(accounts, cause, values, of)
        usd = np.array([each.usd_in(worlds) for each in accounts])
        is_beaten, cheapest = usd.min(axis=0) < usd[0] * (1 - 1e-9), usd.argmin(axis=0)
        for side in (is_beaten & (values < planned), is_beaten & (values > planned)):
            # All else can be changed later, so a way that signs for other chips today comes first.
            other = side & holds_other[cheapest]
            if len(rows := np.flatnonzero(side if of and not other.any() else other)):
                row = rows[np.abs(values[rows] - planned).argmin()]
                turn = _turn(accounts[0], cause, float(values[row]), of, int(cheapest[row]))
                if cause != "rents" or not any(_says_so(each, turn) for each in flips):
                    flips.append(turn)
    return flips


def _says_so(price: Turn, rents: Turn) -> bool:
    """One price is all that matters of the market's."""
    is_alike = (price.value, price.rival) == (rents.value, rents.rival)
    return bool(price.of and _drifts(price.of) and is_alike)


def risks_of(accounts: Sequence[Account]) -> list[Turn]:
    """What each bad turn would cost, the dearest first. Of each cause, only the worst."""
    best, drift, ranges = accounts[0], constant("rent_drift"), _prices(accounts)
    turns: list[tuple[Cause, Price | None, float]] = [
        *(("price", of, ranges[of][1]) for of in best.prices()),
        *(("rents", None, factor) for factor in drift.range),
        ("work", None, _BAD_WORK),
        ("growth", None, _BAD_GROWTH),
        ("life", None, min(_BAD_LIFE_YEARS, _life_years(accounts))),
        ("speed", None, 1),
    ]
    found = []
    for cause, of, value in turns:
        worlds = _worlds(accounts, cause, np.array([value]), of)
        usd = [float(each.usd_in(worlds)[0]) for each in accounts]
        # One may still turn to any option that holds all that this one signs for today.
        least_usd = min(own for own, each in zip(usd, accounts, strict=True) if _holds(each, best))
        more_usd, regret_usd = least_usd - best.total_usd, least_usd - min(usd)
        rival = usd.index(min(usd)) if regret_usd > max(more_usd, 0) * (1 + 1e-9) else None
        way_out = usd.index(least_usd) if least_usd < usd[0] and rival is None else None
        turn = _turn(best, cause, value, of, rival)
        found.append(replace(turn, way_out=way_out, usd=max(more_usd, regret_usd)))
    found.sort(key=lambda turn: -turn.usd)
    worst: dict[object, Turn] = {}
    for turn in (turn for turn in found if turn.usd > 1e-3 * best.total_usd):
        # Turns that end in the same way out, at the same cost, are one risk.
        if not any((each.way_out, each.usd) == (turn.way_out, turn.usd) for each in worst.values()):
            worst.setdefault(turn.cause, turn)
    return list(worst.values())


def _turn(best: Account, cause: Cause, value: float, of: Price | None, rival: int | None) -> Turn:
    busy = best.utilization_at(value) if cause == "work" and value < 1 else None
    return Turn(cause=cause, value=value, of=of, rival=rival, utilization=busy)


def _worlds(accounts: Sequence[Account], cause: Cause, values: Floats, of: Price | None) -> Worlds:
    question, count = accounts[0].question, len(values)
    if cause == "life":
        return Worlds(count=count, life_years=values)
    if cause == "speed":
        return Worlds(count=count, slowness={k: ends[1] for k, ends in _speeds(accounts).items()})
    if cause in ("price", "rents"):
        moved = [of] if of else list(filter(_drifts, _prices(accounts)))
        return Worlds(count=count, prices=dict[Price, Column].fromkeys(moved, values))
    work = np.ones((count, len(question.workloads), question.years))
    for index, workload in enumerate(question.workloads):
        if cause == "work":
            work[:, index] = values[:, None]
        elif workload.windows is None:
            yearly = np.maximum(1 + values / (1 + workload.growth), 0)
            work[:, index] = yearly[:, None] ** np.arange(question.years)
    return Worlds(count=count, work=work)


def _today(account: Account) -> dict[Lot, int]:
    return {lot: count for lot, count in account.mix.lots.items() if not lot.years.start}


def _holds(one: Account, other: Account) -> bool:
    return all(one.mix.lots.get(lot, 0) >= count for lot, count in _today(other).items())


def _drifts(of: Price) -> bool:
    return of[1] in ("on-demand", "api")


def _paid(accounts: Sequence[Account]) -> list[Price]:
    return list(dict.fromkeys(of for each in accounts for of in each.prices()))


def _prices(accounts: Sequence[Account]) -> dict[Price, Range]:
    """From the cheapest seller to the dearest, as factors. Any chip may have to be rented."""
    first, found = accounts[0], dict[Price, Range]()
    chips = dict.fromkeys(chip for each in accounts for chip in each.mix.chips)
    hourly: list[Price] = [(chip, "on-demand") for chip in chips if first.supply(chip).hourly]
    bills = {each.name: each.api_bill for each in first.question.workloads}
    for name, terms in dict.fromkeys([*_paid(accounts), *hourly]):
        if terms != "api":
            price = first.supply(name).price(terms)
            found[name, terms] = factors_of(price.value, price.range)
        elif (bill := bills[name]()) and all(bill.cost_usd_range):
            found[name, terms] = factors_of(bill.cost_usd, bill.cost_usd_range)
        else:  # it is free
            found[name, terms] = 1, 1
    return found


def _speeds(accounts: Sequence[Account]) -> dict[tuple[int, str], Range]:
    found = {}
    for account in accounts:
        pairs = zip(account.question.workloads, account.mix.choices, strict=True)
        for index, (workload, choice) in enumerate(pairs):
            if choice.chip and choice.run:
                found[index, choice.chip] = choice.run.speed
            elif choice.chip and isinstance(workload, Live):
                found[index, choice.chip] = workload.speed(account.supply(choice.chip))
    return found


def _life_years(accounts: Sequence[Account]) -> float:
    owned = (each.costing.ownership for each in accounts[0].question.market.supplies.values())
    return next((each.finance.lifetime_years for each in owned if each), math.inf)


def _idle(account: Account, chip: str) -> Iterator[float]:
    """In each year: the held chips that nothing ever takes, in equal shares for the services."""
    question, held = account.question, account.held(chip, "owned", "1-year", "3-year")
    uses = account.uses(chip, "owned", "committed")
    taken = sum((use.reserved for use in uses), np.zeros((len(question.calendar.days), HOURS)))
    sharing = {use.workload for use in uses if question.workloads[use.workload].windows is None}
    for year, chips in enumerate(held):
        yield max(chips - taken[question.calendar.year == year].max(), 0) / max(len(sharing), 1)
