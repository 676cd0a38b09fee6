"""Money and power, as lines and tables that several documents share."""

from collections.abc import Sequence
from decimal import Decimal

from podwright.base.ranges import Range
from podwright.economics.bill import Bill, Way
from podwright.economics.contest import ChipOption
from podwright.economics.footprint import Footprint
from podwright.economics.quotes import Quote
from podwright.report.document import (
    Listing,
    listing,
)
from podwright.report.text import (
    count,
    digits,
    printable,
    run_time,
    run_time_span,
)

COOLING = {
    "air": "cooled by air",
    "rear-door": "too dense for plain air: rear-door exchangers or liquid",
    "liquid": "cooled by liquid",
}


def usd(value: float | None) -> str:
    """$0.0312, $4.50, $312 or $1.25M. No price is never $0."""
    if value is None:
        return "missing"
    if value >= 99.995:
        return f"${count(value)}"
    return f"${value:.2f}" if value >= 0.1 or value == 0 else f"${Decimal(f'{value:.3g}'):f}"


def usd_span(span: Range | None) -> str:
    """' ($3.99 to $11.07)', or nothing where there is no range."""
    return f" ({usd(span[0])} to {usd(span[1])})" if span and usd(span[0]) != usd(span[1]) else ""


def quote_line(quote: Quote) -> str:
    line = f"{usd(quote.usd_per_chip_hour)} a chip-hour: {printable(quote.label)}"
    if quote.terms == "owned" or len(quote.offers) == 1:
        return line
    return f"{line}; the median of {len(quote.offers)} providers"


def break_even(share: float | None) -> str:
    return "never" if share is None or share > 1 else f"{share:.0%}"


def ways_table(bill: Bill, title: str) -> Listing:
    """Rent against owning. The chosen terms are marked."""
    legend = "A range runs from the cheapest to the dearest price."
    if any(way.bound_usd for way in bill.ways):
        legend += (
            " A commitment or a purchase is paid in full, and beats hourly rent if the chips are "
            "in use at least that share of the time."
        )
    headers = (
        "terms",
        "priced by",
        "date",
        "chip-hour",
        "cost",
        "range",
        "paid in\nfull",
        "beats rent\nfrom",
    )
    table = listing(*headers, left=3, title=title, legend=legend)
    for way in bill.ways:
        low, high = way.cost_usd_range
        chosen = bill.quote is not None and way.terms == bill.terms
        table.add_row(
            way.terms + (" *" if chosen else ""),
            printable(way.provider) + (" survey" if way.basis == "survey" else ""),
            way.date or ("" if way.basis == "yours" else "undated"),
            usd(way.usd_per_chip_hour),
            usd(way.cost_usd),
            f"{usd(low)}-{usd(high)[1:]}" if low != high else "",
            usd(way.bound_usd) if way.bound_usd else "",
            _pays_from(way, bill),
            style="bold" if chosen else None,
        )
    return table


def owning_line(bill: Bill) -> str:
    rent, share = bill.break_even_against, bill.break_even_utilization
    if bill.utilization is None:
        return f"missing. {bill.ownership_missing}"
    priced = f"Priced at {bill.utilization:.0%} use."
    if rent is None:
        return f"{priced} There is no hourly rent to set it against."
    against = f"{rent.terms} rent at {usd(rent.usd_per_chip_hour)}"
    if share is None or share > 1:
        return f"{priced} It never beats {against}, even in use all the time."
    low, high = (f"{end:.0%}" for end in bill.break_even_utilization_range or (share, share))
    span = f" ({low} to {high})" if low != high else ""
    return f"{priced} It beats {against} from {share:.0%} use{span}, if that rent lasts."


def power_unit(mw: float) -> tuple[str, float]:
    """The unit that suits it, and how many of that make a megawatt."""
    return ("MW", 1) if mw >= 1 else ("kW", 1e3)


def draw_lines(f: Footprint) -> list[str]:
    if f.average_mw is None or f.peak_mw is None or f.it_w_per_chip is None:
        return [f"missing. {f.missing}"]
    average = spanned(f.average_mw, f.average_mw_range, *power_unit(f.peak_mw))
    source = f"{f.mark} ({f.basis})" if f.mark != "yours" else f.basis
    return [
        f"{average} on average: {digits(f.it_w_per_chip)} W a chip with host and network, and a "
        f"PUE of {f.site.pue:g}",
        f"A busy node's draw is {source}.",
    ]


def energy_line(mwh: float, span: Range | None) -> str:
    return spanned(mwh, span, *(("kWh", 1e3) if mwh < 1 else ("MWh", 1)))


def carbon_line(tonnes: float, span: Range | None) -> str:
    return spanned(tonnes, span, *(("kg CO2e", 1e3) if tonnes < 1 else ("t CO2e", 1)))


def spanned(value: float, span: Range | None, unit: str, scale: float = 1) -> str:
    """'20.6 MW (17.5 to 23.2)'."""
    low, high = (digits(end * scale) for end in span or (value, value))
    return f"{digits(value * scale)} {unit}" + (f" ({low} to {high})" if low != high else "")


def _pays_from(way: Way, bill: Bill) -> str:
    if bill.break_even_against is None or not (way.bound_usd or way.terms == "owned"):
        return ""
    share = break_even(way.break_even_utilization)
    return share if share == "never" else f"{share} use"


def racks_line(f: Footprint) -> str:
    low, high = f.racks_range or (0, 0)
    span = f" ({low:,} to {high:,})" if low != high else ""
    limit = f" under a limit of {f.site.rack_kw:g} kW" if f.site.rack_kw else ""
    each = f"each of {f.chips_per_rack} chip{'s' if f.chips_per_rack != 1 else ''}"
    load = f"{digits(f.rack_kw or 0)} kW{limit}"
    return f"{f.racks:,}{span}, {each} and {load}, {COOLING[f.cooling or 'air']}"


def bound_in_words(terms: str, bound_usd: float | None) -> str:
    """What follows the cost of some hours, where more than those must be paid for."""
    if not bound_usd:
        return ""
    return f", of a {usd(bound_usd)} " + ("purchase" if terms == "owned" else f"{terms} commitment")


def chip_options(options: Sequence[ChipOption]) -> Listing:
    table = listing("cluster", "time", "80% range", "cost", "over all providers", left=1)
    shortest = min(each.days for each in options)
    for each in options:
        table.add_row(
            each.cluster,
            run_time(each.days, shortest),
            run_time_span(shortest, each.days_range),
            usd(each.cost_usd),
            " to ".join(map(usd, each.cost_usd_range or ())),
            style="bold" if each is options[0] else None,
        )
    return table
