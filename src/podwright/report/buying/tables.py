"""The tables of a purchase: what is held, its bill of materials, and where each workload runs."""

from collections.abc import Iterator, Mapping, Sequence

from podwright.base.words import capitalized, listed
from podwright.buying.needs import HOURS
from podwright.buying.result import BuyOption, BuyPlan, Placement, Pool
from podwright.report.buying.words import chance, in_brief, kind_of, power
from podwright.report.costing import COOLING, carbon_line, energy_line, usd
from podwright.report.document import Code, Listing, Row, listing, under
from podwright.report.text import chips_in_words, digits, run_time, sentence

_HOW = {"owned": "buy", "on-demand": "rent by the hour"}
_WHERE = {"owned": "owned", "committed": "committed", "hourly": "rented"}


def pools_table(option: BuyOption) -> Listing:
    headers = "how", "chip", "chips in\neach year", "a chip-hour", "in use", "in all"
    table = listing(*headers, left=2, title="The chips")
    for pool in option.pools:
        counts = pool.chips_by_year if len(set(pool.chips_by_year)) > 1 else [pool.chips]
        table.add_row(
            _HOW.get(pool.terms, f"{pool.terms} commitment"),
            kind_of(pool.chip),
            ", ".join(f"{chips}" for chips in counts),
            usd(pool.usd_per_chip_hour),
            "" if pool.utilization is None else f"{pool.utilization:.0%}",
            usd(pool.total_usd),
        )
    return table


def materials(pools: Sequence[Pool], title: str = "The bill of materials") -> list[Listing]:
    table = listing("item", "count", "each", "in all", left=1, title=title)
    for pool in (bought := [pool for pool in pools if pool.terms == "owned"]):
        servers_usd, chips = pool.capex_usd - pool.network_usd, pool.chips // pool.servers
        name = f"Server with {chips} {kind_of(pool.chip)}" if chips > 1 else f"{pool.chip} and host"
        table.add_row(name, f"{pool.servers:,}", usd(servers_usd / pool.servers), usd(servers_usd))
        if pool.network_usd:
            each = usd(pool.network_usd / pool.chips)
            table.add_row(
                "Network and storage, a chip", f"{pool.chips:,}", each, usd(pool.network_usd)
            )
        if racks := pool.racks:
            rack = f"Rack of {digits(racks.rack_kw)} kW, {COOLING[racks.cooling]}"
            table.add_row(rack, f"{racks.racks:,}", "", "rented")
        dated = f" ({pool.price.date})" if pool.price.date else ""
        table.legend += f"The price of {pool.chip}{dated} rests on {pool.price_basis}. "
    table.add_row("Capital", "", "", usd(sum(pool.capex_usd for pool in bought)), style="bold")
    return [table] if bought else []


def money_rows(option: BuyOption) -> Iterator[Row]:
    parts = sorted(option.usd_by_part.items(), key=lambda part: -part[1])
    names = (f"{usd(part_usd)} on {'APIs' if name == 'api' else name}" for name, part_usd in parts)
    yield "Each year", f"It spends {listed(list(map(usd, option.usd_by_year)))}."
    yield "In all", sentence(listed(list(names)))
    if option.energy_mwh and option.co2e_tonnes is not None:
        site = f" The site must supply {power(option.peak_mw)}." if option.peak_mw else ""
        used = energy_line(option.energy_mwh, None), carbon_line(option.co2e_tonnes, None)
        api = " An API's share is not known." if "api" in option.usd_by_part else ""
        yield "Energy", f"The chips use {used[0]}, which emits {used[1]}.{site}{api}"


def where(placed: Placement) -> str:
    if placed.chip is None:
        return f"goes to an API, priced by {placed.api_provider}"
    first = placed.chips_by_year[0] if placed.chips_by_year else placed.chips or 0
    how = listed([_WHERE[place] for place in placed.places], "or")
    chips = chips_in_words(first, placed.chip).replace(" ", f" {how} ", 1)
    if placed.days is None:
        last = placed.chips_by_year[-1]
        later = f", and {last:,} in the last year" if last != first else ""
        return f"takes {chips} at its peak{later}"
    runs = f", {placed.runs:,} times" if (placed.runs or 1) > 1 else ""
    when = f", in the {placed.hours_a_day} quietest hours" if placed.hours_a_day != HOURS else ""
    turn = ", in turn with other jobs" if placed.is_queued else ""
    return f"takes {run_time(placed.days)} on {chips}{when}{turn}{runs}"


def workload_rows(option: BuyOption) -> list[Row]:
    lines = (f"{each.name} {where(each)}: {usd(each.total_usd)}." for each in option.workloads)
    return under("Work", map(capitalized, lines))


def planner_rows(option: BuyOption) -> Iterator[Row]:
    for place, each in enumerate(each for each in option.workloads if each.command):
        sure = (
            ""
            if each.chance is None
            else f" meets its targets with a chance of {chance(each.chance)}"
        )
        yield "" if place else "Planners", sentence(f"{each.name}{sure}")
        yield "", Code(each.command)


def options_table(plan: BuyPlan) -> Listing:
    headers = "way", "capital", "in all", "80% range", "cheapest\nin draws"
    legend = "Each draw varies the chips' speed, each seller's price, and the market's rents."
    table = listing(*headers, left=1, title="The best ways", legend=legend)
    for option in plan.options:
        table.add_row(
            sentence(in_brief(option)).removesuffix("."),
            usd(option.capex_usd) if option.capex_usd else "none",
            usd(option.total_usd),
            " to ".join(map(usd, option.total_usd_range or ())),
            "" if option.chance_cheapest is None else f"{option.chance_cheapest:.0%}",
            style="bold" if option is plan.best else None,
        )
    return table


def catalog_rows(compared: Sequence[str], left_out: Mapping[str, str]) -> list[Row]:
    by_reason: dict[str, list[str]] = {}
    for chip, reason in left_out.items():
        by_reason.setdefault(reason, []).append(chip)
    lines = [f"Where {why}: {listed(chips)}." for why, chips in by_reason.items()]
    lines += ["--on any --on CHIP lets one of them take part."] if lines else []
    return [("Compared", f"{listed(compared)}."), *under("Left out", lines)]
