"""Which of several clusters is the cheapest and which the fastest, and whether that is clear."""

from collections.abc import Sequence
from dataclasses import dataclass

from podwright.base.ranges import Range, overlap
from podwright.economics.contest import outdated, provisos
from podwright.economics.offers import Basis


@dataclass(frozen=True, kw_only=True)
class Price:
    usd_per_chip_hour: float
    cost_usd: float
    cost_usd_range: Range
    quoted_range: Range  # if the price were certain
    basis: Basis
    date: str | None


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str
    chip: str
    days: float
    days_range: Range
    price: Price | None
    chip_is_measured: bool


@dataclass(frozen=True, kw_only=True)
class Flip:
    """The cheapest and its nearest rival of another chip cost the same at either price."""

    rival: str
    chip: str
    usd_per_chip_hour: float  # of the cheapest's chip, risen
    rival_chip: str
    rival_usd_per_chip_hour: float  # or of the rival's, fallen


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """A winner is None where fewer than two clusters can be compared."""

    fastest: str | None
    close_on_time: tuple[str, ...]  # whose ranges overlap the winner's
    cheapest: str | None
    close_on_cost: tuple[str, ...]
    close_at_quoted_prices: tuple[str, ...]  # those of them that firm prices would not set apart
    flip: Flip | None
    unpriced: tuple[str, ...]
    outdated: tuple[str, ...]  # whose prices cannot be set against the others'
    # What must be said in the line that names each winner, or says that there is none.
    on_time: tuple[str, ...]
    on_cost: tuple[str, ...]


def verdict_on(entries: Sequence[Entry], ruled_out: Sequence[str] = ()) -> Verdict:
    by_time = sorted(entries, key=lambda entry: entry.days)
    old = outdated({entry.name: entry.price for entry in entries if entry.price})
    by_cost = sorted(
        ((entry, entry.price) for entry in entries if entry.price and entry.name not in old),
        key=lambda two: two[1].cost_usd,
    )
    unpriced = tuple(entry.name for entry in entries if not entry.price)

    def unmeasured(ranked: Sequence[Entry]) -> str | None:
        return ranked[0].chip if ranked and not ranked[0].chip_is_measured else None

    close, close_when_quoted, flip = [], [], None
    for entry, price in by_cost[1:]:
        best, least = by_cost[0]
        if overlap(least.quoted_range, price.quoted_range):
            close_when_quoted.append(entry.name)
            close.append(entry.name)
        # Two sizes of one chip share a price, so its range cannot bring them closer.
        elif entry.chip != best.chip and overlap(least.cost_usd_range, price.cost_usd_range):
            close.append(entry.name)
        if flip is None and entry.chip != best.chip:
            dearer = price.cost_usd / least.cost_usd
            flip = Flip(
                rival=entry.name,
                chip=best.chip,
                usd_per_chip_hour=least.usd_per_chip_hour * dearer,
                rival_chip=entry.chip,
                rival_usd_per_chip_hour=price.usd_per_chip_hour / dearer,
            )
    return Verdict(
        fastest=by_time[0].name if len(by_time) > 1 else None,
        close_on_time=tuple(
            entry.name for entry in by_time[1:] if overlap(by_time[0].days_range, entry.days_range)
        ),
        cheapest=by_cost[0][0].name if len(by_cost) > 1 else None,
        close_on_cost=tuple(close),
        close_at_quoted_prices=tuple(close_when_quoted),
        flip=flip,
        unpriced=unpriced,
        outdated=tuple(old),
        on_time=provisos(unmeasured=unmeasured(by_time), ruled_out=ruled_out),
        on_cost=provisos(
            unmeasured=unmeasured([entry for entry, _ in by_cost]) if len(by_cost) > 1 else None,
            unpriced=unpriced,
            outdated=old,
            ruled_out=ruled_out,
        ),
    )
