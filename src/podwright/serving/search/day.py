"""A fleet through the day: the replicas that each hour needs, in the layout of the peak."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from podwright.base.units import SECONDS_PER_HOUR
from podwright.serving.search.fleets import Fleet
from podwright.serving.search.sizing import fewest
from podwright.serving.search.trials import Pool, Trials
from podwright.serving.traffic import HOURS, Log, Traffic

_LEAST_HOURS = 2  # of a log
_LEAST_PART = 0.25  # of an hour at a log's end; less says too little


class Hour(NamedTuple):
    requests_per_s: float
    chips: int  # with the spares, and never fewer than a replica
    holds: bool  # or the whole fleet misses the targets in this hour, if not over the whole log


def hours_of(fleet: Fleet) -> list[Hour]:
    """Empty unless the fleet was sized, for users in a day or for a log of some hours."""
    if not (fleet.sized and (asked := list(hourly(fleet.traffic)))):
        return []
    fixed = fleet.used_chips - sum(pool.chips for pool in fleet.sized)
    found = []
    for traffic, *pools in zip(asked, *map(_needs, fleet.sized), strict=True):
        own = (pool or whole for pool, whole in zip(pools, fleet.sized, strict=True))
        rate = traffic.requests_per_s if traffic else 0
        found.append(Hour(rate, fixed + sum(pool.chips for pool in own), all(pools)))
    return found


def first_hour(traffic: Traffic) -> int:
    """Of the day, at which its hours begin."""
    log = traffic.log
    return round((log.start_s + log.requests.arrival_s[0]) / SECONDS_PER_HOUR) if log else 0


def _needs(whole: Pool) -> list[Pool | None]:
    """For each hour. None where all the replicas do not suffice."""
    hours, peak = list(hourly(whole.traffic)), whole.traffic.peak_requests_per_s
    if whole.traffic.log:
        return [_fewest(whole, each, whole.replicas, peak) for each in hours]
    # The same requests at a lower rate need no more replicas.
    by_rate, last = {peak: whole}, whole
    for each in sorted(filter(None, hours), key=lambda each: -each.requests_per_s):
        if each.requests_per_s not in by_rate:
            if last.replicas > 1:
                last = _fewest(whole, each, last.replicas, peak) or last
            by_rate[each.requests_per_s] = last
    return [by_rate[each.requests_per_s] if each else replace(whole, replicas=1) for each in hours]


def _fewest(whole: Pool, hour: Traffic | None, most: int, peak_per_s: float) -> Pool | None:
    if hour is None:
        return replace(whole, replicas=1)
    trials = Trials(hour, None if hour.log else whole.capacities)
    guess = math.ceil(whole.replicas * hour.requests_per_s / peak_per_s)
    return fewest(trials, whole.server, guess, 1, most)


def hourly(traffic: Traffic) -> Iterator[Traffic | None]:
    """None for an hour without requests. Of a log of several days, each hour's busiest."""
    if day := traffic.load.day:
        yield from (traffic.times(share) if share > 1e-6 else None for share in day.shares.tolist())
    if (log := traffic.log) is None:
        return
    requests, speed = log.requests, traffic.requests_per_s / log.requests_per_s
    elapsed = (requests.arrival_s - requests.arrival_s[0]) / SECONDS_PER_HOUR
    count = int(elapsed[-1] + 1 - _LEAST_PART)
    if count < _LEAST_HOURS:
        return
    hour = np.minimum(elapsed.astype(np.int64), count - 1)
    hours, places = np.unique(hour, return_inverse=True)
    tokens = np.bincount(places, requests.input_tokens + requests.output_tokens)
    for first in range(min(count, HOURS)):
        if not len(alike := np.flatnonzero(hours % HOURS == first)):
            yield None
            continue
        rows = np.flatnonzero(places == alike[tokens[alike].argmax()])
        span = elapsed[-1] - hour[rows[0]] if hour[rows[0]] == count - 1 else 1
        part = Log(requests.take(rows), whole_s=span * SECONDS_PER_HOUR)
        load = replace(traffic.load, requests_per_s=part.requests_per_s * speed)
        yield replace(traffic, load=load, log=part)
