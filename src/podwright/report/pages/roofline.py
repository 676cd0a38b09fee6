"""A roofline, as a page."""

from collections.abc import Iterator, Sequence
from itertools import cycle

from podwright.api.roofline import Roofline
from podwright.api.sources import chip_figures, measured_runs
from podwright.report.pages.citations import cited
from podwright.report.pages.columns import Cells, percent, table_of
from podwright.report.pages.page import Chart, KeyFigure, Page
from podwright.report.pages.plots import Bar, Trace, bars, log_axis
from podwright.report.pages.screen_rows import by_label, details, details_without
from podwright.report.pages.style import BLUE, GREY, ORANGE, PALETTE, figure, plain
from podwright.report.roofline import answer_rows, small_print
from podwright.report.roofline_tables import amount
from podwright.report.roofline_tables import percent as in_percent
from podwright.report.text import digits
from podwright.studies.roofline.costs import ChipCost, OperationCost

_BOUND_COLOURS = {"compute": BLUE, "memory": ORANGE, "launch": GREY}
_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))


def roofline_page(answer: Roofline) -> Page:
    said, basis = by_label(answer_rows(answer)), by_label(small_print(answer))
    headline, *more = said["Answer"]
    measured = any(trust.level != "untested" for trust in answer.trust.values())
    return Page(
        title=f"The roofline of {answer.subject}",
        question=answer.understood,
        answer=headline.removesuffix("."),
        answer_range=" ".join(more),
        key_figures=[
            KeyFigure(
                f"{cost.chip}, {cost.precision}",
                amount(cost.time_s, "s"),
                f"{in_percent(cost.peak_share)} of the peak; {amount(cost.ideal_s, 's')} ideally",
            )
            for cost in answer.chips
            if cost.time_s
        ],
        details=[
            *details_without(answer_rows(answer), "Answer", "Memory"),
            *details_without(details(small_print(answer)), "Energy", "Notes"),
        ],
        warnings=said.get("Memory", ()),
        draw=lambda: _charts(answer),
        table=table_of(
            "Each operation on each chip, with all its repeats",
            (_cells(cost, op) for cost in answer.chips for op in cost.operations),
        ),
        assumptions=[f"Energy: {basis['Energy'][0]}", *answer.notes],
        sources=[*cited(chip_figures(answer.trust)), *cited(measured_runs("kernels")) * measured],
    )


def _cells(cost: ChipCost, op: OperationCost) -> Cells:
    return {
        "Chip": cost.chip,
        "Operation": op.name,
        "Repeats": op.repeats,
        "Work (FLOP)": op.flops,
        "Moved (bytes)": op.bytes,
        "Intensity (FLOP/B)": op.flops_per_byte,
        "Time (s)": op.time_s,
        "Ideal time (s)": op.ideal_s,
        "Bound by": op.bound,
        "Padding (%)": percent(op.padding_share),
        "Energy (J)": op.energy_j,
    }


def _charts(answer: Roofline) -> Iterator[Chart]:
    if answer.fastest is None:
        return
    best, timed = answer.on(answer.fastest), [cost for cost in answer.chips if cost.time_s]
    if best.flops:
        yield _roofline(best, timed)
    if len(timed) > 1:
        slowest = max(answer.leads, key=lambda lead: lead.speedup)
        times = [(c.chip, c.time_s or 0, _BOUND_COLOURS[c.bound or "launch"]) for c in timed]
        yield _times(
            "Time by chip",
            f"{best.chip} is {digits(slowest.speedup)}× as fast as the slowest, {slowest.over}.",
            times,
        )
    if len(best.operations) > 1:
        ordered = sorted(best.operations, key=lambda op: -(op.time_s or 0))
        yield _times(
            f"Time by operation on {best.chip}",
            f"The longest is {ordered[0].name}, at {amount(ordered[0].time_s, 's')} of "
            f"{amount(best.time_s, 's')}.",
            [(op.name, op.time_s or 0, _BOUND_COLOURS[op.bound or "launch"]) for op in ordered],
        )


def _times(title: str, takeaway: str, times: Sequence[tuple[str, float, str]]) -> Chart:
    longest_s = max(time_s for _, time_s, _ in times)
    unit, size_s = next((each for each in _TIME_UNITS if longest_s >= each[1]), _TIME_UNITS[-1])
    rows = [Bar(name, t / size_s, amount(t, "s"), colour) for name, t, colour in times]
    remark = "Blue is bound by compute, orange by memory, and grey by launching kernels."
    return Chart(title, takeaway, bars(rows, f"Time ({unit})"), remark)


def _roofline(best: ChipCost, costs: Sequence[ChipCost]) -> Chart:
    intensities = [op.flops_per_byte for cost in costs for op in cost.operations if op.flops]
    ridges = [cost.ridge_flops_per_byte or 1 for cost in costs]
    left, right = min(*intensities, *(r / 10 for r in ridges)) / 1.5, max(intensities + ridges) * 3
    traces = [
        trace
        for cost, colour in zip(costs, cycle(PALETTE[:-1]), strict=False)
        for trace in _roof_and_points(cost, colour, left, right)
    ]
    return Chart(
        "The roofline",
        f"On {best.chip}, the whole does {digits(best.flops_per_byte)} FLOP/B against a ridge of "
        f"{digits(best.ridge_flops_per_byte or 0)}, and reaches {in_percent(best.peak_share)} of "
        "the peak.",
        figure(
            *traces,
            x="Arithmetic intensity (FLOP/B)",
            y="Rate reached (FLOP/s)",
            height=440,
            xaxis=log_axis((left, right)),
            yaxis=log_axis(
                (rate for trace in traces for rate in trace["y"]),
                lambda rate: amount(rate, "").replace(".00", "").replace(".0", ""),
            ),
            showlegend=True,
        ),
        "A line is the most that a chip can do: its bandwidth sets the slope, and its peak the "
        "roof. A dot is an operation, larger for more of the time. One that only moves bytes has "
        "no dot.",
    )


def _roof_and_points(cost: ChipCost, colour: str, left: float, right: float) -> Iterator[Trace]:
    peak, ridge = cost.peak_flops_per_s, cost.ridge_flops_per_byte or 1
    shared = {"name": plain(cost.chip), "legendgroup": plain(cost.chip)}
    yield shared | {
        "x": [left, ridge, right],
        "y": [peak * left / ridge, peak, peak],
        "mode": "lines",
        "line": {"color": colour},
        "hovertemplate": "%{y:.3s}FLOP/s at %{x:,.3~r} FLOP/B",
    }
    ops = [op for op in cost.operations if op.flops_per_s]
    yield shared | {
        "x": [op.flops_per_byte for op in ops],
        "y": [op.flops_per_s for op in ops],
        "mode": "markers",
        "marker": {
            "color": colour,
            "size": [7 + 15 * ((op.time_s or 0) / (cost.time_s or 1)) ** 0.5 for op in ops],
            "line": {"color": "white", "width": 1},
        },
        "hovertext": [
            plain(f"{op.name}: {amount(op.flops_per_s, 'FLOP/s')}, {amount(op.time_s, 's')}")
            for op in ops
        ],
        "hoverinfo": "text",
        "showlegend": False,
    }
