"""A serving answer as a page: whether it fits, how given chips fare, or the cheapest fleet."""

from collections.abc import Iterator

from podwright.api.sources import chip_figures, measured_runs
from podwright.report.costing import usd
from podwright.report.hosting import caveat_rows
from podwright.report.pages.citations import cited, price_citations
from podwright.report.pages.columns import Cells, percent, table_of, with_range
from podwright.report.pages.latency import latency_charts
from podwright.report.pages.page import Chart, Citation, KeyFigure, Page
from podwright.report.pages.screen_rows import by_label, details_without, ranged, sentences
from podwright.report.pages.serving_charts import (
    frontier_chart,
    hosting_charts,
    memory_chart,
    name_of,
    option_charts,
    step_chart,
    users_chart,
)
from podwright.report.serving import fleet_rows, question_rows, remarks_on
from podwright.report.serving_replica import degrees, fit_rows, ms
from podwright.report.serving_tables import unit_of
from podwright.report.text import digits
from podwright.serving.answer.fleet import FleetOption
from podwright.serving.answer.replica_fit import ReplicaFit
from podwright.serving.answer.result import ServingPlan


def serving_page(plan: ServingPlan) -> Page:
    best, fit = next(iter(plan.options), None), plan.replica
    rows = list(fleet_rows(plan, best) if best else fit_rows(fit, unit_of(plan).requests))
    verdict, *ends = by_label(rows)["Answer"]
    headline, _, rest = (verdict, "", "") if plan.provisos else verdict.partition(": ")
    asked, remarks = by_label(question_rows(plan)), remarks_on(plan)
    formats, notes = asked.pop("Formats"), remarks.pop("Notes")
    return Page(
        title=f"Serving {plan.model}",
        question=" · ".join(" ".join(lines) for lines in asked.values()),
        answer=headline,
        answer_range=". ".join(filter(None, (rest[:1].upper() + rest[1:], *ends))),
        key_figures=list(_fleet_figures(plan, best) if best else _fit_figures(fit)),
        details=details_without(rows, "Answer", "Step", "Memory", "Users"),
        warnings=[line for lines in remarks.values() for line in lines],
        draw=lambda: _charts(plan),
        table=table_of(
            "The options, best first",
            [_fleet_cells(plan, o) for o in plan.options] or map(_fit_cells, plan.fitted),
        ),
        assumptions=[
            f"Formats: {formats[0]}.",
            *(sentences(caveat_rows(plan.hosting)) if plan.hosting else ()),
            *notes,
        ],
        sources=list(_sources(plan)),
    )


def _fleet_figures(plan: ServingPlan, best: FleetOption) -> Iterator[KeyFigure]:
    at, unit = f"p{plan.targets.percentile:g}", unit_of(plan)
    if best.ttft_ms:
        yield ranged(f"First token, {at}", best.ttft_ms, best.ttft_ms_range, ms)
    if best.tpot_ms:
        yield ranged(f"Each later token, {at}", best.tpot_ms, best.tpot_ms_range, ms)
    yield ranged(
        f"Capacity, {unit.requests}/s",
        best.capacity_requests_per_s,
        best.capacity_requests_per_s_range,
        digits,
    )
    if best.hours:
        yield ranged("The job", best.cost_usd, best.cost_usd_range, usd)
    else:
        yield ranged("An hour", best.usd_per_hour, best.usd_per_hour_range, usd)
    if cost := getattr(best, unit.usd_key):
        yield ranged(unit.words, cost, getattr(best, f"{unit.usd_key}_range"), usd)


def _fit_figures(fit: ReplicaFit) -> Iterator[KeyFigure]:
    usable = f"of {fit.usable_gib:,.1f} usable"
    yield KeyFigure("Weights on a chip", f"{fit.memory_gib['weights']:,.1f} GiB", usable)
    if fit.cache_tokens:
        yield KeyFigure("Cache of a replica", f"{fit.cache_tokens:,}", "tokens")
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
    yield from cited(chip_figures(each.chip for each in plan.options or plan.fitted))
    yield from cited(measured_runs("serving"))
