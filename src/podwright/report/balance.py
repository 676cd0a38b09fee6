"""A recommender's co-design on one terminal screen."""

from collections.abc import Iterator

from rich.console import Group
from rich.table import Table
from rich.text import Text

from podwright.report.recommender import PLACES
from podwright.report.text import count, digits, labelled, listing, seconds, under
from podwright.studies.codesign.balance_result import RecommenderCodesign, RecommenderDesign


def recommender_codesign_report(found: RecommenderCodesign) -> Group:
    start = found.start
    question = [
        ("Model", f"{start.model.name}, {count(start.parameters)} parameters"),
        ("On", f"{start.cluster} · embeddings {PLACES[found.embeddings]}"),
        ("Step", f"{found.batch:,} samples at skew {found.skew:g}"),
    ]
    return Group(
        labelled([*question, ("", ""), *_answer(start, found.best)]),
        *("", _designs(found), ""),
        labelled([*under("Beware", found.warnings), *under("Notes", found.notes)]),
    )


def _answer(start: RecommenderDesign, best: RecommenderDesign) -> Iterator[tuple[str, Text | str]]:
    low, high = map(seconds, best.step_time_s_range)
    step = f"{seconds(best.step_time_s)} a step (range {low} to {high})"
    if best == start:
        yield "Best", Text.assemble(("Nothing tried beats the start", "bold"), f": {step}")
        return
    yield "Best", Text.assemble((f"{best.gain:.2f}× the start's speed", "bold"), f": {step}")
    causes = []
    if best.cluster != start.cluster:
        causes.append(f"{best.gain_from['slice']:.2f}× from the slice, {best.cluster}")
    if best.model != start.model:
        grew = best.dense_parameters > start.dense_parameters
        way = "sparse to dense" if grew else "dense to sparse"
        causes.append(f"{best.gain_from['split']:.2f}× from moving work from {way}")
    yield from under("Gain", causes)
    if best.model != start.model:
        model = best.model
        layers = {"bottom_mlp": list(model.bottom_mlp), "cross_rank": model.cross_rank}
        layers["top_mlp"] = list(model.top_mlp)
        yield "Layers", " · ".join(f"{key} {value}" for key, value in layers.items() if value)


def _designs(found: RecommenderCodesign) -> Table:
    table = listing(
        *("", "cluster", "width", "lookups", "dense\nweights"),
        *("sparse\nms", "dense\nms", "idle", "step\nms", "gain"),
        left=2,
    )
    ranked = [
        (str(rank), each) for rank, each in enumerate(found.designs, 1) if each != found.start
    ]
    for label, each in (("start", found.start), *ranked):
        table.add_row(
            label,
            each.cluster,
            f"{each.mean_width:,.0f}",
            digits(each.lookups_per_sample),
            count(each.dense_parameters),
            digits(each.sparse_s * 1e3),
            digits(each.dense_s * 1e3),
            "-" if each.idle_share is None else f"{each.idle_share:.0%}",
            digits(each.step_time_s * 1e3),
            f"{each.gain:.2f}×",
        )
    return table
