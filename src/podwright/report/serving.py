"""A serving answer on the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from podwright.base.words import plural
from podwright.report.costing import (
    bound_in_words,
    power_unit,
    quote_line,
    racks_line,
    spanned,
    usd,
    usd_span,
)
from podwright.report.hosting import hosting_block
from podwright.report.serving_replica import (
    Row,
    duration,
    fit_rows,
    joules,
    layout_line,
    memory_line,
    ms,
    ms_span,
    precision_line,
)
from podwright.report.serving_tables import fits_table, frontier_table, options_table, unit_of
from podwright.report.text import count, digits, labelled, under
from podwright.serving.answer.fleet import FleetOption
from podwright.serving.answer.result import ServingPlan

_SMALLEST_SHOWN = 0.03
_TIGHT = "It is close to the limit, where engines' own overheads decide. Try it before you buy."
_RANGES = "Ranges of speed hold 80% of published runs."
FRONTIER = "What speed costs: full replicas in the steady state, at any TTFT and without headroom"


def serving_report(plan: ServingPlan) -> Group:
    best, fit = next(iter(plan.options), None), plan.replica
    answer = fleet_rows(plan, best) if best else fit_rows(fit, unit_of(plan).requests)
    blocks: list[RenderableType] = [labelled([*question_rows(plan), ("", ""), *answer])]
    if len(plan.options) > 1:
        blocks.append(options_table(plan))
    if len(plan.fitted) > 1:
        blocks.append(fits_table(plan))
    if plan.frontier:
        blocks.append(Group(Text(FRONTIER, style="bold"), frontier_table(plan.frontier)))
    if plan.hosting:
        blocks.append(hosting_block(plan.hosting))
    if rows := [row for name, lines in remarks_on(plan).items() for row in under(name, lines)]:
        blocks.append(labelled(rows))
    return Group(*[part for block in blocks for part in (block, "")][:-1])


def remarks_on(plan: ServingPlan) -> dict[str, list[str]]:
    best, fit = next(iter(plan.options), None), plan.replica
    return {
        "No fleet": [each.message for each in plan.unmet],
        "Left out": [each.message for each in plan.left_out],
        "Beware": [*(best or fit).warnings, *[_TIGHT] * fit.tight],
        "Notes": [*plan.notes, *[_RANGES] * fit.fits],
    }


def question_rows(plan: ServingPlan) -> Iterator[Row]:
    size = f"{count(plan.parameters)} parameters"
    if plan.active_parameters < plan.parameters:
        size += f", {count(plan.active_parameters)} active"
    yield "Model", f"{plan.model}, {size} · {plan.stack} on {', '.join(plan.on)}"
    yield "Formats", precision_line(plan.replica)
    load, targets = plan.traffic, plan.targets
    if load is None:
        return
    lengths = f"{load.input_tokens:,} tokens in"
    if plan.kind == "vision model":
        lengths = f"each an image of {load.input_tokens:,} positions"
    if 0 < load.fixed_tokens < load.input_tokens:
        lengths += f" ({load.fixed_tokens:,} of images)"
    lengths += f" and {load.output_tokens:,} out" * unit_of(plan).writes
    if plan.logged_requests:
        rates = f"{digits(load.requests_per_s or 0)}/s, {digits(plan.peak_requests_per_s or 0)}/s"
        yield "Traffic", f"{plan.logged_requests:,} logged requests at {rates} in the peak"
        yield "", f"{lengths} on average"
    else:
        if load.requests_per_s:
            what = f"{load.requests_per_s:,.7g} requests/s"
        else:
            what = plural(load.users, "user") if load.users else f"{load.requests:,} requests"
        spread = f", ±{load.length_spread * 100:.3g}%" * bool(load.length_spread)
        shared = f"; {load.prefix_tokens:,} of the input are shared" * bool(load.prefix_tokens)
        yield "Traffic", f"{what}, {lengths}{spread}{shared}"
    limits = [("TTFT", targets.ttft_s), ("TPOT", targets.tpot_s)]
    wanted = " and ".join(f"{name} {ms(limit_s * 1e3)}" for name, limit_s in limits if limit_s)
    wanted += f" at p{targets.percentile:g}" * bool(wanted)
    if load.deadline_s:
        wanted = f"done in {duration(load.deadline_s / 3600)}"
    more = f", also with {plan.headroom * 100:g}% more traffic" if plan.headroom else ""
    if wanted or more:
        yield "Targets", f"{wanted or 'to keep up'}{more}"


def fleet_rows(plan: ServingPlan, best: FleetOption) -> Iterator[Row]:
    yield "Answer", _verdict(plan, best)
    if best.fleet.sized:
        slow = best.chips_at_slow_end
        then = f"it takes {plural(slow, 'chip')}" if slow else "this layout misses at any count"
        yield "", f"At the slow end of the range {then}; at the fast end {best.chips_range[0]:,}."
    if best.prefill:
        yield "Prefill", layout_line(best.prefill)
    yield "Decode" if best.prefill else "Layout", layout_line(best.replica)
    for name, value_ms, span, at in (
        ("TTFT", best.ttft_ms, best.ttft_ms_range, best.ttft_percentiles_ms),
        ("TPOT", best.tpot_ms, best.tpot_ms_range, best.tpot_percentiles_ms),
    ):
        if value_ms and at:
            own = f"p{plan.targets.percentile:g}"
            others = "".join(f" · {p} {ms(value)}" for p, value in at.items() if p != own)
            yield name, Text.assemble((f"{own} {ms(value_ms)}", "bold"), ms_span(span), others)
    yield from under("Serves", _serving_lines(plan, best))
    yield from under("Cost", _cost_lines(plan, best))
    if best.footprint.peak_mw:
        yield "Site", _site_line(best)
    yield "Step", _step_line(best)
    if unit_of(plan).writes:
        yield "Cache", _cache_line(best)
    yield "Memory", memory_line(best.replica)


def _verdict(plan: ServingPlan, best: FleetOption) -> Text:
    on = f"{best.chips:,}x{best.chip}"
    if best.overloaded:
        low, high = map(digits, best.capacity_requests_per_s_range)
        most = f"{digits(best.capacity_requests_per_s)} requests/s ({low} to {high})"
        asked = f", and {best.load:,.2f} times that arrive" if best.load else ""
        rest = f": its capacity is {most}{asked}. The queue grows without end, so there is no "
        return Text.assemble(
            (f"{on} is overloaded", "bold red"), rest, f"latency. --on {best.chip} sizes a fleet."
        )
    if best.footprint.rack_problem:
        return Text.assemble(
            (f"{on} does not fit the racks", "bold red"), f": {best.footprint.rack_problem}"
        )
    missed = " and ".join(name if name == "deadline" else name.upper() for name in best.missed)
    words = {
        "meets": "meets the deadline" if best.hours else "meets the targets",
        "misses": f"misses the {missed}" + " target" * (not best.hours) + "s" * (" " in missed),
        "queues": "makes users wait",
        "keeps up": "does the job" if best.hours else "keeps up",
    }[best.verdict]
    rest = ""
    if best.hours and best.hours_range:
        low, high = map(duration, best.hours_range)
        rest = f": {duration(best.hours)} ({low} to {high})"
    elif best.usd_per_hour:
        unit = unit_of(plan)
        rest = f", at {usd(best.usd_per_hour)} an hour, or {usd(getattr(best, unit.usd_key))} for "
        rest += unit.words
    terms = next(each.terms for each in plan.costings if each.chip.key == best.chip)
    rest += bound_in_words(terms, best.bound_usd)
    rest += f". {' '.join(plan.provisos)}" * bool(plan.provisos)
    return Text.assemble((f"{on} {words}", "bold green" if best.serves else "bold yellow"), rest)


def _serving_lines(plan: ServingPlan, best: FleetOption) -> Iterator[str]:
    line = f"{digits(best.requests_per_s)} {unit_of(plan).requests}/s"
    span = best.requests_per_s_range
    if best.output_tokens_per_s and best.output_tokens_per_s_range:
        line += f", {count(best.output_tokens_per_s)} tokens/s out"
        span = best.output_tokens_per_s_range
    elif plan.kind == "encoder":
        line += f", {count(best.input_tokens_per_s)} tokens/s in"
        span = best.input_tokens_per_s_range
    line += f" ({count(span[0])} to {count(span[1])})" * (span[0] != span[1])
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
        line + f", or {usd(best.usd_per_million_total_tokens)} for 1M in all" * unit.writes + spent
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
    batch = f" at a batch of {best.mean_batch:,.0f}" * (best.mean_batch >= 0.5)
    return f"{ms(total_ms)}{batch}: {parts}"


def _cache_line(best: FleetOption) -> str:
    tokens = best.replica.cache_tokens
    line = (
        f"{tokens:,} tokens a replica"
        if tokens
        else f"states of {plural(best.users_at_once, 'user')}"
    )
    if best.cache_peak is not None:
        line += f", {best.cache_peak:.0%} at the peak"
        line += f" · {plural(best.preemptions or 0, 'preemption')}"
        line += f" in {best.simulated_requests:,} requests"
    if best.prefix_hit_share:
        line += f" · {best.prefix_hit_share:.0%} of prompt tokens are prefix hits"
    if best.transfer_ms:
        line += f" · {ms(best.transfer_ms)} to move a prompt's between the pools"
    return line
