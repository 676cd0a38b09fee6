"""From a command's options to a `Costing`, which `economics` turns into bills and footprints."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, cast

from podwright.base.errors import InputError, quoted, unknown
from podwright.base.options import flag
from podwright.base.units import parse_usd
from podwright.base.words import folded
from podwright.economics.costing import Costing, costing_of
from podwright.economics.offers import FROM_A_FLAG, Offer, Terms, read_terms
from podwright.economics.options import CostOptions, finance_from, per_chip, read_watts, site_from
from podwright.economics.power import draw_of
from podwright.economics.price_table import (
    MAX_USD_PER_CHIP,
    MAX_USD_PER_HOUR,
    overridden,
    packaged_offers,
    read_prices,
)
from podwright.economics.quotes import find_provider
from podwright.economics.token_prices import ApiPrices, api_offers
from podwright.hardware.accelerator import Accelerator
from podwright.model.load import load_model
from podwright.model.spec import ModelSpec

_OF_A_PURCHASE = ("buy_price", "lifetime", "cost_of_capital", "upkeep")
_OF_OWNING = (*_OF_A_PURCHASE, "kwh_price", "facility_price", "utilization")
# The preset that has the shape of each hosted model, and so costs as much to serve.
_HOSTED_SHAPES = {
    "llama-3.1-8b": "llama-3-8b",
    "llama-3.3-70b": "llama-3-70b",
    "llama-3.1-405b": "llama-3-405b",
    "deepseek-v3": "deepseek-v3",
}


def split_cost_options(options: Mapping[str, Any]) -> tuple[CostOptions, dict[str, Any]]:
    """The cost options that were given, and all other options."""
    ours = CostOptions.__annotations__
    given = {k: v for k, v in options.items() if k in ours and v not in (None, [], ())}
    return cast(CostOptions, given), {k: v for k, v in options.items() if k not in ours}


def costing_for(
    chips: Sequence[Accelerator], options: CostOptions, *, always_on: bool = False
) -> tuple[Costing, ...]:
    """One for each chip, in order. Notes on the options stand in each: show them once.

    A fleet that is `always_on` holds its chips for their whole life, so its utilization is 100%
    and its idle hours belong in `busy`.
    """
    options, others = split_cost_options(options)
    for name in others:
        raise unknown("option", name, CostOptions.__annotations__)
    if always_on and "utilization" in options:
        raise InputError("--utilization has no effect: a fleet is held all the time. Remove it.")
    keys = list(dict.fromkeys(chip.key for chip in chips))
    terms = read_terms(options.get("terms", "on-demand"), "--terms")
    site = site_from(options)
    finance = finance_from(options | {"utilization": 1} if always_on else options)
    watts = per_chip(options.get("watts"), "--watts", keys, read_watts)
    offers, notes = _table(options, keys)
    provider = find_provider(str(options["provider"]), offers) if "provider" in options else None
    flagged = _flagged(options, keys, terms)
    offers = overridden(offers, flagged)
    self_priced = {offer.item for offer in flagged if offer.kind == "rent"}
    # A user's own cost of an hour stands as typed, unless they ask to spread it.
    stated = {offer.item for offer in offers if offer.kind == "own" and offer.basis != "modelled"}
    as_typed = finance if "utilization" in options else replace(finance, utilization=1.0)
    costings = [
        costing_of(
            chip,
            offers,
            terms=terms,
            provider=None if chip.key in self_priced else provider,
            draw=draw_of(chip, watts.get(chip.key)),
            site=site,
            finance=as_typed if chip.key in stated else finance,
        )
        for chip in chips
    ]
    notes += _without_effect(options, costings, provider)
    return tuple(replace(costing, notes=notes) for costing in costings)


def for_other_terms(options: Mapping[str, Any]) -> tuple[str, ...]:
    """Notes for an answer that shows the chosen terms alone, on options that price the others."""
    given, _ = split_cost_options(options)
    if read_terms(given.get("terms", "on-demand"), "--terms") == "owned":
        return ("--provider has no effect on the cost of owning.",) * ("provider" in given)
    idle = ", ".join(flag(name) for name in _OF_OWNING if name in given)
    return (f"Without --terms owned, these have no effect on the cost: {idle}.",) * bool(idle)


def api_prices_for(model: ModelSpec, options: CostOptions) -> ApiPrices:
    """Hosted offers of the model, by its name or else by its shape."""
    offers, _ = _table(split_cost_options(options)[0], ())
    hosted = {folded(offer.item): offer.item for offer in offers if offer.kind == "api"}
    names = (model.name, model.name.rpartition("/")[2])
    name = next((hosted[folded(name)] for name in names if folded(name) in hosted), None)
    notes: tuple[str, ...] = ()
    if name is None:
        alike = (n for n, preset in _HOSTED_SHAPES.items() if _alike(load_model(preset), model))
        if name := next(alike, None):
            notes = (f"API prices are those of {name}, which has the shape of {model.name}.",)
    theirs = {offer.item for offer in offers if offer.kind == "api" and offer.basis == "yours"}
    if theirs and name not in theirs:
        notes += (f"Your API prices are for {', '.join(sorted(theirs))}, not for {model.name}.",)
    found = api_offers(offers, name) if name else ()
    missing = (
        f"No API price is known for {model.name}. Give --prices a file with api rows for its "
        "input and its output tokens."
    )
    return ApiPrices(offers=found, missing=None if found else missing, notes=notes)


def _alike(one: ModelSpec, other: ModelSpec) -> bool:
    shapes = {
        (m.family, m.decoder.width, len(m.decoder.blocks), m.decoder.head.vocabulary)
        for m in (one, other)
    }
    return len(shapes) == 1


def _table(
    options: CostOptions, keys: Collection[str]
) -> tuple[tuple[Offer, ...], tuple[str, ...]]:
    """The offers that still stand, and notes on the user's file."""
    today = date.today().isoformat()

    def stands(offer: Offer) -> bool:
        return offer.until is None or offer.until >= today[: len(offer.until)]

    ours = tuple(filter(stands, packaged_offers()))
    if "prices" not in options:
        return ours, ()
    path = options["prices"]
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"--prices {quoted(path)} is not a file's name. For a figure, use --price."
        )
    rows, notes = read_prices(Path(path), keys)
    theirs = tuple(filter(stands, rows))
    if len(theirs) < len(rows):
        notes += (f"{path}: {len(rows) - len(theirs)} of its offers have ended.",)
    if keys and not any(offer.item in keys or offer.kind == "api" for offer in theirs):
        notes += (f"{path} has no price for {' or '.join(keys)}.",)
    return overridden(ours, theirs), notes


def _flagged(options: CostOptions, keys: Sequence[str], terms: Terms) -> list[Offer]:
    """`--price` and `--buy-price`, as rows of the table."""
    hourly = per_chip(
        options.get("price"),
        "--price",
        keys,
        lambda usd: parse_usd(usd, "--price", most=MAX_USD_PER_HOUR),
    )
    bought = per_chip(
        options.get("buy_price"),
        "--buy-price",
        keys,
        lambda usd: parse_usd(usd, "--buy-price", most=MAX_USD_PER_CHIP),
    )
    own: dict[str, Any] = {"provider": FROM_A_FLAG, "basis": "yours"}
    return [
        *(
            Offer(
                kind="own" if terms == "owned" else "rent",
                item=key,
                usd=usd,
                covers="hour",
                terms=terms,
                **own,
            )
            for key, usd in hourly.items()
        ),
        *(
            Offer(kind="buy", item=key, usd=usd, covers="cluster", terms="owned", **own)
            for key, usd in bought.items()
        ),
    ]


def _without_effect(
    options: CostOptions, costings: Sequence[Costing], provider: str | None
) -> tuple[str, ...]:
    owned = [costing.ownership for costing in costings if costing.ownership]
    notes = []
    if not any(ownership.purchase for ownership in owned):
        idle = [name for name in _OF_OWNING if name in options]
        idle = [name for name in idle if not (owned and name == "utilization")]
        why = "your price covers all of owning" if owned else "nothing here can be priced as owned"
        notes += [f"{flag(name)} has no effect: {why}." for name in idle]
    rents = (rent for costing in costings for rent in costing.rents)
    priced = all(costing.quote for costing in costings)
    if provider and priced and not any(folded(rent.provider) == folded(provider) for rent in rents):
        notes.append(f"--provider has no effect: no price here is from {provider}.")
    return tuple(notes)
