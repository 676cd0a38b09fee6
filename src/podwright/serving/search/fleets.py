"""`Fleet`: one pool of replicas or two, and the best ones that some chips allow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from podwright.base.errors import InputError
from podwright.serving.search.balance import replicas_needed
from podwright.serving.search.disaggregation import prefill_chips_of, traffic_of
from podwright.serving.search.sizing import best_use, candidates_of, cheapest, fewest
from podwright.serving.search.space import Setup, Site, servers_on
from podwright.serving.search.trials import Pool, Trials
from podwright.serving.simulation.server import Server
from podwright.serving.traffic import Traffic


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """Its pools are under the traffic that was asked about, without headroom."""

    pool: Pool
    prefill: Pool | None = None  # then `pool` only decodes
    given_chips: int | None = None
    sized: tuple[Pool, ...] = ()  # the pools whose counts were searched, with headroom

    @property
    def pools(self) -> tuple[Pool, ...]:
        return (self.pool, self.prefill) if self.prefill else (self.pool,)

    @property
    def used_chips(self) -> int:
        return sum(pool.chips for pool in self.pools)

    @property
    def chips(self) -> int:
        return self.given_chips or self.used_chips


class Failure(NamedTuple):
    """None of these layouts served this traffic."""

    site: Site
    servers: Sequence[Server]
    traffic: Traffic


def fleets_on(
    site: Site, servers: Sequence[Server], traffic: Traffic, headroom: float, count: int
) -> list[Fleet]:
    """Up to `count` layouts, best first."""
    if site.chips:
        pools = best_use(servers, site.pins, site.chips, traffic, count)
        return [Fleet(pool=pool, given_chips=site.chips) for pool in pools]
    more = traffic.times(1 + headroom)
    pools = cheapest(candidates_of(servers, site.pins, more), more, count)
    return [
        Fleet(pool=replace(pool, traffic=traffic) if headroom else pool, sized=(pool,))
        for pool in pools
    ]


def disaggregated(
    prefill: Site, decode: Site, chips: int | None, setup: Setup, traffic: Traffic, headroom: float
) -> Fleet | Failure:
    """A pool without a size takes the rest of `chips`, or else as many as it needs."""
    if chips and not (prefill.chips or decode.chips):
        first, second = (
            candidates_of(
                servers_on(replace(site, chips=None), setup, traffic.longest),
                site.pins,
                traffic_of(site.role, traffic),
            )
            for site in (prefill, decode)
        )
        if (split := prefill_chips_of(chips, first, second, traffic)) is None:
            raise InputError(
                f"{chips} chips do not hold two replicas, one for each pool. Give more chips, or "
                "leave --disaggregate out."
            )
        prefill = replace(prefill, chips=split)
        size = min(each.server.layout.chips for each in second)
        decode = replace(decode, chips=(chips - split) // size * size)
    elif chips:
        prefill = replace(prefill, chips=prefill.chips or chips - (decode.chips or 0))
        decode = replace(decode, chips=decode.chips or chips - (prefill.chips or 0))

    found: list[Fleet] = []
    for site in (decode, prefill):
        receiver, own = found[0].pool.server if found else None, traffic_of(site.role, traffic)
        servers = [replace(s, receiver=receiver) for s in servers_on(site, setup, traffic.longest)]
        if not (fleets := fleets_on(site, servers, own, headroom, 1)):
            return Failure(site, servers, own)
        found += fleets
    decoding, prefilling = found
    sized = decoding.sized + prefilling.sized
    return Fleet(pool=decoding.pool, prefill=prefilling.pool, given_chips=chips, sized=sized)


def replicas_in_use(pool: Pool) -> float:
    """Not rounded: the steady state says how much of the last replica is needed."""
    need = replicas_needed(pool.server, pool.traffic)
    return min(max(need, pool.replicas - 0.5 if pool.replicas > 1 else 0), pool.replicas)


def replicas_if(pool: Pool, slowdown: float, throughput: float, *, confirmed: bool) -> int | None:
    """With steps that many times as long, and that factor on capacity. None if no count will do."""
    keeping_up = 1 if pool.traffic.load.users else math.ceil(pool.replicas * pool.load / throughput)
    server = replace(pool.server, slowdown=slowdown)
    now, then = (replicas_needed(each, pool.traffic) for each in (pool.server, server))
    if then == math.inf:
        return None if slowdown > 1 else pool.replicas
    guess = math.ceil(replicas_in_use(pool) * (then / now if now < math.inf else slowdown))
    if slowdown < 1:
        return min(max(guess, keeping_up), pool.replicas)
    least = max(keeping_up, pool.replicas)
    if not confirmed:
        return max(guess, least)
    found = fewest(Trials(pool.traffic), server, guess, least)
    return found.replicas if found else None
