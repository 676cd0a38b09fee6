"""A whole run, for the person who signs for it."""

from collections.abc import Iterator

from podwright.campaign.result import Campaign, Holding, Phase, Sizing
from podwright.economics.bill import Bill
from podwright.report.campaign.charts import time_and_cost
from podwright.report.campaign.shared import (
    LOSSES,
    PART_COLOURS,
    PART_NAMES,
    deadline_and_budget,
    limit_lines,
    offering,
    run_cells,
    run_sources,
    sizes_table,
)
from podwright.report.charts.plots import Bar, bars, largest
from podwright.report.charts.style import BLUE, GREY, MUTED, plain
from podwright.report.costing import (
    bound_in_words,
    carbon_line,
    chip_options,
    draw_lines,
    energy_line,
    owning_line,
    power_unit,
    quote_line,
    racks_line,
    spanned,
    usd,
    ways_table,
)
from podwright.report.document import (
    Block,
    Cells,
    Chart,
    Code,
    Document,
    KeyFigure,
    Listing,
    Row,
    listing,
    ranged,
    table_of,
    under,
)
from podwright.report.text import (
    chips_in_words,
    count,
    digits,
    figure,
    printable,
    run_time,
    run_time_span,
    seconds,
    time_unit,
)
from podwright.report.training.parts import time_chart
from podwright.report.training.plan import layout_flags, of_a_port

_SIZES_AROUND = 4  # times the chosen chips, on either side


def document(c: Campaign) -> Document:
    longest = max(c.phases, key=lambda phase: phase.mean_days)
    chip = next(holding.chip for holding in c.holdings if holding.cluster == c.cluster)
    on, limits = chips_in_words(c.chips, chip), dict(limit_lines(c))
    cost = f" and costs {usd(c.cost_usd)}" if c.cost_usd else ""
    bound = bound_in_words(c.holdings[0].bill.terms, c.bound_usd)
    where = f" on {on}" if len(c.holdings) == 1 else f" on {len(c.holdings)} clusters"
    clusters = " and ".join(dict.fromkeys(phase.cluster for phase in c.phases))
    in_phases = f" in the longest of {len(c.phases)} phases" if c.phases[1:] else ""
    details: list[Block] = []
    if c.sizing:
        details.append(sizes_table(c.sizing, 2, f"Some of the {len(c.sizing.sizes)} sizes tried"))
    if len(c.phases) > 1:
        details.append(_phases(c))
    details.append([*_more_rows(c), *_step_rows(c), *_failure_rows(c)])
    details += (list(_holding_rows(holding, c)) for holding in c.holdings)
    if len(c.holdings) == 1 and len(c.holdings[0].bill.ways) > 1:
        details.append(ways_table(c.holdings[0].bill, "Ways to pay for these hours"))
    return Document(
        title=f"Training {c.model} on {on}",
        question=f"{run_in_words(c)} on {clusters}; {longest.inputs} a step{in_phases}",
        answer=f"The run takes {run_time(c.days)}{for_a_port(c)}{where}{cost}{bound}.",
        tone="bad" if c.misses_a_limit else "plain",
        how_sure=[*_how_sure(c), *(line for line, met in limits.items() if met)],
        figures=lambda: _key_figures(c),
        summary=[*([chip_options(c.options)] if c.options[1:] else []), list(_summary(c, longest))],
        warnings=[*(line for line, met in limits.items() if not met), *c.warnings],
        next_step="`podwright plan` with the same job saves a layout to launch."
        if longest.plan
        else "",
        details=details,
        draw=lambda: _charts(c),
        table=lambda: table_of("The run in figures", _rows(c)),
        notes=c.notes,
        sources=lambda: run_sources([c]),
    )


def _how_sure(c: Campaign) -> Iterator[str]:
    """The doubt about the hours stands apart from that about the price, which a quote ends."""
    bills, quoted = [holding.bill for holding in c.holdings], c.cost_usd_range_at_quoted_price
    days = f"The 80% range is {run_time_span(c.days, (c.days_range[0], c.days_p90))}"
    if not (quoted and c.cost_usd_range):
        reasons = dict.fromkeys(filter(None, (bill.missing for bill in bills)))
        yield f"{days}. The cost is not known. {' '.join(reasons)}"
        return
    price = "the quoted prices"
    if len(bills) == 1 and (quote := bills[0].quote):
        price = f"{usd(quote.usd_per_chip_hour)} a chip-hour"
    yield f"{days}, and {usd(quoted[0])} to {usd(quoted[1])} at {price}."
    low, high = map(usd, c.cost_usd_range)
    if (low, high) != tuple(map(usd, quoted)):
        owned = bills[0].terms == "owned"
        what = "what hardware costs and draws" if owned else "the cheapest to the dearest provider"
        yield f"Allowing for {what}, it is {low} to {high}."
    yield from dict.fromkeys(note for bill in bills for note in bill.notes)


def _summary(c: Campaign, longest: Phase) -> Iterator[Row]:
    if sizing := c.sizing:
        yield (
            "Size",
            f"It is the {sizing.goal} of {len(sizing.sizes)} sizes tried that keeps to the limits.",
        )
    if longest.plan:
        of = f" The longest phase, {longest.name}, runs" if len(c.phases) > 1 else ""
        how = f"{of} with {longest.plan.stack} in {longest.plan.precision}:".strip()
        yield from under("Layout", [how[0].upper() + how[1:], Code(layout_flags(longest.plan))])
    yield from under("Price", (quote_line(h.bill.quote) for h in c.holdings if h.bill.quote))
    lost = f"Failures and checkpoints take {1 - c.goodput:.1%} of the time"
    yield (
        "Risk",
        f"{lost}, with about {stops(c.interruptions)} stops."
        if c.interruptions >= 1
        else f"{lost}.",
    )
    if c.peak_mw is None or c.energy_mwh is None:
        reasons = dict.fromkeys(filter(None, (holding.footprint.missing for holding in c.holdings)))
        yield "Power", f"It is not known. {' '.join(reasons)}"
    else:
        peak = spanned(c.peak_mw, c.peak_mw_range, *power_unit(c.peak_mw))
        yield (
            "Power",
            f"{peak} at the rated peak, and {energy_line(c.energy_mwh, c.energy_mwh_range)} "
            f"in all.",
        )
    ends = (str(day or "after 9999") for day in (c.finish, c.finish_p90))
    yield (
        "Finish",
        "Begun on {}, it ends about {}, and by {} nine times in ten.".format(c.start, *ends),
    )


def _more_rows(c: Campaign) -> Iterator[Row]:
    yield "Work", f"{c.flops:.2e} FLOPs, and {count(c.chip_hours)} chip-hours"
    high, unlucky = (run_time(days, c.days) for days in (c.days_p90, c.days_p90_failures_only))
    if high != unlucky:
        yield "Doubt", f"The 90th percentile is {high}; failures alone would make it {unlucky}."
    if c.sizing and c.sizing.chips_at_median != c.sizing.chips:
        yield (
            "Median",
            f"Going by the median (--percentile 50): {c.sizing.chips_at_median:,} chips.",
        )
    if c.co2e_tonnes is not None:
        yield "Carbon", carbon_line(c.co2e_tonnes, c.co2e_tonnes_range)


def _key_figures(c: Campaign) -> Iterator[KeyFigure]:
    power = power_unit(c.peak_mw or 1)
    yield KeyFigure("Time", run_time(c.days), run_time_span(c.days, c.days_range))
    yield ranged("Cost", c.cost_usd, c.cost_usd_range, usd)
    yield ranged("Rated peak", c.peak_mw, c.peak_mw_range, lambda mw: spanned(mw, None, *power))
    yield ranged("Energy", c.energy_mwh, c.energy_mwh_range, lambda n: energy_line(n, None))
    yield ranged("Carbon", c.co2e_tonnes, c.co2e_tonnes_range, lambda n: carbon_line(n, None))
    yield ranged("Time spent computing", c.goodput, c.goodput_range, "{:.1%}".format)


def _time(value_s: float) -> str:
    if value_s < 120:
        return seconds(value_s)
    unit, size_s = ("min", 60) if value_s < 7200 else ("h", 3600)
    unit, size_s = ("days", 86_400) if value_s >= 2 * 86_400 else (unit, size_s)
    return f"{digits(value_s / size_s)} {unit}"


def for_a_port(c: Campaign) -> str:
    return max(of_a_port(phase.plan) for phase in c.phases)


def run_in_words(c: Campaign) -> str:
    images = f" in {count(c.images)} {c.images_name}" if c.images else ""
    return f"{c.model} ({count(c.parameters)} parameters), {count(c.tokens)} tokens{images}"


def _phases(c: Campaign) -> Listing:
    unit, scale = time_unit(c.days)
    table = listing(
        "phase", "on", "tokens", "length", "batch", "step", "MFU", "goodput", unit, left=2
    )
    for phase in c.phases:
        table.add_row(
            printable(phase.name),
            printable(phase.cluster),
            count(phase.tokens),
            f"{phase.seq_len:,}",
            f"{phase.batch:,}",
            seconds(phase.step_time_s),
            f"{phase.mfu:.1%}",
            f"{phase.goodput:.1%}",
            figure(phase.mean_days * scale),
        )
    return table


def _step_rows(c: Campaign) -> Iterator[Row]:
    if len(c.phases) > 1:
        yield from under("Layouts", (f"{phase.name}: {_layout(phase)}" for phase in c.phases))
        return
    (phase,) = c.phases
    low, high = map(seconds, phase.step_time_s_range)
    step = seconds(phase.step_time_s) + (f" ({low} to {high})" if low != high else "")
    tokens = f"{phase.inputs} tokens"
    yield "Steps", f"{phase.steps:,} of {tokens}, each {step} · {phase.mfu:.1%} MFU"
    if phase.plan is None:
        yield "", _layout(phase)


def _layout(phase: Phase) -> str:
    if phase.plan is None:
        return "the step's time is your own"
    return f"{phase.plan.stack}, {phase.plan.precision}: {layout_flags(phase.plan)}"


def _failure_rows(c: Campaign) -> Iterator[Row]:
    unit, scale = time_unit(c.days)
    low, high = (f"{share:.1%}" for share in c.goodput_range)
    span = f" ({low} to {high})" if low != high else ""
    yield (
        "Goodput",
        f"The chips compute {c.goodput:.1%}{span} of the time, or "
        f"{run_time(c.compute_days, c.days)}.",
    )
    losses = [(name, c.mean_days[part] * scale) for part, name in LOSSES.items()]
    if listed := ", ".join(f"{name} {lost:,.2f}" for name, lost in losses if lost >= 0.005):
        yield "", f"The rest, in {unit}: {listed}."
    phase = max(c.phases, key=lambda phase: phase.mean_days)
    if phase.hours_between_stops:
        between = _time(phase.hours_between_stops * 3600)
        low_stops, high_stops = map(stops, c.interruptions_range)
        span = f" ({low_stops} to {high_stops})" if low_stops != high_stops else ""
        yield (
            "Stops",
            f"{stops(c.interruptions)}{span}, one every {between}; "
            f"{_time(phase.detection_s)} to detect and {_time(phase.restart_s)} to restart",
        )
        causes = sorted(c.interruptions_by_cause.items(), key=lambda cause: -cause[1])
        if c.interruptions >= 1:
            yield (
                "",
                "By cause: "
                + ", ".join(f"{name.replace('_', ' ')} {stops(n)}" for name, n in causes if n),
            )
    lag = f", durable {_time(phase.checkpoint_lag_s)} later" if phase.checkpoint_lag_s > 0 else ""
    yield (
        "Saves",
        f"{digits(c.checkpoint_gib)} GiB every {_time(phase.checkpoint_interval_s)} "
        f"({phase.checkpoint_interval_steps:,} steps), {c.checkpoint}: a pause of "
        f"{_time(phase.checkpoint_pause_s)}{lag}",
    )


def stops(number: float) -> str:
    return figure(number) if number >= 100 else f"{number:.2g}" if number >= 0.01 else "under 0.01"


def _holding_rows(holding: Holding, c: Campaign) -> Iterator[Row]:
    bill, spares, site = holding.bill, holding.spares, holding.footprint
    if len(c.holdings) > 1:
        yield "Cluster", f"{holding.cluster}: {usd(bill.cost_usd)}"
    payer = f"{spares.billed_chips:,} chips are billed for spares"
    payer = payer if spares.billed_chips else "none is billed (--spares)"
    units = f"{spares.needed:,} × {spares.unit_chips}-chip {spares.unit}"
    yield "Spares", f"{units}, enough {spares.confidence * 100:g}% of the time; {payer}"
    if bill.utilization is not None:
        yield "Owning", owning_line(bill)
    if site.missing is None:
        grid = site.site.grid
        yield from under("Draw", draw_lines(site))
        if site.racks:
            yield "Racks", racks_line(site)
        yield "Grid", f"{grid.g_co2e_per_kwh:g} gCO2e/kWh: {grid.region or grid.method}"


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
    rest = f"; the largest loss is “{PART_NAMES[worst]}”" if lost[worst] else ""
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
        yield step._replace(title=step.title + (f": {phase.name}" if len(c.phases) > 1 else ""))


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
    takeaway += f", but that binds {usd(best.bound_usd)} in all" if best.bound_usd else ""
    takeaway += "; the price is a survey's, not an offer" if best.basis == "survey" else ""
    return Chart(
        "Ways to pay",
        f"{takeaway}.",
        bars(rows, "Cost of the run (US dollars)"),
        "Blue marks the terms of the answer. Whiskers span the cheapest to the dearest price.",
    )
