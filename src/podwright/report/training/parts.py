"""A step's time and a chip's memory, part by part."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING

from podwright.base.ranges import Range
from podwright.report.charts.plots import largest, whiskers
from podwright.report.charts.style import GREY, INK, MEMORY_COLOURS, RED, TIME_COLOURS, figure
from podwright.report.document import Chart
from podwright.report.text import seconds
from podwright.report.training.names import PART_NAMES, part_names
from podwright.training.estimate import Estimate

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_SMALLEST_SHOWN = 0.005
_ROW_PX, _FRAME_PX = 28, 88
_WORDS_WIDTH = 0.27  # of the axis, on a phone


def time_chart(estimate: Estimate) -> Chart:
    parts, step_s, names = estimate.time_s, estimate.step_time_s, part_names(estimate)
    top = largest(parts)
    drawn = _waterfall(parts, TIME_COLOURS, "step", estimate.step_time_s_range, seconds, 0, names)
    remark = "The whisker is the 80% range."
    if estimate.overlapped_s >= _SMALLEST_SHOWN * step_s:
        remark += (
            f" Traffic counts for what stays exposed; another {seconds(estimate.overlapped_s)} "
            "of it hides behind compute."
        )
    return Chart(
        "Where a step's time goes",
        f"The largest part, {names.get(top, top)}, takes {parts[top] / step_s:.0%} of the "
        f"{seconds(step_s)}.",
        drawn.update_layout(xaxis_title_text="Seconds"),
        remark,
    )


def memory_chart(estimate: Estimate) -> Chart:
    parts, capacity_gib = estimate.memory_gib, estimate.capacity_gib
    ends, top = estimate.peak_memory_gib_range, largest(parts)
    drawn = _waterfall(parts, MEMORY_COLOURS, "peak", ends, "{:,.1f} GiB".format, capacity_gib)
    drawn.add_shape(
        type="line",
        x0=capacity_gib,
        x1=capacity_gib,
        yref="paper",
        y0=0,
        y1=1,
        line={"color": RED, "dash": "dash", "width": 1.5},
    ).add_annotation(
        text=f"the chip has {capacity_gib:,.1f}",
        x=capacity_gib,
        xanchor="right" if capacity_gib > ends[1] / 2 else "left",
        yref="paper",
        y=1,
        yanchor="bottom",
        showarrow=False,
        font={"color": RED, "size": 12},
    )
    fullest = f"pipeline rank {estimate.fullest_pipeline_rank}, the fullest"
    return Chart(
        "What fills a chip's memory",
        f"The peak is {estimate.peak_memory_gib / capacity_gib:.0%} of the chip, and its largest "
        f"part is {top}, at {parts[top]:,.1f} GiB.",
        drawn.update_layout(xaxis_title_text="GiB", margin_t=22),
        "The whisker is the 80% range."
        + (f" This is {fullest}." if estimate.layout.pp > 1 else ""),
    )


def _waterfall(
    parts: Mapping[str, float],
    colours: Mapping[str, str],
    whole_name: str,
    ends: Range,
    shown: Callable[[float], str],
    least_width: float,
    in_words: Mapping[str, str] = PART_NAMES,
) -> "Figure":
    """Each part starts where the larger one before it ends. The last row holds them all."""
    whole, width = sum(parts.values()), 1.03 * max(ends[1], least_width)
    names = sorted(filter(parts.get, parts), key=lambda name: -parts[name])
    sizes = [parts[name] for name in names]
    starts = [0, *accumulate(sizes[:-1])]
    rows = [row for row, size in enumerate(sizes) if size >= _SMALLEST_SHOWN * whole]
    labels = [in_words.get(name, name) for name in names]
    words = list(map(shown, sizes))
    twice = [*rows, *range(len(names))]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [sizes[row] for row in twice],
        "base": [starts[row] for row in twice],
        "y": [*rows, *[len(rows)] * len(names)],
        "width": 0.68,
        "marker": {"color": [colours.get(names[row], GREY) for row in twice], "line": {"width": 0}},
        "hovertext": [f"{labels[row]}: {words[row]}, {sizes[row] / whole:.0%}" for row in twice],
        "hoverinfo": "text",
    }
    total = {
        "x": [whole],
        "y": [len(rows) + 0.65],
        "mode": "markers",
        "marker": {"color": INK, "size": 7},
        "error_x": whiskers([whole], [ends], INK),
        "hovertext": f"{shown(whole)}, 80% range {shown(ends[0])} to {shown(ends[1])}",
        "hoverinfo": "text",
    }
    notes = [_beside(row, starts[row], sizes[row], width) | {"text": words[row]} for row in rows]
    return figure(
        bars,
        total,
        height=_FRAME_PX + _ROW_PX * (len(rows) + 1),
        barmode="overlay",
        showlegend=False,
        annotations=notes,
        xaxis={"range": [0, width]},
        yaxis={
            "tickvals": [*rows, len(rows)],
            "ticktext": [*labels[: len(rows)], f"<b>{whole_name}</b>"],
            "tickfont": {"color": INK},
            "ticklabelstandoff": 6,
            "range": [len(rows) + 1, -0.5],
            "showgrid": False,
        },
    )


def _beside(row: int, start: float, size: float, width: float) -> dict[str, object]:
    """Words go after their bar, or before it, or else on it."""
    after, before = (room > _WORDS_WIDTH * width for room in (width - start - size, start))
    return {
        "x": start + size * after,
        "y": row,
        "xanchor": "right" if before and not after else "left",
        "xshift": -4 if before and not after else 4,
        "font": {"size": 12, "color": INK},
        "bgcolor": "white",
        "borderpad": 0,
        "showarrow": False,
    }
