"""A pod's cubes and circuits, as a page."""

import math
from collections.abc import Iterator
from itertools import cycle, pairwise

from podwright.api.sources import slice_measurements
from podwright.api.wiring import WiredSlice, Wiring
from podwright.base.words import plural
from podwright.report.pages.citations import TPU_V4_PAPER, cited
from podwright.report.pages.page import Cell, Chart, Page, Table
from podwright.report.pages.plots import Series, Trace, percents, side_by_side
from podwright.report.pages.screen_rows import by_label, details
from podwright.report.pages.style import BLUE, FAINT, GREEN, INK, ORANGE, PINK, RED, SKY, figure
from podwright.report.pages.torus import torus_figure
from podwright.report.text import under
from podwright.report.wiring import notes_on, summary_rows, swap_lines

_MOST_WIRED = 8  # cubes; of more, all circuits would be a tangle
_MOST_LABELLED = 16
_MOST_SHAPES_NAMED = 4
_ROW_PX = 26
_HEADERS = ("Switch", "Axis", "Position i", "Position j", "From cube (+ face)", "To cube (− face)")


def wiring_page(wiring: Wiring) -> Page:
    said = by_label(summary_rows(wiring))
    answer, takeaway = said["Answer"]
    swaps = (line for swap in wiring.swaps for line in swap_lines(swap))
    measured = ("all_to_all_gb_per_s", "dead_switch_gb_per_s") * any(
        each.source for each in wiring.dead_switch
    )
    rows: list[list[Cell]] = [
        [switch.switch, switch.axis, *switch.position, *circuit]
        for switch in wiring.switches
        for circuit in switch.circuits
    ]
    return Page(
        title=f"Wiring {plural(len(wiring.slices), 'slice')} in a pod of {wiring.chip}",
        question=said["Pod"][0],
        answer=answer.removesuffix("."),
        answer_range=takeaway,
        details=details([*under("Slices", said["Slices"]), *under("Swaps", swaps)]),
        draw=lambda: _charts(wiring),
        table=Table("Every circuit", _HEADERS, rows),
        assumptions=list(notes_on(wiring)),
        sources=[TPU_V4_PAPER, *cited(slice_measurements(*measured))],
    )


def _charts(wiring: Wiring) -> Iterator[Chart]:
    if tori := [each for each in wiring.slices if each.corner is None]:
        yield _circuits(wiring, max(tori, key=lambda each: each.chips))
    yield _cubes(wiring)
    if dead := wiring.dead_switch:
        kept = (
            ("even split", [each.kept_even_split for each in dead], SKY),
            ("balanced", [each.kept_balanced for each in dead], BLUE),
            ("measured", [each.kept_measured for each in dead], ORANGE),
        )
        series = [
            Series(name, percents(shares), colour, [f"{s:.1%}" if s else "" for s in shares])
            for name, shares, colour in kept
            if any(shares)
        ]
        worst = min(dead, key=lambda each: each.kept_balanced)
        yield Chart(
            "With one switch dead",
            f"{worst.slice} keeps {worst.kept_even_split:.1%} of its all-to-all rate with traffic "
            f"split evenly, and {worst.kept_balanced:.1%} if it avoids the busy links.",
            side_by_side([each.slice for each in dead], series, "All-to-all rate kept (%)", "%"),
        )


def _circuits(wiring: Wiring, wired: WiredSlice) -> Chart:
    place = {cube: number for number, cube in enumerate(wired.cubes)}
    whole, labelled = len(place) <= _MOST_WIRED, len(place) <= _MOST_LABELLED
    shown = place.keys() if whole else {wired.cubes[0]}
    links = {
        pattern.axis: [
            (place[plus], place[minus])
            for ring in pattern.rings
            if not shown.isdisjoint(ring)
            for plus, minus in pairwise(ring)
        ]
        for pattern in wiring.patterns
    }
    shape = tuple(side // wiring.cube_side for side in wired.shape)
    what = f"{'twisted ' * wired.twisted}torus of {plural(len(place), 'cube')}"
    remark = "A box is a cube, with its number."
    remark = remark if labelled else f"A dot is a cube, and the black one is {wired.cubes[0]}."
    remark += f" Only the rings through cube {wired.cubes[0]} are in colour." * (not whole)
    return Chart(
        f"The circuits of {wired.slice}",
        f"The switches close a {what}: each line in colour stands for {wiring.cube_side**2} "
        "circuits, one in each switch of its axis.",
        torus_figure(shape, links, "cubes", list(map(str, wired.cubes)) * labelled),
        f"{remark} Dotted lines wrap around, and y runs into the page.",
    )


def _cubes(wiring: Wiring) -> Chart:
    groups: dict[str, list[int]] = {}
    named = len({each.slice for each in wiring.slices}) <= _MOST_SHAPES_NAMED
    for each in wiring.slices:
        name = "meshes" if each.corner is not None else each.slice if named else "tori"
        groups[name] = sorted({*groups.get(name, ()), *each.cubes})
    colours = dict(zip(groups, cycle((BLUE, GREEN, ORANGE, PINK)), strict=False))
    groups |= {
        "out of service": list(wiring.failed_cubes),
        "swapped out": [swap.cube for swap in wiring.swaps],
        "spare": list(wiring.spare_cubes),
    }
    colours |= {"out of service": RED, "swapped out": INK, "spare": FAINT}
    columns = 8 if wiring.pod_cubes <= 64 else 10
    rows = math.ceil(wiring.pod_cubes / columns)

    def tiles(name: str, cubes: list[int]) -> Trace:
        return {
            "type": "bar",
            "x": [cube % columns for cube in cubes],
            "base": [cube // columns for cube in cubes],
            "y": [0.88] * len(cubes),
            "width": 0.94,
            "text": list(map(str, cubes)),
            "name": name,
            "marker": {"color": colours[name]},
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
            "textfont": {"color": INK if name == "spare" else "white", "size": 12},
            "hovertemplate": "cube %{text}",
        }

    drawn = figure(
        *(tiles(name, cubes) for name, cubes in groups.items() if cubes),
        height=_ROW_PX * rows + 70,
        xaxis={"visible": False, "range": [-0.5, columns - 0.5]},
        yaxis={"visible": False, "range": [rows, 0]},
        barmode="overlay",
        showlegend=True,
    )
    return Chart(
        "The pod's cubes",
        f"Of {wiring.pod_cubes} cubes: {wiring.cubes_used} in slices, "
        f"{len(wiring.failed_cubes) + len(wiring.swaps)} out of service or swapped out, and "
        f"{len(wiring.spare_cubes)} spare.",
        drawn,
        "A tile is a cube, with its number. The switches can join any of them.",
    )
