"""A fleet's traffic, dealt to its schedulers in turn."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Ints
from podwright.serving.simulation.requests import Requests, varied
from podwright.serving.traffic import Load, Log, Traffic

# How much is simulated. These set the noise of a percentile, and nothing else.
LEAST_MEASURED = 500
TAIL_REQUESTS = 30  # beyond the targets' percentile
MEASURED_LIFETIMES = 4
ROUNDS = 10  # of requests for each user
MOST_REQUESTS = 100_000  # of synthetic traffic on one scheduler
SAMPLE_REQUESTS = 3000  # of a log, while searching
_BURSTY = 6  # among fewer schedulers, each sees more bursts, and so runs for longer
_LONG_PROMPT = 2**17  # such a one takes so many steps that no run is made longer
_STRETCHES = 6


class Hand(NamedTuple):
    """What one scheduler gets."""

    requests: Requests
    alike: int  # the schedulers that it stands for
    measured: slice  # without the warm-up, and without the end, when the batch runs dry
    rows: Ints | None = None  # in the log


def synthetic(load: Load, count: int) -> Requests:
    """All at once. The seed gives the same lengths whatever the fleet."""
    rng, shared = np.random.default_rng([load.seed, 0]), load.prefix_tokens
    inputs, outputs = (
        whole - own + varied(own, count, load.length_spread, rng) * bool(own)
        for whole, own in zip((load.input_tokens, load.output_tokens), load.varying, strict=True)
    )
    return Requests(
        arrival_s=np.zeros(count),
        input_tokens=inputs,
        output_tokens=outputs,
        prefixes=((0,),) * count if shared else None,
        prefix_piece_tokens=shared or 1,
    )


def poisson_hand(
    traffic: Traffic, schedulers: int, in_flight: float, warm_lifetimes: float
) -> Hand:
    """Every k-th arrival of a Poisson process: the gaps are sums of k exponentials."""
    lifetime = min(math.ceil(in_flight), MOST_REQUESTS // (MEASURED_LIFETIMES + 3))
    longer = max(min(_BURSTY / schedulers, _LONG_PROMPT / traffic.load.input_tokens), 1)
    wanted = max(_least(traffic), max(LEAST_MEASURED, MEASURED_LIFETIMES * lifetime) * longer)
    measured = min(round(wanted), MOST_REQUESTS - 3 * lifetime)
    warm = min(math.ceil(warm_lifetimes * lifetime), MOST_REQUESTS - measured - lifetime)
    count = warm + measured + lifetime
    gaps = np.random.default_rng([traffic.load.seed, 1]).gamma(schedulers, size=count)
    # The measured gaps get exactly the rate that was asked, which a short sample would miss.
    gaps_s = gaps / gaps[warm : warm + measured].mean() * schedulers / traffic.requests_per_s
    requests = replace(synthetic(traffic.load, count), arrival_s=np.cumsum(gaps_s))
    return Hand(requests, schedulers, slice(warm, warm + measured))


def user_hands(traffic: Traffic, schedulers: int, turn_s: float) -> Iterator[Hand]:
    """Some schedulers have one user more. The first round, when all start together, is warm-up."""
    each, more = divmod(traffic.load.users or 0, schedulers)
    for users, alike in ((each + 1, more), (each, schedulers - more)):
        if users and alike:
            wanted = max(ROUNDS, math.ceil(_least(traffic) / users) + 2)
            count = users * max(min(wanted, MOST_REQUESTS // users), 3)
            requests = replace(synthetic(traffic.load, count), users=users, turn_s=turn_s)
            yield Hand(requests, alike, slice(users, count - users))


def log_hands(log: Log, requests_per_s: float, schedulers: int, *, whole: bool) -> Iterator[Hand]:
    """A sample is a few schedulers' requests, or else stretches of one's, with the peak."""
    speed, dealt = requests_per_s / log.requests_per_s, 0
    owners = log.conversations % schedulers
    order = np.argsort(owners, kind="stable")
    sampled = not whole and len(order) > SAMPLE_REQUESTS
    for own in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        rows = _stretches(own, log) if sampled and len(own) > SAMPLE_REQUESTS else own
        requests = log.requests.take(rows)
        yield Hand(replace(requests, arrival_s=requests.arrival_s / speed), 1, slice(None), rows)
        dealt += len(rows)
        if sampled and dealt >= SAMPLE_REQUESTS:
            return


def queued(traffic: Traffic, schedulers: int, least: int, extra: int) -> tuple[Requests, int]:
    """At least `least` requests and `extra` more, all waiting, and how many the first are.

    A log's peak is repeated whole, under new names, so that no copy finds another's prefixes.
    """
    log = traffic.log
    if log is None:
        return synthetic(traffic.load, least + extra), least
    rows = log.peak[np.argsort(log.conversations[log.peak] % schedulers, kind="stable")]
    rows = rows[: max(least, 2 * SAMPLE_REQUESTS)]
    count = math.ceil(least / len(rows)) * len(rows)
    requests = log.requests.take(np.resize(rows, count + extra))
    prefixes = requests.prefixes and tuple(
        tuple(hash((piece, place // len(rows))) for piece in prefix)
        for place, prefix in enumerate(requests.prefixes)
    )
    return replace(requests, arrival_s=np.zeros(len(requests)), prefixes=prefixes), count


def _least(traffic: Traffic) -> int:
    return max(LEAST_MEASURED, round(TAIL_REQUESTS / (1 - traffic.targets.percentile / 100)))


def _stretches(rows: Ints, log: Log) -> Ints:
    """Evenly spaced, with one in the middle of the peak."""
    length, spacing = SAMPLE_REQUESTS // _STRETCHES, len(rows) // _STRETCHES
    start = int(np.searchsorted(rows, log.peak[len(log.peak) // 2])) - length // 2
    return rows[(np.arange(len(rows)) - start) % spacing < length]
