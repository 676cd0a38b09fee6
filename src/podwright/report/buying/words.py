"""Purchases, chances and turns of events, in words that need no flag."""

from collections.abc import Iterator, Sequence

from podwright.base.words import capitalized, listed, plural
from podwright.buying.account import Price
from podwright.buying.market import Place, place_of
from podwright.buying.result import BuyingPower, BuyOption, BuyPlan, Pool
from podwright.buying.risk import Turn
from podwright.report.costing import power_unit, usd
from podwright.report.text import chips_in_words, digits

WAYS: dict[Place, str] = {"owned": "owning", "committed": "committing", "hourly": "renting"}


def power(mw: float) -> str:
    unit, scale = power_unit(mw)
    return f"{digits(mw * scale).removesuffix('.00').removesuffix('.0')} {unit}"


def chance(share: float) -> str:
    """In steps of five: the ranges behind it are no finer."""
    return (
        "over 95%" if share > 0.95 else "under 5%" if share < 0.05 else f"{5 * round(20 * share)}%"
    )


def limits(result: BuyPlan | BuyingPower) -> str:
    capital = [] if result.most_capex_usd is None else [f"{usd(result.most_capex_usd)} of capital"]
    both = [*capital, *([power(result.most_mw)] if result.most_mw else [])]
    return listed(both) if both else ""


def kind_of(chip: str) -> str:
    """H200 GPUs."""
    return chips_in_words(2, chip).partition(" ")[2]


def in_servers(pool: Pool) -> str:
    servers = f" in {plural(pool.servers, 'server')}" if pool.servers < pool.chips else ""
    return chips_in_words(pool.chips, pool.chip) + servers


def recommendation(option: BuyOption, years: int) -> str:
    steps = list(_steps(option))
    start = "Buy nothing: " if not option.capex_usd else ""
    said = start + (", ".join(steps[:-1]) + ", and " if steps[1:] else "") + steps[-1]
    return f"{capitalized(said)}, at {usd(option.total_usd)} over {plural(years, 'year')}."


def baseline(plan: BuyPlan) -> str:
    """What the recommendation is held against."""
    parts = plan.baseline.usd_by_part if plan.baseline else {}
    return (
        "renting" if "api" not in parts else "renting and an API" if "rent" in parts else "an API"
    )


def in_brief(option: BuyOption) -> str:
    """Owning 48 B200 GPUs, with rent."""
    parts = []
    for place, way in WAYS.items():
        for chip, by_year in _by_chip(option, place).items():
            what = kind_of(chip) if place == "hourly" else chips_in_words(max(by_year), chip)
            is_more = any(chip in _by_chip(option, held) for held in ("owned", "committed"))
            what = "more" if is_more and place == "hourly" else what
            parts.append(f"{way}{' to' if place == 'committed' else ''} {what}")
    return listed([*parts, *(["using an API"] if "api" in option.usd_by_part else [])])


def _by_chip(option: BuyOption, place: Place) -> dict[str, list[int]]:
    found: dict[str, list[Sequence[int]]] = {}
    for pool in option.pools:
        if place_of(pool.terms) == place:
            found.setdefault(pool.chip, []).append(pool.chips_by_year)
    return {chip: list(map(sum, zip(*years, strict=True))) for chip, years in found.items()}


def _steps(option: BuyOption) -> Iterator[str]:
    for pool in option.pools:
        if pool.terms == "owned":
            first = pool.chips_by_year[0]
            when = f"{first:,} of them now" if first else "none of them in the first year"
            when = f" ({when})" if first < pool.chips else ""
            yield f"buy {in_servers(pool)} for {usd(pool.capex_usd)}{when}"
    held = {*_by_chip(option, "owned"), *(committed := _by_chip(option, "committed"))}
    for chip, by_year in committed.items():
        many = "as many as " if len(set(by_year)) > 1 else ""
        pools = (p for p in option.pools if p.chip == chip and place_of(p.terms) == "committed")
        bound = usd(sum(pool.total_usd for pool in pools))
        yield f"commit {bound} to {many}{chips_in_words(max(by_year), chip)}"
    for chip, by_year in _by_chip(option, "hourly").items():
        what = f"{max(by_year):,} more" if held == {chip} else chips_in_words(max(by_year), chip)
        yield f"rent {'up to ' * (max(by_year) > 1)}{what} by the hour"
    if sent := [each.name for each in option.workloads if each.chip is None]:
        yield f"use an API for {listed(sent) if len(sent) < 3 else plural(len(sent), 'workload')}"


def _price(of: Price) -> str:
    name, terms = of
    if terms == "api":
        return f"the API for {name}"
    how = {"owned": "buying", "on-demand": "renting"}.get(terms, f"a {terms} commitment to")
    return f"{how} {kind_of(name)}"


def _by(factor: float) -> str:
    if factor >= 2:
        return f"{factor:.2g} times as much"
    return f"{abs(factor - 1):.0%} {'more' if factor > 1 else 'less'}"


def condition(turn: Turn) -> str:
    """What follows "if"."""
    if turn.of:
        return f"{_price(turn.of)} costs {_by(turn.value)}"
    if turn.cause == "rents":
        return f"hourly rents and APIs come to cost {_by(turn.value)}"
    if turn.cause == "work":
        busy = turn.utilization
        idle = f", so that held chips are about {busy:.0%} used" if busy else ""
        than = "as" if turn.value >= 2 else "than"
        return f"there is {_by(turn.value)} work {than} planned{idle}"
    if turn.cause == "growth":
        pace = "faster" if turn.value > 0 else "slower"
        return f"traffic grows {abs(turn.value) * 100:.0f} points a year {pace} than planned"
    if turn.cause == "life":
        return f"the hardware lasts {turn.value:g} years"
    return "the chips run at the slow end of our range"


def flip_line(turn: Turn, plan: BuyPlan) -> str:
    return f"If {condition(turn)}, {in_brief(plan.options[turn.rival or 0])} is cheaper."


def risk_line(turn: Turn, plan: BuyPlan) -> str:
    cause = f"If {condition(turn)}"
    if turn.rival is not None:
        rival = in_brief(plan.options[turn.rival])
        return f"{cause}, {rival} would have cost {usd(turn.usd)} less."
    further = " in further chips" if turn.cause == "speed" else ""
    cure = " A quote settles that." if turn.of else ""
    cure = " A trial on rented chips settles that." if further else cure
    if turn.way_out is not None:
        way_out = in_brief(plan.options[turn.way_out])
        return f"{cause}, the best way out is {way_out}, which costs {usd(turn.usd)} more."
    return f"{cause}, it costs {usd(turn.usd)} more{further}.{cure}"
