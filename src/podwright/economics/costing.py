"""`Costing`: all that is known of one chip's price and power, under one question's settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from podwright.base.results import Printed, shown_fields
from podwright.economics.offers import TERMS, Offer
from podwright.economics.options import Terms
from podwright.economics.ownership import Finance, Ownership, ownership_of, stated_ownership
from podwright.economics.power import Draw
from podwright.economics.purchase import purchase_of, sold_together
from podwright.economics.quotes import Quote, newest, quote_of
from podwright.economics.site import Site
from podwright.hardware.accelerator import Accelerator


@dataclass(frozen=True, kw_only=True)
class Costing(Printed):
    chip: Accelerator
    terms: Terms
    quote: Quote | None  # under those terms, owning included
    price_missing: str | None  # why there is none, and the cure
    rents: tuple[Quote, ...]  # under all terms that have an offer
    ownership: Ownership | None
    ownership_missing: str | None
    others_ownership: tuple[Offer, ...]  # analysts' modelled costs of a calendar hour
    draw: Draw | None
    power_missing: str | None
    site: Site
    notes: tuple[str, ...] = ()

    @property
    def usd_per_chip_hour(self) -> float | None:
        return self.quote.usd_per_chip_hour if self.quote else None

    @property
    def hourly_rent(self) -> Quote | None:
        """The rent that is paid only when used, against which all else must break even."""
        by_the_hour = {rent.terms: rent for rent in self.rents if not rent.binds_hours}
        return by_the_hour.get(self.terms) or next(iter(by_the_hour.values()), None)

    def paid_chips(self, chips: float, terms: Terms | None = None) -> int:
        """To use so many. Nobody sells a part of a server."""
        is_bought = (terms or self.terms) == "owned" and self.ownership and self.ownership.purchase
        unit = sold_together(self.chip) if is_bought else 1
        return math.ceil(chips / unit) * unit

    def _printed(self) -> dict[str, Any]:
        return shown_fields(self) | {"chip": self.chip.key}


def costing_of(
    chip: Accelerator,
    offers: Sequence[Offer],
    *,
    terms: Terms,
    provider: str | None,
    draw: Draw | None,
    site: Site,
    finance: Finance,
) -> Costing:
    rows = [offer for offer in offers if offer.item == chip.key]
    rents = {}
    for each in TERMS:
        like = [row for row in rows if row.kind == "rent" and row.terms == each]
        if rent := quote_of(like, provider) or quote_of(like):
            rents[each] = rent
    ownership, not_owned = _ownership(chip, rows, draw, site, finance)
    if terms == "owned":
        quote, missing = ownership.quote() if ownership else None, not_owned
    else:
        quote = quote_of((r for r in rows if r.kind == "rent" and r.terms == terms), provider)
        ways = [*rents, *(["owned"] if ownership else [])]
        missing = None if quote else _no_rent(chip, terms, provider, rents.get(terms), ways)
    no_power = f"No wattage is known for {chip.key}. Give --watts {chip.key}=W, or its tdp_w."
    return Costing(
        chip=chip,
        terms=terms,
        quote=quote,
        price_missing=missing,
        rents=tuple(rents.values()),
        ownership=ownership,
        ownership_missing=not_owned,
        others_ownership=newest(r for r in rows if r.kind == "own" and r.basis == "modelled"),
        draw=draw,
        power_missing=None if draw else no_power,
        site=site,
    )


def _ownership(
    chip: Accelerator, rows: Sequence[Offer], draw: Draw | None, site: Site, finance: Finance
) -> tuple[Ownership | None, str | None]:
    if stated := quote_of(row for row in rows if row.kind == "own" and row.basis != "modelled"):
        return stated_ownership(stated, finance), None
    purchase = purchase_of(chip, rows)
    if purchase is None:
        return None, f"No purchase price is known for {chip.key}. Give --buy-price {chip.key}=USD."
    if draw is None:
        return None, f"Owning {chip.key} needs its power. Give --watts {chip.key}=W."
    return ownership_of(purchase, draw, site.pue, finance), None


def _no_rent(
    chip: Accelerator, terms: Terms, provider: str | None, others: Quote | None, ways: Sequence[str]
) -> str:
    cure = f"--price {chip.key}=USD for a chip-hour"
    if others:
        names = ", ".join(offer.provider for offer in others.offers)
        return (
            f"{provider} has no {terms} price for {chip.key}. Give {cure}, or another "
            f"--provider: {names}."
        )
    instead = f", or --terms that have one: {', '.join(ways)}" if ways else ""
    return f"No {terms} price is known for {chip.key}. Give {cure}{instead}."
