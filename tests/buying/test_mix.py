"""The solver and the search, against brute force on made-up needs and prices."""

import ctypes
import math
import os
import random
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

import numpy as np
import pytest
from scipy.optimize import milp

from podwright.buying.market import PLACES, Lot
from podwright.buying.mix import Rules, bound_of, cheapest_mix
from podwright.buying.needs import Calendar, Need, Replicas, Run, Windows, Workload, nights_of
from podwright.buying.search import Search
from podwright.economics.token_prices import ApiBill

CURVE = np.array([1] * 8 + [3] * 8 + [2] * 8)
NIGHTS = nights_of(CURVE * 1.0)
MOST_LOTS = 3


@dataclass(eq=False)
class Chip:
    key: str
    lots: tuple
    hourly: float | None
    power_usd: float

    def usd_per_used_hour(self, place):
        return {"owned": self.power_usd, "committed": 0, "hourly": self.hourly}[place]


@dataclass(kw_only=True, eq=False)
class Given(Workload):
    exact: dict
    api: float | None = None

    def needs_on(self, supply):
        need = self.exact[supply.key]
        if need.years:
            halves = (tuple(y.chips * n // 2 for n in y.by_hour) for y in need.years)
            yield Need(years=tuple(Replicas(1, each) for each in halves))
        else:
            chips = min(run.chips * run.days for run in need.runs) / self.windows.deadline_days
            yield Need(runs=(Run(chips=chips / 2, days=self.windows.deadline_days, late_days=0),))
        yield need

    def api_bill(self):
        return self.api and ApiBill(cost_usd=self.api, cost_usd_range=(0, 0), offer=None)


def case(seed, years, chips=2):
    draw = random.Random(seed)
    supplies = []
    for key in "abcd"[:chips]:
        hour, terms = draw.uniform(1, 2), draw.choice(["owned", "1-year"])
        spans = [range(y, years if terms == "owned" else y + 1) for y in range(years)]
        usd = [8 * 8760 * hour * (len(span) + 0.2 * (terms == "owned")) for span in spans]
        lots = tuple(
            Lot(chip=key, terms=terms, years=span, chips=8, price_usd=1e5, usd=cost, peak_w=9e3)
            for span, cost in zip(spans, usd, strict=True)
        )
        supplies.append(Chip(key, lots, draw.choice([None, 3 * hour, 5 * hour]), 0.1))

    def fleet():
        size = draw.choice([1, 2, 3])
        by_year = (Replicas(size, tuple((CURVE + year).tolist())) for year in range(years))
        return Need(years=tuple(by_year), is_known=True)

    def sizes():
        chips, days = draw.choice([2, 4, 6]), draw.uniform(2, 25)
        runs = (
            Run(chips=n, days=d, late_days=1.1 * d, spare_chips=1, pause_hours=0.25)
            for n, d in ((chips, days), (2 * chips, 0.6 * days))
        )
        return Need(runs=tuple(runs), is_known=True)

    keys = [each.key for each in supplies]
    api = draw.choice([None, draw.uniform(5e4, 2e5)])
    workloads = [Given(name="s", places=PLACES, exact={k: fleet() for k in keys}, api=api)]
    for every in (30, 60)[: draw.choice([1, 2])]:
        windows = Windows(range(draw.choice([0, 20]), 365 * years - 30, every), 30)
        places = draw.choice([PLACES, PLACES, ("owned", "committed")])
        exact = {key: sizes() for key in keys}
        workloads.append(Given(name="j", places=places, windows=windows, exact=exact))
    rules = Rules(capex_usd=draw.choice([math.inf, 2e5]), peak_w=draw.choice([math.inf, 3e4]))
    return workloads, supplies, Calendar(years, [w.windows for w in workloads], NIGHTS), rules


def ways_of(job, chip):
    """Each as its size, whether it is on held chips, its hours a day, and whether it queues."""
    for run, hours in product(job.exact[chip.key].runs, NIGHTS):
        working = hours - run.pause_hours if hours < 24 else 24
        if (math.ceil if hours < 24 else float)(run.late_days * 24 / working) <= 30:
            yield from [(run, True, hours, False), *[(run, True, 24, True)] * (hours == 24)]
            if hours == 24 and chip.hourly and "hourly" in job.places:
                yield run, False, 24, False


def on_one_chip(chip, workloads, years):
    """For each count of each lot, the least cost. It goes through the plan day by day."""
    service = next((w for w in workloads if not w.windows), None)
    jobs, owned = [w for w in workloads if w.windows], chip.lots[0].terms == "owned"
    held_usd, days = chip.power_usd * owned, {}
    for day in range(365 * years):
        running = tuple(any(0 <= day - d < 30 for d in job.windows.first_days) for job in jobs)
        days[day // 365, running] = days.get((day // 365, running), 0) + 1
    least = {}
    for counts, ways in product(
        product(range(MOST_LOTS + 1), repeat=years), product(*(ways_of(j, chip) for j in jobs))
    ):
        if sum(run.late_days for run, *_, queued in ways if queued) > 30:
            continue
        usd = sum(lot.usd * count for lot, count in zip(chip.lots, counts, strict=True))
        for job, (run, held, hours, _) in zip(jobs, ways, strict=True):
            stretch = hours / (hours - run.pause_hours) if hours < 24 else 1
            chip_hours = run.chips * run.days * 24 * stretch * len(job.windows.first_days)
            usd += chip_hours * (held_usd if held else chip.hourly)
        for ((year, running), count), hour in product(days.items(), (0, 8, 16)):
            free = sum(8 * n for lot, n in zip(chip.lots, counts, strict=True) if year in lot.years)
            taken = [
                (run.chips + run.spare_chips * owned, queued)
                for (run, held, hours, queued), now in zip(ways, running, strict=True)
                if held and now and NIGHTS[hours][hour]
            ]
            free -= sum(n for n, q in taken if not q) + max((n for n, q in taken if q), default=0)
            size, by_hour = service.exact[chip.key].years[year] if service else (1, [0] * 24)
            home = min(by_hour[hour], free // size)
            if free < 0 or (home < by_hour[hour] and not chip.hourly):
                usd = math.inf
                break
            hour_usd = home * held_usd + (by_hour[hour] - home) * (chip.hourly or 0)
            usd += count * 8 * size * hour_usd
        least[counts] = min(usd, least.get(counts, math.inf))
    return least


def brute_force(workloads, supplies, years, rules):
    on_chip = cache(lambda chip, own: on_one_chip(chip, own, years))
    best = math.inf
    for homes in product(*([*supplies, *([None] if w.api else [])] for w in workloads)):
        pairs = list(zip(workloads, homes, strict=True))
        api_usd = sum(w.api * years for w, home in pairs if home is None)
        tables = [on_chip(c, tuple(w for w, home in pairs if home is c)) for c in supplies]
        for picks in product(*(table.items() for table in tables)):
            counts = [(c.lots[0], sum(n)) for c, (n, _) in zip(supplies, picks, strict=True)]
            within = sum(lot.capex_usd * n for lot, n in counts) <= rules.capex_usd
            if within and sum(lot.peak_w * n for lot, n in counts) <= rules.peak_w:
                best = min(best, api_usd + sum(usd for _, usd in picks))
    return best


def known(workloads, supplies):
    for workload, supply in product(workloads, supplies):
        workload.known_need(supply)
    return workloads


@pytest.mark.parametrize(
    ("seed", "years"),
    [
        *((seed, 1) for seed in range(12)),
        *((seed, 2) for seed in range(3)),
        *(pytest.param(seed, 1 + seed % 2, marks=pytest.mark.slow) for seed in range(12, 112)),
    ],
)
def test_the_solver_finds_what_brute_force_does(seed, years):
    workloads, supplies, calendar, rules = case(seed, years)
    mix = cheapest_mix(known(workloads, supplies), supplies, calendar, rules)
    least = brute_force(workloads, supplies, years, rules)
    if mix and max(mix.lots.values(), default=0) > MOST_LOTS:
        assert mix.value < least
    else:
        assert (mix.value if mix else math.inf) == pytest.approx(least, rel=5e-5)
    assert bound_of(workloads, supplies, calendar, rules)[0] <= least * (1 + 5e-5)


@pytest.mark.parametrize("seed", range(8))
def test_bounds_lose_no_winner_and_a_second_chip_must_save_its_share(seed):
    workloads, supplies, calendar, rules = case(seed, 1, chips=4)
    saves = 0.02 * (seed % 4)
    found = Search(workloads=workloads, supplies=supplies, calendar=calendar).best(rules, saves)
    known(workloads, supplies)
    one, two = (
        min((mix.value for mix in mixes if mix), default=math.inf)
        for kinds in (1, 2)
        if (sets := combinations(supplies, kinds))
        and (mixes := [cheapest_mix(workloads, each, calendar, rules) for each in sets])
    )
    wanted = two if two < one * (1 - saves) else one
    assert (found[0].value if found else math.inf) == pytest.approx(wanted, rel=5e-5)


@pytest.mark.parametrize("seed", range(6))
def test_replicas_that_are_rounded_last_cost_at_most_a_hundredth_more(seed, monkeypatch):
    workloads, supplies, calendar, rules = case(seed, 2)
    exact = cheapest_mix(known(workloads, supplies), supplies, calendar, rules)
    monkeypatch.setattr("podwright.buying.mix._MOST_EXACT", 0)
    quick = cheapest_mix(workloads, supplies, calendar, rules)
    assert exact.value * (1 - 5e-5) <= quick.value <= exact.value * 1.011


def test_many_schedules_make_few_periods_and_no_run_loses_a_day():
    windows = [Windows(range(0, 3600, every), 3) for every in (30, 7, 10, 11, 13, 45, 91)]
    calendar = Calendar(10, windows, NIGHTS)
    assert len(calendar.days) <= 100
    assert calendar.joined[0] == 1
    for job, each in enumerate(windows):
        days = np.add.outer(each.first_days, range(3))
        assert calendar.is_open(job)[calendar.period_of_day[days]].all()


@pytest.mark.skipif(os.name != "posix", reason="It needs the C library.")
def test_the_solver_prints_nothing(monkeypatch, capfd):
    def noisy(*arguments, **options):
        ctypes.CDLL(None).printf(b"HighsMipSolverData")
        return milp(*arguments, **options)

    monkeypatch.setattr("podwright.buying.mix.milp", noisy)
    bound_of(*case(0, 1))
    ctypes.CDLL(None).fflush(None)
    os.write(1, b"the answer")
    assert capfd.readouterr().out == "the answer"


def test_the_nights_are_the_quietest_hours():
    assert np.flatnonzero(NIGHTS[8]).tolist() == list(range(8))
    assert not NIGHTS[16][8:16].any()
    assert list(nights_of(np.ones(24))) == [24]
