"""Around the best fleet: what speed costs, where to run it, and what a reader should know."""

from collections.abc import Iterator, Sequence

from podwright.base.notes import Note, code_of, on_method
from podwright.base.options import flag
from podwright.base.ranges import Figure
from podwright.base.units import JOULES_PER_MWH, SECONDS_PER_HOUR
from podwright.base.words import plural
from podwright.economics.bill import bill
from podwright.economics.costing import Costing
from podwright.economics.footprint import footprint
from podwright.economics.from_options import split_cost_options
from podwright.economics.hosting import Fleet, Hosting
from podwright.model.read.encoders import MASKED_HEAD
from podwright.model.read.quantization import quantization_notes
from podwright.serving.answer.day import DayPlan, day_plan
from podwright.serving.answer.fleet import FleetOption
from podwright.serving.answer.hosting import where_to_run
from podwright.serving.answer.replica_fit import ReplicaFit
from podwright.serving.answer.result import FrontierPoint
from podwright.serving.cost.startup import loads
from podwright.serving.lengths import lengths_of
from podwright.serving.question.family import family_notes
from podwright.serving.question.question import Question
from podwright.serving.search.balance import activity_at
from podwright.serving.search.fleets import replicas_in_use
from podwright.serving.search.frontier import frontier
from podwright.serving.search.space import Site, limits_for
from podwright.serving.simulation.cache import counts_requests
from podwright.serving.simulation.server import Server
from podwright.serving.traffic import Traffic

_OF_OFFLOAD = ("offload", "host_bandwidth")


def frontier_on(
    site: Site, layouts: Sequence[Server], traffic: Traffic, costing: Costing
) -> Iterator[FrontierPoint]:
    servers = [
        min(budgets, key=lambda each: abs(each.limits.tokens - layout.limits.tokens))
        for layout in layouts
        if (budgets := limits_for(layout, site.pins, traffic))
    ]
    for server, state, tokens_per_s in frontier(servers, traffic.mix):
        busy = activity_at(server, traffic.mix, state.batch)
        usd, mwh = bill(costing, 1, 1, busy).cost_usd, footprint(costing, 1, 1, busy).energy_mwh
        chip_hours = 1 / (tokens_per_s * SECONDS_PER_HOUR)
        yield FrontierPoint(
            chip=site.cluster.chip.key,
            replica_chips=server.layout.chips,
            layout=server.layout.degrees,
            batch=state.batch,
            tokens_per_s_per_user=1 / state.tpot_s,
            output_tokens_per_s_per_chip=tokens_per_s,
            usd_per_million_tokens=usd and usd * chip_hours * 1e6,
            joules_per_token=mwh and mwh * chip_hours * JOULES_PER_MWH,
        )


def hosting_for(
    question: Question,
    found: Sequence[tuple[FleetOption, Costing]],
    day: DayPlan | None,
    ruled_out: Sequence[str],
) -> Hosting:
    """Over the first of `found`, and the best fleet of each other chip that serves the traffic."""
    options, best = question.options, found[0][0]
    traffic = best.fleet.traffic
    fleets: dict[str, Fleet] = {}
    for option, costing in found:
        if option.chip not in fleets and (option is best or option.serves):
            own = day if option is best else day_plan(option, costing)
            fleets[option.chip] = _to_host(option, costing, own)
    return where_to_run(
        question.setup.model,
        list(fleets.values()),
        requests_per_s=best.requests_per_s,
        input_tokens=traffic.mix.input,
        output_tokens=traffic.mix.output * lengths_of(question.setup.model).writes,
        cached_tokens=traffic.mix.input - traffic.mix.computed,
        busy_hours=options.get("busy_hours", 24),
        private=bool(options.get("private")),
        api_input_price=options.get("api_input_price"),
        api_output_price=options.get("api_output_price"),
        api_cached_price=options.get("api_cached_price"),
        options=split_cost_options(options)[0],
        ruled_out=ruled_out,
    )


def _to_host(option: FleetOption, costing: Costing, day: DayPlan | None) -> Fleet:
    """Two pools grow together, so they count as one replica."""
    fleet, needed = option.fleet, option.needed
    in_use = max(replicas_in_use(pool) / pool.replicas for pool in fleet.sized or fleet.pools)
    replicas = 1 if fleet.prefill else fleet.pool.replicas
    return Fleet(
        costing=costing,
        chips=Figure(needed.value, min(needed.value, needed.low), needed.high),
        replica_chips=sum(p.replicas * p.server.layout.chips for p in fleet.pools) // replicas,
        spare_replicas=option.spare_replicas,
        needed_share=day.mean_chips / needed.value if day else 1,
        replica_requests_per_s=option.requests_per_s / (replicas * in_use),
        chip_is_measured=option.chip_is_measured,
    )


def notes_on(question: Question, fit: ReplicaFit) -> Iterator[str]:
    replica = fit.server.replica
    model, cluster, options = replica.model, replica.cluster, question.options
    yield from question.notes
    # Serving shows the formats itself, and runs an encoder's head once.
    moot = {*quantization_notes(model), MASKED_HEAD}
    yield from (note for note in model.notes if note not in moot)
    yield from family_notes(fit.server, fit.idle_input_tokens)
    for site in question.sites:
        yield from (note for note in site.cluster.notes if code_of(note) == "alias")
    crosses = question.prefill_pins or replica.layout.chips > cluster.fast_domain
    idle = ("idle_network",) if crosses else ("idle_network", "unverified_network")
    moot_codes = (*idle, "stand_in") if replica.stack.runtime == "desktop" else idle
    of_chips = [note for note in cluster.notes if code_of(note) not in moot_codes]
    yield from on_method(*of_chips) if question.is_open else of_chips
    if fit.fits and fit.max_context and fit.max_context < (model.context_length or 0):
        setting = "llama.cpp's --ctx-size" if replica.stack.offloads else "vLLM's --max-model-len"
        yield Note.of(
            "cannot_launch",
            f"The cache holds a request of {fit.max_context:,} tokens, not the model's "
            f"{model.context_length:,}. Set the engine's longest context ({setting}) to that or "
            "less, or it will not start.",
        )
    if not (fit.refusal or loads(replica.stack, replica.precisions.narrow)):
        yield Note.of(
            "cannot_launch",
            f"Only MLX, on a Mac, loads this checkpoint. {replica.stack.name} is priced with one "
            "of as many bits in a format of its own.",
        )
    yield from _cache_notes(fit, is_loaded=question.demand is not None)
    idle_flags = [flag(name) for name in _OF_OFFLOAD if options.get(name, "none") != "none"]
    if idle_flags and fit.fits and not fit.offload:
        yield f"{idle_flags[0]} has no effect: all the weights fit on the chips."
    if "network" in options and not crosses:
        yield "--network has no effect: a replica lies in one fast domain."
    if replica.speculation:
        assumed = (
            "" if "acceptance" in options else ", as in published runs; give your --acceptance"
        )
        yield (
            f"A step checks {plural(replica.speculation.tokens, 'drafted token')}, and yields "
            f"{replica.speculation.tokens_per_step:.2f} on average if "
            f"{replica.speculation.acceptance:.0%} are accepted{assumed}."
        )


def _cache_notes(fit: ReplicaFit, *, is_loaded: bool) -> Iterator[str]:
    replica, memory = fit.server.replica, fit.server.memory
    if replica.cache_tokens and memory.runtime_bytes < memory.usable_bytes - memory.capacity_bytes:
        yield Note.of(
            "cannot_launch",
            f"A cache of {replica.cache_tokens:,} tokens takes {fit.memory_gib['cache']:,.1f} GiB, "
            "more than these weights leave. Check --precision, --kv-precision and --max-context.",
        )
    if not (fit.fits and fit.cache_tokens and fit.max_context):
        return
    if replica.kv_offload_gib and memory.cache.host_blocks <= memory.cache.blocks:
        yield "--kv-offload is no larger than the chips' own cache, so it adds little."
    if counts_requests(memory.cache, replica):
        note = (
            f"The cache's tokens are counted as vLLM logs them, in requests of {fit.max_context:,}."
            " Each request also keeps its windows or states, so shorter ones hold fewer in all."
        )
        yield from on_method(note) if is_loaded and not replica.cache_tokens else [note]
