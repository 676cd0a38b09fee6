"""Replicas of one kind under traffic: their latencies, and the most that they can serve."""

import math
from dataclasses import dataclass, replace

import numpy as np

from podwright.base.columns import Floats
from podwright.serving.search.balance import idle, room, saturated, turn_s, under
from podwright.serving.simulation.requests import Requests
from podwright.serving.simulation.routing import (
    MOST_REQUESTS,
    Hand,
    log_hands,
    poisson_hand,
    queued,
    synthetic,
    user_hands,
)
from podwright.serving.simulation.scheduler import Served, serve
from podwright.serving.simulation.server import Server
from podwright.serving.traffic import Traffic

_WARM_LIFETIMES = 2, 10
_SATURATED_BATCHES, _SATURATED_LEAST = 3, 400


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    """Arrays hold the measured requests; a log's are in its own order."""

    ttft_s: Floats
    tpot_s: Floats  # NaN for an answer of one token
    weights: Floats  # the fleet's requests that each stands for, in proportion
    requests_per_s: float
    mean_batch: float  # running on one replica, while it has any
    requests_per_step: float
    busy: float  # the share of the time
    cache_peak: float
    preemptions: int
    reused_share: float  # of the prompts' tokens
    simulated: int

    def percentile_s(self, values_s: Floats, percentile: float) -> float | None:
        known = np.flatnonzero(~np.isnan(values_s))
        if not len(known):
            return None
        order = known[np.argsort(values_s[known])]
        below = np.cumsum(self.weights[order])
        place = np.searchsorted(below, below[-1] * percentile / 100 * (1 - 1e-12))
        return float(values_s[order[place]])


def simulate(server: Server, replicas: int, traffic: Traffic, *, whole: bool = True) -> Outcome:
    """A rate, users or a log. Past capacity the latencies say only how long the run was."""
    schedulers = replicas * server.layout.pp
    hands = _hands(server, schedulers, traffic, whole)
    runs = [_serve(server, hand.requests) for hand in hands]
    ttft_s, tpot_s, weights = [], [], []
    rate = batch_s = busy = 0.0
    for hand, served in zip(hands, runs, strict=True):
        requests, kept = served.requests, hand.measured
        stay_s = (served.finish_s - requests.arrival_s)[kept]
        if requests.users:  # Little's law
            own_rate = requests.users / (stay_s.mean() + requests.turn_s)
            own_busy = served.busy_s / served.finish_s.max()
        elif traffic.log:
            span_s = len(traffic.log.requests) / traffic.requests_per_s
            own_rate, own_busy = len(stay_s) / span_s, min(served.busy_s / span_s, 1)
        else:
            own_rate = traffic.requests_per_s / schedulers
            own_busy = min(served.busy_s / len(requests) * own_rate, 1)
        rate, busy = rate + hand.alike * own_rate, busy + hand.alike * own_busy
        batch_s += hand.alike * own_rate * (served.finish_s - served.first_token_s)[kept].mean()
        ttft_s.append(_ttft_s(server, served)[kept])
        tpot_s.append(served.tpot_s[kept])
        weights.append(np.full(len(stay_s), hand.alike * own_rate / len(stay_s)))
    rows = [hand.rows for hand in hands if hand.rows is not None]
    order = np.argsort(np.concatenate(rows)) if rows else slice(None)
    prompt_tokens = sum(int(hand.requests.input_tokens.sum()) for hand in hands)
    simulated = sum(len(hand.requests) for hand in hands)
    return Outcome(
        ttft_s=np.concatenate(ttft_s)[order],
        tpot_s=np.concatenate(tpot_s)[order],
        weights=np.concatenate(weights)[order],
        requests_per_s=traffic.requests_per_s or float(rate),
        mean_batch=float(batch_s / busy * server.layout.pp) if busy else 0,
        requests_per_step=simulated / (sum(run.steps for run in runs) or 1),
        busy=float(busy / schedulers),
        cache_peak=min(max(run.peak_blocks for run in runs) / (server.rules.cache.blocks or 1), 1),
        preemptions=sum(run.preemptions for run in runs),
        reused_share=sum(run.reused_tokens for run in runs) / prompt_tokens,
        simulated=simulated,
    )


def capacity_requests_per_s(server: Server, replicas: int, traffic: Traffic) -> float:
    """Of one of these replicas, with a queue that never empties."""
    mix, pp = traffic.mix, server.layout.pp
    batch = min(math.ceil(saturated(server, mix).in_flight), room(server, mix), MOST_REQUESTS // 6)
    least, warm = max(_SATURATED_BATCHES * batch, _SATURATED_LEAST), batch * 3 // 2
    requests, count = queued(traffic, replicas * pp, least, warm + batch * 5 // 4 + 1)
    # The first batch ends one by one, as a batch that has run for long does, and not as a wave.
    parts = np.minimum(np.arange(1, len(requests) + 1) / batch, 1)
    outputs = np.ceil(requests.output_tokens * parts).astype(np.int64)
    finish_s = np.sort(_serve(server, replace(requests, output_tokens=outputs)).finish_s)
    start_s, end_s = finish_s[warm], finish_s[warm + count]
    finished = np.count_nonzero((finish_s > start_s) & (finish_s <= end_s))
    request_s = float(end_s - start_s) / max(int(finished), 1)
    return pp / max(request_s, float(server.link_s(mix.input)))


def job_s(server: Server, replicas: int, traffic: Traffic, capacity_per_s: float) -> float:
    """Until the last of a job's requests ends. A long job runs at capacity, and then runs dry."""
    requests, mix = traffic.load.requests or 0, traffic.mix
    own = math.ceil(requests / (replicas * server.layout.pp))
    full = saturated(server, mix)
    if own > max(_SATURATED_BATCHES * full.in_flight, _SATURATED_LEAST):
        return requests / replicas / capacity_per_s + mix.output * idle(server, mix).tpot_s
    return float(_serve(server, synthetic(traffic.load, own)).finish_s.max())


def _hands(server: Server, schedulers: int, traffic: Traffic, whole: bool) -> list[Hand]:
    if traffic.log:
        return list(log_hands(traffic.log, traffic.requests_per_s, schedulers, whole=whole))
    if traffic.load.users:
        return list(user_hands(traffic, schedulers, turn_s(server, traffic.mix)))
    state, alone = under(server, traffic, schedulers), idle(server, traffic.mix)
    # A fuller batch is slower, which fills it further: it settles that much later.
    least, most = _WARM_LIFETIMES
    warm = min(least * max(state.lifetime_s / (alone.lifetime_s or math.inf), 1), most)
    return [poisson_hand(traffic, schedulers, state.in_flight, warm)]


def _serve(server: Server, requests: Requests) -> Served:
    if server.role == "prefill":
        requests = replace(requests, output_tokens=np.ones(len(requests), np.int64))
    elif server.role == "decode":
        requests = replace(requests, prefixes=None)
    return serve(requests, server.rules, server.step_s)


def _ttft_s(server: Server, served: Served) -> Floats:
    """With the front end's time. A prefill pool's token counts once its cache has arrived."""
    tokens = served.requests.input_tokens * 1.0
    ttft_s: Floats = served.ttft_s + server.timer().front_end_s(tokens)
    if server.role != "prefill":
        return ttft_s
    # Transfers queue for the links (Lindley's recursion).
    order = np.argsort(served.first_token_s, kind="stable")
    held_s = np.asarray(server.link_s(tokens))[order]
    slack_s = served.first_token_s[order] - (np.cumsum(held_s) - held_s)
    ttft_s[order] += np.maximum.accumulate(slack_s) - slack_s
    return ttft_s + server.transfer_s(tokens)
