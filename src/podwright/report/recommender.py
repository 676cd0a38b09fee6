"""A recommender's step on one terminal screen."""

from collections.abc import Iterator

from rich.console import Group
from rich.table import Table
from rich.text import Text

from podwright.api.recommender import RecommenderEstimate
from podwright.report.text import bar, count, digits, labelled, listing, seconds, under

PLACES = {
    "sparsecore": "on SparseCores",
    "gpu": "in GPU memory",
    "tensorcore": "on the tensor cores",
    "host": "in host memory",
}
_BAR_CELLS = 24
PARTS = {
    "lookups": ("sparse", "lookups and updates"),
    "all_to_all": ("sparse", "all-to-alls"),
    "table_all_reduce": ("sparse", "replicas' all-reduce"),
    "host_link": ("sparse", "host link"),
    "overhead": ("sparse", "fixed overhead"),
    "dense_layers": ("dense", "layers and optimizer"),
    "dense_all_reduce": ("dense", "all-reduce, not hidden"),
}


def recommender_report(estimate: RecommenderEstimate) -> Group:
    remarks = [("Beware", estimate.evidence), *under("Notes", estimate.notes)]
    return Group(
        labelled([*question_rows(estimate), ("", ""), *answer_rows(estimate)]),
        *("", _parts(estimate), "", _sharding(estimate), "", _placements(estimate), ""),
        labelled(remarks),
    )


def question_rows(e: RecommenderEstimate) -> Iterator[tuple[str, str]]:
    tables = f"{len(e.tables):,} table{'s' * (len(e.tables) > 1)}"
    yield (
        "Model",
        f"{e.model}, {count(e.embedding_parameters)} parameters in {tables}, "
        f"{count(e.dense_parameters)} dense",
    )
    yield "On", f"{e.cluster} · embeddings {PLACES[e.embeddings]}"
    yield (
        "Step",
        f"{e.batch:,} samples × {e.lookups_per_sample:,g} lookups; at skew {e.skew:g}, "
        f"{e.distinct_share:.0%} of the ids are distinct",
    )


def answer_rows(e: RecommenderEstimate) -> Iterator[tuple[str, Text | str]]:
    low, high = map(seconds, e.step_time_s_range)
    yield (
        "Answer",
        Text.assemble(
            (f"{seconds(e.step_time_s)} a step", "bold"),
            f" (range {low} to {high}) · {count(e.samples_per_s)} samples/s",
        ),
    )
    memory = f": {e.peak_memory_gib:,.1f} of {e.capacity_gib:,.1f} GiB on the fullest chip"
    if e.host_memory_gib is not None:
        memory += (
            f", {e.host_memory_gib:,.1f} of {e.host_capacity_gib:,.0f} GiB on the fullest host"
        )
    yield "", Text.assemble(("Fits", "bold green"), memory)
    sides = f"sparse {seconds(e.sparse_s)}, dense {seconds(e.dense_s)}"
    if e.idle_share is None:
        yield "Limit", f"Mostly {e.bound_by} work: {sides}. Only their traffic overlaps."
    else:
        other = "dense" if e.bound_by == "sparse" else "sparse"
        yield "Limit", f"The {e.bound_by} side: {sides}. The {other} side idles {e.idle_share:.0%}."


def _parts(e: RecommenderEstimate) -> Table:
    table = listing("side", "part", "", "time", left=3)
    for key, part_s in e.time_s.items():
        if part_s:
            side, name = PARTS[key]
            colour = "magenta" if side == "sparse" else "cyan"
            table.add_row(
                side, name, bar(part_s / e.step_time_s, _BAR_CELLS, colour), seconds(part_s)
            )
    return table


def _sharding(e: RecommenderEstimate) -> Group:
    table = listing("sharding", "tables", "shards each", "GiB", "lookups", left=1)
    for way in e.sharding:
        table.add_row(
            way.way if way.way == "replicated" else f"by {way.way}",
            f"{way.tables:,}",
            " to ".join(f"{shards:,}" for shards in dict.fromkeys(way.shards_range)),
            digits(way.weights_gib),
            f"{way.lookups_share:.0%}",
        )
    owner = "chip" if e.host_memory_gib is None else "host"
    return Group(table, Text(f"The busiest {owner} looks up {e.imbalance:.2f}× the mean.", "dim"))


def _placements(e: RecommenderEstimate) -> Table:
    table = listing("--embeddings", "step", "sparse", "dense", "against this", left=1)
    for each in e.placements:
        times_s = (each.step_time_s, each.sparse_s, each.dense_s)
        cells = [*(seconds(time_s or 0) for time_s in times_s), f"{each.slowdown or 0:.2f}×"]
        style = "bold" if each.embeddings == e.embeddings else ""
        table.add_row(each.embeddings, *(cells if each.fits else ["does not fit"]), style=style)
    return table
