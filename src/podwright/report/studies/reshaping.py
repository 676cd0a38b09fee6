"""The best shapes of a Transformer."""

from collections.abc import Iterator

from podwright.base.notes import on_method
from podwright.report.document import (
    Cells,
    Code,
    Document,
    Listing,
    Row,
    listing,
    table_of,
    with_range,
)
from podwright.report.text import (
    count,
    digits,
    run_time,
    seconds,
)
from podwright.report.training.names import PART_NAMES
from podwright.report.training.plan import layout_flags
from podwright.studies.codesign.transformer_result import Design, TransformerCodesign

_KIB = 1024
_PARTS_SHOWN = 3
_SMALLEST_SHOWN = 0.002  # of the start's step


def document(found: TransformerCodesign) -> Document:
    best, start, estimate = found.best, found.start.estimate, found.best.estimate
    rows = [("start", found.start)]
    if best.gain > 1:
        rows += [(str(place), design) for place, design in enumerate(found.designs, 1)]
    low, high = map(seconds, estimate.step_time_s_range)
    doubt = ", which is within the cost model's error" if best.within_error else ""
    return Document(
        title=f"Reshaping {start.model} for {start.cluster}",
        question=f"{start.model} on {start.cluster}; {start.inputs} a step; {start.stack} in "
        f"{start.precision}",
        answer="No shape or slice beats the start."
        if best.gain == 1
        else f"The best design is {best.gain:.2f}× as fast{doubt}.",
        tone="doubtful" if best.gain > 1 and best.within_error else "plain",
        how_sure=[f"It takes {seconds(estimate.step_time_s)} a step (80% range {low} to {high})."],
        summary=[list(_summary(found)), _shapes(rows[:2])],
        warnings=found.warnings,
        details=[*([_shapes(rows, 2)] if rows[2:] else []), _layouts(rows)],
        table=lambda: table_of(
            "The designs", ({"Design": label} | _cells(each) for label, each in rows)
        ),
        notes=[*found.notes, *on_method(_searched(found))],
    )


def _summary(found: TransformerCodesign) -> Iterator[Row]:
    best, estimate = found.best, found.best.estimate
    yield "Layout", Code(f"--on {estimate.cluster} {layout_flags(estimate)}")
    if best.gain > 1:
        yield (
            "From",
            " × ".join(f"{name} {gain:.3f}" for name, gain in best.gain_from._asdict().items()),
        )
        yield "", _parts(best, found.start)
        yield (
            "",
            f"A token takes {best.flops_change:+.1%} FLOPs and {best.cache_change:+.0%} cache. "
            f"For each FLOP, the gain is {best.gain_per_flop:.2f}×.",
        )
    if estimate.tokens and estimate.compute_days and found.start.estimate.compute_days:
        yield (
            "Run",
            f"{count(estimate.tokens)} tokens take {run_time(estimate.compute_days)} of pure "
            f"compute; the start takes {run_time(found.start.estimate.compute_days)}.",
        )


def _cells(design: Design) -> Cells:
    estimate = design.estimate
    return {
        **{name.replace("_", " "): size for name, size in vars(design.shape).items()},
        "Parameters": estimate.parameters,
        "Cluster": estimate.cluster,
        "Layout": layout_flags(estimate),
        **with_range("Step", "s", estimate.step_time_s, estimate.step_time_s_range),
        "Gain": design.gain,
    }


def _parts(best: Design, start: Design) -> str:
    least_s = _SMALLEST_SHOWN * start.estimate.step_time_s
    largest = sorted(best.saved_s.items(), key=lambda part: -abs(part[1]))
    changes = {
        "Shrank": [(name, part_s) for name, part_s in largest if part_s > least_s],
        "Grew": [(name, -part_s) for name, part_s in largest if -part_s > least_s],
    }
    return " ".join(
        f"{verb}: "
        + ", ".join(f"{PART_NAMES.get(n, n)} by {seconds(s)}" for n, s in parts[:_PARTS_SHOWN])
        + "."
        for verb, parts in changes.items()
        if parts
    )


def _shapes(rows: list[tuple[str, Design]], first: int = 0) -> Listing:
    start = rows[0][1].estimate
    sparse = start.active_parameters < start.parameters
    sizes = ("layers", "width", "heads", "kv", "head", "expert" if sparse else "MLP")
    counts = ("params", *(["active"] if sparse else []), "FLOPs/token", "cache/token")
    table = listing("", *sizes, *counts, "gain", left=1)
    for label, design in rows[first:]:
        table.add_row(
            label,
            *(str(size) for size in vars(design.shape).values()),
            count(design.estimate.parameters),
            *([count(design.estimate.active_parameters)] if sparse else []),
            count(design.flops_per_token),
            f"{digits(design.kv_bytes_per_token / _KIB)} KiB",
            f"{design.gain:.3f}",
            style="bold" if label == "1" else None,
        )
    return table


def _layouts(rows: list[tuple[str, Design]]) -> Listing:
    plans = [design.estimate for _, design in rows]
    degrees = ["dp", "tp", "cp", "pp", "vpp", "ep"]
    degrees = [name for name in degrees if any(getattr(plan.layout, name) > 1 for plan in plans)]
    torus = bool(plans[0].axis_order)
    flags = ("zero", "micro", "recompute")
    table = listing(
        "", *(["slice"] if torus else []), *degrees, *flags, "step", "MFU", "GiB", left=1
    )
    for (label, _), plan in zip(rows, plans, strict=True):
        layout = plan.layout
        table.add_row(
            label,
            *([plan.cluster.partition(":")[2]] if torus else []),
            *(str(getattr(layout, name)) for name in (*degrees, "zero", "micro_batch")),
            layout.recompute,
            seconds(plan.step_time_s),
            f"{plan.mfu:.1%}",
            f"{plan.peak_memory_gib:.1f}",
            style="bold" if label == "1" else None,
        )
    return table


def _searched(found: TransformerCodesign) -> str:
    bounds = found.bounds
    return (
        f"Priced {found.shapes_priced:,} of the {found.shapes_in_bounds:,} shapes with the "
        f"proportions of published models, parameters within {bounds.parameters_share:.0%}, FLOPs "
        f"within {bounds.flops_share:.0%} and cache within {bounds.cache_factor:g}×."
    )
