"""Whether a model fits, how some chips fare under traffic, or how many it takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial

from podwright.base.errors import NoPlanError
from podwright.economics.contest import outdated, provisos
from podwright.economics.costing import Costing
from podwright.economics.from_options import costing_for, split_cost_options
from podwright.economics.quotes import unlike
from podwright.hardware.accelerator import MAX_CHIPS
from podwright.model.counts import active_parameters, parameters
from podwright.serving.answer.benchmarks import suggested_benchmarks
from podwright.serving.answer.day import day_plan
from podwright.serving.answer.extras import frontier_on, hosting_for, notes_on
from podwright.serving.answer.fleet import FleetOption, fleet_option
from podwright.serving.answer.hosting import read_api_prices, read_busy_hours
from podwright.serving.answer.replica_fit import ReplicaFit, replica_fit
from podwright.serving.answer.result import ServingPlan
from podwright.serving.answer.saving import saving_of
from podwright.serving.answer.unmet import Unmet, unmet_on
from podwright.serving.lengths import lengths_of
from podwright.serving.measured.doubts import measured_chips
from podwright.serving.question.demand import Demand, lengths_from, within, within_context
from podwright.serving.question.question import OF_HOSTING, Question
from podwright.serving.question.setup import headroom_from
from podwright.serving.question.traces import MAX_TOKENS
from podwright.serving.search.catalog import Layouts, cheapest_holders, cheapest_sites, chip_bounds
from podwright.serving.search.fit import (
    at_desk,
    cures,
    layout_flags,
    smaller_layout,
    usual_layout,
    without_host,
)
from podwright.serving.search.fleets import Failure, Fleet, disaggregated, fleets_on
from podwright.serving.search.sizing import standing
from podwright.serving.search.space import MOST_SLOTS, Setup, Site, leanest, servers_on
from podwright.serving.simulation.cache import logged_tokens
from podwright.serving.simulation.server import Server
from podwright.serving.traffic import Load, Traffic

LAYOUTS_SHOWN = 2  # of a single chip; of several, the best of each
LONG_LOG_REQUESTS = 20_000  # only the best layout is replayed on a longer one
LONE_REQUEST = 1024, 256
_NO_PRICE = 1e9


def serving_plan(question: Question) -> ServingPlan:
    setup, demand = question.setup, question.demand
    if demand is None:
        lone = _lone_request(question)
        return _fit_plan(_with_one_layout(question, sum(lone.longest)), lone)
    demand = within_context(demand, setup.model)
    question = _with_one_layout(question, demand.traffic.longest)
    layouts = cache(partial(layouts_on, setup=setup, traffic=demand.traffic))
    if question.is_open:
        return _fleet_plan(question, layouts, demand)
    held = max(
        leanest(server, site.pins).longest_request
        for site in question.sites
        for server in layouts(replace(site, chips=None) if question.prefill_pins else site)
    )
    if not held:
        load = demand.traffic.load
        return _fit_plan(question, _lone(load.input_tokens, load.output_tokens))
    cure = "More chips to a replica, or --kv-precision fp8, would hold more."
    return _fleet_plan(question, layouts, within(demand, held, "cache", "the largest cache", cure))


def layouts_on(site: Site, setup: Setup, traffic: Traffic) -> list[Server]:
    return servers_on(site, setup, traffic.longest, traffic.load.users or MOST_SLOTS)


def _with_one_layout(question: Question, tokens: int) -> Question:
    """A cache's size is that of one layout. Unless it is given, it is the usual one."""
    site, setup = question.sites[0], question.setup
    if not setup.cache_tokens:
        return question
    servers = servers_on(site, replace(setup, cache_tokens=None), tokens)
    usual = usual_layout(site, servers, tokens)
    # The logged size of a cache with windows depends on the step's tokens.
    pins = replace(site.pins, **asdict(usual.layout), max_batch_tokens=usual.limits.tokens)
    said = [f"--cache-tokens is taken to be that of {layout_flags(usual)}."] if servers[1:] else []
    return replace(question, sites=(replace(site, pins=pins),), notes=(*question.notes, *said))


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


def _plan(question: Question, best: ReplicaFit) -> ServingPlan:
    model = question.setup.model
    return ServingPlan(
        question="fit",
        model=model.name,
        kind=model.kind,
        parameters=parameters(model),
        active_parameters=active_parameters(model),
        stack=best.stack,
        on=("any",) if question.is_open else tuple(map(str, question.sites)),
        chips_searched=len(question.sites) if question.is_open else None,
    )


def _costings(question: Question) -> dict[Site, Costing]:
    chips, money = [site.cluster.chip for site in question.sites], question.options
    found = costing_for(chips, split_cost_options(money)[0], always_on=True)
    return dict(zip(question.sites, found, strict=True))


def _prices(costings: Mapping[Site, Costing]) -> dict[Site, float]:
    """A chip that was named without a price comes last."""
    return {site: each.usd_per_chip_hour or _NO_PRICE for site, each in costings.items()}


def _fit_plan(question: Question, lone: Load) -> ServingPlan:
    setup, tokens = question.setup, lone.input_tokens + lone.output_tokens
    fits, notes, sites, costings = list[ReplicaFit](), list[str](), question.sites, {}
    if question.is_open:
        costings = _costings(question)
        sites = tuple(cheapest_holders(_prices(costings), setup, tokens)) or sites[:1]
    for asked in sites:
        is_desk = not question.is_open and at_desk(asked, setup)
        site = replace(asked, chips=1) if is_desk else asked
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
                f"{logged_tokens(small.memory.cache, small.replica):,} tokens."
            )
        if is_desk and server.replica.offload and (whole := without_host(site, setup, tokens)):
            notes.append(f"--on {whole.layout.chips}x{fits[-1].chip} holds it without the host.")
        if idle_chips := (site.chips or 0) % server.layout.chips:
            notes.append(f"{idle_chips} of the chips of {site} stay idle.")
    if not question.is_open:
        fits.sort(key=lambda fit: (not fit.fits, fit.chips))
    plan = _plan(question, fits[0])
    if question.demand and not question.sites[0].chips:
        message = f"{setup.model.name} fits on no layout of {' or '.join(plan.on)}."
        if fits[0].refusal:
            message = f"{setup.model.name} does not start: {fits[0].refusal}."
        cure = f" It would with {', or with '.join(fits[0].cures)}." if fits[0].cures else ""
        raise NoPlanError(message + cure, {"fits": False, "cache_tokens": 0, "options": []})
    return replace(
        plan,
        fitted=tuple(fits),
        ranked_by="cost" if costings else None,
        benchmarks=suggested_benchmarks(fits[0].server, Traffic(load=lone).mix, None)
        if fits[0].fits
        else (),
        costings=tuple(costings[site] for site in sites if costings),
        notes=tuple(dict.fromkeys([*notes, *notes_on(question, fits[0])])),
    )


def _fleet_plan(question: Question, layouts: Layouts, demand: Demand) -> ServingPlan:
    options, traffic = question.options, demand.traffic
    searched, headroom = question.sites[0].chips is None, headroom_from(options)
    all_costings = _costings(question)
    read_busy_hours(options.get("busy_hours", 24))  # a mistake shows before the search
    prices = options.get("api_input_price"), options.get("api_output_price")
    money = split_cost_options(options)[0]
    read_api_prices(question.setup.model, *prices, options.get("api_cached_price"), money)

    fleets = _search(question, layouts, traffic, all_costings)
    costings = {site: all_costings[site] for site in fleets}
    found, unmet = list[tuple[FleetOption, Costing]](), list[Unmet]()
    for site, own in fleets.items():
        if isinstance(own, Failure):
            unmet.append(unmet_on(own.site, own.servers, own.traffic))
            continue
        for fleet in own:
            is_best = fleet is own[0] and not (question.is_open and found)
            found.append((fleet_option(fleet, costings[site], best=is_best), costings[site]))
    if not found:
        details = {"options": [], "unmet": [asdict(each) for each in unmet]}
        details["left_out"] = [asdict(each) for each in demand.left_out]
        none = ["No chip of the catalog serves it."] if question.is_open else []
        raise NoPlanError(" ".join([*none, *(each.message for each in unmet)]), dict(details))
    if searched and all(option.footprint.rack_problem for option, _ in found):
        problems = dict.fromkeys(option.footprint.rack_problem or "" for option, _ in found)
        raise NoPlanError(" ".join(problems), {"options": [], "binds": ["rack_kw"]})
    old = outdated({_name(o): c.quote for o, c in found if o.serves and c.quote})
    if has_rivals := len(fleets) > 1:
        found.sort(key=lambda pair: _rank(pair[0], outdated=_name(pair[0]) in old))
    best, costing = found[0]
    rivals = found[1:] if has_rivals else []
    ruled_out = [*(each.chip for each in unmet), *(_name(o) for o, _ in rivals if not o.serves)]
    hosted = not (best.overloaded or traffic.load.requests)
    notes = [*demand.notes, *notes_on(question, best.replica)]
    notes += _price_notes([*costings.values()], searched)
    if best.overloaded and options.keys() & OF_HOSTING:
        notes.append("Where to run it is not compared, since these chips cannot serve it.")
    if searched and not (traffic.targets or traffic.load.requests):
        notes.append("Without a target for latency, this fleet only keeps up, and may be slow.")
    by_price = "cost" if any(each.quote for each in costings.values()) else "chips"
    home = next(site for site, each in costings.items() if each is costing)
    day, hosts = day_plan(best, costing), [found[0], *([] if question.is_open else rivals)]
    return replace(
        _plan(question, best.replica),
        question="fleet" if searched else "load",
        options=tuple(option for option, _ in found),
        traffic=traffic.load,
        logged_requests=len(traffic.log.requests) if traffic.log else None,
        peak_requests_per_s=traffic.peak_requests_per_s
        if traffic.log or traffic.load.day
        else None,
        targets=traffic.targets,
        headroom=headroom if best.fleet.sized else None,
        ranked_by=by_price if searched else "performance",
        provisos=_provisos(question, found, old, ruled_out) if has_rivals and best.serves else (),
        unmet=tuple(unmet),
        frontier=tuple(
            point
            for site in ([home] if question.is_open else costings)
            if searched and not question.prefill_pins and not traffic.load.requests
            for point in frontier_on(site, layouts(site), traffic, costings[site])
        ),
        day=day,
        benchmarks=()
        if best.prefill
        else suggested_benchmarks(best.replica.server, traffic.mix, best.mean_batch),
        saving=saving_of(
            best.fleet, question.setup, partial(_within, question, home, costing, traffic)
        )
        if searched
        else None,
        hosting=hosting_for(question, hosts, day, ruled_out) if hosted else None,
        costings=tuple(costings.values()),
        left_out=demand.left_out,
        notes=tuple(dict.fromkeys(notes)),
    )


def _search(
    question: Question, layouts: Layouts, traffic: Traffic, costings: Mapping[Site, Costing]
) -> dict[Site, list[Fleet] | Failure]:
    if not question.is_open:
        long_log = traffic.log is not None and len(traffic.log.requests) > LONG_LOG_REQUESTS
        count = 1 if len(question.sites) > 1 or long_log else LAYOUTS_SHOWN
        return {
            site: _as_paid(fleets_for(question, site, layouts, traffic, count), costings[site])
            for site in question.sites
        }
    tried, headroom = list[Site](), headroom_from(question.options)

    def attempt(site: Site, most_chips: float) -> tuple[float, list[Fleet]] | None:
        # A job's larger fleet may be the cheaper.
        most_chips = MAX_CHIPS if traffic.load.requests else min(most_chips, MAX_CHIPS)
        fleets = fleets_for(question, site, layouts, traffic, 1, most_chips)
        fleets = _as_paid(fleets, costings[site])
        return None if isinstance(fleets, Failure) else (fleets[0].paid_chips, fleets)

    def bounds(site: Site) -> Iterator[float]:
        more = traffic if traffic.load.requests else traffic.with_headroom(headroom)
        yield from chip_bounds(site, question.setup, more, layouts)
        tried.append(site)

    measured = {site for site in costings if site.cluster.chip.key in measured_chips()}
    if found := cheapest_sites(_prices(costings), bounds, attempt, measured):
        return dict(found)
    fastest = max(tried, key=lambda site: site.cluster.chip.memory_gb_per_s or 0)
    return {fastest: Failure(fastest, layouts(fastest), traffic.with_headroom(headroom))}


def _as_paid(fleets: list[Fleet] | Failure, costing: Costing) -> list[Fleet] | Failure:
    """A fleet that is sized to be bought has whole servers."""
    if isinstance(fleets, Failure):
        return fleets
    return [
        replace(each, given_chips=costing.paid_chips(each.chips)) if each.sized else each
        for each in fleets
    ]


def fleets_for(
    question: Question,
    site: Site,
    layouts: Layouts,
    traffic: Traffic,
    count: int,
    most_chips: float = MAX_CHIPS,
) -> list[Fleet] | Failure:
    headroom = headroom_from(question.options)
    if question.prefill_pins:
        pools = question.pools_on(site)
        fleet = disaggregated(*pools, site.chips, question.setup, traffic, headroom)
        return fleet if isinstance(fleet, Failure) else [fleet]
    fleets = fleets_on(site, layouts(site), traffic, headroom, count, most_chips)
    return fleets or Failure(site, layouts(site), traffic.with_headroom(headroom))


def _within(
    question: Question,
    site: Site,
    costing: Costing,
    traffic: Traffic,
    setup: Setup,
    most_chips: float,
) -> Fleet | None:
    layouts = cache(partial(layouts_on, setup=setup, traffic=traffic))
    fleets = fleets_for(replace(question, setup=setup), site, layouts, traffic, 1, most_chips)
    fleets = _as_paid(fleets, costing)
    return None if isinstance(fleets, Failure) else fleets[0]


def _provisos(
    question: Question,
    found: Sequence[tuple[FleetOption, Costing]],
    old: Mapping[str, str],
    ruled_out: Sequence[str],
) -> tuple[str, ...]:
    best = found[0][0]
    working = [(_name(option), costing.quote) for option, costing in found if option.serves]
    said = provisos(
        unmeasured=None if best.chip_is_measured or question.is_open else best.chip,
        unpriced=[name for name, quote in working if not quote],
        outdated=old,
        ruled_out=ruled_out,
    )
    if len(working) > 1 and sum(bool(quote) and name not in old for name, quote in working) < 2:
        return "There is no verdict on cost, so this need not be the cheapest.", *said
    return said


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
