"""A pod's goodput, as a page."""

from collections.abc import Iterator

from podwright.api.goodput import Goodput
from podwright.report.goodput import NOTES, summary_rows
from podwright.report.pages.citations import TPU_V4_PAPER
from podwright.report.pages.page import Chart, KeyFigure, Page, Table
from podwright.report.pages.plots import guide, percents
from podwright.report.pages.screen_rows import by_label
from podwright.report.pages.style import BLUE, INK, ORANGE, figure

_HEADERS = ("Slice (chips)", "Goodput with optical switches (%)", "Goodput, static (%)")


def goodput_page(g: Goodput) -> Page:
    said = by_label(summary_rows(g))
    answer, takeaway = said["Goodput"]
    return Page(
        title=f"Goodput of a pod of {g.chip}",
        question=said["Pod"][0],
        answer=answer,
        answer_range=takeaway,
        key_figures=[
            KeyFigure("With optical switches", f"{g.with_ocs:.1%}", "any healthy cubes"),
            KeyFigure("Static", f"{g.static:.1%}", "fixed blocks"),
            KeyFigure("At best", f"{g.ceiling:.1%}", "with every host up"),
            KeyFigure("A cube is whole", f"{g.cube_availability:.1%}", "of the time"),
        ],
        details=[("Check", said["Check"][0])],
        draw=lambda: _charts(g),
        table=Table(
            "Goodput by slice size",
            _HEADERS,
            [(size.slice_chips, *percents((size.with_ocs, size.static))) for size in g.curve],
        ),
        assumptions=["Hosts fail independently.", *g.notes, *NOTES],
        sources=[TPU_V4_PAPER],
    )


def _charts(g: Goodput) -> Iterator[Chart]:
    chips = [size.slice_chips for size in g.curve]
    lines = [
        {
            "x": chips,
            "y": percents(shares),
            "name": name,
            "mode": "lines+markers",
            "line": {"color": colour},
            "marker": {"size": 8},
            "cliponaxis": False,
            "hovertemplate": "%{y:.1f}% in slices of %{x:,}",
        }
        for name, shares, colour in (
            ("with optical switches", [size.with_ocs for size in g.curve], BLUE),
            ("static", [size.static for size in g.curve], ORANGE),
        )
    ]
    widest = max(g.curve, key=lambda size: size.with_ocs - size.static)
    with_ocs, static = f"{widest.with_ocs:.1%}", f"{widest.static:.1%}"
    takeaway = (
        f"Of these sizes, switches gain most at {widest.slice_chips:,} chips: {with_ocs} against "
        f"{static}."
    )
    doublings = [2**power for power in range(chips[0].bit_length() - 1, chips[-1].bit_length())]
    ticks = doublings[:: 1 + len(doublings) // 6]
    yield Chart(
        "Goodput by slice size",
        takeaway if with_ocs != static else "At this availability, switches gain at no size.",
        figure(
            *lines,
            guide([g.slice_chips] * 2, [0, 100], "your slice", INK, "dot"),
            x="Slice (chips)",
            y="Goodput (% of the pod)",
            height=380,
            xaxis={"type": "log", "tickvals": ticks, "tickformat": ",d"},
            yaxis={"range": [0, 102]},
        ),
        "Only the marks are computed. Between them, goodput jumps as whole slices fit or do not.",
    )
