"""What a mix costs: day by day as planned, and in all if things turn out otherwise."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from podwright.base.columns import Column, Floats
from podwright.base.units import HOURS_PER_YEAR
from podwright.buying.market import PLACES, TERMS, Lot, Place, Supply, paid_for
from podwright.buying.mix import Mix, Use
from podwright.buying.needs import DAYS_PER_YEAR
from podwright.buying.question import Question
from podwright.economics.options import Terms

# A chip on some terms, or a workload's name at an API.
Price = tuple[str, Terms | Literal["api"]]


@dataclass(frozen=True, kw_only=True)
class Worlds:
    """Factors on what was planned, with a row for each world. What is left out stays as it is."""

    count: int
    prices: Mapping[Price, Column] = field(default_factory=dict)
    slowness: Mapping[tuple[int, str], Column] = field(default_factory=dict)  # workload and chip
    work: Floats | None = None  # for each world, workload and year
    life_years: Floats | None = None


@dataclass(frozen=True, eq=False)
class Account:
    question: Question
    mix: Mix

    def supply(self, chip: str) -> Supply:
        return self.question.market.supplies[chip]

    def uses(self, chip: str, *places: Place) -> list[Use]:
        return [use for use in self.mix.uses if use.chip == chip and use.place in places]

    def held(self, chip: str, *terms: Terms) -> Floats:
        """Chips in each year."""
        chips = np.zeros(self.question.years)
        for lot, count in self.mix.lots.items():
            chips[lot.years] += lot.chips * count * (lot.chip == chip and lot.terms in terms)
        return chips

    def chip_hours(self, chips: Floats) -> float:
        """Of chips in each period and hour."""
        return float((self.question.calendar.days @ chips).sum())

    @cached_property
    def apis(self) -> dict[int, Floats]:
        """For each workload that goes to one, its bill in each year."""
        pairs = enumerate(zip(self.question.workloads, self.mix.choices, strict=True))
        bills = {i: own.api_usd(self.question.years) for i, (own, at) in pairs if not at.chip}
        return {index: usd for index, usd in bills.items() if usd is not None}

    @cached_property
    def daily_usd(self) -> Floats:
        """A purchase is paid on its first day, and all else as time passes."""
        calendar = self.question.calendar
        usd = np.zeros(len(calendar.period_of_day))
        for lot, count in self.mix.lots.items():
            first, last = lot.years.start * DAYS_PER_YEAR, lot.years.stop * DAYS_PER_YEAR
            usd[first] += lot.purchase_usd * count
            usd[first:last] += (lot.usd - lot.purchase_usd) * count / (last - first)
        for use in self.mix.uses:
            hour_usd = self.supply(use.chip).usd_per_used_hour(use.place)
            usd += use.working.sum(axis=1)[calendar.period_of_day] * hour_usd
        for by_year in self.apis.values():
            usd += np.repeat(by_year / DAYS_PER_YEAR, DAYS_PER_YEAR)
        return usd

    @property
    def total_usd(self) -> float:
        return float(self.daily_usd.sum())

    def prices(self) -> Iterator[Price]:
        """Those that it pays."""
        yield from dict.fromkeys((lot.chip, lot.terms) for lot in self.mix.lots)
        yield from ((chip, "on-demand") for chip in self.mix.chips if self.uses(chip, "hourly"))
        yield from ((self.question.workloads[index].name, "api") for index in self.apis)

    def usd_in(self, worlds: Worlds) -> Floats:
        """What is held from the first year stays held, and later lots shrink with the work.

        Work beyond them is rented, or else costs what held chips do.
        """
        workloads = self.question.workloads
        work = worlds.work
        if work is None:
            work = np.ones((worlds.count, len(workloads), self.question.years))
        usd = np.zeros(worlds.count)
        for index, by_year in self.apis.items():
            usd += work[:, index] @ by_year * worlds.prices.get((workloads[index].name, "api"), 1)
        for chip in self.mix.chips:
            counts, held = self._signed_for(chip, work)
            usd += sum(count * self._lot_usd(lot, worlds) for lot, count in counts.items())
            usd += self._used_usd(chip, work, held, worlds)
        return usd

    def utilization_at(self, factor: float) -> float | None:
        """Of all held chips, with that factor on the work. What is rented beside goes first."""
        question, worked, held = self.question, 0.0, 0.0
        work = np.full((1, len(question.workloads), question.years), factor)
        for chip in dict.fromkeys(lot.chip for lot in self.mix.lots):
            signed = self._signed_for(chip, work)[1][0]
            own, rented = self.uses(chip, "owned", "committed"), self.uses(chip, "hourly")
            rented = [use for use in rented if not question.workloads[use.workload].windows]
            planned, beside = (np.sum([u.working for u in uses], 0) for uses in (own, rented))
            room = np.minimum(planned, signed[question.calendar.year, None])
            worked += self.chip_hours(np.minimum(factor * (planned + beside), room))
            held += signed.sum() * HOURS_PER_YEAR
        return worked / held if held else None

    def _signed_for(self, chip: str, work: Floats) -> tuple[dict[Lot, Floats], Floats]:
        """In each world: the count of each lot, in fractions, and the chips of each year."""
        calendar, planned = self.question.calendar, self.held(chip, *TERMS)
        hours = np.zeros(work.shape[1:])
        for use in self.uses(chip, *PLACES):
            hours[use.workload] += np.bincount(calendar.year, calendar.days * use.working.sum(1))
        counts, held = dict[Lot, Floats](), np.zeros((len(work), calendar.years))
        for year in range(calendar.years):
            lots = self.mix.lots.items()
            new = {lot: n for lot, n in lots if lot.chip == chip and lot.years.start == year}
            share = np.ones(len(work))
            if year and new and hours[:, year].any():
                wanted = planned[year] * work[:, :, year] @ hours[:, year] / hours[:, year].sum()
                chips = sum(lot.chips * count for lot, count in new.items())
                share = np.clip((wanted - held[:, year]) / chips, 0, 1)
            for lot, count in new.items():
                counts[lot] = count * share
                held[:, lot.years] += lot.chips * counts[lot][:, None]
        return counts, held

    def _lot_usd(self, lot: Lot, worlds: Worlds) -> Column:
        factor = worlds.prices.get((lot.chip, lot.terms), 1)
        if lot.terms != "owned" or not (owned := self.supply(lot.chip).costing.ownership):
            return lot.usd * factor
        finance, years = owned.finance, len(lot.years)

        def over_price(life_years: float) -> float:
            return paid_for(finance, years, life_years) + finance.upkeep * years

        planned = over_price(finance.lifetime_years)
        lives = worlds.life_years
        then = planned if lives is None else np.array([over_price(life) for life in lives])
        return lot.usd + lot.price_usd * (then * factor - planned)

    def _used_usd(self, chip: str, work: Floats, signed: Floats, worlds: Worlds) -> Floats:
        calendar, supply = self.question.calendar, self.supply(chip)
        held = self.held(chip, *TERMS)
        # Rented for whole jobs; rented as planned; on own chips.
        hours = np.zeros((3, worlds.count))
        shared = np.zeros((worlds.count, *self.mix.uses[0].working.shape))
        planned = np.zeros(shared.shape[1:])
        for use in self.uses(chip, *PLACES):
            slowness = np.reshape(worlds.slowness.get((use.workload, chip), 1), (-1, 1))
            factors = (work[:, use.workload] * slowness)[:, calendar.year]
            chip_hours = factors @ (calendar.days * use.working.sum(axis=1))
            if use.place == "hourly" and self.question.workloads[use.workload].windows:
                hours[0] += chip_hours
                continue
            shared, planned = shared + factors[..., None] * use.working, planned + use.working
            hours[1] += self.chip_hours(use.working) * (use.place == "hourly")
            hours[2] += chip_hours * (use.place == "owned")
        beyond = np.maximum(shared - signed[:, calendar.year, None], 0).sum(axis=2) @ calendar.days
        more = beyond - self.chip_hours(np.maximum(planned - held[calendar.year, None], 0))
        if supply.hourly:
            hour_usd = supply.hourly.usd_per_chip_hour * worlds.prices.get((chip, "on-demand"), 1)
        else:
            lots = (lot.usd * count for lot, count in self.mix.lots.items() if lot.chip == chip)
            hour_usd = sum(lots) / (held.sum() * HOURS_PER_YEAR)
        rented = hours[0] + np.maximum(hours[1] + more, 0)
        return np.asarray(rented * hour_usd + hours[2] * supply.usd_per_used_hour("owned"))
