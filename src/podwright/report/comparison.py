"""Clusters side by side, and the verdict."""

from collections.abc import Callable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from podwright.api.comparison import ClusterOption, Comparison
from podwright.base.ranges import Range
from podwright.campaign.result import Campaign
from podwright.campaign.verdict import Verdict
from podwright.report.campaign import for_a_port, run_in_words
from podwright.report.campaign_parts import (
    Row,
    figure,
    limit_lines,
    rows,
    sizes_table,
    spaced,
    time_unit,
)
from podwright.report.costing import bound_in_words, carbon_line, quote_line, usd
from podwright.report.text import count, digits, listing, printable, under

Ran = Sequence[tuple[ClusterOption, Campaign]]

NO_CHEAPEST = "No verdict on cost, as no two prices can be compared."
RANGES = (
    "Under each median is its range: 80% for the time. The others also span what is published: the "
    "cheapest to the dearest price, the least to the most draw, and the best to the worst fleet."
)


def comparison_report(comparison: Comparison) -> Group:
    ran = [(option, option.campaign) for option in comparison.options if option.campaign]
    first = ran[0][1]
    blocks: list[RenderableType] = [
        rows([("Run", run_in_words(first))]),
        Group(_table(ran), Text(RANGES, style="dim")),
    ]
    blocks += [
        Group(printable(f"Sizes of {option.chip}"), sizes_table(campaign.sizing, 1))
        for option, campaign in ran
        if campaign.sizing
    ]
    facts = facts_of(comparison, ran)
    blocks.append(rows([row for label, lines in facts.items() for row in under(label, lines)]))
    blocks.append(rows(list(verdict_rows(comparison.verdict, ran))))
    return spaced(blocks)


def facts_of(comparison: Comparison, ran: Ran) -> dict[str, list[str]]:
    skipped = [
        f"{option.name}: {option.skipped}" for option in comparison.options if option.skipped
    ]
    warnings = [*comparison.warnings, *_merged(ran, lambda option, campaign: campaign.warnings)]
    notes = [*comparison.notes, *_merged(ran, lambda option, campaign: campaign.notes)]
    chips = list({option.chip: (option, campaign) for option, campaign in ran}.values())
    site = ran[0][1].holdings[0].footprint.site
    return {
        "Skipped": skipped,
        "Limits": list(_limits(ran)),
        "Plans": [f"{option.name}: {_plan(campaign)}" for option, campaign in ran],
        "Prices": [f"{option.chip}: {_price(campaign)}" for option, campaign in chips],
        "Site": [
            f"PUE {site.pue:g}, {site.grid.g_co2e_per_kwh:g} gCO2e/kWh",
            *(f"{option.name}: {_site(campaign)}" for option, campaign in ran),
        ],
        "Rent at": _by_chip(chips, lambda option: ", ".join(option.rented_from) or "none listed"),
        "Software": _by_chip(chips, lambda option: option.frameworks or "not known"),
        "Lock-in": _by_chip(chips, lambda option: option.lock_in or "not known"),
        "Beware": warnings,
        "Notes": notes,
    }


def _table(ran: Ran) -> Table:
    unit, scale = time_unit(min(campaign.days for _, campaign in ran))
    table = listing("", unit, "cost", "MWh", "peak MW", "goodput", "tokens/$", "tokens/J", left=1)
    for option, c in ran:
        cells = (
            _cell(c.days, c.days_range, lambda days: figure(days * scale)),
            _cell(c.cost_usd, c.cost_usd_range, usd),
            _cell(c.energy_mwh, c.energy_mwh_range, count),
            _cell(c.peak_mw, c.peak_mw_range, count),
            _cell(c.goodput, c.goodput_range, lambda share: f"{share:.1%}"),
            _cell(c.tokens_per_usd, c.tokens_per_usd_range, count),
            _cell(c.tokens_per_joule, c.tokens_per_joule_range, count),
        )
        table.add_row(printable(option.name), *(value for value, _ in cells), style="bold")
        table.add_row("", *(ends for _, ends in cells), style="dim")
    return table


def _cell(
    value: float | None, ends: Range | None, shown: Callable[[float], str]
) -> tuple[str, str]:
    """A figure, and its range without repeating the unit."""
    if value is None or ends is None:
        return "missing", ""
    low, high = (shown(end).lstrip("$").rstrip("%") for end in ends)
    if low == high:
        return shown(value), ""
    return shown(value), f"{low[:-1] if low[-1] == high[-1] and low[-1].isalpha() else low}-{high}"


def _limits(ran: Ran) -> Iterator[str]:
    said = {option.name: dict(limit_lines(campaign)) for option, campaign in ran}
    if kept := [name for name, lines in said.items() if lines and all(lines.values())]:
        yield f"Met by {_names(kept)}."
    for name, lines in said.items():
        yield from (f"{name}: {line}" for line, met in lines.items() if not met)


def _site(campaign: Campaign) -> str:
    site = campaign.holdings[0].footprint
    if campaign.co2e_tonnes is None:
        return f"missing. {site.missing}"
    carbon = carbon_line(campaign.co2e_tonnes, campaign.co2e_tonnes_range)
    racks = f"{site.racks:,} × {digits(site.rack_kw or 0)} kW racks" if site.racks else "no rack"
    return f"{racks}, {site.cooling} cooling; {carbon}"


def _plan(campaign: Campaign) -> str:
    phase = max(campaign.phases, key=lambda phase: phase.mean_days)
    if phase.plan is None:
        return f"{phase.mfu:.1%} MFU"
    plan = phase.plan
    degrees = ((name, getattr(plan.layout, name)) for name in ("dp", "tp", "cp", "pp", "ep"))
    layout = " ".join(f"{name} {degree}" for name, degree in degrees if degree > 1)
    parts = (plan.cluster * (":" in plan.cluster), plan.stack, plan.precision, layout)
    return f"{', '.join(filter(None, parts))}; {phase.mfu:.1%} MFU"


def _price(campaign: Campaign) -> str:
    bill = campaign.holdings[0].bill
    if bill.quote is None:
        return f"missing. {bill.missing}"
    return ". ".join([quote_line(bill.quote), *bill.notes])


def _by_chip(chips: Ran, fact: Callable[[ClusterOption], str]) -> list[str]:
    said: dict[str, list[str]] = {}
    for option, _ in chips:
        said.setdefault(fact(option), []).append(option.chip)
    return [f"{', '.join(names)}: {words}" for words, names in said.items()]


def _merged(ran: Ran, lines: Callable[[ClusterOption, Campaign], Sequence[str]]) -> list[str]:
    """Each line once, behind the clusters that it is about, where that needs saying."""
    said: dict[str, list[str]] = {}
    for option, campaign in ran:
        for line in lines(option, campaign):
            said.setdefault(line, []).append(option.name)
    return [
        line
        if len(names) == len(ran) or line.startswith(f"{', '.join(names)} ")
        else f"{', '.join(names)}: {line}"
        for line, names in said.items()
    ]


def verdict_rows(verdict: Verdict, ran: Ran) -> Iterator[Row]:
    by_name = {option.name: campaign for option, campaign in ran}
    within = [name for name, c in by_name.items() if not c.misses_a_limit]
    if verdict.fastest is None:
        only = " ".join([f"Only {within[0]} will do.", *verdict.on_time]) if within else ""
        yield "Verdict", only or "None keeps to the limits."
        return
    yield from under("Cheapest", _on_cost(verdict, by_name))
    unit, scale = time_unit(days := by_name[verdict.fastest].days)
    line = (
        f"{verdict.fastest}, at {digits(days * scale)} {unit}{for_a_port(by_name[verdict.fastest])}"
    )
    yield "Fastest", " ".join([line + _how_clear(verdict.close_on_time), *verdict.on_time])
    if verdict.close_on_time or verdict.close_at_quoted_prices:
        yield (
            "Next",
            "Time a few steps on each chip: `podwright calibrate` makes a --profile of them.",
        )


def _on_cost(verdict: Verdict, by_name: dict[str, Campaign]) -> Iterator[str]:
    if verdict.cheapest:
        best = by_name[verdict.cheapest]
        cost = usd(best.cost_usd) + bound_in_words(best.holdings[0].bill.terms, best.bound_usd)
        cost += for_a_port(best)
        yield " ".join(
            [f"{verdict.cheapest}, at {cost}{_how_clear(verdict.close_on_cost)}", *verdict.on_cost]
        )
    else:
        yield " ".join([NO_CHEAPEST, *verdict.on_cost])
    if by_price := [n for n in verdict.close_on_cost if n not in verdict.close_at_quoted_prices]:
        yield f"Firm prices like these (--price, --provider) would rule out {_names(by_price)}."
    if flip := verdict.flip:
        yield (
            f"It flips to {flip.rival} if {flip.chip} costs over {usd(flip.usd_per_chip_hour)} a "
            f"chip-hour, or {flip.rival_chip} under {usd(flip.rival_usd_per_chip_hour)}."
        )


def _how_clear(close: Sequence[str]) -> str:
    if close:
        return f", but it is too close to call: its range overlaps that of {_names(close)}."
    return ", and no other range overlaps its own."


def _names(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
