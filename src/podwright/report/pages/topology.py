"""A slice's topology, as a page."""

from collections.abc import Iterator

from podwright.api.sources import chip_figures, slice_measurements
from podwright.api.topology import SliceFigures, Topology, links_from_corner
from podwright.report.pages.citations import TPU_V4_PAPER, cited
from podwright.report.pages.columns import Cells, table_of
from podwright.report.pages.page import Chart, KeyFigure, Page
from podwright.report.pages.plots import Series, percents, side_by_side
from podwright.report.pages.style import BLUE, GREY, ORANGE, figure
from podwright.report.pages.torus import torus_figure
from podwright.report.text import digits, seconds
from podwright.report.topology import answer_line, forms_of, notes_on, question_line, takeaway


def topology_page(t: Topology) -> Page:
    linked = t.chips > 1
    measured = ["all_to_all_gb_per_s"] * any(f.measured_all_to_all_gb_per_s for f in forms_of(t))
    measured += ["twist_gain"] * bool(t.twist and t.twist.measured_gain)
    key_figures = [
        KeyFigure("All-reduce", seconds(t.all_reduce_s), f"{t.size_bytes:,} bytes a chip"),
        KeyFigure("All-to-all", seconds(t.all_to_all_s), "of the same bytes"),
        KeyFigure("Bisection", f"{digits(t.bisection_gb_per_s)} GB/s", "one way"),
        KeyFigure("Links in that cut", f"{t.bisection_links:,}", f"across {t.bisection_axis}"),
    ]
    return Page(
        title=f"The slice {t.slice} of {t.chip}",
        question=question_line(t),
        answer=answer_line(t).removesuffix("."),
        answer_range=takeaway(t) * linked,
        key_figures=key_figures * linked,
        draw=lambda: _charts(t) if linked else (),
        table=table_of("The slice in each form", map(_cells, forms_of(t))),
        assumptions=list(notes_on(t)) * linked,
        sources=[
            *cited([*slice_measurements(*measured), *chip_figures([t.chip])]),
            *[TPU_V4_PAPER] * bool(t.twist),
        ],
    )


def _cells(form: SliceFigures) -> Cells:
    measured = form.measured_all_to_all_gb_per_s
    return {
        "Slice": form.slice,
        "Diameter (hops)": form.diameter,
        "Mean distance (hops)": form.mean_hops,
        "Busiest link (pairs)": form.max_link_load,
        "With the best routing (pairs)": form.best_link_load,
        "Bisection (links)": form.bisection_links,
        "Bisection (GB/s)": form.bisection_gb_per_s,
        "All-reduce (s)": form.all_reduce_s,
        "All-to-all (s)": form.all_to_all_s,
        "All-to-all (GB/s a chip)": form.all_to_all_gb_per_s,
        "Measured (GB/s a chip)": measured.value if measured else None,
    }


def _charts(t: Topology) -> Iterator[Chart]:
    remark = "In colour, the links that lead on from the black chip."
    remark += " Dotted ones wrap around." * bool(t.wrapped_axes)
    remark += " y runs into the page, and only three faces are drawn." * (len(t.shape) == 3)
    drawn = torus_figure(t.shape, links_from_corner(t), "chips")
    yield Chart(f"The {t.kind}", _wrapping(t), drawn, remark)

    forms = forms_of(t)
    lines = [
        {
            "x": list(range(1, form.diameter + 1)),
            "y": percents(form.share_by_hops),
            "name": form.slice,
            "type": "bar",
            "marker": {"color": BLUE if form.twisted == t.twisted else GREY},
            "hovertemplate": "%{y:.3~r}% of pairs at %{x} hops",
        }
        for form in forms
    ]
    apart = f"Two chips are {t.mean_hops:.2f} hops apart on average, and {t.diameter} at most."
    if t.twist:
        before, after = forms
        apart = (
            f"The twist takes the mean distance from {before.mean_hops:.2f} to "
            f"{after.mean_hops:.2f} hops, and the longest from {before.diameter} to "
            f"{after.diameter}."
        )
    ticks = {"dtick": 1} if forms[0].diameter <= 12 else {}
    drawn = figure(*lines, x="Distance (hops)", y="Pairs of chips (%)", xaxis=ticks)
    yield Chart("How far apart chips are", apart, drawn)

    if t.twist:
        ours = [form.all_to_all_gb_per_s for form in forms]
        theirs = [m.value if (m := f.measured_all_to_all_gb_per_s) else None for f in forms]
        series = [
            Series(name, rates, colour, [digits(rate) if rate else "" for rate in rates])
            for name, rates, colour in (("predicted", ours, BLUE), ("measured", theirs, ORANGE))
            if any(rates)
        ]
        yield Chart(
            "All-to-all, with and without the twist",
            f"Each chip sends {digits(ours[1])} GB/s with the twist, and {digits(ours[0])} "
            "without.",
            side_by_side([form.slice for form in forms], series, "Sent by a chip (GB/s)", "GB/s"),
        )


def _wrapping(t: Topology) -> str:
    if t.twisted:
        return (
            "A short axis wraps around to the middle of each long one, so its ring crosses the "
            "slice twice before it closes."
        )
    if t.kind == "torus":
        return "Every axis wraps around, so each row of chips is a ring."
    if t.wrapped_axes:
        return f"Only the rows along {' and '.join(t.wrapped_axes)} close into rings."
    return "No axis wraps around, so every row of chips has two loose ends."
