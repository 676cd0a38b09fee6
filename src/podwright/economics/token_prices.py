"""What hosted APIs charge for a model's tokens."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from podwright.base.ranges import Range
from podwright.base.words import folded
from podwright.economics.offers import Basis, Offer
from podwright.economics.quotes import newest


@dataclass(frozen=True, kw_only=True)
class ApiOffer:
    model: str
    provider: str
    usd_per_million_input_tokens: float
    usd_per_million_output_tokens: float
    date: str | None
    basis: Basis
    source_url: str

    def cost_usd(self, input_tokens: float, output_tokens: float) -> float:
        return (
            input_tokens * self.usd_per_million_input_tokens
            + output_tokens * self.usd_per_million_output_tokens
        ) / 1e6


@dataclass(frozen=True, kw_only=True)
class ApiBill:
    cost_usd: float
    cost_usd_range: Range  # over the providers
    offer: ApiOffer

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class ApiPrices:
    offers: tuple[ApiOffer, ...]
    missing: str | None  # why there are none
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def api_offers(offers: Iterable[Offer], model: str) -> tuple[ApiOffer, ...]:
    """Each provider that prices both the model's input and its output."""
    rows = [
        offer for offer in offers if offer.kind == "api" and folded(offer.item) == folded(model)
    ]
    inputs = newest(row for row in rows if row.covers != "output")
    outputs = {folded(o.provider): o for o in newest(row for row in rows if row.covers != "input")}
    return tuple(
        ApiOffer(
            model=offer.item,
            provider=offer.provider,
            usd_per_million_input_tokens=offer.usd,
            usd_per_million_output_tokens=output.usd,
            date=offer.date,
            basis=offer.basis,
            source_url=offer.source_url,
        )
        for offer in inputs
        if (output := outputs.get(folded(offer.provider)))
    )


def api_bill(prices: ApiPrices, input_tokens: float, output_tokens: float) -> ApiBill | None:
    """The median provider's bill. Which one that is depends on the mix of tokens."""
    ranked = sorted(prices.offers, key=lambda offer: offer.cost_usd(input_tokens, output_tokens))
    if not ranked:
        return None
    costs = [offer.cost_usd(input_tokens, output_tokens) for offer in ranked]
    middle = len(ranked) // 2
    return ApiBill(
        cost_usd=costs[middle], cost_usd_range=(costs[0], costs[-1]), offer=ranked[middle]
    )
