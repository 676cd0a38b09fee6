"""A whole run, as a page."""

from collections.abc import Iterator
from dataclasses import replace

from podwright.campaign.result import Campaign, Phase, Sizing
from podwright.economics.bill import Bill
from podwright.report.campaign import (
    answer_rows,
    failure_rows,
    for_a_port,
    holding_rows,
    question_rows,
    step_rows,
    stops,
)
from podwright.report.campaign_parts import figure, limit_lines, time_unit
from podwright.report.costing import (
    bound_in_words,
    carbon_line,
    energy_line,
    power_unit,
    spanned,
    usd,
)
from podwright.report.pages.campaign_basis import (
    PART_COLOURS,
    PART_NAMES,
    deadline_and_budget,
    offering,
    run_cells,
    run_sources,
)
from podwright.report.pages.columns import Cells, table_of
from podwright.report.pages.page import Chart, Page
from podwright.report.pages.plots import Bar, bars, largest
from podwright.report.pages.screen_rows import by_label, details_without, ranged, sentences
from podwright.report.pages.style import BLUE, GREY, MUTED, plain
from podwright.report.pages.time_and_cost import time_and_cost
from podwright.report.pages.training_parts import time_chart

_SIZES_AROUND = 4  # times the chosen chips, on either side


def campaign_page(c: Campaign) -> Page:
    unit, scale = time_unit(c.days)
    low, days, high = (figure(n * scale) for n in (c.days_range[0], c.days, c.days_range[1]))
    costs = " to ".join(map(usd, c.cost_usd_range_at_quoted_price or ()))
    power, per_mw = power_unit(c.peak_mw or 1)
    return Page(
        title=f"Training {c.model} on {c.cluster}",
        question=" · on ".join(line for (line,) in by_label(question_rows(c)).values()),
        answer=f"{days} {unit}{for_a_port(c)}"
        + f" and {usd(c.cost_usd)}" * bool(costs)
        + bound_in_words(c.holdings[0].bill.terms, c.bound_usd),
        answer_range=f"80% range {low} to {high} {unit}"
        + f", and {costs} at the quoted price" * bool(costs),
        key_figures=[
            ranged("Goodput", c.goodput, c.goodput_range, "{:.1%}".format),
            ranged("Stops", c.interruptions, c.interruptions_range, stops),
            ranged(
                "Rated peak",
                c.peak_mw,
                c.peak_mw_range,
                lambda mw: spanned(mw, None, power, per_mw),
            ),
            ranged("Energy", c.energy_mwh, c.energy_mwh_range, lambda n: energy_line(n, None)),
            ranged("Carbon", c.co2e_tonnes, c.co2e_tonnes_range, lambda n: carbon_line(n, None)),
        ],
        details=details_without(
            [*answer_rows(c), *step_rows(c)], "Time", "Energy", *["Power"] * bool(c.peak_mw)
        ),
        warnings=[*(line for line, met in limit_lines(c) if not met), *c.warnings],
        draw=lambda: _charts(c),
        table=table_of("The run in figures", _rows(c)),
        assumptions=[
            *sentences(details_without(failure_rows(c), "Goodput")),
            *(line for holding in c.holdings for line in sentences(holding_rows(holding, c))),
            *c.notes,
        ],
        sources=run_sources([c]),
    )


def _rows(c: Campaign) -> Iterator[Cells]:
    whole = {"Part": "whole run", "Cluster": c.cluster} | run_cells(c) | {"Tokens": c.tokens}
    if len(c.phases) == 1:
        yield whole | _step_cells(c.phases[0])
        return
    yield whole
    for phase in c.phases:
        own: Cells = {"Part": phase.name, "Cluster": phase.cluster, "Tokens": phase.tokens}
        yield own | {"Goodput (%)": 100 * phase.goodput} | _step_cells(phase)


def _step_cells(phase: Phase) -> Cells:
    return {
        "Mean time (days)": phase.mean_days,
        "Steps": phase.steps,
        "Step time (s)": phase.step_time_s,
        "MFU (%)": 100 * phase.mfu,
    }


def _charts(c: Campaign) -> Iterator[Chart]:
    if c.sizing and len(c.sizing.sizes) > 1:
        yield _sizes(c, c.sizing)
    unit, scale = time_unit(c.days)
    lost = {part: days for part, days in c.mean_days.items() if part != "compute"}
    worst = largest(lost)
    rest = f"; the largest loss is “{PART_NAMES[worst]}”" * bool(lost[worst])
    yield Chart(
        "Where the time goes",
        f"The chips compute {c.goodput:.1%} of the time{rest}.",
        bars(
            [
                Bar(PART_NAMES[part], days * scale, figure(days * scale), PART_COLOURS[part])
                for part, days in c.mean_days.items()
                if days
            ],
            f"Mean time ({unit})",
        ),
    )
    if parts := c.cost_usd_by_part:
        yield Chart(
            "Where the dollars go",
            f"Of {usd(c.cost_usd)}, {usd(parts['compute'])} pays for compute that is kept.",
            bars(
                [Bar(PART_NAMES[p], n, usd(n), PART_COLOURS[p]) for p, n in parts.items() if n],
                "Cost (US dollars)",
            ),
        )
    if len(c.holdings) == 1 and len(c.holdings[0].bill.ways) > 1:
        yield _ways(c.holdings[0].bill)
    if c.interruptions >= 1:
        causes = {cause.replace("_", " "): n for cause, n in c.interruptions_by_cause.items() if n}
        ordered = sorted(causes.items(), key=lambda cause: -cause[1])
        yield Chart(
            "What stops the run",
            f"Of about {stops(c.interruptions)} stops, the commonest cause is “{ordered[0][0]}”.",
            bars([Bar(name, n, stops(n)) for name, n in ordered], "Expected stops (count)"),
            "Failures are shared out among their causes as Llama 3's were.",
        )
    phase = max(c.phases, key=lambda phase: phase.mean_days)
    if phase.plan:
        step = time_chart(phase.plan)
        yield replace(step, title=step.title + f": {phase.name}" * (len(c.phases) > 1))


def _sizes(c: Campaign, sizing: Sizing) -> Chart:
    unit, scale = time_unit(c.days)
    least, most = sizing.chips / _SIZES_AROUND, sizing.chips * _SIZES_AROUND
    near = [size for size in sizing.sizes if least <= size.chips <= most]
    takeaway = f"{sizing.chips:,} chips are the {sizing.goal} size tried that keeps to the limits."
    if not (chosen := offering(f"{sizing.chips:,} chips, chosen", c, scale)):
        rows = [
            Bar(
                f"{size.chips:,} chips",
                size.days * scale,
                figure(size.days * scale),
                BLUE if size.chips == sizing.chips else GREY,
                (size.days * scale, size.days_p90 * scale),
            )
            for size in near
        ]
        remark = "Whiskers reach the 90th percentile."
        return Chart("Time by size", takeaway, bars(rows, f"Time ({unit})"), remark)
    kinds = (
        ("other sizes", "circle", [s for s in near if not s.misses and s.chips != sizing.chips]),
        ("miss a limit", "circle-open", [s for s in near if s.misses]),
    )
    others = [
        {
            "x": [size.days * scale for size in sizes],
            "y": [size.cost_usd for size in sizes],
            "name": name,
            "mode": "markers",
            "marker": {"size": 8, "symbol": symbol, "color": MUTED},
            "hovertext": [
                plain(f"{size.cluster}: {figure(size.days * scale)} {unit}, {usd(size.cost_usd)}")
                for size in sizes
            ],
            "hoverinfo": "text",
        }
        for name, symbol, sizes in kinds
        if sizes
    ]
    return Chart(
        "Time against cost",
        takeaway,
        time_and_cost([chosen], unit, *deadline_and_budget(c, scale), behind=others),
        f"Marks are medians, and limits are judged at the {sizing.percentile}th percentile. "
        "The range of cost also spans the providers' prices.",
    )


def _ways(bill: Bill) -> Chart:
    rows = [
        Bar(
            f"{way.terms}, {way.provider}",
            way.cost_usd,
            usd(way.cost_usd),
            BLUE if bill.quote and way.terms == bill.terms else GREY,
            way.cost_usd_range if way.cost_usd_range[0] < way.cost_usd_range[1] else None,
        )
        for way in bill.ways
    ]
    best = min(bill.ways, key=lambda way: way.cost_usd)
    takeaway = f"These hours cost least on {best.terms} terms, {usd(best.cost_usd)}"
    takeaway += f", but that binds {usd(best.bound_usd)} in all" * bool(best.bound_usd)
    takeaway += "; the price is a survey's, not an offer" * (best.basis == "survey")
    return Chart(
        "Ways to pay",
        f"{takeaway}.",
        bars(rows, "Cost of the run (US dollars)"),
        "Blue marks the terms of the answer. Whiskers span the cheapest to the dearest price.",
    )
