"""`FleetOption`: a fleet under the traffic, with its ranges, its cost and its energy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from podwright.base.ranges import Figure, Range, exactly, keyed, scaled
from podwright.base.results import Printed, shown_fields
from podwright.base.units import SECONDS_PER_HOUR
from podwright.economics.bill import bill
from podwright.economics.costing import Costing
from podwright.economics.footprint import Footprint, footprint
from podwright.economics.purchase import how_sold
from podwright.serving.answer.costs import fleet_costs
from podwright.serving.answer.replica_fit import ReplicaFit, replica_fit
from podwright.serving.cost.step import Step
from podwright.serving.lengths import caches_tokens, has_state, lengths_of
from podwright.serving.measured.trust import ServingTrust
from podwright.serving.search.balance import activity_at, room, saturated
from podwright.serving.search.chance import chance_of, trust_in
from podwright.serving.search.fleets import Fleet, replicas_if
from podwright.serving.simulation.server import Server
from podwright.serving.traffic import Load, Mix, Traffic

Verdict = Literal["meets", "misses", "keeps up", "queues", "overloaded"]
Limit = Literal["cache", "batch limit", "prompts", "step"]
PERCENTILES = (50, 90, 99)
_NEARLY, _OFTEN = 0.9, 0.01
_NEAR_CAPACITY = 0.9


@dataclass(frozen=True, kw_only=True)
class FleetOption(Printed):
    """Latencies are at the targets' percentile, and None under overload and for a job."""

    chip: str
    chips: int
    chips_range: tuple[int, int]
    chips_at_slow_end: int | None  # None where the count was given, or none would then suffice
    chance: float | None  # that it keeps up and meets the targets, at the traffic that was given
    spare_replicas: int  # of each pool, among its replicas
    verdict: Verdict
    overloaded: bool
    meets_targets: bool | None
    missed: tuple[str, ...]  # ttft, tpot, deadline or rack_kw
    ttft_ms: float | None = None
    ttft_ms_range: Range | None = None
    tpot_ms: float | None = None
    tpot_ms_range: Range | None = None
    ttft_mean_ms: float | None = None
    tpot_mean_ms: float | None = None
    ttft_percentiles_ms: dict[str, float | None] | None = None  # p50, p90 and p99
    tpot_percentiles_ms: dict[str, float | None] | None = None
    share_meeting_targets: float | None = None
    tokens_per_s_per_user: float | None = None  # at the median
    requests_per_s: float  # served; of a day or a log, the mean
    requests_per_s_range: Range
    output_tokens_per_s: float | None  # None for a model that does not write
    output_tokens_per_s_range: Range | None
    input_tokens_per_s: float
    input_tokens_per_s_range: Range
    capacity_requests_per_s: float
    capacity_requests_per_s_range: Range
    load: float | None  # the rate over capacity; of a log, in its busiest ten minutes
    requests_at_once: int  # that the caches and batch limits allow
    users_at_once: int  # with those who think meanwhile
    mean_batch: float  # of a replica
    cache_peak: float | None = None  # a share
    preemptions: int | None = None  # among the simulated requests
    prefix_hit_share: float | None = None  # of the prompts' tokens
    host_hit_share: float | None = None  # of those too: the hits in the host's memory
    simulated_requests: int | None = None
    limit: Limit  # what holds it back most; with `step`, the largest of its parts
    prompt_share: float  # of the chips' busy time
    step_parts_ms: dict[str, float]  # of the mean step
    transfer_ms: float | None  # of the mean prompt's cache, between the pools
    hours: float | None = None  # of a job
    hours_range: Range | None = None
    cost_usd: float | None = None
    cost_usd_range: Range | None = None  # with the cheapest and the dearest provider
    cost_usd_range_at_quoted_price: Range | None = None
    usd_per_hour: float | None
    usd_per_hour_range: Range | None
    usd_per_million_tokens: float | None  # the whole cost, over the output or else the input
    usd_per_million_tokens_range: Range | None
    usd_per_million_tokens_range_at_quoted_price: Range | None
    usd_per_thousand_requests: float | None
    usd_per_thousand_requests_range: Range | None
    usd_per_thousand_requests_range_at_quoted_price: Range | None
    usd_per_million_total_tokens: float | None  # over input and output
    usd_per_million_total_tokens_range: Range | None
    joules_per_token: float | None  # of the same tokens, at the building's meter
    joules_per_token_range: Range | None
    joules_per_request: float | None
    joules_per_request_range: Range | None
    co2e_kg_per_million_tokens: float | None  # of the same tokens, from the electricity alone
    co2e_kg_per_million_tokens_range: Range | None
    bound_usd: float | None  # the whole commitment or the purchase, under such terms
    footprint: Footprint  # of an hour, with the racks
    chip_is_measured: bool
    replica: ReplicaFit = field(repr=False)  # its keys stand beside these
    prefill: ReplicaFit | None
    warnings: tuple[str, ...]
    needed: Figure = field(repr=False)  # chips, before they are rounded to whole servers
    fleet: Fleet = field(repr=False, compare=False)

    def _printed(self) -> dict[str, Any]:
        return shown_fields(self.replica) | shown_fields(self)

    @property
    def serves(self) -> bool:
        return self.verdict in ("meets", "keeps up")


def fleet_option(fleet: Fleet, costing: Costing, *, best: bool) -> FleetOption:
    """The `best` option's count at the slow end is simulated; other ends are the steady state's."""
    pool, traffic = fleet.pool, fleet.traffic
    load, mix, trust = traffic.load, traffic.mix, trust_in(pool)
    overloaded = any(each.overloaded for each in fleet.pools)
    capacity = min(each.capacity_requests_per_s for each in fleet.pools)
    writes = lengths_of(pool.server.replica.model).writes
    under_load: dict[str, Any] = {}
    mean_per_s = load.day.requests_per_s if load.day else traffic.requests_per_s
    if load.requests or overloaded:
        rate, busy = load.requests / pool.job_s if load.requests else capacity, 1.0
        state = saturated(pool.server, mix)
        batch = state.batch if writes else state.intake
        token_s = state.tpot_s
        decoding_s = pool.server.step_s(Step(max(round(state.batch), 1), mix.context))
        prompt_share = max(1 - decoding_s * state.requests_per_s / state.intake * bool(token_s), 0)
        if load.requests and load.requests < batch * pool.replicas:
            batch, token_s = load.requests / pool.replicas, 0
        rate = min(rate, mean_per_s) if traffic.log or load.day else rate
    else:
        under_load = _latencies(fleet, traffic, trust)
        rate, batch = pool.outcome.requests_per_s, pool.outcome.mean_batch
        batch = batch if writes else pool.outcome.requests_per_step
        busy = sum(each.outcome.busy * each.chips for each in fleet.pools) / fleet.chips
        if load.day:  # a replica is idle when no request is in it, and those are Poisson
            rate, busy = mean_per_s, 1 - max(1 - busy, 0) ** (1 / load.day.peak)
        prompt_share = pool.outcome.prompt_share
        token_s = pool.outcome.percentile_s(pool.outcome.tpot_s, 50) or 0

    busy *= (
        sum(activity_at(each.server, mix, batch) * each.chips for each in fleet.pools)
        / fleet.used_chips
    )
    needed, slow_chips = _chips(fleet, trust, best=best)
    # Under a rate that it keeps up with, a slower fleet serves the same tokens with more chips.
    speed = trust.throughput if load.users or load.requests or overloaded else (1, 1)
    served = Figure(1, *speed) * rate
    hours = Figure(1, *speed).inverse() * (pool.job_s / SECONDS_PER_HOUR) if load.requests else None
    paid_chips = costing.paid_chips(fleet.chips)
    chips = Figure(paid_chips, *map(costing.paid_chips, needed.range))
    busy *= fleet.chips / paid_chips
    paid = exactly(paid_chips) if load.users or load.requests else chips
    site = footprint(costing, paid_chips, 1, busy)
    missed = () if overloaded else (*_missed(fleet), *(["rack_kw"] if site.rack_problem else []))
    judged = bool(traffic.targets or load.deadline_s or site.rack_problem)
    lone = Load(input_tokens=load.input_tokens, output_tokens=load.output_tokens, length_spread=0)
    fits = [replica_fit(each.server, each.paid_replicas, lone) for each in fleet.pools]
    used = None if load.users or load.requests else max(each.load for each in fleet.pools)
    return FleetOption(
        chip=fits[0].chip,
        chips=fleet.chips,
        chips_range=(int(chips.low), int(chips.high)) if fleet.sized else (fleet.chips,) * 2,
        chips_at_slow_end=slow_chips and costing.paid_chips(slow_chips),
        needed=needed,
        chance=chance_of(fleet.pools),
        spare_replicas=load.spare_replicas,
        verdict=_verdict(fleet, overloaded=overloaded, missed=bool(missed), judged=judged),
        overloaded=overloaded,
        meets_targets=not (overloaded or missed) if judged else None,
        missed=missed,
        capacity_requests_per_s=capacity,
        capacity_requests_per_s_range=(
            capacity * trust.throughput[0],
            capacity * trust.throughput[1],
        ),
        load=used,
        requests_at_once=room(pool.server, mix) * pool.replicas,
        users_at_once=pool.room,
        mean_batch=batch,
        limit=_limit(fleet, batch, prompt_share, is_simulated=bool(under_load)),
        prompt_share=prompt_share,
        step_parts_ms=step_parts_ms(pool.server, mix, batch, token_s),
        transfer_ms=float(fleet.pools[-1].server.transfer_s(mix.input)) * 1e3 or None,
        bound_usd=bill(costing, paid_chips, hours.value if hours else 1).bound_usd,
        footprint=site,
        chip_is_measured=trust.chip_is_measured,
        replica=fits[0],
        prefill=fits[1] if fleet.prefill else None,
        warnings=(*trust.warnings, *_warnings(fleet, used, trust), *_idle(fleet, costing)),
        fleet=fleet,
        **keyed(
            requests_per_s=served,
            output_tokens_per_s=served * mix.output if writes else None,
            input_tokens_per_s=served * mix.input,
            hours=hours,
        ),
        **fleet_costs(
            costing,
            busy=busy,
            chips=chips,
            job_chip_hours=hours and hours * paid_chips,
            request_chip_hours=paid * served.inverse() * (1 / SECONDS_PER_HOUR),
            billed_tokens=mix.output if writes else mix.input,
            all_tokens=mix.input + mix.output * writes,
        ),
        **under_load,
    )


def step_parts_ms(server: Server, mix: Mix, batch: float, token_s: float) -> dict[str, float]:
    """Of a decoding step, and what prompts add to it. Without decoding, of a step of prompts."""
    model, batch = server.replica.model, max(round(batch), 1)
    if mix.output > 1 and server.role != "prefill":
        step = Step(batch, mix.context)
    elif lengths_of(model).writes:
        chunks = server.rules.chunks(mix.tail)
        step = Step(0, 0, 1, math.ceil(mix.tail / chunks), mix.tail / 2, 1 / chunks)
    else:
        step = Step(0, 0, batch, round(batch * mix.input), mix.position, batch)
    parts_s = server.timer().parts_s(step)
    if has_state(model):
        parts_s["attention and scans" if caches_tokens(model) else "scans"] = parts_s.pop(
            "attention"
        )
    parts_s["prompts"] = max(token_s * server.rules.tokens_per_step - sum(parts_s.values()), 0)
    ordered = sorted(parts_s.items(), key=lambda part: -part[1])
    return {name: part_s * 1e3 for name, part_s in ordered if part_s > 0}


def _latencies(fleet: Fleet, traffic: Traffic, trust: ServingTrust) -> dict[str, Any]:
    first, later, targets = (
        (fleet.prefill or fleet.pool).outcome,
        fleet.pool.outcome,
        traffic.targets,
    )
    found: dict[str, Any] = {}
    for name, outcome, values_s, factors in (
        ("ttft", first, first.ttft_s, trust.ttft),
        ("tpot", later, later.tpot_s, trust.tpot),
    ):
        at = {
            p: outcome.percentile_s(values_s * 1e3, p) for p in (*PERCENTILES, targets.percentile)
        }
        found[f"{name}_ms"] = at[targets.percentile]
        found[f"{name}_ms_range"] = scaled(at[targets.percentile], factors)
        found[f"{name}_mean_ms"] = outcome.mean_s(values_s * 1e3)
        found[f"{name}_percentiles_ms"] = {f"p{p}": at[p] for p in PERCENTILES}
    prompt = first.ttft_s <= (targets.ttft_s or math.inf)
    steady = ~(later.tpot_s > (targets.tpot_s or math.inf))
    if first is later or traffic.log:
        share = np.average(prompt & steady, weights=first.weights)
    else:  # each pool was simulated with requests of its own
        share = prompt.mean() * steady.mean()
    median_ms = found["tpot_percentiles_ms"]["p50"]
    return found | {
        "share_meeting_targets": float(share) if targets else None,
        "tokens_per_s_per_user": median_ms and 1e3 / median_ms,
        "cache_peak": later.cache_peak,
        "preemptions": later.preemptions,
        "prefix_hit_share": first.reused_share,
        "host_hit_share": first.loaded_share if fleet.pool.server.replica.kv_offload_gib else None,
        "simulated_requests": later.simulated,
    }


def _chips(fleet: Fleet, trust: ServingTrust, *, best: bool) -> tuple[Figure, int | None]:
    (fast, slow), (least, most) = trust.tpot, trust.throughput
    low = high = chips = fleet.used_chips if fleet.sized else fleet.chips
    reachable = bool(fleet.sized)
    for pool in fleet.sized:
        size, more = pool.server.layout.chips, replicas_if(pool, slow, least, confirmed=best)
        low += ((replicas_if(pool, fast, most, confirmed=False) or 1) - pool.replicas) * size
        high += ((more or math.ceil(pool.replicas / least)) - pool.replicas) * size
        reachable &= more is not None
    return Figure(chips, low, high), high if reachable else None


def _limit(fleet: Fleet, batch: float, prompt_share: float, *, is_simulated: bool) -> Limit:
    """A full cache or batch makes requests wait. Otherwise it is whatever takes most time."""
    pool, load, mix = fleet.pool, fleet.traffic.load, fleet.traffic.mix
    if fleet.prefill and fleet.prefill.load > pool.load:
        return "prompts"
    if is_simulated and load.turns > 1 and not load.round_robin:
        hits = (fleet.prefill or pool).outcome.reused_share
        if hits < _NEARLY * (1 - mix.computed / mix.input):
            return "cache"
    if is_simulated and pool.outcome.preemptions > _OFTEN * pool.outcome.simulated:
        return "cache"
    most, writes = room(pool.server, mix), mix.output > 1
    is_crowded = writes and batch >= _NEARLY * most and prompt_share <= 0.5
    if (is_crowded and pool.load >= _NEARLY) or (writes and load.users and pool.load > 1):
        return "batch limit" if most >= pool.server.rules.max_batch else "cache"
    return "prompts" if writes and prompt_share > 0.5 else "step"


def _missed(fleet: Fleet) -> Iterator[str]:
    if fleet.pool.traffic.load.requests and fleet.pool.load > 1:
        yield "deadline"
    for place, name in enumerate(("ttft", "tpot")):
        if any(pool.misses[place] > 1 for pool in fleet.pools):
            yield name


def _verdict(fleet: Fleet, *, overloaded: bool, missed: bool, judged: bool) -> Verdict:
    if overloaded:
        return "overloaded"
    if judged:
        return "misses" if missed else "meets"
    return "queues" if any(pool.load > 1 for pool in fleet.pools) else "keeps up"


def _warnings(fleet: Fleet, used: float | None, trust: ServingTrust) -> Iterator[str]:
    pool = fleet.pool
    users = pool.traffic.load.users
    if users and users > pool.room and not pool.overloaded:
        each = room(pool.server, pool.traffic.mix)
        limit = "batch limit" if each >= pool.server.rules.max_batch else "cache"
        away = pool.room - each * pool.replicas
        why = "think or wait for a prompt" if fleet.prefill else "think"
        yield (
            f"The {limit} lets {each * pool.replicas:,} of the {users:,} users run at once"
            + (f", while about {away:,} {why}" if away else "")
            + ". The others wait, and that wait is in the TTFT."
        )
    if used and max(trust.throughput[0], _NEAR_CAPACITY) <= used < 1:
        yield (
            f"At {used:.0%} of capacity, a slightly slower engine is overloaded, and queues may "
            "grow longer than simulated."
        )
    elif used and trust.throughput[0] <= used < 1 and not fleet.sized:
        yield "At the slow end of the range, these chips are overloaded."
    yield from _queue_with_headroom(fleet)


def _idle(fleet: Fleet, costing: Costing) -> Iterator[str]:
    paid = costing.paid_chips(fleet.chips)
    if idle_chips := paid - fleet.used_chips:
        said = f"{idle_chips} of the {paid} chips stay idle, and are paid for."
        yield f"{how_sold(costing.chip)} {said}" if costing.paid_chips(1) > 1 else said


def _queue_with_headroom(fleet: Fleet) -> Iterator[str]:
    """Where no target bounds it. Without any target, the answer says that it may be slow."""
    if not (fleet.sized and fleet.traffic.targets) or fleet.traffic.targets.ttft_s or fleet.prefill:
        return
    (sized,) = fleet.sized
    if sized.queues_beyond(fleet.pool):
        yield (
            f"With the headroom in use, requests queue, and TTFT is {sized.ttft_s:,.1f} s. "
            "--ttft bounds that."
        )
