"""Which options may be ranked by price, and what a line that names a winner must add."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from podwright.base.notes import on_method
from podwright.base.ranges import Range
from podwright.base.words import listed
from podwright.economics.offers import BASIS_WORDS, Basis
from podwright.economics.quotes import MONTHS_ALIKE, month_of

_NO_OFFERS = ("survey", "volume")  # what others are said to have paid


class Priced(Protocol):
    @property
    def basis(self) -> Basis | None: ...
    @property
    def date(self) -> str | None: ...


@dataclass(frozen=True, kw_only=True)
class ChipOption:
    """The best size of one chip for a training run, where the whole catalog was searched."""

    chip: str
    cluster: str  # as --on takes it
    chips: int
    days: float
    days_range: Range
    cost_usd: float | None
    cost_usd_range: Range | None


def outdated(prices: Mapping[str, Priced]) -> dict[str, str]:
    """Those that cannot be set against the rest, each with its price in words.

    A survey is no rival of an offer, nor is any price of one from over half a year later.
    """
    offers = {name: price for name, price in prices.items() if price.basis not in _NO_OFFERS}
    newest = max((month_of(p.date) for p in (offers or prices).values() if p.date), default=0)
    return {
        name: BASIS_WORDS[price.basis or "list"] + (f" of {price.date}" if price.date else "")
        for name, price in prices.items()
        if (offers and name not in offers)
        or (price.date and newest - month_of(price.date) > MONTHS_ALIKE)
    }


def outdated_in_catalog(prices: Mapping[str, Priced]) -> dict[str, str]:
    """A user's quote of today must not make the whole table look old."""
    return outdated({name: price for name, price in prices.items() if price.basis != "yours"})


def provisos(
    *,
    unmeasured: str | None = None,
    unpriced: Sequence[str] = (),
    outdated: Mapping[str, str] | None = None,
    ruled_out: Sequence[str] = (),
) -> tuple[str, ...]:
    """Sentences for the winner's own line. `unmeasured` is its chip, if that has no run."""
    by_price: dict[str, list[str]] = {}
    for name, price in (outdated or {}).items():
        by_price.setdefault(price, []).append(name)
    return (
        *([f"No run was measured on {unmeasured}."] if unmeasured else []),
        *on_method(
            *([f"No price is known for {listed(unpriced)}."] if unpriced else []),
            *(
                f"The ranking leaves out {listed(names)}, whose only price is {p}."
                for p, names in by_price.items()
            ),
        ),
        *([f"A limit or a target rules out {listed(ruled_out)}."] if ruled_out else []),
    )
