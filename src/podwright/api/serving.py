"""`plan_serving`: whether a model fits, how some chips fare under traffic, or how many it takes."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Unpack

from podwright.base.errors import NoPlanError
from podwright.base.files import Source
from podwright.economics.contest import outdated, provisos
from podwright.economics.costing import Costing
from podwright.economics.from_options import costing_for, split_cost_options
from podwright.economics.quotes import unlike
from podwright.model.counts import active_parameters, parameters
from podwright.model.inputs import kind_of
from podwright.serving.answer.extras import frontier_on, hosting_for, notes_on
from podwright.serving.answer.fleet import FleetOption, fleet_option
from podwright.serving.answer.hosting import read_api_prices, read_busy_hours
from podwright.serving.answer.replica_fit import ReplicaFit, replica_fit
from podwright.serving.answer.result import ServingPlan
from podwright.serving.answer.unmet import Unmet, unmet_on
from podwright.serving.lengths import lengths_of
from podwright.serving.plan_file import read_serving_plan
from podwright.serving.question.demand import Demand, lengths_from, within, within_context
from podwright.serving.question.options import ServingOptions, given, headroom_from
from podwright.serving.question.question import OF_HOSTING, Question, question_from
from podwright.serving.question.traces import MAX_TOKENS
from podwright.serving.search.fit import cures, layout_flags, smaller_layout, usual_layout
from podwright.serving.search.fleets import Failure, Fleet, disaggregated, fleets_on
from podwright.serving.search.sizing import standing
from podwright.serving.search.space import Site, leanest, servers_on
from podwright.serving.simulation.server import Server
from podwright.serving.traffic import Load, Traffic

LAYOUTS_SHOWN = 2  # of a single chip; of several, the best of each
LONG_LOG_REQUESTS = 20_000  # only the best layout is replayed on a longer one
LONE_REQUEST = 1024, 256


def plan_serving(
    model: Source | None = None,
    on: Source | Sequence[Source] | None = None,
    *,
    plan: Source | ServingPlan | None = None,
    profile: Source | None = None,
    **options: Unpack[ServingOptions],
) -> ServingPlan:
    """Without traffic: does it fit. With it: how given chips fare, or a bare chip's cheapest fleet.

    `plan` is an earlier answer or the path of a saved one, and supplies whatever is not given.
    Raises `NoPlanError` if no fleet meets the targets. Not fitting, overload and a miss on given
    chips are answers.
    """
    saved = None
    if plan is not None:
        saved = plan._as_saved() if isinstance(plan, ServingPlan) else read_serving_plan(Path(plan))
    question = question_from(model, on, saved, profile, given(options))
    setup, demand = question.setup, question.demand
    if demand is None:
        return _fit_plan(question, _lone_request(question))
    demand = within_context(demand, setup.model)
    layouts = {site: servers_on(site, setup, demand.traffic.longest) for site in question.sites}
    held = max(
        leanest(server, site.pins).longest_request
        for site, servers in layouts.items()
        for server in servers
    )
    if not held:
        load = demand.traffic.load
        return _fit_plan(question, _lone(load.input_tokens, load.output_tokens))
    cure = "More chips to a replica, or --kv-precision fp8, would hold more."
    return _fleet_plan(question, layouts, within(demand, held, "cache", "the largest cache", cure))


def _lone(input_tokens: int, output_tokens: int) -> Load:
    return Load(input_tokens=input_tokens, output_tokens=output_tokens, length_spread=0)


def _lone_request(question: Question) -> Load:
    """Lengths that are not given are shortened to suit the model's context."""
    model = question.setup.model
    lengths = lengths_of(model)
    inputs, outputs = lengths_from(question.options, lengths)
    room = (lengths.most_together or 2 * MAX_TOKENS) - lengths.fixed_tokens
    if inputs is None:
        inputs = max(min(LONE_REQUEST[0], lengths.most_input or (room - (outputs or 0)) // 2), 1)
    if outputs is None:
        outputs = max(min(LONE_REQUEST[1], lengths.most_output or room - inputs), 1)
    lone = Demand(traffic=Traffic(load=_lone(inputs + lengths.fixed_tokens, outputs)))
    return within_context(lone, model).traffic.load


def _plan(question: Question) -> ServingPlan:
    model = question.setup.model
    return ServingPlan(
        question="fit",
        model=model.name,
        kind=kind_of(model),
        parameters=parameters(model),
        active_parameters=active_parameters(model),
        stack=str(question.setup.stack),
        on=tuple(map(str, question.sites)),
    )


def _fit_plan(question: Question, lone: Load) -> ServingPlan:
    setup, tokens = question.setup, lone.input_tokens + lone.output_tokens
    fits, notes = list[ReplicaFit](), list[str]()
    for site in question.sites:
        servers = servers_on(site, setup, tokens)
        server = usual_layout(site, servers, tokens)
        short = server.longest_request < tokens
        remedies = tuple(cures(site, setup, server, tokens)) if short else ()
        replicas = (site.chips or server.layout.chips) // server.layout.chips
        fits.append(replica_fit(server, replicas, lone, remedies))
        if site.chips and (small := smaller_layout(server, servers, tokens)):
            notes.append(
                f"{site} also holds {site.chips // small.layout.chips} replicas with "
                f"{layout_flags(small)}, each with a cache of "
                f"{small.memory.cache.tokens * small.layout.attention_dp:,} tokens."
            )
        if idle_chips := (site.chips or 0) % server.layout.chips:
            notes.append(f"{idle_chips} of the chips of {site} stay idle.")
    fits.sort(key=lambda fit: (not fit.fits, fit.chips))
    if question.demand and not question.sites[0].chips:
        message = f"{setup.model.name} fits on no layout of {' or '.join(_plan(question).on)}."
        if fits[0].refusal:
            message = f"{setup.model.name} does not start: {fits[0].refusal}."
        cure = f" It would with {', or with '.join(fits[0].cures)}." * bool(fits[0].cures)
        raise NoPlanError(message + cure, {"fits": False, "cache_tokens": 0, "options": []})
    notes += notes_on(question, fits[0])
    return replace(_plan(question), fitted=tuple(fits), notes=tuple(dict.fromkeys(notes)))


def _fleet_plan(
    question: Question, layouts: dict[Site, list[Server]], demand: Demand
) -> ServingPlan:
    options, sites, traffic = question.options, question.sites, demand.traffic
    searched, headroom = sites[0].chips is None, headroom_from(options)
    money = split_cost_options(options)[0]
    costings = costing_for([site.cluster.chip for site in sites], money, always_on=True)
    read_busy_hours(options.get("busy_hours", 24))  # a mistake shows before the search
    prices = options.get("api_input_price"), options.get("api_output_price")
    read_api_prices(question.setup.model, *prices, money)

    found, unmet = list[tuple[FleetOption, Costing]](), list[Unmet]()
    for site, costing in zip(sites, costings, strict=True):
        fleets = _fleets(question, site, layouts[site], traffic, headroom)
        if isinstance(fleets, Failure):
            unmet.append(unmet_on(fleets.site, fleets.servers, fleets.traffic.times(1 + headroom)))
            continue
        for fleet in fleets:
            found.append((fleet_option(fleet, traffic, costing, best=fleet is fleets[0]), costing))
    if not found:
        details = {"options": [], "unmet": [asdict(each) for each in unmet]}
        details["left_out"] = [asdict(each) for each in demand.left_out]
        raise NoPlanError(" ".join(each.message for each in unmet), dict(details))
    if searched and all(option.footprint.rack_problem for option, _ in found):
        problems = dict.fromkeys(option.footprint.rack_problem or "" for option, _ in found)
        raise NoPlanError(" ".join(problems), {"options": [], "binds": ["rack_kw"]})
    old = outdated({_name(o): c.quote for o, c in found if o.serves and c.quote})
    if len(sites) > 1:
        found.sort(key=lambda pair: _rank(pair[0], outdated=_name(pair[0]) in old))
    best = found[0][0]
    rivals = found[1:] if len(sites) > 1 else []
    ruled_out = [*(each.chip for each in unmet), *(_name(o) for o, _ in rivals if not o.serves)]
    said = provisos(
        unmeasured=None if best.chip_is_measured else best.chip,
        unpriced=[_name(o) for o, c in found if o.serves and not c.quote],
        outdated=old,
        ruled_out=ruled_out,
    )
    working = [(_name(o), c.quote) for o, c in found if o.serves]
    if len(working) > 1 and sum(bool(quote) and name not in old for name, quote in working) < 2:
        said = ("There is no verdict on cost, so this need not be the cheapest.", *said)
    hosted = not (best.overloaded or traffic.load.requests)
    notes = [*demand.notes, *notes_on(question, best.replica), *_price_notes(costings, searched)]
    if best.overloaded and options.keys() & OF_HOSTING:
        notes.append("Where to run it is not compared, since these chips cannot serve it.")
    if searched and not (traffic.targets or traffic.load.requests):
        notes.append("Without a target for latency, this fleet only keeps up, and may be slow.")
    by_price = "cost" if any(each.quote for each in costings) else "chips"
    return replace(
        _plan(question),
        question="fleet" if searched else "load",
        options=tuple(option for option, _ in found),
        traffic=traffic.load,
        logged_requests=len(traffic.log.requests) if traffic.log else None,
        peak_requests_per_s=traffic.peak_requests_per_s if traffic.log else None,
        targets=traffic.targets,
        headroom=headroom if best.fleet.sized else None,
        ranked_by=by_price if searched else "performance",
        provisos=said if len(sites) > 1 and best.serves else (),
        unmet=tuple(unmet),
        frontier=tuple(
            point
            for site, each in zip(sites, costings, strict=True)
            if searched and not question.prefill_pins and not traffic.load.requests
            for point in frontier_on(site, layouts[site], traffic, each)
        ),
        hosting=hosting_for(question, [found[0], *rivals], traffic, ruled_out) if hosted else None,
        costings=costings,
        left_out=demand.left_out,
        notes=tuple(dict.fromkeys(notes)),
    )


def _fleets(
    question: Question, site: Site, servers: list[Server], traffic: Traffic, headroom: float
) -> list[Fleet] | Failure:
    if question.prefill_pins:
        pools = question.pools_on(site)
        fleet = disaggregated(*pools, site.chips, question.setup, traffic, headroom)
        return fleet if isinstance(fleet, Failure) else [fleet]
    long_log = traffic.log is not None and len(traffic.log.requests) > LONG_LOG_REQUESTS
    count = 1 if len(question.sites) > 1 or long_log else LAYOUTS_SHOWN
    return fleets_on(site, servers, traffic, headroom, count) or Failure(site, servers, traffic)


def _name(option: FleetOption) -> str:
    return f"{option.chips:,}x{option.chip}"


def _rank(option: FleetOption, *, outdated: bool) -> tuple[float, ...]:
    """Those that serve it by their cost, and then the others by their miss.

    A price that cannot be set against the rest comes after those, and no price last.
    """
    if not option.serves:
        return 3, *max(standing(pool) for pool in option.fleet.pools)
    cost = option.cost_usd or option.usd_per_hour
    return (int(outdated), cost, option.chips) if cost else (2, option.chips)


def _price_notes(costings: Sequence[Costing], ranks: bool) -> Iterator[str]:
    for costing in costings:
        yield from costing.notes
    yield from unlike({costing.chip.key: costing.quote for costing in costings})
    missing = [costing.price_missing for costing in costings if costing.price_missing]
    yield from missing
    if ranks and len(missing) == len(costings):
        yield "Without a price, options are ranked by their number of chips."
    elif missing and len(missing) < len(costings):
        yield "Options without a price come last, ranked by their number of chips."
