"""A mix in the terms of the answer: its pools, its workloads and its bills."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from podwright.base.columns import Floats
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.base.units import HOURS_PER_YEAR
from podwright.buying.account import Account
from podwright.buying.market import PLACES, Lot, Market, Supply, place_of, racks_of
from podwright.buying.mix import Choice
from podwright.buying.result import BuyOption, Placement, Pool
from podwright.buying.scenario import Table
from podwright.economics.footprint import footprint
from podwright.economics.options import Terms
from podwright.economics.purchase import server_chips

_COMMANDS = {"serve": "serving", "train": "campaign", "rl": "rl"}
_NO_FLAGS = ("model", "on", "growth", "every", "start", "terms")
_ONLY_OF = {"private": ("serve",), "deadline": ("serve", "train")}


def option_of(
    account: Account,
    drawn_usd: Floats | None = None,
    chance_cheapest: float | None = None,
    chances: Sequence[float | None] = (),
) -> BuyOption:
    question, mix, usd = account.question, account.mix, account.daily_usd
    pools = sorted(_pools(account), key=lambda pool: (pool.terms != "owned", -pool.total_usd))
    ends = None if drawn_usd is None else np.quantile(drawn_usd, (0.1, 0.9)).tolist()
    months = np.linspace(0, len(usd), 12 * question.years + 1).round().astype(int)
    first_day_usd = sum(lot.purchase_usd * n for lot, n in mix.lots.items() if not lot.years.start)
    total_usd = account.total_usd
    return BuyOption(
        capex_usd=mix.total("capex_usd"),
        peak_mw=mix.total("peak_w") / 1e6,
        total_usd=total_usd,
        total_usd_range=(min(ends[0], total_usd), max(ends[1], total_usd)) if ends else None,
        chance_cheapest=chance_cheapest,
        usd_by_year=tuple(usd.reshape(question.years, -1).sum(axis=1).tolist()),
        usd_by_part=_parts(account),
        energy_mwh=_total([pool.energy_mwh for pool in pools]),
        co2e_tonnes=_total([pool.co2e_tonnes for pool in pools]),
        pools=tuple(pools),
        workloads=tuple(
            _placement(account, index, pools, chances[index] if chances else None)
            for index in range(len(question.workloads))
        ),
        cumulative_usd=(first_day_usd, *np.cumsum(usd)[months[1:] - 1].tolist()),
    )


def held_pool(market: Market, lots: Mapping[Lot, int], years: int, busy: float) -> Pool:
    """Of lots of one chip on the same terms, which work for the share `busy` of their time."""
    first = next(iter(lots))
    supply, terms = market.supplies[first.chip], first.terms
    by_year = [
        sum(lot.chips * n for lot, n in lots.items() if y in lot.years) for y in range(years)
    ]
    hours = sum(by_year) * HOURS_PER_YEAR
    usd = sum(lot.usd * count for lot, count in lots.items())
    usd += hours * busy * supply.usd_per_used_hour(first.place)
    pool = _pool(supply, terms, by_year, hours, usd, busy)
    owned = supply.costing.ownership
    if not (terms == "owned" and owned and owned.purchase):
        return pool
    return replace(
        pool,
        capex_usd=owned.purchase.usd.value * pool.chips,
        network_usd=owned.purchase.network_usd.value * pool.chips,
        price_basis=owned.purchase.basis,
        peak_mw=sum(lot.peak_w * count for lot, count in lots.items()) / 1e6,
        racks=racks_of(supply.costing, pool.chips, market.cooling),
    )


def _pools(account: Account) -> Iterator[Pool]:
    question, lots = account.question, account.mix.lots
    for chip, terms in dict.fromkeys((lot.chip, lot.terms) for lot in lots):
        own = {lot: count for lot, count in lots.items() if (lot.chip, lot.terms) == (chip, terms)}
        place = next(iter(own)).place
        held = account.held(chip, *(("owned",) if place == "owned" else ("1-year", "3-year")))
        worked = sum(account.chip_hours(use.working) for use in account.uses(chip, place))
        yield held_pool(question.market, own, question.years, worked / held.sum() / HOURS_PER_YEAR)
    for chip in account.mix.chips:
        if uses := account.uses(chip, "hourly"):
            supply, year = account.supply(chip), question.calendar.year
            peaks = np.sum([use.reserved for use in uses], axis=0).max(axis=1)
            by_year = [round(peaks[year == each].max()) for each in range(question.years)]
            hours = sum(account.chip_hours(use.working) for use in uses)
            usd = hours * supply.usd_per_used_hour("hourly")
            yield _pool(supply, "on-demand", by_year, hours, usd, None)


def _pool(
    supply: Supply,
    terms: Terms,
    by_year: Sequence[int],
    hours: float,
    usd: float,
    busy: float | None,
) -> Pool:
    site = footprint(supply.costing, 1, hours, 1 if busy is None else busy)
    return Pool(
        chip=supply.key,
        terms=terms,
        chips=max(by_year),
        servers=math.ceil(max(by_year) / server_chips(supply.costing.chip)),
        chips_by_year=tuple(by_year),
        total_usd=float(usd),
        usd_per_chip_hour=float(usd / hours),
        utilization=busy and float(busy),
        energy_mwh=site.energy_mwh,
        co2e_tonnes=site.co2e_tonnes,
        price=supply.quote(terms),
    )


def _parts(account: Account) -> dict[str, float]:
    parts: dict[str, float] = defaultdict(float)
    for lot, count in account.mix.lots.items():
        owned = account.supply(lot.chip).costing.ownership
        if not (owned and lot.terms == "owned"):
            parts["commitments"] += lot.usd * count
            continue
        hours = lot.chips * len(lot.years) * HOURS_PER_YEAR
        own = {
            "purchases": lot.price_usd,
            "replacements": lot.replacement_usd,
            "upkeep": owned.fixed["upkeep"].value * hours,
            "space": owned.fixed["facility"].value * hours,
            "electricity": owned.idle_power.value * hours,
        }
        for name, usd in (own | {"interest": lot.usd - sum(own.values())}).items():
            parts[name] += usd * count
    for use in account.mix.uses:
        usd = account.chip_hours(use.working) * account.supply(use.chip).usd_per_used_hour(
            use.place
        )
        parts["rent" if use.place == "hourly" else "electricity"] += usd
    parts["api"] = float(sum(each.sum() for each in account.apis.values()))
    return {name: usd for name, usd in parts.items() if usd >= 0.005}


def _total(parts: Sequence[float | None]) -> float | None:
    return None if None in parts else float(sum(filter(None, parts)))


def _placement(
    account: Account, index: int, pools: Sequence[Pool], chance: float | None
) -> Placement:
    question = account.question
    table, workload = question.tables[index], question.workloads[index]
    choice, windows = account.mix.choices[index], workload.windows
    placed = partial(
        Placement,
        name=table.name,
        kind=table.kind,
        model=table.keys["model"],
        chip=choice.chip,
        runs=len(windows.first_days) if windows else None,
        chance=chance,
    )
    if choice.chip is None:
        bill, usd = workload.api_bill(), float(account.apis[index].sum())
        provider = bill.offer.provider if bill else None
        return placed(
            places=(), chips=None, api_provider=provider, total_usd=usd, command=None, plans=tuple
        )
    supply, run, usd, places = account.supply(choice.chip), choice.run, 0.0, []
    for place in PLACES:
        hours = {u.workload: account.chip_hours(u.working) for u in account.uses(supply.key, place)}
        paid = (p for p in pools if p.chip == supply.key and place_of(p.terms) == place)
        if index in hours:
            usd += sum(pool.total_usd for pool in paid) * hours[index] / sum(hours.values())
            places.append(place)
    by_year = tuple(year.chips * max(year.by_hour) for year in workload.need(supply).years)
    return placed(
        places=tuple(places),
        chips=int(run.chips) if run else max(by_year),
        chips_by_year=by_year,
        days=run.on_calendar(run.days, choice.hours) if run else None,
        deadline_days=windows and windows.deadline_days,
        hours_a_day=choice.hours if run else None,
        is_queued=choice.is_queued,
        total_usd=usd,
        command=_command(table, supply, choice, question.files),
        plans=partial(workload.plans, supply, run),
    )


def _command(table: Table, supply: Supply, choice: Choice, files: Mapping[str, Source]) -> str:
    on = f"{choice.run.chips:.0f}x{supply.on}" if choice.run else supply.on
    words = ["podwright", _COMMANDS[table.kind], table.keys["model"], "--on", on]
    for name, value in (table.keys | dict(files)).items():
        if name in _NO_FLAGS or table.kind not in _ONLY_OF.get(name, _COMMANDS):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), str(value)]
    return shlex.join(words)
