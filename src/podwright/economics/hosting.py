"""Where a model should run: a month of an API, of rented chips and of owned ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Literal

from podwright.base.ranges import Figure, Range, combined, factors_of, overlap
from podwright.base.results import Printed
from podwright.base.units import HOURS_PER_MONTH, SECONDS_PER_HOUR
from podwright.economics.bill import Usage, bill_by_terms
from podwright.economics.contest import outdated, provisos
from podwright.economics.costing import Costing
from podwright.economics.offers import Basis
from podwright.economics.purchase import how_sold
from podwright.economics.quotes import Quote
from podwright.economics.token_prices import ApiBill, ApiPrices, api_bill

Kind = Literal["api", "rent", "own"]
_MUCH_REPEATED = 0.25  # of the input


@dataclass(frozen=True, kw_only=True)
class Demand:
    """Steady in the busy hours, and nothing in the others."""

    requests_per_s: float
    input_tokens: float  # of the mean request
    output_tokens: float
    busy_hours_per_day: float
    cached_tokens: float = 0  # of the input: a prefix that an earlier request had too

    @property
    def busy_hours_per_month(self) -> float:
        return HOURS_PER_MONTH * self.busy_hours_per_day / 24

    def requests_per_month(self, requests_per_s: float) -> float:
        return requests_per_s * SECONDS_PER_HOUR * self.busy_hours_per_month

    def tokens_per_month(self, requests_per_s: float) -> float:
        return self.requests_per_month(requests_per_s) * (self.input_tokens + self.output_tokens)


@dataclass(frozen=True, kw_only=True)
class Fleet:
    costing: Costing
    chips: Figure  # with its size at the ends of the prediction's range
    replica_chips: int
    replica_requests_per_s: float  # that its sizing lets one serve, after headroom
    chip_is_measured: bool = True
    spare_replicas: int = 0  # among those chips
    needed_share: float = 1  # of them in the mean hour, which is all that hourly rent pays for


@dataclass(frozen=True, kw_only=True)
class Venue:
    """One way to get the same tokens. Volumes count input and output, in the same busy hours."""

    name: str  # api, or the terms of the chips; for a fleet after the first, "TERMS on CHIP"
    kind: Kind
    terms: str | None = None
    chip: str | None = None
    chips: int | None = None
    bound_usd: float | None = None  # the whole commitment, or the purchase
    outdated: str | None = None  # its price in words, if that cannot be set against the others
    missing: str | None = None  # why it has no cost, and the cure
    ruled_out: bool = False
    usd_per_month: float | None = None
    usd_per_month_range: Range | None = None  # over providers or hardware prices, and fleet sizes
    usd_per_month_range_at_this_size: Range | None = None  # of chips, over their prices alone
    usd_per_million_tokens: float | None = None
    usd_per_chip_hour: float | None = None
    paid_hours_per_day: float | None = None
    autoscaled: bool = False
    provider: str | None = None
    date: str | None = None
    basis: Basis | None = None
    beats_api: bool | None = None  # at some volume; None where either has no price
    # The first volume at which it does. A further replica, half used, may lose again.
    break_even_tokens_per_month: float | None = None
    always_cheaper_from_tokens_per_month: float | None = None
    # From these busy hours on, it beats the hourly rent. Above 24, it never does.
    break_even_hours_per_day: float | None = None

    def in_words(self, *, with_chip: bool) -> str:
        if self.kind == "api":
            return "the API"
        chips = f"{self.chips:,}x{self.chip}"
        if self.kind == "own":
            return f"owning {chips}" if with_chip else "owning"
        rent = f"{'autoscaled ' if self.autoscaled else ''}{self.terms} rent"
        return f"{rent} of {chips}" if with_chip else rent


@dataclass(frozen=True, kw_only=True)
class Hosting(Printed):
    demand: Demand
    chip: str
    chips: int
    requests_per_month: float
    tokens_per_month: float
    venues: tuple[Venue, ...]
    api: ApiBill | None
    cheapest: str | None  # of those that are allowed, if two of their prices can be compared
    provisos: tuple[str, ...]  # for the line that names it
    too_close_to: tuple[str, ...]  # the others whose ranges overlap its own
    private: bool
    # With `private`: what a month costs more than if the API were allowed, and if only owning is.
    privacy_usd_per_month: float | None
    on_premises_usd_per_month: float | None
    cautions: tuple[str, ...]  # the notes that bear on the verdict
    notes: tuple[str, ...]

    def venue(self, name: str) -> Venue:
        return next(venue for venue in self.venues if venue.name == name)


def hosting_of(
    fleets: Sequence[Fleet],
    demand: Demand,
    prices: ApiPrices,
    *,
    private: bool,
    ruled_out: Sequence[str] = (),
) -> Hosting:
    """Each fleet is of another chip. `ruled_out` names those that a limit has kept out."""
    requests = demand.requests_per_month(demand.requests_per_s)
    tokens = demand.tokens_per_month(demand.requests_per_s)
    each = demand.input_tokens, demand.output_tokens, demand.cached_tokens
    api = api_bill(prices, *(requests * count for count in each))
    venues = {"api": replace(_api_venue(api, prices, tokens), ruled_out=private)}
    by_chip = {fleet.costing.chip.key: fleet for fleet in fleets}
    for chip, fleet in by_chip.items():
        for venue in _chip_venues(fleet, demand, api):
            name = venue.name if fleet is fleets[0] else f"{venue.name} on {chip}"
            chips = venue.chips or round(fleet.chips.value)
            venues[name] = replace(venue, name=name, terms=venue.name, chip=chip, chips=chips)
    costs = {
        name: Figure(venue.usd_per_month, *venue.usd_per_month_range)
        for name, venue in venues.items()
        if venue.usd_per_month is not None and venue.usd_per_month_range
    }
    old = outdated({name: venues[name] for name in costs if not venues[name].ruled_out})
    current = {name: cost.value for name, cost in costs.items() if name not in old}
    ranked = sorted((n for n in current if not venues[n].ruled_out), key=current.__getitem__)
    best = venues[ranked[0]] if len(ranked) > 1 else None

    def over_the_cheapest(names: Iterable[str]) -> float | None:
        own = [current[name] for name in names if name in current]
        return min(own) - min(current.values()) if private and api and own else None

    def is_close(name: str) -> bool:
        """Another size moves the costs of one chip alike, so between those only prices count."""
        one, other = venues[name], venues[ranked[0]]
        sized = one.usd_per_month_range_at_this_size, other.usd_per_month_range_at_this_size
        if one.chip == other.chip and sized[0] and sized[1]:
            return overlap(sized[0], sized[1])
        return overlap(costs[name].range, costs[ranked[0]].range)

    def words(name: str) -> str:
        return venues[name].in_words(with_chip=len(fleets) > 1)

    close = tuple(filter(is_close, ranked[1:]))
    owning = {chip: tuple(_owning_notes(fleet)) for chip, fleet in by_chip.items()}
    owned = [name for name, venue in venues.items() if venue.kind == "own"]
    at_stake = owned[:1] * private + [name for name in (*ranked[:1], *close) if name in owned]
    measured = not (best and best.chip) or by_chip[best.chip].chip_is_measured
    return Hosting(
        demand=demand,
        chip=fleets[0].costing.chip.key,
        chips=round(fleets[0].chips.value),
        requests_per_month=requests,
        tokens_per_month=tokens,
        venues=tuple(replace(venue, outdated=old.get(name)) for name, venue in venues.items()),
        api=api,
        cheapest=best.name if best else None,
        provisos=provisos(
            unmeasured=best.chip if best and not measured else None,
            unpriced=[words(n) for n, v in venues.items() if v.missing and not v.ruled_out],
            outdated={words(name): price for name, price in old.items()},
            ruled_out=[*(["the API"] if private else []), *ruled_out],
        )
        + (() if private else tuple(_uncached(api, demand))),
        too_close_to=close,
        private=private,
        privacy_usd_per_month=over_the_cheapest(ranked[:1]),
        on_premises_usd_per_month=over_the_cheapest(owned),
        cautions=prices.notes * (not private)
        + tuple(dict.fromkeys(n for name in at_stake for n in owning[venues[name].chip or ""])),
        notes=(*prices.notes, *(note for own in owning.values() for note in own)),
    )


def _uncached(api: ApiBill | None, demand: Demand) -> Iterator[str]:
    share = demand.cached_tokens / demand.input_tokens
    if api and api.offer.usd_per_million_cached_tokens is None and share >= _MUCH_REPEATED:
        yield (
            f"The API is paid in full for the {share:.0%} of input that repeats: give any "
            "--api-cached-price."
        )


def break_even_loads(
    chips_usd: float, api_usd: float, spares: float = 0
) -> tuple[float, float] | None:
    """In full replicas' traffic: where chips first beat the API, and where they last lose to it.

    Each is the cost of one full replica's traffic. n replicas, spares included, pay from
    n × share on, and serve the loads up to n - spares.
    """
    share = chips_usd / api_usd
    if share >= 1:
        return None
    first = max(math.ceil(spares / (1 - share)), math.floor(spares) + 1)
    last = max(math.ceil((1 + spares) / (1 - share)) - 1, first)
    return share * first, share * last


def _api_venue(api: ApiBill | None, prices: ApiPrices, tokens: float) -> Venue:
    if api is None:
        return Venue(name="api", kind="api", missing=prices.missing)
    return Venue(
        name="api",
        kind="api",
        usd_per_month=api.cost_usd,
        usd_per_month_range=api.cost_usd_range,
        usd_per_million_tokens=api.cost_usd / tokens * 1e6,
        provider=api.offer.provider,
        date=api.offer.date,
        basis=api.offer.basis,
    )


def _chip_venues(fleet: Fleet, demand: Demand, api: ApiBill | None) -> Iterator[Venue]:
    costing, tokens = fleet.costing, demand.tokens_per_month(demand.requests_per_s)
    paid = bill_by_terms(costing, lambda t: Usage(costing.paid_chips(fleet.chips.value, t), 1))
    bounds = {way.terms: way.bound_usd for way in paid.ways}
    replica_tokens = demand.tokens_per_month(fleet.replica_requests_per_s)
    hourly, key, owned = costing.hourly_rent, costing.chip.key, costing.ownership

    def priced(quote: Quote, hour: Figure, paid_hours: float, pays_from: float | None) -> Venue:
        chips = Figure(*(costing.paid_chips(n, quote.terms) for n in astuple(fleet.chips)))
        # A fleet grows by whole servers, each with as many replicas as it holds.
        step_chips = costing.paid_chips(fleet.replica_chips, quote.terms)
        replicas = step_chips // fleet.replica_chips
        chip_month = hour * (HOURS_PER_MONTH * paid_hours / 24)
        step_tokens = replica_tokens * replicas
        loads = api and break_even_loads(
            chip_month.value * step_chips,
            api.cost_usd * step_tokens / tokens,
            fleet.spare_replicas / replicas,
        )
        month = chip_month * chips.value
        causes = (factors_of(each.value, each.range) for each in (hour, chips))
        return Venue(
            name=quote.terms,
            kind="own" if quote.terms == "owned" else "rent",
            chips=round(chips.value),
            bound_usd=bounds.get(quote.terms),
            usd_per_month=month.value,
            usd_per_month_range=combined(month.value, *causes),
            usd_per_month_range_at_this_size=month.range,
            usd_per_million_tokens=month.value / tokens * 1e6,
            usd_per_chip_hour=hour.value,
            paid_hours_per_day=paid_hours,
            provider=quote.provider,
            date=quote.date,
            basis=quote.basis,
            beats_api=bool(loads) if api else None,
            break_even_tokens_per_month=loads[0] * step_tokens if loads else None,
            always_cheaper_from_tokens_per_month=loads[1] * step_tokens if loads else None,
            break_even_hours_per_day=pays_from and 24 * pays_from / fleet.needed_share,
        )

    def unpriced(terms: str, what: str) -> Venue:
        missing = f"No {what} price is known for {key}. Give --terms {terms} --price {key}=USD."
        return Venue(name=terms, kind="rent", missing=missing)

    if hourly:
        rented = priced(hourly, hourly.figure, demand.busy_hours_per_day * fleet.needed_share, None)
        yield replace(rented, autoscaled=fleet.needed_share < 1)
    else:
        yield unpriced("on-demand", "hourly")
    committed = [rent for rent in costing.rents if rent.binds_hours]
    for rent in committed:
        pays_from = rent.usd_per_chip_hour / hourly.usd_per_chip_hour if hourly else None
        yield priced(rent, rent.figure, 24, pays_from)
    if not committed:
        yield unpriced("1-year", "committed")
    if owned:
        used = fleet.chips.value / costing.paid_chips(fleet.chips.value, "owned")
        busy = used * fleet.needed_share * demand.busy_hours_per_day / 24
        pays_from = owned.break_even(hourly.usd_per_chip_hour) if hourly else None
        hour = owned.standing + owned.extra_power * busy
        yield priced(owned.quote(), hour, 24, pays_from / used if pays_from else None)
    else:
        yield Venue(name="owned", kind="own", missing=costing.ownership_missing)


def _owning_notes(fleet: Fleet) -> Iterator[str]:
    costing = fleet.costing
    if not (costing.ownership and costing.ownership.purchase):
        return
    purchase, years = costing.ownership.purchase, costing.ownership.finance.lifetime_years
    chips = costing.paid_chips(fleet.chips.value, "owned")
    yield (
        f"Owning pays off ${purchase.usd.value * chips:,.0f} over {years:g} years. "
        f"It rests on {purchase.basis}."
    )
    if chips > fleet.chips.value:
        yield f"{how_sold(costing.chip)} Owning pays for {chips}, and {fleet.chips.value:g} work."
