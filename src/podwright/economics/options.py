"""The options about money, power and the site, as users type them."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

from podwright.base.errors import InputError, quoted
from podwright.base.files import Source
from podwright.base.units import parse_number, parse_power_w, parse_share, parse_usd
from podwright.base.words import folded
from podwright.economics.figure import constant
from podwright.economics.ownership import Finance
from podwright.economics.site import DEFAULT_REGION, Grid, Site, find_grid
from podwright.hardware.catalog import chip_key

# One figure, "CHIP=FIGURE", a list of those, or a mapping from chips to figures.
PerChip = float | str | Sequence[float | str] | Mapping[str, float | str]

_LIFETIME = re.compile(r"(.*?) ?(y|yrs?|years?|mo|months?)?", re.DOTALL)


class CostOptions(TypedDict, total=False):
    terms: str  # on-demand, 1-year, 3-year, spot, capacity-block, serverless or owned
    provider: str
    price: PerChip  # dollars for a chip-hour, under those terms
    prices: Source  # a table
    buy_price: PerChip  # dollars for a chip with its share of server and network
    lifetime: float | str  # years
    cost_of_capital: float | str
    upkeep: float | str
    utilization: float | str
    kwh_price: float | str
    facility_price: float | str  # dollars a month for a kW of IT peak
    watts: PerChip  # of a busy chip with its share of host and network
    pue: float | str
    region: str
    carbon: float | str  # gCO2e for a kWh
    rack_kw: float | str


def per_chip(
    given: PerChip | None, what: str, keys: Sequence[str], parse: Callable[[float | str], float]
) -> dict[str, float]:
    """By chip. A figure without a name serves where the question has one kind of chip."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        given = [f"{name}={value}" for name, value in given.items()]
    figures: dict[str, float] = {}
    for entry in given if isinstance(given, list | tuple) else [given]:
        name, _, value = (part.strip() for part in str(entry).rpartition("="))
        figure = parse(value)
        if not name and len(keys) != 1:
            raise InputError(
                f"{what} {value} does not say for which chip. Write {what} {keys[0]}={value}, "
                "once for each."
            )
        named = (key for key in keys if folded(name) == folded(key) or chip_key(name) == key)
        key = next(named, None) if name else keys[0]
        if key is None:
            raise InputError(
                f"{what} names {quoted(name)}, which this question is not about. "
                f"Name {' or '.join(keys)}."
            )
        if key in figures:
            raise InputError(f"{what} is given twice for {key}. Keep one.")
        figures[key] = figure
    return figures


def read_watts(value: float | str) -> float:
    return _power_w(value, "--watts", "W", most_w=1e5)


def site_from(options: CostOptions) -> Site:
    if "carbon" not in options:
        grid = find_grid(str(options.get("region", DEFAULT_REGION)))
    elif "region" in options:
        raise InputError("--region and --carbon both give the grid's carbon. Keep one.")
    else:
        grams = parse_number(options["carbon"], "--carbon", 0, 2000, "gCO2e per kWh")
        grid = Grid(region=None, g_co2e_per_kwh=grams, method="your own figure")
    pue = options.get("pue", constant("pue").value)
    rack = options.get("rack_kw")
    return Site(
        pue=parse_number(pue, "--pue", 1, 3, "the building's draw over its computers'"),
        grid=grid,
        rack_kw=None if rack is None else _power_w(rack, "--rack-kw", "kW", most_w=2e6) / 1e3,
    )


def finance_from(options: CostOptions) -> Finance:
    utilization = options.get("utilization", constant("utilization").value)
    used = parse_share(utilization, "--utilization", "80% or 0.8", most=1)
    if used < 0.001:
        raise InputError(f"--utilization {utilization} leaves no hour to pay. Give 0.1% to 100%.")
    capital = options.get("cost_of_capital", constant("cost_of_capital").value)
    kwh = options.get("kwh_price", constant("usd_per_kwh").value)
    facility = options.get("facility_price", constant("usd_per_kw_month").value)
    return Finance(
        lifetime_years=_years(options.get("lifetime", constant("lifetime_years").value)),
        cost_of_capital=parse_share(capital, "--cost-of-capital", "10% or 0.1"),
        upkeep=parse_share(options.get("upkeep", constant("upkeep").value), "--upkeep"),
        utilization=used,
        # The limit catches cents given for dollars.
        usd_per_kwh=parse_usd(kwh, "--kwh-price", most=2, free=True),
        usd_per_kw_month=parse_usd(facility, "--facility-price", most=5000, free=True),
    )


def _power_w(value: float | str, what: str, unit: str, *, most_w: float) -> float:
    """The flag's name gives the unit of a bare number."""
    text = str(value).strip()
    return parse_power_w(text + unit if text[-1:].isdigit() else text, what, most_w=most_w)


def _years(value: float | str) -> float:
    match = _LIFETIME.fullmatch(str(value).strip().lower())
    if match and (match[2] or "").startswith("mo"):
        return parse_number(match[1], "--lifetime", 3, 360, "months") / 12
    return parse_number(match[1] if match else value, "--lifetime", 0.25, 30, "years")
