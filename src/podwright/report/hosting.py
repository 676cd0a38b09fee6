"""Where to run a fleet, as a block for the serving report to embed."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from podwright.economics.hosting import Hosting, Venue
from podwright.report.costing import usd, usd_span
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
    if hosting.cheapest is None:
        return "No verdict: nothing that is allowed has a price."
    best = hosting.venue(hosting.cheapest)
    cost = f"{usd(best.usd_per_month)} a month{usd_span(best.usd_per_month_range)}"
    rivals = [venue for venue in hosting.venues if venue is not best and not venue.ruled_out]
    if all(venue.missing for venue in rivals):
        return f"No verdict: only {_words(best)} has a price, {cost}."
    among = " of those with a price" * any(venue.missing for venue in rivals)
    caution = " Its price is a survey's, not an offer: get a quote." * (best.basis == "survey")
    if not hosting.too_close_to:
        words = _words(best)
        return f"{words[0].upper()}{words[1:]} is cheapest{among}: {cost}.{caution}"
    close = " and ".join(_words(hosting.venue(name)) for name in hosting.too_close_to)
    return (
        f"Too close to call: {_words(best)} is cheapest{among} at {cost}, "
        f"but its range overlaps that of {close}.{caution}"
    )


def _words(venue: Venue) -> str:
    return {"api": "the API", "own": "owning", "rent": f"{venue.name} rent"}[venue.kind]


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
            ("API" if venue.kind == "api" else venue.name) + " (ruled out)" * venue.ruled_out,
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
    extra, owned = hosting.privacy_usd_per_month, hosting.venue("owned")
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
