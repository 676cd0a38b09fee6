"""The cheapest few of many kinds of chip. Bounds screen them, and only the hopeful are tried."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from heapq import heappop, heappush
from typing import TypeVar

from podwright.base.errors import InputError
from podwright.model.counts import active_parameters, weights_by_part
from podwright.serving.cost.precision import precisions_for
from podwright.serving.search.balance import replicas_needed
from podwright.serving.search.fit import usual_layout
from podwright.serving.search.sizing import SLACK, by_promise, candidates_of
from podwright.serving.search.space import Setup, Site, servers_on
from podwright.serving.simulation.server import Server
from podwright.serving.traffic import Traffic

Found = TypeVar("Found")
Layouts = Callable[[Site], list[Server]]

CHIPS_SHOWN = 5


def cheapest_sites(
    prices: Mapping[Site, float],
    bounds: Callable[[Site], Iterator[float]],
    attempt: Callable[[Site, float], tuple[float, Found] | None],
    measured: Collection[Site] = (),
) -> dict[Site, Found]:
    """Each site's `bounds` on its chips rise, and take longer to find as they do.

    `attempt` is told the most chips that are of use, and gives those that it takes. A chip that
    cannot run the question is passed over, unless none can. Where none of the cheapest is among
    the `measured`, the cheapest that is follows them.
    """
    heap = [(0.0, place, site, bounds(site)) for place, site in enumerate(prices)]
    found, problems = list[tuple[float, Site, Found]](), list[InputError]()
    while heap:
        least_usd, place, site, rest = heappop(heap)
        most_usd = found[CHIPS_SHOWN - 1][0] if len(found) >= CHIPS_SHOWN else math.inf
        if site in measured:
            most_usd = max(most_usd, next((u for u, s, _ in found if s in measured), math.inf))
        if least_usd >= most_usd and found:
            continue
        try:
            if (chips := next(rest, None)) is not None:
                heappush(heap, (max(chips * prices[site], least_usd), place, site, rest))
            elif result := attempt(site, most_usd / prices[site]):
                found.append((result[0] * prices[site], site, result[1]))
                found.sort(key=lambda each: each[0])
        except InputError as error:
            problems.append(error)
    if len(problems) == len(prices):
        raise problems[0]
    shown = [*found[:CHIPS_SHOWN], *[each for each in found if each[1] in measured][:1]]
    return {site: result for _, site, result in shown}


def cheapest_holders(prices: Mapping[Site, float], setup: Setup, tokens: int) -> list[Site]:
    """Those on which one replica with room for a request of `tokens` costs least."""

    def attempt(site: Site, _most_chips: float) -> tuple[float, None] | None:
        server = usual_layout(site, servers_on(site, setup, tokens), tokens)
        return (server.layout.chips, None) if server.longest_request >= tokens else None

    return list(cheapest_sites(prices, lambda _: iter([1]), attempt))


def chip_bounds(site: Site, setup: Setup, traffic: Traffic, layouts: Layouts) -> Iterator[float]:
    """By the chip's peak rate, then by its memory, and then by the steady state.

    A job is paid by the hour, so its chips count for the part of its time that they work.
    """
    yield _at_peak_rate(site, setup, traffic)
    candidates = candidates_of(layouts(site), site.pins, traffic)
    if traffic.load.requests:
        servers = (server for each in candidates for server in each.budgets)
        needs = (replicas_needed(each, traffic) * each.layout.chips for each in servers)
        yield min(needs, default=math.inf) / SLACK
        return
    for chips, priced in by_promise(candidates):
        yield chips
        if priced:
            return
    yield math.inf


def _at_peak_rate(site: Site, setup: Setup, traffic: Traffic) -> float:
    """No chip multiplies faster than its fastest format does. The tables are left out."""
    model, chip, mix = setup.model, site.cluster.chip, traffic.mix
    if model.kind == "encoder-decoder" or model.images:  # a token meets only a part of those
        return 0
    precisions = precisions_for(model, chip, setup.stack_on(chip), setup.precision)
    narrow, parts = precisions.narrow, weights_by_part(model)
    operands = [narrow.operands, *(each.operands for each in narrow.mix)] if narrow else []
    peak = max(chip.peak_flops_per_s(name) or 0 for name in (precisions.wide, *operands) if name)
    weights = max(active_parameters(model) - parts["embedding"] - parts["head"], 0)
    return traffic.requests_per_s * (mix.computed + mix.output - 1) * 2 * weights / peak
