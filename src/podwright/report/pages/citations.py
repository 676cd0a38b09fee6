"""Prices, chips and references, as the sources at the foot of a page."""

from collections.abc import Iterable, Iterator

from podwright.api.sources import Reference
from podwright.economics.offers import BASIS_WORDS, Offer
from podwright.economics.quotes import Quote
from podwright.report.costing import usd
from podwright.report.pages.page import Citation

TPU_V4_PAPER = Citation(
    "Jouppi et al. 2023, TPU v4: its cubes, optical switches, twisted tori and mix of slices",
    "https://arxiv.org/abs/2304.01433",
)


def cited(references: Iterable[Reference]) -> list[Citation]:
    return [Citation(*reference) for reference in dict.fromkeys(references)]


def price_citations(quotes: Iterable[Quote | None]) -> Iterator[Citation]:
    """The offer that was used, and those at the two ends of its range."""
    for quote in dict.fromkeys(filter(None, quotes)):
        for offer in quote.offers:
            ends = {quote.offers[0]: "lowest price", quote.offers[-1]: "highest price"}
            role = "price used" if offer.provider == quote.provider else ends.get(offer)
            if role:
                yield _offer(offer, role)


def _offer(offer: Offer, role: str) -> Citation:
    about = (offer.provider, offer.terms, BASIS_WORDS[offer.basis], offer.date or "undated")
    words = ", ".join(about[: 2 if offer.basis == "yours" and not offer.date else None])
    price = f"{usd(offer.usd)} a {'chip-hour' if offer.covers == 'hour' else 'chip'}"
    return Citation(f"{offer.item}, {role}: {price} ({words})", offer.source_url)
