"""A recommender's step, as a page."""

from collections.abc import Iterator

from podwright.api.recommender import RecommenderEstimate
from podwright.api.sources import measured_runs
from podwright.report.pages.citations import cited
from podwright.report.pages.columns import table_of
from podwright.report.pages.page import Chart, KeyFigure, Page
from podwright.report.pages.plots import Bar, Series, bars, guide, largest, stacks
from podwright.report.pages.screen_rows import details_without
from podwright.report.pages.style import BLUE, GREEN, GREY, INK, MUTED, ORANGE, PINK, RED, SKY
from podwright.report.recommender import PARTS, PLACES, answer_rows, question_rows
from podwright.report.text import count, seconds

_TIME_COLOURS = dict(zip(PARTS, (GREEN, ORANGE, RED, PINK, MUTED, BLUE, SKY), strict=True))
_MEMORY = {
    "tables": ("tables and their state", GREEN),
    "dense": ("dense layers", BLUE),
    "runtime": ("runtime", GREY),
}


def recommender_page(e: RecommenderEstimate) -> Page:
    low, high = map(seconds, e.step_time_s_range)
    memory = [("a chip", e.peak_memory_gib, e.capacity_gib)]
    if e.host_memory_gib is not None and e.host_capacity_gib:
        memory.append(("a host", e.host_memory_gib, e.host_capacity_gib))
    return Page(
        title=f"Training {e.model} on {e.cluster}",
        question=" · ".join(line for _, line in question_rows(e)),
        answer=f"{seconds(e.step_time_s)} a step",
        answer_range=f"Range {low} to {high}",
        key_figures=[
            KeyFigure("Samples a second", count(e.samples_per_s)),
            KeyFigure("Sparse side", seconds(e.sparse_s)),
            KeyFigure("Dense side", seconds(e.dense_s)),
            *(
                KeyFigure(f"Memory of {owner}", f"{used:,.1f} GiB", f"of {room:,.1f}")
                for owner, used, room in memory
            ),
        ],
        details=details_without(answer_rows(e), "Answer"),
        warnings=[e.evidence],
        draw=lambda: _charts(e),
        table=table_of(
            "How each embedding table is sharded",
            (
                {
                    "Table": number,
                    "Rows": table.rows,
                    "Width": table.width,
                    "Lookups a sample": table.lookups,
                    "Sharding": table.way,
                    "Shards": table.shards,
                    "First owner": table.first_owner,
                }
                for number, table in enumerate(e.tables)
            ),
        ),
        assumptions=e.notes,
        sources=cited(measured_runs("recommender")),
    )


def _charts(e: RecommenderEstimate) -> Iterator[Chart]:
    sides = ("sparse", "dense")
    parts = [
        Series(name, [e.time_s[key] * 1e3 * (side == own) for side in sides], _TIME_COLOURS[key])
        for key, (own, name) in PARTS.items()
    ]
    step = guide([e.step_time_s * 1e3] * 2, [-0.5, 1.5], "the step", INK)
    most = largest(e.time_s)
    yield Chart(
        "Where a step's time goes",
        f"The largest part, at {seconds(e.time_s[most])}, is the {PARTS[most][0]} side's "
        f"{PARTS[most][1]}.",
        stacks(sides, parts, "Time in a step (ms)", "ms").add_trace(step),
    )

    parts = [Series(name, [e.memory_gib[key]], colour) for key, (name, colour) in _MEMORY.items()]
    room = guide([e.capacity_gib] * 2, [-0.5, 0.5], "capacity", RED)
    held = f", of which the tables take {e.memory_gib['tables']:,.1f}"
    yield Chart(
        "What fills a chip's memory",
        f"The fullest chip holds {e.peak_memory_gib:,.1f} of {e.capacity_gib:,.1f} GiB"
        f"{held if e.host_memory_gib is None else '; the tables are in the hosts'}.",
        stacks(["fullest chip"], parts, "Memory (GiB)", "GiB")
        .add_trace(room)
        .update_xaxes(range=[0, 1.03 * e.capacity_gib]),
    )

    rows = [
        Bar(
            PLACES[each.embeddings],
            (each.step_time_s or 0) * 1e3,
            seconds(each.step_time_s) if each.step_time_s else "does not fit",
            BLUE if each.embeddings == e.embeddings else GREY,
        )
        for each in e.placements
    ]
    if len(rows) > 1:
        best = min((row for row in rows if row.value), key=lambda row: row.value)
        yield Chart(
            "Where the tables could live",
            f"A step is fastest with the tables {best.name}: {best.words}.",
            bars(rows, "Time of a step (ms)"),
            "Blue marks the answer. --embeddings chooses another place.",
        )
