"""Replicas under a steady rate: how long a request takes, and how many a target needs."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from podwright.base.records import Positive, Record

_BATCHES = 20_000  # that one replica is followed through
_MOST_BUSY = 0.95  # beyond it, a queue takes too long to settle


@dataclass(frozen=True, kw_only=True)
class Demand(Record):
    rate_per_s: Positive | None = None  # of requests, each for one output
    latency_s: Positive | None = None  # the target
    percentile: Annotated[float, Ge(50), Le(99.9)] = 90
    headroom: Annotated[float, Ge(0), Le(4)] = 0.2
    spare_replicas: Annotated[int, Ge(0), Le(2**20)] = 0


def response_s(
    service_s: float, batch: int, replicas: int, rate_per_s: float, percentile: float
) -> float:
    """From a request's Poisson arrival to its pixels; infinite under overload.

    Every batch takes as long, so one queue for all replicas is the same as round-robin. One replica
    then sees gaps that are sums of exponentials, and its waits follow Lindley's recursion.
    """
    if rate_per_s * service_s >= replicas * batch:
        return math.inf
    random = np.random.default_rng(0)
    gaps_s = random.gamma(replicas * batch, 1 / rate_per_s, _BATCHES)
    gaps_s *= replicas * batch / rate_per_s / gaps_s.mean()  # near overload, the mean decides
    walk_s = np.cumsum(service_s - gaps_s)
    waits_s = walk_s - np.minimum(np.minimum.accumulate(walk_s), 0)
    filling_s = random.gamma(np.arange(_BATCHES) % batch, 1 / rate_per_s)
    return service_s + float(np.percentile(waits_s + filling_s, percentile))


def replicas_needed(service_s: float, batch: int, demand: Demand) -> int | None:
    """The fewest that hold the target, at the rate and with its headroom. None if no number can."""
    assert demand.rate_per_s
    rates = demand.rate_per_s, demand.rate_per_s * (1 + demand.headroom)
    least, target_s = math.ceil(rates[1] * service_s / batch / _MOST_BUSY), demand.latency_s
    if target_s is None:
        return least

    def holds(replicas: int) -> bool:
        return all(
            response_s(service_s, batch, replicas, rate, demand.percentile) <= target_s
            for rate in (rates if batch > 1 else rates[1:])  # a batch fills slower at the lower
        )

    most = least + 8 + math.ceil(6 * math.sqrt(least))  # with these, nobody queues
    if not holds(most):
        return None
    while least < most:
        middle = (least + most) // 2
        least, most = (least, middle) if holds(middle) else (middle + 1, most)
    return most
