"""Around the best fleet: what speed costs, where to run it, and what a reader should know."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from podwright.base.units import JOULES_PER_MWH, SECONDS_PER_HOUR
from podwright.economics.bill import bill
from podwright.economics.costing import Costing
from podwright.economics.figure import Figure
from podwright.economics.footprint import footprint
from podwright.economics.from_options import split_cost_options
from podwright.economics.hosting import Fleet, Hosting
from podwright.serving.answer.fleet import FleetOption
from podwright.serving.answer.hosting import where_to_run
from podwright.serving.answer.replica_fit import ReplicaFit
from podwright.serving.answer.result import FrontierPoint
from podwright.serving.lengths import lengths_of
from podwright.serving.question.family import family_notes
from podwright.serving.question.question import Question
from podwright.serving.search.fleets import replicas_in_use
from podwright.serving.search.frontier import frontier
from podwright.serving.search.space import Site, limits_for
from podwright.serving.simulation.server import Server
from podwright.serving.traffic import Traffic

# Serving shows the formats itself, and runs an encoder's head once.
_OF_OTHER_COMMANDS = re.compile("Only serving counts|serving needs --precision|at every position")


def frontier_on(
    site: Site, layouts: Sequence[Server], traffic: Traffic, costing: Costing
) -> Iterator[FrontierPoint]:
    usd, mwh = bill(costing, 1, 1).cost_usd, footprint(costing, 1, 1).energy_mwh
    servers = [
        min(budgets, key=lambda each: abs(each.limits.tokens - layout.limits.tokens))
        for layout in layouts
        if (budgets := limits_for(layout, site.pins, traffic))
    ]
    for server, state, tokens_per_s in frontier(servers, traffic.mix):
        chip_hours = 1 / (tokens_per_s * SECONDS_PER_HOUR)
        yield FrontierPoint(
            chip=site.cluster.chip.key,
            replica_chips=server.layout.chips,
            layout=asdict(server.layout),
            batch=state.batch * server.layout.pp,
            tokens_per_s_per_user=1 / state.tpot_s,
            output_tokens_per_s_per_chip=tokens_per_s,
            usd_per_million_tokens=usd and usd * chip_hours * 1e6,
            joules_per_token=mwh and mwh * chip_hours * JOULES_PER_MWH,
        )


def hosting_for(
    question: Question,
    found: Sequence[tuple[FleetOption, Costing]],
    traffic: Traffic,
    ruled_out: Sequence[str],
) -> Hosting:
    """Over the first of `found`, and the best fleet of each other chip that serves the traffic."""
    options, best = question.options, found[0][0]
    fleets: dict[str, Fleet] = {}
    for option, costing in found:
        if option.chip not in fleets and (option is best or option.serves):
            fleets[option.chip] = _to_host(option, costing)
    return where_to_run(
        question.setup.model,
        list(fleets.values()),
        requests_per_s=best.requests_per_s,
        input_tokens=traffic.mix.input,
        output_tokens=traffic.mix.output * lengths_of(question.setup.model).writes,
        busy_hours=options.get("busy_hours", 24),
        private=bool(options.get("private")),
        api_input_price=options.get("api_input_price"),
        api_output_price=options.get("api_output_price"),
        options=split_cost_options(options)[0],
        ruled_out=ruled_out,
    )


def _to_host(option: FleetOption, costing: Costing) -> Fleet:
    """Two pools grow together, so they count as one replica."""
    fleet, ends = option.fleet, (option.chips, *option.chips_range)
    in_use = max(replicas_in_use(pool) / pool.replicas for pool in fleet.sized or fleet.pools)
    replicas = 1 if fleet.prefill else fleet.pool.replicas
    return Fleet(
        costing=costing,
        chips=Figure(option.chips, min(ends), max(ends)),
        replica_chips=fleet.used_chips // replicas,
        replica_requests_per_s=option.requests_per_s / (replicas * in_use),
        chip_is_measured=option.chip_is_measured,
    )


def notes_on(question: Question, fit: ReplicaFit) -> Iterator[str]:
    replica = fit.server.replica
    model, cluster, options = replica.model, replica.cluster, question.options
    yield from question.notes
    yield from (note for note in model.notes if not _OF_OTHER_COMMANDS.search(note))
    yield from family_notes(fit.server, fit.idle_input_tokens)
    for site in question.sites:
        yield from (note for note in site.cluster.notes if " is read as " in note)
    crosses = question.prefill_pins or replica.layout.chips > cluster.fast_domain
    kept = (note for note in cluster.notes if not note.startswith("--network"))
    yield from (note for note in kept if crosses or "network" not in note)
    if fit.fits and fit.max_context and fit.max_context < (model.context_length or 0):
        yield (
            f"The cache holds a request of {fit.max_context:,} tokens, not the model's "
            f"{model.context_length:,}. Set the engine's longest context (vLLM's --max-model-len) "
            "to that or less, or it will not start."
        )
    if "network" in options and not crosses:
        yield "--network has no effect: a replica lies in one fast domain."
    if replica.speculation:
        yield (
            f"A step checks {replica.speculation.tokens} drafted tokens, and yields "
            f"{replica.speculation.tokens_per_step:.2f} on average."
        )
