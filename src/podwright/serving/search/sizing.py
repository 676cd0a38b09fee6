"""The fewest chips that meet the targets, and the best use of a given number.

The steady state orders the layouts and bounds their counts from below. The simulation decides.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from podwright.hardware.accelerator import MAX_CHIPS
from podwright.serving.search.balance import fullest, idle, replicas_needed, saturated, under
from podwright.serving.search.space import Pins, limits_for
from podwright.serving.search.trials import Pool, Trials
from podwright.serving.simulation.server import Server
from podwright.serving.traffic import Traffic

MOST_CONFIRMED = 10  # layouts of one kind of chip
_SLACK = 1.05  # by which the simulation may beat the steady state, in latency and in rate
_ALIKE = 0.05  # a smaller gain does not justify leaving the engine's own token budget
_CHUNKS = 4  # a budget that cuts the mean prompt into more is tried only when TPOT misses
_SPARSE = 20  # replicas for each request in flight: more change nothing


@dataclass(frozen=True, eq=False)
class Candidate:
    """A layout."""

    budgets: tuple[Server, ...]  # ascending
    server: Server  # the one of them to try first
    pins: Pins
    usual: Server | None  # the one with the engine's own token budget
    replicas: float  # that the steady state needs

    @property
    def chips(self) -> float:
        return self.replicas * self.server.layout.chips


def candidates_of(servers: Sequence[Server], pins: Pins, traffic: Traffic) -> list[Candidate]:
    """Those with room for the longest request."""
    found = []
    for server in servers:
        if budgets := limits_for(server, pins, traffic):
            needs = {each: replicas_needed(each, traffic) for each in budgets}
            own, prompt = server.limits.tokens, traffic.mix.computed
            ample = [each for each in budgets if each.limits.tokens * _CHUNKS >= prompt]
            usable = [each for each in ample if needs[each] < math.inf] or budgets
            least = min(needs[each] for each in usable)
            good = [each for each in usable if needs[each] <= least * (1 + _ALIKE)]
            first = min(good, key=lambda each: abs(math.log(each.limits.tokens / own)))
            usual = next((each for each in budgets if each.limits.tokens == own), None)
            found.append(Candidate(tuple(budgets), first, pins, usual, needs[first]))
    return found


def cheapest(candidates: Sequence[Candidate], traffic: Traffic, count: int) -> list[Pool]:
    """The smallest fleet that suffices, and then up to `count` - 1 of other layouts."""
    trials, found = Trials(traffic), list[Pool]()
    least = {each: _least_replicas(each.server, traffic) for each in candidates}

    def promise(each: Candidate) -> tuple[float, int, float]:
        layout = each.server.layout
        replicas = max(least[each], math.ceil(min(each.replicas, MAX_CHIPS) / _SLACK))
        return replicas * layout.chips, layout.pp, each.chips

    hopeful = sorted((each for each in candidates if least[each] < math.inf), key=promise)
    optimism = 1.0  # of the steady state, as the last layout showed it
    for each in hopeful[:MOST_CONFIRMED]:
        size = each.server.layout.chips
        winning = most = most_replicas(each.server, traffic)
        if best := min(found, key=_size, default=None):
            simpler = each.server.layout.pp < best.server.layout.pp
            winning = min(most, (best.chips - 1 + simpler) // size)
        most = most if len(found) < count else winning
        guess = math.ceil(min(each.replicas * optimism, most))
        if pool := _fewest_tuned(trials, each, guess, range(int(least[each]), most + 1), winning):
            found.append(pool)
            optimism = max((pool.replicas - 1) / each.replicas, 1)
    if traffic.load.requests and hopeful:  # a job is paid by the hour, so a larger fleet may win
        lean = min(hopeful, key=lambda each: each.chips)
        tried = any(pool.server.layout == lean.server.layout for pool in found)
        pool = None if tried else fewest(trials, lean.server, math.ceil(lean.replicas))
        return sorted([*found, *filter(None, [pool])], key=lambda p: p.chips * p.job_s)[:count]
    usual = {each.server.layout: each.usual for each in hopeful}
    found = sorted(found, key=_size)[:count]
    found = sorted((_plainest(trials, p, usual[p.server.layout]) for p in found), key=_size)
    if trials.samples:
        on_all = (fewest(trials, pool.server, pool.replicas, whole=True) for pool in found)
        found = sorted(filter(None, on_all), key=_size)
    return found


def fewest(
    trials: Trials,
    server: Server,
    guess: int,
    least: int = 1,
    most: int | None = None,
    *,
    whole: bool = False,
) -> Pool | None:
    """Steps away from the guess in growing strides, and then halves the gap."""
    most = most_replicas(server, trials.traffic) if most is None else most
    failed, enough = least - 1, most + 1
    replicas, stride = min(max(guess, least), most), max(guess // 32, 1)
    while enough - failed > 1:
        if trials.pool(server, replicas, whole=whole).suffices:
            enough, replicas = replicas, replicas - stride
        else:
            failed, replicas = replicas, min(replicas + stride, most)
        stride *= 2
        if not failed < replicas < enough:
            replicas = (failed + enough) // 2
    return trials.pool(server, enough, whole=whole) if enough <= most else None


def best_use(
    servers: Sequence[Server], pins: Pins, chips: int, traffic: Traffic, count: int
) -> list[Pool]:
    """The best layouts of that many chips. The engine's limits stand unless they miss a target."""
    trials, options = Trials(traffic), []
    for each in candidates_of(servers, pins, traffic):
        usual = next(server for server in servers if server.layout == each.server.layout)
        first = usual if usual.longest_request >= traffic.longest else each.server
        options.append((replace(each, server=first), chips // first.layout.chips))
    options.sort(key=lambda option: _steady_standing(option[0].server, option[1], traffic))
    found: list[Pool] = []
    for each, replicas in options[:MOST_CONFIRMED]:
        if len(found) > count and (not traffic.targets or any(p.suffices for p in found)):
            break
        pool = trials.pool(each.server, replicas)
        if traffic.targets and not pool.overloaded and not pool.suffices:
            pool = _tuned(trials, each, pool)
        found.append(pool)
    best = sorted(found, key=standing)[:count]
    return sorted((trials.pool(p.server, p.replicas, whole=True) for p in best), key=standing)


def standing(pool: Pool) -> tuple[int, float]:
    """Lower is better: by the worse of the misses, or without targets by a request's whole time."""
    if pool.traffic.load.requests:
        return 0, pool.job_s
    if pool.overloaded:
        return 1, -pool.capacity_requests_per_s
    if pool.traffic.targets:
        return 0, max(pool.misses)
    found, percentile = pool.outcome, pool.traffic.targets.percentile
    ttft_s, tpot_s = (found.percentile_s(s, percentile) or 0 for s in (found.ttft_s, found.tpot_s))
    return 0, ttft_s + tpot_s * (pool.traffic.mix.output - 1)


def _steady_standing(server: Server, replicas: int, traffic: Traffic) -> tuple[int, float]:
    schedulers, targets = replicas * server.layout.pp, traffic.targets
    state = under(server, traffic, schedulers)
    capacity = saturated(server, traffic.mix).requests_per_s * schedulers
    if traffic.load.requests or traffic.peak_requests_per_s >= capacity:
        return 1, -capacity
    if targets:
        limits = targets.ttft_s or math.inf, targets.tpot_s or math.inf
        return 0, max(state.ttft_s / limits[0], state.tpot_s / limits[1])
    queueing = (traffic.load.users or 0) / schedulers / state.in_flight if state.in_flight else 0
    return 0, state.lifetime_s * max(queueing, 1)


def _size(pool: Pool) -> tuple[int, int, float]:
    """Of equal fleets, one without a pipeline is simpler and better known."""
    return pool.chips, pool.server.layout.pp, max(pool.misses) or pool.load


def _least_replicas(server: Server, traffic: Traffic) -> float:
    targets = traffic.targets.times(_SLACK)
    need = replicas_needed(server, traffic, targets)
    if server.role == "both" and traffic.mix.output > 1 and _escapes_prompts(traffic):
        first = replicas_needed(server, traffic, replace(targets, tpot_s=None))
        decoding = replace(server, role="decode")
        need = min(need, max(first, replicas_needed(decoding, traffic, targets)))
    return max(math.ceil(need / _SLACK), 1) if need < math.inf else need


def _escapes_prompts(traffic: Traffic) -> bool:
    """Users may march together, and a median request may meet no other's prompt."""
    return bool(traffic.load.users) or traffic.targets.percentile < 75


def most_replicas(server: Server, traffic: Traffic) -> int:
    load = traffic.load
    in_flight = traffic.peak_requests_per_s * idle(server, traffic.mix).lifetime_s
    alone = load.users or load.requests or math.ceil(max(in_flight * _SPARSE, _SPARSE))
    return min(
        len(traffic.log.requests) if traffic.log else alone, MAX_CHIPS // server.layout.chips
    )


def _plainest(trials: Trials, pool: Pool, usual: Server | None) -> Pool:
    """Few runs were measured at other token budgets than the engine's, so one has to save chips."""
    if usual is None or usual.limits.tokens == pool.server.limits.tokens:
        return pool
    most = int(pool.replicas * (1 + _ALIKE))
    if _least_replicas(usual, trials.traffic) > most:
        return pool
    return fewest(trials, usual, most, pool.replicas, most) or pool


def _fewest_tuned(
    trials: Trials, candidate: Candidate, guess: int, counts: range, winning: int
) -> Pool | None:
    """Where one replica less fails, and that many would be `winning`, other limits are tried."""
    best, server, least, most = None, candidate.server, counts.start, counts.stop - 1
    while least <= most:
        if pool := fewest(trials, server, guess, least, most):
            best, most = pool, pool.replicas - 1
        most = min(most, winning)
        if most < least:
            break
        tuned = _tuned(trials, candidate, trials.pool(server, most))
        if not tuned.suffices:
            break
        server, guess = tuned.server, most
    return best


def _tuned(trials: Trials, candidate: Candidate, pool: Pool) -> Pool:
    """Moves the limits as long as that brings the targets nearer."""
    tried = {pool.server.limits}
    while not pool.suffices:
        for server in _neighbours(candidate, pool):
            if server.limits in tried or server.longest_request < trials.traffic.longest:
                continue
            tried.add(server.limits)
            if _least_replicas(server, trials.traffic) > pool.replicas:
                continue
            other = trials.pool(server, pool.replicas)
            if other.suffices or (max(other.misses) < max(pool.misses) and not other.overloaded):
                pool = other
                break
        else:
            break
    return pool


def _neighbours(candidate: Candidate, pool: Pool) -> Iterator[Server]:
    """Smaller steps and batches trade TTFT for TPOT. If both miss, there is nothing to trade."""
    (ttft, tpot), server = pool.misses, pool.server
    budget = server.limits.tokens
    if tpot <= 1:
        yield from [each for each in candidate.budgets if each.limits.tokens == budget]
        yield from [each for each in candidate.budgets if each.limits.tokens > budget][:1]
    if ttft <= 1:
        yield from [each for each in candidate.budgets if each.limits.tokens < budget][-1:]
    if pool.traffic.load.users and min(ttft, tpot) <= 1:  # large steps can keep users together
        yield from candidate.budgets
    state = fullest(server, pool.traffic.mix, replace(pool.traffic.targets, ttft_s=None))
    if ttft <= 1 < tpot and state and not candidate.pins.max_batch:
        layout = server.layout
        batch = max(int(state.batch * layout.pp / layout.attention_dp), 1)
        yield server.with_limits(min(batch, server.limits.batch - 1) or 1, budget)
