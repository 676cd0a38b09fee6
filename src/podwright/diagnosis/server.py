"""`ServerDiagnosis`: why a server that someone already runs is slow, or does not start."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.base.ranges import Range, scaled
from podwright.base.results import Result
from podwright.base.units import GIB
from podwright.base.words import plural
from podwright.diagnosis.findings import Cause, Finding
from podwright.diagnosis.server_changes import Change, Value, changes, what_fills
from podwright.diagnosis.server_fit import server_fit, starts
from podwright.diagnosis.verdict import NO_VERDICT, Diagnosed, Withheld, why_withheld
from podwright.economics.from_options import costing_for
from podwright.frameworks.read.values import Setting
from podwright.frameworks.serving.deployment import Deployment, changed, deployment_of
from podwright.frameworks.serving.files import Files
from podwright.frameworks.serving.options import TrafficOptions
from podwright.frameworks.serving.read_flags import joined
from podwright.frameworks.serving.runs import Known, measured_runs
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile
from podwright.serving.answer.fleet import FleetOption, fleet_option
from podwright.serving.answer.planning import LONE_REQUEST
from podwright.serving.lengths import lengths_of
from podwright.serving.measured.runs import FIGURES, ServingRun
from podwright.serving.options import ServingOptions
from podwright.serving.question.demand import Part, demand_from, within, within_context
from podwright.serving.search.chance import trust_in
from podwright.serving.search.fleets import fleets_on
from podwright.serving.search.space import Pins
from podwright.serving.traffic import Load, Targets, Traffic

LEAST_GAIN = 1.03
_ENDLESS_TOKENS = 2**27
_OF_TRAFFIC = (*TrafficOptions.__annotations__, "prefix_tokens")
_NAMES = {"output_tokens_per_s": "tokens/s", "ttft_ms": "to the first token", "tpot_ms": "a token"}


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Means. Without traffic, latencies are a lone user's, and the rate is a full server's."""

    requests_per_s: float
    output_tokens_per_s: float | None
    output_tokens_per_s_range: Range | None
    ttft_ms: float | None  # None under overload
    ttft_ms_range: Range | None
    tpot_ms: float | None
    tpot_ms_range: Range | None
    cache_tokens: int | None  # of a replica
    users_at_once: int
    option: FleetOption = field(repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class ServerSuggestion:
    """One change, priced on its own."""

    cause: Cause
    words: str  # in the engine's own
    options: Mapping[str, Value]  # in ours
    speedup: float | None  # in what `gain_in` names; None where it makes the server start
    figures: Figures
    quality: str | None  # how it changes the answers; None if it does not


@dataclass(frozen=True, kw_only=True)
class ServerDiagnosis(Diagnosed, Result, shown_by="diagnosis.server"):
    stack: str
    cause: Cause | None = None  # what stops it or costs most; None for a sound server
    findings: tuple[Finding, ...] = ()
    suggestions: tuple[ServerSuggestion, ...] = ()  # best first
    traffic: Load | None = None
    has_traffic: bool = False  # or `traffic` has only the lengths
    gain_in: str | None = None  # capacity, throughput or latency
    figures: Figures | None = None
    measured: Mapping[str, float] | None = None
    is_explained: bool | None = None  # whether that lies inside the expected ranges


def server_diagnosis(
    name: str,
    files: Files,
    on: Source,
    model: ModelSpec | None,
    options: Mapping[str, Any],
    profile: Profile,
) -> ServerDiagnosis:
    described = [*files.servers, *(each.server for each in files.results[:1] if each.server)]
    if not described:
        raise InputError(
            f"{name} is a benchmark's result, which does not say how the server was started. Give "
            "the launch command or the start-up log as FILE, and this as --benchmark."
        )
    own = {key: value for key, value in options.items() if key not in _OF_TRAFFIC}
    found = deployment_of(joined(described), on, model, own, profile)
    stated, replica = found.stated, found.server.replica
    given = [Setting(key, value, "flag") for key, value in own.items()]
    read = ServerDiagnosis(
        file=name,
        framework=stated.engine.name,
        stack=str(replica.stack),
        model=replica.model.name,
        cluster=str(found.site),
        understood=(*(s for s in stated.settings.values() if s.origin == "file"), *given),
        unmodelled=(*found.withholds, *stated.unread),
        notes=(*files.notes, *found.notes),
    )
    if found.withholds:
        capacity_gib = found.server.memory.capacity_bytes / GIB
        unknown = Withheld(
            reasons=found.withholds, at_least_gib=None, at_most_gib=None, capacity_gib=capacity_gib
        )
        said = (NO_VERDICT, *why_withheld(unknown))
        return replace(read, withheld=unknown, findings=tuple(Finding("unpriced", s) for s in said))

    notes = list(read.notes)
    run = _busiest(files, found, Known(on=on, model=model, options=options, profile=profile), notes)
    if run:  # which knows how often drafts were accepted
        found = replace(
            found, server=changed(found.server, speculation=run.benchmark.replica.speculation)
        )
    traffic, has_traffic = _traffic(found, options, run, notes)
    fit, memory, cause = server_fit(found, traffic)
    now = None if fit == "over" else _figures(found, None, traffic, has_traffic=has_traffic)
    gain_in = _gain_in(now, traffic, has_traffic=has_traffic) if now else None
    suggestions = _suggestions(found, traffic, now, gain_in, has_traffic=has_traffic)
    measured = {k: n for k, n in zip(FIGURES, run.measured, strict=True) if n} if run else None
    outside = list(_outside(measured, now)) if measured and now else []
    findings = [Finding("memory", memory)]
    if now:
        cause = _cause(found, traffic, now, suggestions, has_traffic=has_traffic)
        findings += _findings(found, traffic, now, suggestions, has_traffic=has_traffic)
        findings += [Finding("measured", _against(outside))] if measured else []
        notes += trust_in(now.option.fleet.pool).warnings
    if (
        not stated.value("version")
        and "stack" not in options
        and replica.stack.runtime != "desktop"
    ):
        notes.append(
            f"The newest release is assumed. Name yours as --stack {stated.engine.stack}:VERSION."
        )
    return replace(
        read,
        fit=fit,
        cause=cause,
        findings=tuple(findings),
        suggestions=suggestions,
        traffic=traffic.load,
        has_traffic=has_traffic,
        gain_in=gain_in,
        figures=now,
        measured=measured,
        is_explained=not outside if measured and now else None,
        notes=tuple(dict.fromkeys(notes)),
    )


def _busiest(files: Files, found: Deployment, known: Known, notes: list[str]) -> ServingRun | None:
    if not files.results:
        return None
    if given := [flag(name) for name in TrafficOptions.__annotations__ if name in known.options]:
        raise InputError(f"The benchmark gives the traffic. Leave {given[0]} out.")
    table = measured_runs(files, known, found)
    if not table.runs:
        raise InputError(f"The benchmark cannot be used. {table.skipped[0].why}")
    run = max(table.runs, key=lambda each: each.measured[0] or 0)
    notes += table.notes
    if (count := len(table.runs) + len(table.skipped)) > 1:
        notes.append(f"Of {count} runs, this is {run.id}. `podwright validate` scores them all.")
    return run


def _traffic(
    found: Deployment, options: Mapping[str, Any], run: ServingRun | None, notes: list[str]
) -> tuple[Traffic, bool]:
    """And whether it was given."""
    model, targets = found.server.replica.model, Targets(percentile=50)
    if run:
        load, kind = run.benchmark.load, run.benchmark.kind
        sent = load.users if kind == "batch" else load.sent
        load = replace(load, sent=sent, users=sent if kind == "max" else load.users)
        return Traffic(load=load, targets=targets), True
    asked = {name: options[name] for name in _OF_TRAFFIC if name in options}
    has_traffic = bool(asked.keys() & {"rate", "concurrency"})
    lengths = lengths_of(model)
    most = min(
        lengths.most_together or lengths.most_input or math.inf,
        found.running.longest_request or math.inf,
        found.limit[0] if found.limit else math.inf,
    )
    usual = {
        "input_tokens": max(int(min(LONE_REQUEST[0], most / 2)), 1),
        "output_tokens": max(int(min(LONE_REQUEST[1], most / 4, lengths.most_output or most)), 1),
    }
    demand = demand_from(
        cast(ServingOptions, usual | ({} if has_traffic else {"concurrency": 1}) | asked), model
    )
    assert demand
    if found.limit:
        model = replace(model, context_length=found.own_context)
    demand = within_context(demand, model)
    if found.limit and not found.too_long(replace(demand.traffic.load, length_spread=0)):
        part: Part = "request" if model.kind == "decoder" else "input"
        if found.too_long(demand.traffic.load):  # only those above the mean
            demand = within(demand, found.limit[0], "context", found.limit[1], "", part)
    notes += demand.notes
    return replace(demand.traffic, targets=targets), has_traffic


def _figures(
    found: Deployment, change: Change | None, traffic: Traffic, *, has_traffic: bool
) -> Figures | None:
    server, replicas = (
        (change.server, change.replicas) if change else (found.running, found.replicas)
    )
    if not (change or found).shares_prefixes:
        traffic = replace(traffic, load=replace(traffic.load, prefix_tokens=0))
    pins = Pins(max_batch=server.limits.batch, max_batch_tokens=server.limits.tokens)
    site = replace(found.site, chips=replicas * server.layout.chips, pins=pins)
    if not (fleets := fleets_on(site, [server], traffic, 0, 1)):
        return None
    (costing,) = costing_for([site.cluster.chip], {}, always_on=True)
    option, trust = fleet_option(fleets[0], costing, best=False), trust_in(fleets[0].pool)
    rate, ends = option.requests_per_s, option.requests_per_s_range
    if not has_traffic:
        rate, ends = option.capacity_requests_per_s, option.capacity_requests_per_s_range
    written = traffic.mix.output if option.output_tokens_per_s else None
    return Figures(
        requests_per_s=rate,
        output_tokens_per_s=written and written * rate,
        output_tokens_per_s_range=scaled(written, ends),
        ttft_ms=option.ttft_mean_ms,
        ttft_ms_range=scaled(option.ttft_mean_ms, trust.ttft),
        tpot_ms=option.tpot_mean_ms,
        tpot_ms_range=scaled(option.tpot_mean_ms, trust.tpot),
        cache_tokens=option.replica.cache_tokens,
        users_at_once=option.users_at_once,
        option=option,
    )


def _gain_in(now: Figures, traffic: Traffic, *, has_traffic: bool) -> str:
    if not has_traffic or now.option.overloaded:
        return "capacity"
    return "throughput" if traffic.load.users else "latency"


def _speed(figures: Figures, gain_in: str, traffic: Traffic) -> float:
    if gain_in != "latency":
        is_full = gain_in == "capacity"
        return figures.option.capacity_requests_per_s if is_full else figures.requests_per_s
    if figures.ttft_ms is None:
        return 0
    return 1 / (figures.ttft_ms + (figures.tpot_ms or 0) * (traffic.mix.output - 1))


def _suggestions(
    found: Deployment,
    traffic: Traffic,
    now: Figures | None,
    gain_in: str | None,
    *,
    has_traffic: bool,
) -> tuple[ServerSuggestion, ...]:
    """Those that keep the answers come first, and of layouts and offloads only the best."""
    priced, waits = [], not (has_traffic and now) or _waits(traffic, now, ())
    for change in changes(found, traffic, traffic.load.users if has_traffic else None, waits=waits):
        takes = found.context_for(traffic.load) <= (change.most_tokens or math.inf)
        if not (takes and starts(found, change.server, traffic, change.context)):
            continue
        if (after := _figures(found, change, traffic, has_traffic=has_traffic)) is None:
            continue
        speedup = None
        if now and gain_in:
            speedup = _speed(after, gain_in, traffic) / _speed(now, gain_in, traffic)
        if speedup is None or speedup >= LEAST_GAIN:
            suggestion = ServerSuggestion(
                cause=change.cause,
                words=change.words,
                options=change.options,
                speedup=speedup,
                figures=after,
                quality=change.quality,
            )
            priced.append(suggestion)
    priced.sort(
        key=lambda each: (bool(each.quality), -(each.speedup or each.figures.requests_per_s))
    )
    best = {each.cause: each for each in reversed(priced)}
    return tuple(e for e in priced if e.cause not in ("layout", "offload") or e is best[e.cause])


def _waits(traffic: Traffic, now: Figures, suggestions: Sequence[ServerSuggestion]) -> bool:
    """Whether requests wait for a place in the batch or in the cache."""
    places = ("cache", "batch limit")
    gains = any(each.cause in places and not each.quality for each in suggestions)
    return gains or (traffic.load.users or 0) > now.users_at_once or now.option.limit in places


def _cause(
    found: Deployment,
    traffic: Traffic,
    now: Figures,
    suggestions: Sequence[ServerSuggestion],
    *,
    has_traffic: bool,
) -> Cause | None:
    """What costs most, by the speed without it. Numbers of 16 bits are no fault."""
    gains = [(each.speedup or 1, each.cause) for each in suggestions if not each.quality]
    fills = what_fills(found, traffic)
    if has_traffic and fills == "cache" and _waits(traffic, now, suggestions):
        gain_in = _gain_in(now, traffic, has_traffic=True)
        # No flag may cure it, so this asks what a cache without an end would gain.
        endless = replace(found, logged_tokens=_ENDLESS_TOKENS)
        if after := _figures(endless, None, traffic, has_traffic=True):
            gains.append((_speed(after, gain_in, traffic) / _speed(now, gain_in, traffic), fills))
    gain, cause = max(gains, default=(1, None))
    return cause if gain >= LEAST_GAIN else None


def _findings(
    found: Deployment,
    traffic: Traffic,
    now: Figures,
    suggestions: Sequence[ServerSuggestion],
    *,
    has_traffic: bool,
) -> Iterator[Finding]:
    server, stated, load = found.running, found.stated, traffic.load
    mix = traffic.mix if found.shares_prefixes else traffic.mix._replace(shared=0)

    def gain(cause: Cause) -> str:
        best = next((each for each in suggestions if each.cause == cause), None)
        return f" A change gains ×{best.speedup:.2f}." if best else ""

    if not server.replica.cuda_graphs:
        slight = " Under this load that costs less than 3%."
        yield Finding(
            "eager", f"In eager mode the host launches each kernel itself.{gain('eager') or slight}"
        )
    ranks, limit = server.layout.attention_dp, server.rules.max_batch
    held = server.memory.cache.requests(math.ceil(mix.context), mix.shared) * ranks
    if lengths_of(server.replica.model).writes:
        holds = f"{plural(held, 'request')} at their mean context of {mix.context:,.0f} tokens"
        holds += f", of which they share {mix.shared:,}" if mix.shared else ""
        if found.parts > 1 and found.limit:
            holds = f"{found.limit[0]:,} tokens for each of {found.parts} slots"
        if has_traffic and not _waits(traffic, now, suggestions):
            text = (
                f"This load fills neither the batch limit of {limit:,} nor the cache, which holds"
            )
            yield Finding("cache", f"{text} {holds}.")
        elif what_fills(found, traffic) == "batch limit":
            text = f"The batch limit lets {limit:,} run at once, and the cache holds {holds}."
            yield Finding("batch limit", text + gain("batch limit"))
        else:
            text = f"The cache fills before the batch limit of {limit:,}: it holds {holds}."
            yield Finding("cache", text + gain("cache"))
        context = max(stated.value("context") or 0, 0)
        if context > traffic.longest and (
            whole := server.memory.cache.requests(context) * ranks
        ) < min(limit, held):
            yield Finding(
                "cache",
                f"At the full context of {context:,} tokens, the cache holds {whole:,}.",
            )
    if offload := server.replica.offload:
        whose = "The experts of " if offload.experts_only else ""
        layers = f"{offload.layers} of {len(server.replica.model.decoder.blocks)} layers"
        yield Finding("offload", f"{whose}{layers} run on the host.{gain('offload')}")
    if not found.shares_prefixes:
        unknown = "" if load.prefix_tokens else " Give --prefix-tokens if prompts share a start."
        yield Finding("prefixes", f"Prefix caching is off.{gain('prefixes') or unknown}")
    if idle := (found.site.chips or 0) - found.replicas * server.layout.chips:
        yield Finding(
            "layout", f"It leaves {idle} of the {found.site.chips} chips idle.{gain('layout')}"
        )
    elif better := gain("layout"):
        yield Finding("layout", f"Another layout of these chips suits this load better.{better}")


def _outside(measured: Mapping[str, float], now: Figures) -> Iterator[str]:
    for key, value in measured.items():
        ends = getattr(now, f"{key}_range")
        # Under a rate, throughput is the client's and has no range.
        if ends and ends[0] < ends[1] and not ends[0] <= value <= ends[1]:
            scale, unit = (1, "") if "ms" not in key else (1, "ms ") if value < 1e3 else (1e3, "s ")
            measure, low, high = (f"{each / scale:,.1f}" for each in (value, *ends))
            yield f"{measure} {unit}{_NAMES[key]} against {low} to {high}"


def _against(outside: Sequence[str]) -> str:
    if not outside:
        return "The benchmark lies inside the expected ranges, so these settings explain it."
    return (
        f"The benchmark has {'; '.join(outside)}. Check the chip and the release, and whether "
        "prompts came from a warm cache or the client fell behind."
    )
