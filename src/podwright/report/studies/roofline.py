"""A roofline: who wins and why, then the operations, tiles and fusions."""

from collections.abc import Iterator, Sequence
from itertools import cycle

from podwright.base.notes import Note
from podwright.report.charts.plots import Bar, Trace, bars, log_axis
from podwright.report.charts.style import BLUE, GREY, ORANGE, PALETTE, figure, plain
from podwright.report.document import (
    Cells,
    Chart,
    Document,
    KeyFigure,
    percent,
    table_of,
    under,
)
from podwright.report.sources import chip_figures, measured_runs
from podwright.report.studies.roofline_tables import (
    amount,
    chips_table,
    fusion_tables,
    in_percent,
    operation_tables,
    tiling_tables,
)
from podwright.report.text import (
    digits,
)
from podwright.studies.roofline.costs import ChipCost, OperationCost
from podwright.studies.roofline.leads import Lead
from podwright.studies.roofline.roofline import Roofline
from podwright.studies.roofline.trust import KernelTrust

_NOTABLE_PADDING = 0.2
_BINDS = {"compute": "Compute binds", "memory": "Memory binds", "launch": "Kernel launches bind"}
_TRUST = {
    "related": "no timings of its own in this precision; efficiencies come from related ones.",
    "untested": "no timings of a like chip; with the GPUs' mean efficiencies, times are rough.",
}
_BOUND_COLOURS = {"compute": BLUE, "memory": ORANGE, "launch": GREY}
_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))


def document(answer: Roofline) -> Document:
    costs, best = answer.chips, answer.on(answer.fastest) if answer.fastest else None
    verb = "is fastest, at" if answer.leads else "takes"
    if ways := [f"{chip}: {way}." for chip, way in answer.irregular.items()]:
        verb = "has the lowest bound, at" if answer.leads else "takes at least"
    explain = _why_in_graph if answer.kind == "graph" else _why
    why = [explain(lead, best, answer.on(lead.over)) for lead in answer.leads] if best else []
    untimed = [
        f"{cost.chip} needs at least {amount(cost.ideal_s, 's')} for the arithmetic."
        for cost in costs
        if cost.time_s is None and cost.ideal_s
    ]
    measured = any(trust.level != "untested" for trust in answer.trust.values())
    return Document(
        title=f"The roofline of {answer.subject}",
        question=f"{answer.subject}: {answer.understood}",
        answer=f"{best.chip} {verb} {amount(best.time_s, 's')}."
        if best
        else "No time can be given without a memory bandwidth.",
        how_sure=[*([_standing(best)] if best else []), *untimed],
        figures=lambda: (
            KeyFigure(
                f"{cost.chip}, {cost.precision}",
                amount(cost.time_s, "s"),
                f"{in_percent(cost.peak_share)} of the peak; {amount(cost.ideal_s, 's')} ideally",
            )
            for cost in costs
            if cost.time_s
        ),
        summary=[
            [*under("Why", why), *under("How", ways), *under("Layout", _layouts(answer))],
            chips_table(costs),
        ],
        warnings=[*_too_large(costs), *_trust_lines(answer, "untested")],
        details=[
            *operation_tables(costs),
            *tiling_tables(costs),
            *fusion_tables(costs),
            [
                ("Energy", " ".join(_energy(answer))),
                *under("Trust", _trust_lines(answer, "measured", "related")),
            ],
        ],
        draw=lambda: _charts(answer),
        table=lambda: table_of(
            "Each operation on each chip, with all its repeats",
            (_cells(cost, op) for cost in costs for op in cost.operations),
        ),
        notes=[
            *(
                [
                    Note.of(
                        "method",
                        "These are kernels timed alone; a real run adds the host and throttling.",
                    )
                ]
                if best
                else []
            ),
            *answer.notes,
        ],
        sources=lambda: [
            *chip_figures(answer.trust),
            *(measured_runs("kernels") if measured else ()),
        ],
    )


def _too_large(costs: Sequence[ChipCost]) -> Iterator[str]:
    if short := [cost for cost in costs if cost.fits is False]:
        needs = " or ".join(
            f"{cost.chip} ({digits(cost.needed_gib)} of {digits(cost.memory_gib or 0)} GiB)"
            for cost in short
        )
        yield f"It does not fit {needs}. The times are as if it did."


def _trust_lines(answer: Roofline, *levels: str) -> list[str]:
    by_words: dict[str, list[str]] = {}
    for cost in answer.chips:
        if cost.time_s and answer.trust[cost.chip].level in levels:
            by_words.setdefault(_trust(answer.trust[cost.chip]), []).append(cost.chip)
    return [f"{', '.join(chips)}: {words}" for words, chips in by_words.items()]


def _standing(cost: ChipCost) -> str:
    assert cost.bound
    assert cost.ridge_flops_per_byte
    share = cost.bound_shares[cost.bound]
    line = f"{_BINDS[cost.bound]} {'it' if share == 1 else f'{in_percent(share)} of that'}"
    if cost.bound == "compute" and (cost.padding_share or 0) >= _NOTABLE_PADDING:
        line += f", and {in_percent(cost.padding_share)} of the arithmetic is padding"
    elif cost.bound == "compute" and cost.flops_per_byte < cost.ridge_flops_per_byte:
        line += f", at {in_percent(cost.peak_share)} of the peak"
    return (
        f"{line}. It does {digits(cost.flops_per_byte)} FLOP/B, against a ridge of "
        f"{digits(cost.ridge_flops_per_byte)}."
    )


def _why(lead: Lead, best: ChipCost, other: ChipCost) -> str:
    if lead.bound == "compute":
        reason = (
            f"{digits(lead.peak_ratio)}× the peak rate, of which it reaches "
            f"{in_percent(best.peak_share)} against {in_percent(other.peak_share)}"
        )
        if (other.padding_share or 0) >= _NOTABLE_PADDING:
            reason += f"; {other.chip} loses {in_percent(other.padding_share)} to padding"
    elif lead.bound == "memory":
        reason = (
            f"{digits(lead.bandwidth_ratio)}× the bandwidth, of which it reaches "
            f"{in_percent(best.bandwidth_share)} against {in_percent(other.bandwidth_share)}"
        )
        if lead.bytes_ratio != 1:
            reason += f", with {digits(lead.bytes_ratio)}× the bytes"
    else:
        reason = "at this size, launching the kernels takes longer than their work"
    return f"{digits(lead.speedup)}× over {lead.over}: {reason}."


def _why_in_graph(lead: Lead, best: ChipCost, other: ChipCost) -> str:
    """Handling rows counts as compute, though the matrix units have no part in it."""
    if (
        lead.bound != "compute"
        or max(other.operations, key=lambda op: op.time_s or 0).kind == "matmul"
    ):
        return _why(lead, best, other)
    return (
        f"{digits(lead.speedup)}× over {lead.over}, which handles rows too slowly to use more than "
        f"{in_percent(other.bandwidth_share)} of its bandwidth."
    )


def _layouts(answer: Roofline) -> Iterator[str]:
    copied = [layout for layout in answer.layouts if layout.verdict == "copy"]
    for layout in copied:
        yield f"In {layout.step}, {layout.indices} needs a copy: {layout.reason}."
    costs = [f"{amount(cost.copy_s, 's')} on {cost.chip}" for cost in answer.chips if cost.copy_s]
    if copied and costs:
        yield f"Copies take {', '.join(costs)}, unless a compiler fuses them away."
    if answer.layouts and not copied:
        yield "No copy is needed: every tensor reshapes to matrices as it lies."
    if flipped := [layout.indices for layout in answer.layouts if layout.verdict == "transposed"]:
        yield f"The matmul takes {' and '.join(flipped)} transposed, which is free."


def _trust(trust: KernelTrust) -> str:
    if trust.level != "measured":
        return _TRUST[trust.level]
    errors = " and ".join(
        f"{error:.1%} on {trust.timings[table]:,} {table}"
        for table, error in trust.median_error.items()
    )
    return f"median error {errors} timings (fitted)."


def _energy(answer: Roofline) -> Iterator[str]:
    yield "The chip's rated power × time, without its host."
    for cost in answer.chips:
        if cost.power_basis == "measured":
            yield f"{cost.chip} has no rating; its measured mean stands in, which favours it."
    if unknown := [cost.chip for cost in answer.chips if cost.power_basis is None]:
        yield f"No power is known for {', '.join(unknown)}; a chip file can give tdp_w."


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
