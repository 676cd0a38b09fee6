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

_STEP = 0.03  # of a count: a saving that is smaller is not looked for
_LEAST_HOURS = 2  # of a log
_LEAST_PART = 0.25  # of an hour at a log's end; less says too little


class Hour(NamedTuple):
    requests_per_s: float
    chips: int  # with the spares, and never fewer than a replica
    holds: bool  # or the whole fleet misses the targets in this hour, if not over the whole log


class Stairs:
    """The replicas of a sized pool's kind that more or less of its traffic needs.

    A load that a replica bore it also bears among more, whose arrivals are smoother. So traffic is
    best asked about in ascending order, and most counts then need no simulation.
    """

    def __init__(self, sized: Pool) -> None:
        self._sized = sized
        # Of each trial: its replicas, its factor on the traffic, and whether they sufficed.
        self._tried = [(sized.replicas, 1.0, True)]
        if sized.replicas > 1:
            self._tried.append((sized.replicas - 1, 1.0, False))

    def replicas(self, factor: float) -> int:
        sized, traffic = self._sized, self._sized.traffic.times(factor)
        while factor:
            enough = min(max(n, _whole(n * factor / at)) for n, at, ok in self._tried if ok)
            # A failure is taken to hold among up to twice as many, which errs on the safe side.
            short = (
                min(2 * n, math.floor(round(n * factor / at, 9)))
                for n, at, ok in self._tried
                if not ok
            )
            failed = min(max(short, default=0), enough - 1)
            if enough - 1 - failed <= _STEP * enough:
                return enough
            guess = _whole(sized.replicas * factor)
            count = guess if failed < guess < enough else (failed + enough) // 2
            pool = Trials(traffic, sized.capacities).pool(sized.server, count)
            self._tried.append((count, factor, pool.suffices))
        return 1


def _whole(replicas: float) -> int:
    return math.ceil(round(replicas, 9))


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
    stairs = Stairs(whole)
    shares = [each.requests_per_s / peak if each else 0 for each in hours]
    counts = {share: stairs.replicas(share) for share in sorted(shares)}
    return [replace(whole, replicas=counts[share]) for share in shares]


def _fewest(whole: Pool, hour: Traffic | None, most: int, peak_per_s: float) -> Pool | None:
    if hour is None:
        return replace(whole, replicas=1)
    trials = Trials(hour)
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
