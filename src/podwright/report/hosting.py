"""Where to run a fleet, as a block for the serving report to embed."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from podwright.economics.hosting import Hosting, Venue
from podwright.report.costing import bound_in_words, usd, usd_span
from podwright.report.text import count, labelled, listing, printable, under

_LEGEND = {
    "beats API": "beats API: from these tokens a month (and always from).",
    "beats rent": "beats rent: from these busy hours a day.",
}


def hosting_block(hosting: Hosting) -> RenderableType:
    priced, rest = [venue for venue in hosting.venues if not venue.missing], caveat_rows(hosting)
    verdict = Text(verdict_line(hosting), style="bold")
    head = labelled([("Where", verdict), ("", volume_line(hosting))])
    table = ("", *_table(hosting, priced)) if priced else ()
    return Group(head, *table, *(("", labelled(rest)) if rest else ()))


def volume_line(hosting: Hosting) -> str:
    return (
        f"A month has {count(hosting.requests_per_month)} requests and "
        f"{count(hosting.tokens_per_month)} tokens in all, in "
        f"{hosting.demand.busy_hours_per_day:g} busy hours a day."
    )


def caveat_rows(hosting: Hosting) -> list[tuple[str, str]]:
    return [
        *under("Private", _private_lines(hosting)),
        *under("Missing", [venue.missing for venue in hosting.venues if venue.missing]),
        *under("Mind", [*_api_lines(hosting), *hosting.cautions]),
    ]


def verdict_line(hosting: Hosting) -> str:
    return " ".join([_verdict(hosting), *hosting.provisos])


def venue_label(hosting: Hosting, venue: Venue) -> str:
    on = f" {venue.chips:,}x{venue.chip}" if venue.chip and _has_rivals(hosting) else ""
    aside = " (ruled out)" if venue.ruled_out else " (not ranked)" if venue.outdated else ""
    return f"{venue.terms or 'API'}{on}{aside}"


def _has_rivals(hosting: Hosting) -> bool:
    return any(venue.chip not in (None, hosting.chip) for venue in hosting.venues)


def _verdict(hosting: Hosting) -> str:
    def words(venue: Venue) -> str:
        return venue.in_words(with_chip=_has_rivals(hosting))

    def cost(venue: Venue) -> str:
        month = f"{usd(venue.usd_per_month)} a month{usd_span(venue.usd_per_month_range)}"
        return month + bound_in_words(venue.terms or "", venue.bound_usd)

    if hosting.cheapest is None:
        ranked = (v for v in hosting.venues if not (v.missing or v.ruled_out or v.outdated))
        if only := next(ranked, None):
            return f"No verdict: only {words(only)} has a price to go by, {cost(only)}."
        return "No verdict: nothing that is allowed has a price."
    best = hosting.venue(hosting.cheapest)
    caution = " Its price is a survey's, not an offer: get a quote." * (best.basis == "survey")
    if not hosting.too_close_to:
        return f"{words(best)[0].upper()}{words(best)[1:]} is cheapest: {cost(best)}.{caution}"
    close = " and ".join(words(hosting.venue(name)) for name in hosting.too_close_to)
    return (
        f"Too close to call: {words(best)} is cheapest at {cost(best)}, "
        f"but its range overlaps that of {close}.{caution}"
    )


def _table(hosting: Hosting, priced: list[Venue]) -> Iterator[RenderableType]:
    cells = {
        "beats API": [_against_api(venue) * (not hosting.private) for venue in priced],
        "beats rent": list(map(_against_rent, priced)),
    }
    cells = {name: column for name, column in cells.items() if any(column)}
    table = listing("terms", "priced by", "date", "a month", "range", *cells, left=3)
    for venue, *break_evens in zip(priced, *cells.values(), strict=True):
        low, high = map(usd, venue.usd_per_month_range or (0, 0))
        table.add_row(
            printable(venue_label(hosting, venue)),
            printable(venue.provider or "") + " survey" * (venue.basis == "survey"),
            venue.date or ("" if venue.basis == "yours" else "undated"),
            usd(venue.usd_per_month),
            f"{low}-{high[1:]}" if low != high else "",
            *break_evens,
            style="bold" if venue.name == hosting.cheapest else "dim" if venue.ruled_out else None,
        )
    yield table
    if cells:
        yield Text(" ".join(_LEGEND[name] for name in cells), style="dim")


def _against_api(venue: Venue) -> str:
    first, last = venue.break_even_tokens_per_month, venue.always_cheaper_from_tokens_per_month
    if first is None or last is None:
        return "" if venue.beats_api is None else "never"
    return count(first) + f" ({count(last)})" * (last > first)


def _against_rent(venue: Venue) -> str:
    hours = venue.break_even_hours_per_day
    return "" if not hours else f"{hours:.1f} h" if hours <= 24 else "never"


def _private_lines(hosting: Hosting) -> list[str]:
    if not hosting.private:
        return []
    extra = hosting.privacy_usd_per_month
    owned = min(
        (venue for venue in hosting.venues if venue.kind == "own"),
        key=lambda venue: (bool(venue.missing), bool(venue.outdated), venue.usd_per_month),
    )
    price = "" if extra is None else f" That costs {_more(extra)}."
    if owned.missing:
        owning = "only owning does, which has no price here"
    else:
        owning = f"only owning does, at {usd(owned.usd_per_month)} a month"
    if hosting.on_premises_usd_per_month:
        owning += f": {usd(hosting.on_premises_usd_per_month)} more than the cheapest of all"
    return [
        f"The API is ruled out, since it reads every prompt.{price}",
        "Rented chips keep the data in your account, but on a provider's machines. If it may not "
        f"leave your building, {owning}.",
    ]


def _more(usd_per_month: float) -> str:
    return f"{usd(usd_per_month)} a month" if usd_per_month else "nothing"


def _api_lines(hosting: Hosting) -> list[str]:
    if hosting.api is None or hosting.private:
        return []
    offer = hosting.api.offer
    prices = f"{usd(offer.usd_per_million_input_tokens)} for 1M tokens in"
    prices += f", {usd(offer.usd_per_million_output_tokens)} out" * bool(
        hosting.demand.output_tokens
    )
    return [f"The API charges {prices}. Its latency and precision may differ."]
