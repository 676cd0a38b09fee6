"""A whole run, for the person who signs for it."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from podwright.campaign.result import Campaign, Holding, Phase
from podwright.report.campaign_parts import (
    Row,
    figure,
    limit_lines,
    rows,
    sizes_table,
    spaced,
    time_unit,
)
from podwright.report.costing import (
    bound_in_words,
    carbon_line,
    draw_lines,
    energy_line,
    legend,
    owning_line,
    power_unit,
    quote_line,
    racks_line,
    spanned,
    usd,
    ways_table,
)
from podwright.report.text import count, digits, listing, printable, seconds, under
from podwright.report.training import of_a_port

LOSSES = {
    "saving": "saves",
    "lost_work": "lost work",
    "detection": "detection",
    "restarts": "restarts",
    "waiting": "waiting for chips",
}


def campaign_report(campaign: Campaign) -> Group:
    blocks: list[RenderableType] = [
        rows([*question_rows(campaign), ("", ""), *answer_rows(campaign)])
    ]
    if campaign.sizing:
        blocks.append(sizes_table(campaign.sizing, 2))
    if len(campaign.phases) > 1:
        blocks.append(_phases(campaign))
    blocks.append(rows([*step_rows(campaign), *failure_rows(campaign)]))
    for holding in campaign.holdings:
        blocks.append(rows(list(holding_rows(holding, campaign))))
    if len(campaign.holdings) == 1 and len(campaign.holdings[0].bill.ways) > 1:
        bill = campaign.holdings[0].bill
        blocks.append(Group(ways_table(bill), *legend(bill)))
    blocks.append(rows([*under("Beware", campaign.warnings), *under("Notes", campaign.notes)]))
    return spaced(blocks)


def _time(value_s: float) -> str:
    if value_s < 120:
        return seconds(value_s)
    unit, size_s = ("min", 60) if value_s < 7200 else ("h", 3600)
    unit, size_s = ("days", 86_400) if value_s >= 2 * 86_400 else (unit, size_s)
    return f"{digits(value_s / size_s)} {unit}"


def for_a_port(c: Campaign) -> str:
    return max(of_a_port(phase.plan) for phase in c.phases)


def run_in_words(c: Campaign) -> str:
    images = f" in {count(c.images)} images" if c.images else ""
    return f"{c.model}, {count(c.parameters)} parameters · {count(c.tokens)} tokens{images}"


def question_rows(c: Campaign) -> Iterator[Row]:
    yield "Run", f"{run_in_words(c)} · {c.flops:.2e} FLOPs"
    on = " and ".join(dict.fromkeys(phase.cluster for phase in c.phases))
    if sizing := c.sizing:
        on += f": the {sizing.goal} of {len(sizing.sizes)} sizes tried that keeps to the limits"
    yield "On", on


def answer_rows(c: Campaign) -> Iterator[Row]:
    unit, scale = time_unit(c.days)
    low, days, high, unlucky = (
        figure(value * scale)
        for value in (c.days_range[0], c.days, c.days_p90, c.days_p90_failures_only)
    )
    yield (
        "Time",
        Text.assemble((f"{days} {unit}{for_a_port(c)}", "bold"), f" (80% range {low} to {high})"),
    )
    yield from _cost(c)
    if c.peak_mw is None or c.energy_mwh is None or c.co2e_tonnes is None:
        reasons = dict.fromkeys(filter(None, (holding.footprint.missing for holding in c.holdings)))
        yield "Power", f"missing. {' '.join(reasons)}"
    else:
        carbon = carbon_line(c.co2e_tonnes, c.co2e_tonnes_range)
        peak = spanned(c.peak_mw, c.peak_mw_range, *power_unit(c.peak_mw))
        yield "Power", Text.assemble((peak, "bold"), " at the rated peak")
        yield "Energy", f"{energy_line(c.energy_mwh, c.energy_mwh_range)} · {carbon}"
    ends = (str(day or "after 9999") for day in (c.finish, c.finish_p90))
    yield "Finish", "from {}: {} at the median, and by {} nine times in ten".format(c.start, *ends)
    if high != unlucky:
        yield "", f"The 90th percentile is {high} {unit}; failures alone would make it {unlucky}."
    for index, (line, met) in enumerate(limit_lines(c)):
        yield "" if index else "Limits", Text(printable(line), style="" if met else "bold red")
    if c.sizing and c.sizing.chips_at_median != c.sizing.chips:
        yield "", f"Going by the median (--percentile 50): {c.sizing.chips_at_median:,} chips."


def _cost(c: Campaign) -> Iterator[Row]:
    """The doubt about the hours stands apart from that about the price, which a quote ends."""
    bills, quoted = [holding.bill for holding in c.holdings], c.cost_usd_range_at_quoted_price
    if not (quoted and c.cost_usd_range):
        reasons = dict.fromkeys(filter(None, (bill.missing for bill in bills)))
        yield "Cost", f"missing. {' '.join(reasons)}"
        return
    rest = f" (80% range {usd(quoted[0])} to {usd(quoted[1])}) for {count(c.chip_hours)} chip-hours"
    if len(bills) == 1 and (quote := bills[0].quote):
        rest += f" at {usd(quote.usd_per_chip_hour)}, {quote.terms}"
    bound = bound_in_words(bills[0].terms, c.bound_usd)
    yield "Cost", Text.assemble((usd(c.cost_usd), "bold"), rest, (bound, "bold"))
    low, high = map(usd, c.cost_usd_range)
    if (low, high) != tuple(map(usd, quoted)):
        owned = bills[0].terms == "owned"
        what = "what hardware costs and draws" if owned else "the cheapest to the dearest provider"
        yield "", f"Allowing for {what}, it is {low} to {high}."
    yield from under("", dict.fromkeys(note for bill in bills for note in bill.notes))


def _phases(c: Campaign) -> Table:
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


def step_rows(c: Campaign) -> Iterator[Row]:
    if len(c.phases) > 1:
        yield from under("Layouts", (f"{phase.name}: {_layout(phase)}" for phase in c.phases))
        return
    (phase,) = c.phases
    low, high = map(seconds, phase.step_time_s_range)
    step = seconds(phase.step_time_s) + f" ({low} to {high})" * (low != high)
    tokens = f"{phase.inputs} tokens"
    yield "Steps", f"{phase.steps:,} of {tokens}, each {step} · {phase.mfu:.1%} MFU"
    yield "", _layout(phase)


def _layout(phase: Phase) -> str:
    if phase.plan is None:
        return "the step's time is your own"
    placed = [f"--axis-order {phase.plan.axis_order}"] if phase.plan.axis_order else []
    flags = " ".join([*phase.plan.layout.flags(), *placed])
    return f"{phase.plan.stack}, {phase.plan.precision}: {flags}"


def failure_rows(c: Campaign) -> Iterator[Row]:
    unit, scale = time_unit(c.days)
    low, high = (f"{share:.1%}" for share in c.goodput_range)
    span = f" ({low} to {high})" * (low != high)
    yield "Goodput", f"{c.goodput:.1%}{span}: {figure(c.compute_days * scale)} {unit} of compute"
    losses = [(name, c.mean_days[part] * scale) for part, name in LOSSES.items()]
    if listed := ", ".join(f"{name} {lost:,.2f}" for name, lost in losses if lost >= 0.005):
        yield "", f"and in {unit}: {listed}"
    phase = max(c.phases, key=lambda phase: phase.mean_days)
    if phase.hours_between_stops:
        between = _time(phase.hours_between_stops * 3600)
        low_stops, high_stops = map(stops, c.interruptions_range)
        span = f" ({low_stops} to {high_stops})" * (low_stops != high_stops)
        yield (
            "Stops",
            f"{stops(c.interruptions)}{span}, one every {between}; "
            f"{_time(phase.detection_s)} to detect and {_time(phase.restart_s)} to restart",
        )
        causes = sorted(c.interruptions_by_cause.items(), key=lambda cause: -cause[1])
        if c.interruptions >= 1:
            yield "", ", ".join(f"{name.replace('_', ' ')} {stops(n)}" for name, n in causes if n)
    lag = f", durable {_time(phase.checkpoint_lag_s)} later" * (phase.checkpoint_lag_s > 0)
    yield (
        "Saves",
        f"{digits(c.checkpoint_gib)} GiB every {_time(phase.checkpoint_interval_s)} "
        f"({phase.checkpoint_interval_steps:,} steps), {c.checkpoint}: a pause of "
        f"{_time(phase.checkpoint_pause_s)}{lag}",
    )


def stops(number: float) -> str:
    return figure(number) if number >= 100 else f"{number:.2g}" if number >= 0.01 else "under 0.01"


def holding_rows(holding: Holding, c: Campaign) -> Iterator[Row]:
    bill, spares, site = holding.bill, holding.spares, holding.footprint
    if len(c.holdings) > 1:
        yield "Cluster", f"{holding.cluster}: {usd(bill.cost_usd)}"
    payer = f"{spares.billed_chips:,} chips are billed for spares"
    payer = payer if spares.billed_chips else "none is billed (--spares)"
    units = f"{spares.needed:,} × {spares.unit_chips}-chip {spares.unit}"
    yield "Spares", f"{units}, enough {spares.confidence * 100:g}% of the time; {payer}"
    if bill.quote:
        yield "Price", quote_line(bill.quote)
    if bill.utilization is not None:
        yield "Owning", owning_line(bill)
    if site.missing is None:
        grid = site.site.grid
        yield from under("Draw", draw_lines(site))
        if site.racks:
            yield "Racks", racks_line(site)
        yield "Grid", f"{grid.g_co2e_per_kwh:g} gCO2e/kWh: {grid.region or grid.method}"
