"""One look for every chart: its colours, its frame, and users' text within it."""

import html
from typing import TYPE_CHECKING, Any

from podwright.report.text import printable

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
SKY, RED, YELLOW = "#56b4e9", "#d55e00", "#f0e442"
INK, MUTED, GREY, FAINT = "#1c2530", "#5b6673", "#a9b1bb", "#e6e9ed"
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED, MUTED, YELLOW)
BAND = "rgba(0, 114, 178, 0.14)"  # a range around a blue line

# Compute is blue, traffic is warm, the update is green, and waiting is grey.
TIME_COLOURS = {
    "matmuls": BLUE,
    "attention": SKY,
    "elementwise": "#a6d6f3",
    "recompute": "#003f63",
    "tensor_parallel": ORANGE,
    "context_parallel": "#b8a800",
    "expert_parallel": PINK,
    "data_parallel": RED,
    "pipeline_transfers": "#8a4b12",
    "offload": "#7d3c68",
    "optimizer": GREEN,
    "pipeline_bubble": GREY,
    "launches": MUTED,
    "overhead": "#808a96",
    "stragglers": "#c9ced5",
    "padding": "#d9c9a3",
    "uneven_ranks": "#a89f91",
    **dict.fromkeys(("reference", "teacher", "encoders"), "#5b4b9e"),
}
MEMORY_COLOURS = {
    "weights": BLUE,
    "gradients": SKY,
    "optimizer": GREEN,
    "activations": ORANGE,
    "logits": PINK,
    "buffers": MUTED,
    "allocator": GREY,
    "runtime": "#c9ced5",
    **dict.fromkeys(("reference", "teacher", "encoders"), "#5b4b9e"),
}

FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, sans-serif'
# For `Plotly.newPlot`.
CONFIG = {"displayModeBar": False, "responsive": True, "showTips": False}
_AXIS = {
    "automargin": True,
    "gridcolor": FAINT,
    "linecolor": GREY,
    "zeroline": False,
    "tickfont": {"color": MUTED, "size": 12},
    "title": {"font": {"color": MUTED, "size": 12}, "standoff": 8},
}
_TEMPLATE = {
    "layout": {
        "colorway": PALETTE,
        "font": {"family": FONT, "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 8, "r": 16, "t": 12, "b": 8},
        "xaxis": _AXIS,
        "yaxis": _AXIS | {"ticklabelstandoff": 4},
        # Above the plot, where it wraps on a phone and takes none of the width.
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "hoverlabel": {"bgcolor": "white", "bordercolor": GREY, "font": {"color": INK}},
        "hovermode": "closest",
        "dragmode": False,  # a finger on a chart scrolls the page
    }
}


def figure(*traces: Any, x: str = "", y: str = "", height: int = 340, **layout: Any) -> "Figure":
    """Traces, as objects or dicts, in the reports' frame. `x` and `y` title the axes."""
    from plotly.graph_objects import Figure

    titles = {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}}}
    drawn = Figure(list(traces), {"template": _TEMPLATE, "height": height, **titles})
    return drawn.update_layout(**layout)


def plain(text: str) -> str:
    """Users' text for a label or a hover, where Plotly would act on tags and on %{fields}."""
    return html.escape(printable(text), quote=False).replace("%{", "&#37;{")
