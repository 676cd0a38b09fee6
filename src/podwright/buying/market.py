"""How each chip can be had: bought, committed to or rented, and why some cannot."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, cast, get_args

from podwright.base.errors import InputError, one_of
from podwright.base.files import Source
from podwright.base.ranges import Figure
from podwright.base.units import HOURS_PER_YEAR
from podwright.economics.constants import constant
from podwright.economics.contest import outdated, outdated_in_catalog
from podwright.economics.costing import Costing
from podwright.economics.footprint import Cooling, Racks, racks_for
from podwright.economics.from_options import costing_for
from podwright.economics.offers import read_terms
from podwright.economics.options import CostOptions, Terms
from podwright.economics.ownership import Finance, yearly_payment
from podwright.economics.price_table import packaged_offers
from podwright.economics.purchase import purchase_of, server_chips, sold_together
from podwright.economics.quotes import Quote
from podwright.hardware.accelerator import Accelerator
from podwright.hardware.bare_chip import is_any, is_bare
from podwright.hardware.catalog import all_chips
from podwright.hardware.load import load_chip

Place = Literal["owned", "committed", "hourly"]
PLACES: tuple[Place, ...] = get_args(Place)
TERMS: tuple[Terms, ...] = ("owned", "1-year", "3-year", "on-demand")
_BORNE_OUT = 0.15


@dataclass(frozen=True, kw_only=True)
class Lot:
    """One server or rack, held from the start of a year. It is paid for whole, used or not."""

    chip: str
    terms: Terms
    years: range  # of the plan, from 0
    chips: int
    price_usd: float  # the purchase, or all of the commitment
    usd: float  # with interest, replacement, upkeep, space and idle power
    peak_w: float = 0  # at the building's meter
    replacement_usd: float = 0  # for the years of the plan that lie past its life
    is_current: bool = True

    @property
    def place(self) -> Place:
        return place_of(self.terms)

    @property
    def purchase_usd(self) -> float:
        return self.price_usd if self.terms == "owned" else 0

    @property
    def capex_usd(self) -> float:
        return self.purchase_usd + self.replacement_usd


@dataclass(frozen=True, kw_only=True, eq=False)
class Supply:
    on: str  # as the planners take it
    costing: Costing
    is_asked: bool
    lots: tuple[Lot, ...]
    hourly: Quote | None
    # Why the site cannot hold it, with the least value of each option that would.
    misfit: str | None = None
    cures: tuple[tuple[str, float | str], ...] = ()

    @property
    def key(self) -> str:
        return self.costing.chip.key

    @property
    def is_sold(self) -> bool:
        return any(lot.terms == "owned" for lot in self.lots)

    @property
    def can_be_held(self) -> bool:
        return any(lot.is_current for lot in self.lots)

    @property
    def first_purchase(self) -> Lot:
        return next(lot for lot in self.lots if lot.terms == "owned")

    def usd_per_used_hour(self, place: Place) -> float:
        """What a chip costs beyond its lot, while it works."""
        owned = self.costing.ownership
        if place == "hourly":
            return self.hourly.usd_per_chip_hour if self.hourly else math.inf
        return owned.extra_power.value if owned and place == "owned" else 0

    def price(self, terms: Terms) -> Figure:
        """Of a chip, or else of its hour."""
        if terms == "owned" and (owned := self.costing.ownership) and owned.purchase:
            return owned.purchase.usd
        return self.quote(terms).figure

    def quote(self, terms: Terms) -> Quote:
        owned = [self.costing.ownership.quote()] if self.costing.ownership else []
        return next(each for each in (*self.costing.rents, *owned) if each.terms == terms)


@dataclass(frozen=True, kw_only=True)
class Market:
    supplies: dict[str, Supply]
    left_out: dict[str, str]  # by chip, why
    old_prices: Collection[tuple[str, Terms]]
    quoted: tuple[str, ...]  # the chips for which the user gave a price
    cooling: Cooling
    whole_catalog: bool
    notes: tuple[str, ...]


def place_of(terms: Terms) -> Place:
    return "owned" if terms == "owned" else "hourly" if terms == "on-demand" else "committed"


def paid_for(finance: Finance, years: int, life_years: float) -> float:
    """Over the price: with interest, and with the share of a successor. Nothing is sold again."""
    return yearly_payment(finance.cost_of_capital, min(life_years, years)) * years


def market_of(
    on: Sequence[Source],
    also: Sequence[Source],
    options: CostOptions,
    years: int,
    cooling: str | None,
) -> Market:
    """The chips that are `on`, or without any, the catalog. Single workloads name those `also`."""
    for name in on:
        if not (is_any(name) or is_bare(name)):
            load_chip(str(name).partition("x")[2] if str(name)[:1].isdigit() else name)
            raise InputError(f"--on {name} has a count, which `buy` chooses. Give the bare chip.")
    named: dict[str, Source] = {}
    for name in (name for name in (*on, *also) if not is_any(name)):
        chip = load_chip(name)
        if load_chip(first := named.setdefault(chip.key, name)) != chip:
            raise InputError(
                f"{first} and {name} are both {chip.key}, but differ. Keep one, or give a chip's "
                'file a name of its own, like key = "mine".'
            )
    whole = not on or any(map(is_any, on))
    chips = {chip.key: chip for chip in (*all_chips(), *map(load_chip, named.values()))}
    costings = costing_for(list(chips.values()), _with_names(options, named), always_on=True)
    terms = _terms(options)
    best = one_of("--cooling", cooling or "liquid", get_args(Cooling))
    old = _old_prices(costings)
    supplies, left_out = {}, {}
    for costing in costings:
        key = costing.chip.key
        _check_owned(costing)
        if not (whole or key in named):
            continue
        supply = _supply(costing, str(named.get(key, key)), key in named, years, terms, old, best)
        if not (supply.is_asked or server_chips(costing.chip) > 1):
            left_out[key] = "it is a loose card or a desk machine"
        elif supply.hourly or supply.misfit or supply.can_be_held:
            supplies[key] = supply
        elif supply.is_asked:
            raise InputError(
                f"{key} has no price{' on these terms' if 'terms' in options else ''}. Give "
                f"--price {key}=USD for its hour, or --buy-price {key}=USD."
            )
        else:
            left_out[key] = "it has no current price"
    return Market(
        supplies=supplies,
        left_out=left_out,
        old_prices=old,
        quoted=tuple(each.chip.key for each in costings if _is_quoted(each)),
        cooling=best,
        whole_catalog=whole,
        notes=costings[0].notes,
    )


def racks_of(costing: Costing, chips: int, cooling: Cooling) -> Racks | None:
    """As full as the site's feed and its cooling allow."""
    if costing.draw is None:
        return None
    cooled = {"air": "air_rack_kw", "rear-door": "liquid_rack_kw"}.get(cooling)
    limit_kw = costing.site.rack_kw
    if limit_kw and cooled:
        limit_kw = min(limit_kw, constant(cooled).value)
    return racks_for(costing.chip, chips, costing.draw.rated_node_w, limit_kw)


def _with_names(options: CostOptions, named: Collection[str]) -> CostOptions:
    """A figure without its chip's name is that of the one chip that is named."""
    own: dict[str, Any] = dict(options)
    for chip, name in product(named if len(named) == 1 else (), ("price", "buy_price", "watts")):
        if name in own and not isinstance(given := own[name], Mapping):
            entries = given if isinstance(given, list | tuple) else [given]
            own[name] = [each if "=" in str(each) else f"{chip}={each}" for each in entries]
    return cast(CostOptions, own)


def _terms(options: CostOptions) -> Sequence[Terms]:
    if "terms" not in options:
        return TERMS
    if (terms := read_terms(options["terms"], "--terms")) not in TERMS:
        raise InputError(
            f"Chips on {terms} terms are not sure to be there for years. Choose from "
            f"{', '.join(TERMS)}, or leave --terms out to have them mixed."
        )
    return (terms,)


def _check_owned(costing: Costing) -> None:
    owned, key = costing.ownership, costing.chip.key
    if owned and not owned.purchase:
        raise InputError(
            f"The cost of an owned hour of {key} does not say what capital it takes. Give "
            f"--buy-price {key}=USD in its place."
        )
    if owned and costing.chip.kind == "tpu":
        raise InputError(f"TPUs can only be rented. Remove the purchase price of {key}.")


def _is_quoted(costing: Costing) -> bool:
    owned = [costing.ownership.offer.basis] if costing.ownership else []
    return "yours" in (*(rent.basis for rent in costing.rents), *owned)


def _old_prices(costings: Sequence[Costing]) -> set[tuple[str, Terms]]:
    """A server's older price counts as current where a recent listing of its chip bears it out."""
    rents = {(c.chip.key, rent.terms): rent for c in costings for rent in c.rents}
    stale = outdated_in_catalog({" ".join(name): rent for name, rent in rents.items()})
    old = {name for name in rents if " ".join(name) in stale}
    sales = {str(row): each for row, each in enumerate(packaged_offers()) if each.kind == "buy"}
    recent = [sales[row] for row in sorted(sales.keys() - outdated(sales))]
    for costing in costings:
        if (own := costing.ownership and costing.ownership.purchase) and own.offer.basis != "yours":
            listed = purchase_of(costing.chip, recent)
            if not listed or abs(own.usd.value / listed.usd.value - 1) > _BORNE_OUT:
                old.add((costing.chip.key, "owned"))
    return old


def _supply(
    costing: Costing,
    on: str,
    is_asked: bool,
    years: int,
    terms: Sequence[Terms],
    old: Collection[tuple[str, Terms]],
    cooling: Cooling,
) -> Supply:
    key = costing.chip.key
    rents = {rent.terms: rent for rent in costing.rents if rent.terms in terms}
    # A chip that is asked for may have an old price, but not to undercut a current one of its own.
    has_current = any((key, each) not in old for each in rents)
    current = {each for each in rents if (key, each) not in old or (is_asked and not has_current)}
    lots = [
        replace(lot, is_current=rent.terms in current)
        for rent in rents.values()
        for lot in _commitments(costing.chip, rent, years)
    ]
    is_sold = "owned" in terms and costing.ownership and (is_asked or (key, "owned") not in old)
    misfit, cures = _misfit(costing, cooling) if is_sold else (None, ())
    return Supply(
        on=on,
        costing=costing,
        is_asked=is_asked,
        lots=(*lots, *(_purchases(costing, years) if is_sold and not misfit else ())),
        hourly=rents["on-demand"] if "on-demand" in current else None,
        misfit=misfit,
        cures=cures,
    )


def _commitments(chip: Accelerator, rent: Quote, years: int) -> Iterator[Lot]:
    chips, length = server_chips(chip), rent.binds_hours // HOURS_PER_YEAR
    usd = rent.usd_per_chip_hour * rent.binds_hours * chips
    for first in range(years if length else 0):
        held = range(first, min(first + length, years))
        yield Lot(chip=chip.key, terms=rent.terms, years=held, chips=chips, price_usd=usd, usd=usd)


def _purchases(costing: Costing, years: int) -> Iterator[Lot]:
    owned, draw, chips = costing.ownership, costing.draw, sold_together(costing.chip)
    if not (owned and owned.purchase and draw):
        return
    hour_usd = (owned.fixed["upkeep"] + owned.fixed["facility"] + owned.idle_power).value
    price_usd, finance = owned.purchase.usd.value, owned.finance
    for first in range(years):
        held = years - first
        usd = price_usd * paid_for(finance, held, finance.lifetime_years)
        yield Lot(
            chip=costing.chip.key,
            terms="owned",
            years=range(first, years),
            chips=chips,
            price_usd=price_usd * chips,
            usd=(usd + hour_usd * held * HOURS_PER_YEAR) * chips,
            peak_w=draw.peak_w.value * costing.site.pue * chips,
            replacement_usd=price_usd * chips * max(held / finance.lifetime_years - 1, 0),
        )


def _misfit(
    costing: Costing, cooling: Cooling
) -> tuple[str | None, tuple[tuple[str, float | str], ...]]:
    """By the emptiest rack that the chip allows."""
    chip, draw, kinds = costing.chip, costing.draw, get_args(Cooling)
    if draw is None:
        return None, ()
    least = racks_for(chip, sold_together(chip), draw.rated_node_w, costing.site.rack_kw)
    cures: dict[str, float | str] = {"rack_kw": least.least_rack_kw} if least.rack_problem else {}
    needs = [f"{least.least_rack_kw:g} kW in a rack"] if cures else []
    if kinds.index(least.cooling) > kinds.index(cooling):
        cures["cooling"] = least.cooling
        needs.append(f"{least.cooling} cooling")
    return f"{chip.key} needs {' and '.join(needs)}" if needs else None, tuple(cures.items())
