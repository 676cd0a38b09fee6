"""A serving answer: whether it fits, how given chips fare, or the cheapest fleet."""

from collections.abc import Iterator
from dataclasses import replace

from podwright.base.notes import code_of, on_method
from podwright.base.ranges import scaled
from podwright.base.units import HOURS_PER_MONTH
from podwright.base.words import listed, plural
from podwright.report.costing import (
    bound_in_words,
    power_unit,
    quote_line,
    racks_line,
    spanned,
    usd,
    usd_span,
)
from podwright.report.document import (
    Block,
    Cells,
    Chart,
    Citation,
    Code,
    Document,
    KeyFigure,
    Row,
    percent,
    ranged,
    table_of,
    under,
    with_range,
)
from podwright.report.serving.asked import asked
from podwright.report.serving.charts import (
    frontier_chart,
    hosting_charts,
    memory_chart,
    name_of,
    option_charts,
    step_chart,
    users_chart,
)
from podwright.report.serving.day import day_chart, day_line, day_table, day_warnings
from podwright.report.serving.hosting import hosting_blocks, price_provisos, verdict_line
from podwright.report.serving.latency import latency_charts
from podwright.report.serving.replica import (
    degrees,
    duration,
    fit_rows,
    fit_verdict,
    joules,
    layout_rows,
    lone_speed,
    memory_line,
    ms,
    ms_span,
    precision_line,
)
from podwright.report.serving.tables import fits_table, frontier_table, options_table, unit_of
from podwright.report.sources import chip_figures, measured_runs, price_citations
from podwright.report.text import (
    chips_in_words,
    count,
    digits,
)
from podwright.serving.answer.fleet import FleetOption
from podwright.serving.answer.replica_fit import ReplicaFit
from podwright.serving.answer.result import ServingPlan
from podwright.serving.answer.saving import Saving

_SMALLEST_SHOWN = 0.03
_OTHERS_NAMED = 2
_LOW_CHANCE = 0.85
_TIGHT = "It is close to the limit, where engines' own overheads decide. Try it before you buy."
_ADD_TRAFFIC = (
    "Add traffic, like --rate 2 --input-tokens 1k --output-tokens 256, for cost and latency."
)
_MEASURE = "Three benchmarks of your own narrow the ranges. --details has their commands."
_TARGETS = {
    "ttft": "the target for the first token",
    "tpot": "the target for each next token",
    "deadline": "the deadline",
    "rack_kw": "the racks' limit",
}
_CHANCE = (
    "The chance is that of serving your traffic as asked, given those runs' errors. The counts at "
    "the range's ends also keep any headroom."
)
_RANGES = "Ranges of speed hold 80% of published runs."


def document(plan: ServingPlan) -> Document:
    best, fit = next(iter(plan.options), None), plan.replica
    formats: list[Row] = [("Formats", precision_line(fit))]
    grave = [note for note in plan.notes if code_of(note) == "cannot_launch"]
    held: Block = [*fit_rows(fit), *formats]
    rivals: list[Block] = [fits_table(plan)] if plan.fitted[1:] else []
    alone = Document(
        title=f"Serving {plan.model} on {chips_in_words((best or fit).chips, fit.chip)}",
        question=asked(plan),
        answer=fit_verdict(fit),
        tone="bad" if not fit.fits else "doubtful" if fit.tight else "good",
        how_sure=list(lone_speed(fit, unit_of(plan).requests)),
        figures=lambda: _fit_figures(fit),
        summary=[*rivals, held] if plan.chips_searched else [held, *rivals],
        warnings=[
            *(each.message for each in plan.unmet),
            *(each.message for each in plan.left_out),
            *(best or fit).warnings,
            *day_warnings(plan.day),
            *([_TIGHT] if fit.tight else []),
            *grave,
        ],
        has_plan=fit.fits,
        next_step=_ADD_TRAFFIC if fit.fits else "",
        details=[under("Measure", _measuring_lines(plan))] if plan.benchmarks else [],
        draw=lambda: _charts(plan),
        table=lambda: table_of(
            "The options, best first",
            [_fleet_cells(plan, o) for o in plan.options] or map(_fit_cells, plan.fitted),
        ),
        notes=[
            *(note for note in plan.notes if note not in grave),
            *(price_provisos(plan.hosting) if plan.hosting else []),
            *(on_method(_RANGES) if fit.fits else []),
            *(on_method(_CHANCE) if best and best.serves and best.chance is not None else []),
        ],
        sources=lambda: _sources(plan),
    )
    if best is None:
        return alone
    options: list[Block] = [options_table(plan)] if plan.options[1:] else []
    has_rivals, rows = len(plan.on) > 1, list(_summary(plan, best))
    where = under("Where", [verdict_line(plan.hosting)] if plan.hosting else [])
    return replace(
        alone,
        answer=_verdict(plan, best),
        tone="good"
        if best.serves
        else "bad"
        if best.overloaded or best.footprint.rack_problem
        else "doubtful",
        how_sure=list(_how_sure(plan, best)),
        figures=lambda: _fleet_figures(plan, best),
        summary=[rows, *options, where] if has_rivals else [[*rows, *where]],
        has_plan=best.serves,
        next_step=_surer(plan, best) if best.serves else "",
        details=[
            [*_details(plan, best), *formats],
            *([] if has_rivals else options),
            *([day_table(plan.day)] if plan.day else []),
            *([frontier_table(plan.frontier)] if plan.frontier else []),
            *(hosting_blocks(plan.hosting) if plan.hosting else []),
            *alone.details,
        ],
    )


def _surer(plan: ServingPlan, best: FleetOption) -> str:
    is_low = best.chance is not None and best.chance < _LOW_CHANCE
    if not (is_low and best.fleet.sized) or plan.targets.chance:
        return _MEASURE if plan.benchmarks else ""
    measure = " Benchmarks (--details) narrow the ranges." if plan.benchmarks else ""
    return f"--chance 90% sizes a surer fleet.{measure}"


def _measuring_lines(plan: ServingPlan) -> Iterator[str]:
    yield (
        "To narrow the ranges, export one replica as serve.sh, start it, and run these. vLLM's "
        "benchmark can load any engine, at the address in URL."
    )
    yield from (Code(each.command) for each in plan.benchmarks)
    on = f"{plan.replica.server.layout.chips}x{plan.replica.chip}"
    yield Code(f"podwright calibrate run-?.txt serve.sh --on {on} --out site.toml")
    yield "Then ask again with --profile site.toml."


def _verdict(plan: ServingPlan, best: FleetOption) -> str:
    on, several = chips_in_words(best.chips, best.chip), best.chips > 1
    if best.overloaded:
        return f"{on} cannot keep up: the queue grows without end."
    if best.footprint.rack_problem:
        return (
            f"{on} {'do' if several else 'does'} not fit the racks: {best.footprint.rack_problem}"
        )
    missed = listed([_TARGETS[name] for name in best.missed] or [""])
    one, many, rest = {
        "meets": ("meets", "meet", "the deadline" if best.hours else "the targets"),
        "misses": ("misses", "miss", missed),
        "queues": ("makes", "make", "users wait"),
        "keeps up": ("does", "do", "the job") if best.hours else ("keeps", "keep", "up"),
    }[best.verdict]
    cost = ""
    if best.hours:
        cost = f", in {duration(best.hours)}" + (
            f" and for {usd(best.cost_usd)}" if best.cost_usd else ""
        )
    elif best.usd_per_hour:
        cost = f", at {usd(best.usd_per_hour * HOURS_PER_MONTH)} a month"
    terms = next(each.terms for each in plan.costings if each.chip.key == best.chip)
    return f"{on} {many if several else one} {rest}{cost}{bound_in_words(terms, best.bound_usd)}."


def _how_sure(plan: ServingPlan, best: FleetOption) -> Iterator[str]:
    if best.overloaded:
        low, high = map(digits, best.capacity_requests_per_s_range)
        most = f"{digits(best.capacity_requests_per_s)} requests/s (80% range {low} to {high})"
        arrive = f", and the traffic is {digits(best.load)} times that" if best.load else ""
        yield f"The capacity is {most}{arrive}. An overloaded fleet has no steady latency."
    if best.hours_range:
        yield f"The 80% range is {' to '.join(map(duration, best.hours_range))}."
    chance = "" if best.chance is None or not best.serves else _chance(best.chance)
    if best.fleet.sized:
        slow = best.chips_at_slow_end
        fast = best.chips_range[0]
        ends = (
            f"The slow end of the 80% range takes {plural(slow, 'chip')}, the fast end {fast:,}."
            if slow
            else f"At the slow end of the 80% range this layout misses at any count, and the "
            f"fast end takes {fast:,}."
        )
        yield f"{chance} {ends}".strip()
    elif chance:
        yield chance
    at = f"{plan.targets.percentile:g}% of requests"
    if best.ttft_ms:
        later = (
            f", and each next one within {ms(best.tpot_ms)}{ms_span(best.tpot_ms_range)}"
            if best.tpot_ms
            else ""
        )
        first = "first token" if unit_of(plan).writes else "result"
        yield (
            f"{at} get their {first} within {ms(best.ttft_ms)}{ms_span(best.ttft_ms_range)}{later}."
        )
    if plan.provisos:
        yield " ".join(plan.provisos)
    if not (best.serves or best.footprint.rack_problem):
        yield f"Give --on {best.chip} to size a fleet."


def _chance(chance: float) -> str:
    """The ranges' tails are too little known for finer figures."""
    share = round(chance * 20) / 20
    odds = "over 90%" if share > 0.9 else "under 10%" if share < 0.1 else f"about {share:.0%}"
    return f"Its chance to hold is {odds}."


def _summary(plan: ServingPlan, best: FleetOption) -> Iterator[Row]:
    if best.prefill:
        yield from layout_rows("Prefill", best.prefill, best.spare_replicas)
    yield from layout_rows(
        "Decode" if best.prefill else "Layout", best.replica, best.spare_replicas
    )
    unit = unit_of(plan)
    quote = next(each.quote for each in plan.costings if each.chip.key == best.chip)
    if quote:
        each = (
            f"{usd(best.usd_per_hour)} an hour, or {usd(getattr(best, unit.usd_key))} for "
            f"{unit.words}"
        )
        yield "Cost", f"{each}, at {usd(quote.usd_per_chip_hour)} a chip-hour ({quote.label})."
    else:
        yield "Cost", "No price is known. Give one with --price."
    if plan.chips_searched and plan.options[1:]:
        yield "Others", _others_line(plan)
    if plan.saving:
        yield "Save", _saving_line(plan.saving, best.chips)
    if plan.day:
        yield "Day", day_line(plan.day, best.fleet.traffic.load.day)
    load = f"The load is {best.load:.0%} of capacity. " if best.load and not best.overloaded else ""
    yield "Limit", f"{load}{_limit(best)}{_hits(best)}"


def _saving_line(saving: Saving, chips: int) -> str:
    return (
        f"{saving.flags} saves {saving.share:.0%} ({plural(saving.chips, 'chip')}, not {chips:,}), "
        "but changes answers."
    )


def _others_line(plan: ServingPlan) -> str:
    """Of a search of the catalog, whose table is among the details."""

    def cost(option: FleetOption) -> str:
        month = option.usd_per_hour and option.usd_per_hour * HOURS_PER_MONTH
        return usd(option.cost_usd or month)

    def named(option: FleetOption) -> str:
        return f"{option.chips:,}x{option.chip} ({cost(option)})"

    best, *rest = plan.options
    others = list(map(named, rest[:_OTHERS_NAMED]))
    line = f"The next cheapest {'are' if others[1:] else 'is'} {listed(others)}."
    surer = next((option for option in rest if option.chip_is_measured), None)
    if best.chip_is_measured or not surer:
        return line
    return f"{line} Of the chips that runs have measured, the cheapest is {named(surer)}."


def _limit(best: FleetOption) -> str:
    parts = best.step_parts_ms
    largest = max(parts, key=lambda name: parts[name])
    has_sessions = best.fleet.traffic.load.turns > 1
    return {
        "cache": "The cache is too small to keep every session."
        if has_sessions
        else "The cache is full, so requests wait for room in it.",
        "batch limit": "The batch limit is reached, so requests wait for a place.",
        "prompts": "The prefill pool is the busier one."
        if best.prefill
        else f"Prompts take {best.prompt_share:.0%} of the chips' time.",
        "step": f"The largest part of a step, {parts[largest] / sum(parts.values()):.0%}, goes to "
        f"{largest}.",
    }[best.limit]


def _hits(best: FleetOption) -> str:
    if not best.prefix_hit_share:
        return ""
    host = f", {best.host_hit_share:.0%} from the host" if best.host_hit_share else ""
    return f" {best.prefix_hit_share:.0%} of the input hits the cache{host}."


def _details(plan: ServingPlan, best: FleetOption) -> Iterator[Row]:
    for name, mean_ms, at in (
        ("First token", best.ttft_mean_ms, best.ttft_percentiles_ms),
        ("Next token", best.tpot_mean_ms, best.tpot_percentiles_ms),
    ):
        if at and mean_ms:
            shown = {"mean": mean_ms, **at}
            yield name, " · ".join(f"{which} {ms(value)}" for which, value in shown.items())
    yield from under("Serves", _serving_lines(plan, best))
    yield from under("Price", _cost_lines(plan, best))
    if best.footprint.peak_mw:
        yield "Site", _site_line(best)
    yield "Step", _step_line(best)
    if unit_of(plan).writes:
        yield "Cache", _cache_line(best)
    yield "Memory", memory_line(best.replica)


def _fleet_figures(plan: ServingPlan, best: FleetOption) -> Iterator[KeyFigure]:
    at, unit = f"{plan.targets.percentile:g}% of requests", unit_of(plan)
    if best.hours:
        yield ranged("The job", best.cost_usd, best.cost_usd_range, usd)
    else:
        month = best.usd_per_hour and best.usd_per_hour * HOURS_PER_MONTH
        ends = best.usd_per_hour_range and scaled(HOURS_PER_MONTH, best.usd_per_hour_range)
        yield ranged("A month, always on", month, ends, usd)
    if cost := getattr(best, unit.usd_key):
        yield ranged(unit.words, cost, getattr(best, f"{unit.usd_key}_range"), usd)
    if best.ttft_ms:
        yield ranged(f"First token, for {at}", best.ttft_ms, best.ttft_ms_range, ms)
    if best.tpot_ms:
        yield ranged("Each next token", best.tpot_ms, best.tpot_ms_range, ms)
    capacity = best.capacity_requests_per_s, best.capacity_requests_per_s_range
    yield ranged(f"Capacity, {unit.requests}/s", *capacity, digits)


def _serving_lines(plan: ServingPlan, best: FleetOption) -> Iterator[str]:
    line = f"{digits(best.requests_per_s)} {unit_of(plan).requests}/s"
    span = best.requests_per_s_range
    if best.output_tokens_per_s and best.output_tokens_per_s_range:
        line += f", {count(best.output_tokens_per_s)} tokens/s out"
        span = best.output_tokens_per_s_range
    elif plan.kind == "encoder":
        line += f", {count(best.input_tokens_per_s)} tokens/s in"
        span = best.input_tokens_per_s_range
    line += f" ({count(span[0])} to {count(span[1])})" if span[0] != span[1] else ""
    if best.tokens_per_s_per_user:
        line += f", {digits(best.tokens_per_s_per_user)} for each user"
    if best.load and not best.overloaded:
        line += f" · {best.load:.0%} of capacity"
    yield line
    if best.share_meeting_targets is not None:
        yield f"{best.share_meeting_targets:.1%} of requests meet every target"


def _cost_lines(plan: ServingPlan, best: FleetOption) -> Iterator[str]:
    quote = next(each.quote for each in plan.costings if each.chip.key == best.chip)
    unit = unit_of(plan)
    energy = getattr(best, unit.joules_key)
    spent = f" · {joules(energy)} J/{unit.one}" if energy else ""
    if quote is None:
        yield f"No price is known{spent}"
        return
    if best.cost_usd:
        yield f"{usd(best.cost_usd)} for the job{usd_span(best.cost_usd_range_at_quoted_price)}"
    quoted = getattr(best, f"{unit.usd_key}_range_at_quoted_price")
    line = f"{usd(getattr(best, unit.usd_key))} for {unit.words}{usd_span(quoted)}"
    yield (
        line
        + (f", or {usd(best.usd_per_million_total_tokens)} for 1M in all" if unit.writes else "")
        + spent
    )
    low, high = map(usd, getattr(best, f"{unit.usd_key}_range"))
    if (low, high) != tuple(map(usd, quoted)):
        owned = quote.terms == "owned"
        what = "what hardware costs and draws" if owned else "the cheapest to the dearest provider"
        yield f"Allowing for {what}, it is {low} to {high}."
    yield quote_line(quote)


def _site_line(best: FleetOption) -> str:
    site, grid = best.footprint, best.footprint.site.grid
    parts = (
        f"{spanned(site.peak_mw or 0, None, *power_unit(site.peak_mw or 0))} at the rated peak",
        f"racks: {racks_line(site)}" if site.racks else "",
        f"{joules(best.co2e_kg_per_million_tokens)} kg CO2e for 1M tokens, at "
        f"{grid.g_co2e_per_kwh:g} g/kWh ({grid.region or grid.method})",
    )
    return " · ".join(filter(None, parts))


def _step_line(best: FleetOption) -> str:
    total_ms = sum(best.step_parts_ms.values())
    parts = ", ".join(
        f"{name} {part_ms / total_ms:.0%}"
        for name, part_ms in best.step_parts_ms.items()
        if part_ms >= _SMALLEST_SHOWN * total_ms
    )
    batch = f" at a batch of {best.mean_batch:,.0f}" if best.mean_batch >= 0.5 else ""
    return f"{ms(total_ms)}{batch}: {parts}"


def _cache_line(best: FleetOption) -> str:
    tokens, ranks = best.replica.cache_tokens, best.replica.layout["attention_dp"]
    line = (
        f"{tokens:,} tokens {'a replica' if ranks == 1 else 'on each attention rank'}"
        if tokens
        else f"states of {plural(best.requests_at_once, 'user')}"
    )
    if best.cache_peak is not None:
        line += f", {best.cache_peak:.0%} at the peak"
        line += f" · {plural(best.preemptions or 0, 'preemption')}"
        line += f" in {best.simulated_requests:,} requests"
    if best.transfer_ms:
        line += f" · {ms(best.transfer_ms)} to move a prompt's between the pools"
    return line


def _fit_figures(fit: ReplicaFit) -> Iterator[KeyFigure]:
    usable = f"of {fit.usable_gib:,.1f} usable"
    yield KeyFigure("Weights on a chip", f"{fit.memory_gib['weights']:,.1f} GiB", usable)
    if fit.cache_tokens:
        yield KeyFigure("Cache, as the engine logs it", f"{fit.cache_tokens:,}", "tokens")
    if fit.idle_ttft_ms:
        yield ranged("First token, alone", fit.idle_ttft_ms, fit.idle_ttft_ms_range, ms)
    if fit.idle_tpot_ms:
        yield ranged("Each later token, alone", fit.idle_tpot_ms, fit.idle_tpot_ms_range, ms)


def _charts(plan: ServingPlan) -> Iterator[Chart]:
    if not plan.options:
        yield memory_chart(plan.fitted, list(map(name_of, plan.fitted)))
        if plan.fits and len(plan.replica.users_at_context) > 1:
            yield users_chart(plan.replica)
        return
    best = plan.options[0]
    yield from latency_charts(plan, best)
    yield from option_charts(plan)
    if plan.day:
        yield day_chart(plan.day, best.chips)
    if len(plan.frontier) > 1:
        yield frontier_chart(plan.frontier, best.chip)
    if plan.hosting:
        yield from hosting_charts(plan.hosting)
    yield step_chart(best)
    if best.prefill:
        yield memory_chart([best.replica, best.prefill], ["the decode pool", "the prefill pool"])
    else:
        yield memory_chart([o.replica for o in plan.options], list(map(name_of, plan.options)))


def _fleet_cells(plan: ServingPlan, o: FleetOption) -> Cells:
    at, unit = f"p{plan.targets.percentile:g}", unit_of(plan)
    cells: Cells = {
        "Chip": o.chip,
        "Chips": o.chips,
        "Replicas": o.replica.replicas,
        "Layout": degrees(o.replica.layout),
        "Verdict": o.verdict,
    }
    if o.prefill:
        cells["Prefill replicas"] = o.prefill.replicas
        cells["Prefill layout"] = degrees(o.prefill.layout)
    if o.hours:
        cells |= with_range("Time", "h", o.hours, o.hours_range)
        cells |= with_range("Job's cost", "USD", o.cost_usd, o.cost_usd_range)
    else:
        cells |= with_range(f"TTFT {at}", "ms", o.ttft_ms, o.ttft_ms_range)
        cells |= with_range(f"TPOT {at}", "ms", o.tpot_ms, o.tpot_ms_range)
    costs = getattr(o, unit.usd_key), getattr(o, f"{unit.usd_key}_range")
    return cells | {
        "Cost an hour (USD)": o.usd_per_hour,
        **with_range(f"Cost of {unit.words}", "USD", *costs),
        f"Energy (J/{unit.one})": getattr(o, unit.joules_key),
        "Carbon of 1M tokens (kg CO2e)": o.co2e_kg_per_million_tokens,
        "Racks": o.footprint.racks,
        "Served (requests/s)": o.requests_per_s,
        "Capacity (requests/s)": o.capacity_requests_per_s,
        "Load (%)": percent(o.load),
    }


def _fit_cells(fit: ReplicaFit) -> Cells:
    return {
        "Chip": fit.chip,
        "Chips": fit.chips,
        "Replicas": fit.replicas,
        "Layout": degrees(fit.layout),
        "Fits": fit.fits,
        "Cache (tokens)": fit.cache_tokens,
        "Longest context (tokens)": fit.max_context,
        **{f"{part.capitalize()} (GiB)": size for part, size in fit.memory_gib.items()},
        "Usable (GiB)": fit.usable_gib,
        "TTFT alone (ms)": fit.idle_ttft_ms,
        "TPOT alone (ms)": fit.idle_tpot_ms,
    }


def _sources(plan: ServingPlan) -> Iterator[Citation]:
    yield from price_citations(costing.quote for costing in plan.costings)
    if plan.hosting and plan.hosting.api:
        offer = plan.hosting.api.offer
        about = f"{offer.provider}, {offer.date or 'undated'}"
        yield Citation(f"{offer.model}, the API's price ({about})", offer.source_url)
    yield from list(chip_figures(each.chip for each in plan.options or plan.fitted))
    yield from list(measured_runs("serving"))
