"""A pipeline's step: what each rank does when."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from podwright.base.ranges import Range
from podwright.report.charts.plots import Trace
from podwright.report.charts.style import BLUE, GREY, SKY, TIME_COLOURS, figure
from podwright.report.document import Chart
from podwright.report.text import seconds
from podwright.report.training.names import PART_NAMES
from podwright.training.estimate import Estimate
from podwright.training.timeline.play import Block
from podwright.training.timeline.step import step_timeline, timeline_notes

_COLOURS = {
    "forward": SKY,
    "backward": BLUE,
    "input gradient": "#2f8fc7",
    "weight gradient": "#003f63",
    "condensed": "#a6d6f3",
} | TIME_COLOURS
_MOST_ON_A_RANK = 200  # passes that a wide screen can tell apart
_MOST_NUMBERED = 80
_MOST_BARS = 6000
_BREAK = {"text": "…", "xref": "paper", "yref": "paper", "x": 0.5, "y": 0.5, "showarrow": False}


class _Bar(NamedTuple):
    rank: int
    start_s: float
    end_s: float
    block: Block


def timeline_chart(estimate: Estimate) -> Chart:
    step, step_s, pp = step_timeline(estimate), estimate.step_time_s, estimate.layout.pp
    passes = [block for block in step.ranks[0] if block.stage is not None]
    room = max(min(_MOST_ON_A_RANK, _MOST_BARS // pp), 4)
    windows, remarks = [(0.0, step_s)], ["White is waiting."]
    if len(passes) > room:
        span_s = min(passes[room // 2].start_s + step_s - passes[-1].end_s, step_s / 2)
        windows = [(0, span_s), (step_s - span_s, step_s)]
        remarks.append(f"These are the first and the last {seconds(span_s)} of the step.")
    numbered = len(passes) <= _MOST_NUMBERED and pp <= 16
    remarks += ["Where there is room, a pass shows its micro-batch."] if numbered else []

    traces: dict[tuple[str, int], Trace] = {}
    for side, window in enumerate(windows):
        for kind, bars in _within(step.ranks, window).items():
            named = {"xaxis": f"x{side + 1}", "showlegend": (kind, 0) not in traces}
            traces[kind, side] = _trace(kind, bars, numbered) | named
    halves, ticks = ([(0, 1)], 7) if len(windows) == 1 else ([(0, 0.47), (0.53, 1)], 3)
    axes: dict[str, Any] = {
        f"xaxis{side + 1}": {"range": window, "domain": half, "showgrid": False, "nticks": ticks}
        | {"ticksuffix": " s", "ticks": "outside", "tickcolor": GREY, "tickangle": 0}
        for side, (window, half) in enumerate(zip(windows, halves, strict=True))
    }
    drawn = figure(
        *(traces[key] for key in sorted(traces, key=lambda key: [*_COLOURS, key[0]].index(key[0]))),
        y="Pipeline rank",
        height=120 + min(36 * pp, 200 + 12 * pp, 640),
        barmode="overlay",
        annotations=[_BREAK] * (len(windows) - 1),
        uniformtext={"minsize": 9, "mode": "hide"},
        yaxis={"range": [pp - 0.5, -0.5], "dtick": -(-pp // 16), "showgrid": False},
        yaxis_ticklabelstandoff=6,
        **axes,
    )
    if all(kind != "condensed" for kind, _ in traces):
        step = replace(step, condensed=0)  # it lies between the windows, and needs no note
    bubble_s = estimate.time_s["pipeline_bubble"]
    return Chart(
        "The pipeline through one step",
        f"With the {estimate.layout.schedule} schedule, rank {step.slowest_rank} is the busiest, "
        f"and still waits {seconds(bubble_s)}: {bubble_s / step_s:.0%} of the step.",
        drawn,
        " ".join([*remarks, *timeline_notes(estimate, step)]),
    )


def _within(ranks: Sequence[Sequence[Block]], window: Range) -> dict[str, list[_Bar]]:
    found = defaultdict(list)
    for rank, blocks in enumerate(ranks):
        for block in blocks:
            for kind, start_s, end_s in _pieces(block):
                if start_s < window[1] and end_s > window[0]:
                    found[kind].append(_Bar(rank, start_s, end_s, block))
    return found


def _pieces(block: Block) -> Iterator[tuple[str, float, float]]:
    """A pass is one piece, and the update has one for each of its parts."""
    if block.kind == "update":
        start_s = block.start_s
        for part, part_s in block.parts.items():
            yield part, start_s, (start_s := start_s + part_s)
    elif block.kind != "wait":
        yield block.kind, block.start_s, block.end_s


def _trace(kind: str, bars: Sequence[_Bar], numbered: bool) -> Trace:
    name, is_pass = PART_NAMES.get(kind, kind), bars[0].block.stage is not None
    which = " of micro-batch %{customdata[1]}, stage %{customdata[2]}" if is_pass else ""
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "legendgroup": name,
        "base": [bar.start_s for bar in bars],
        "x": [bar.end_s - bar.start_s for bar in bars],
        "y": [bar.rank for bar in bars],
        "width": 0.84,
        "marker": {
            "color": _COLOURS.get(kind, GREY),
            "line": {"color": "white", "width": 0.6 * numbered},
        },
        "customdata": [
            (seconds(bar.end_s - bar.start_s), bar.block.micro_batch, bar.block.stage)
            for bar in bars
        ],
        "hovertemplate": f"{name}{which}<br>%{{customdata[0]}} on rank %{{y}}<extra></extra>",
        "text": [bar.block.micro_batch for bar in bars] if numbered and is_pass else None,
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
    }
