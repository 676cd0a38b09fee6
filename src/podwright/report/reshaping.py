"""The best shapes of a Transformer on one terminal screen."""

from collections.abc import Iterator

from rich.console import Group
from rich.table import Table
from rich.text import Text

from podwright.report.text import count, digits, labelled, listing, seconds, under
from podwright.report.training import PART_NAMES
from podwright.studies.codesign.transformer_result import Design, TransformerCodesign

_KIB = 1024
_PARTS_SHOWN = 3
_SMALLEST_SHOWN = 0.002  # of the start's step


def transformer_codesign_report(found: TransformerCodesign) -> Group:
    rows = [("start", found.start)]
    if found.best.gain > 1:
        rows += [(str(place), design) for place, design in enumerate(found.designs, 1)]
    sections = {"Beware": found.warnings, "Notes": [*found.notes, _searched(found)]}
    return Group(
        labelled([*_answer(found), ("", ""), *_question(found.start)]),
        "",
        _shapes(rows),
        "",
        _layouts(rows),
        "",
        labelled([row for name, lines in sections.items() for row in under(name, lines)]),
    )


def _answer(found: TransformerCodesign) -> Iterator[tuple[str, Text | str]]:
    best, estimate = found.best, found.best.estimate
    low, high = map(seconds, estimate.step_time_s_range)
    step = f"{seconds(estimate.step_time_s)} a step (80% range {low} to {high})"
    if best.gain == 1:
        yield "Best", Text.assemble(("No shape or slice beats the start", "bold"), f": {step}")
    else:
        doubt = ", within the cost model's error" * best.within_error
        yield "Best", Text.assemble((f"{best.gain:.2f}× as fast{doubt}", "bold"), f": {step}")
        steps = " × ".join(f"{name} {gain:.3f}" for name, gain in best.gain_from._asdict().items())
        yield "From", steps
        yield "", _parts(best, found.start)
        yield (
            "",
            f"A token takes {best.flops_change:+.1%} FLOPs and {best.cache_change:+.0%} cache. "
            f"For each FLOP, the gain is {best.gain_per_flop:.2f}×.",
        )
    if estimate.tokens and estimate.compute_days and found.start.estimate.compute_days:
        yield (
            "",
            f"{count(estimate.tokens)} tokens take {digits(estimate.compute_days)} days of pure "
            f"compute; the start takes {digits(found.start.estimate.compute_days)}.",
        )
    placed = [f"--axis-order {estimate.axis_order}"] if estimate.axis_order else []
    flags = [f"--on {estimate.cluster}", *estimate.layout.flags(), *placed]
    yield "Layout", Text(" ".join(flags), style="cyan")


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


def _question(start: Design) -> Iterator[tuple[str, str]]:
    job = start.estimate
    yield "Start", f"{job.model} on {job.cluster} · {job.stack} · {job.precision}"
    yield "Step", f"{job.batch:,} sequences × {job.seq_len:,} tokens"


def _shapes(rows: list[tuple[str, Design]]) -> Table:
    start = rows[0][1].estimate
    sparse = start.active_parameters < start.parameters
    sizes = ("layers", "width", "heads", "kv", "head", "expert" if sparse else "MLP")
    counts = ("params", *["active"] * sparse, "FLOPs/token", "cache/token")
    table = listing("", *sizes, *counts, "gain", left=1)
    for label, design in rows:
        table.add_row(
            label,
            *(str(size) for size in vars(design.shape).values()),
            count(design.estimate.parameters),
            *[count(design.estimate.active_parameters)] * sparse,
            count(design.flops_per_token),
            f"{digits(design.kv_bytes_per_token / _KIB)} KiB",
            f"{design.gain:.3f}",
            style="bold" if label == "1" else None,
        )
    return table


def _layouts(rows: list[tuple[str, Design]]) -> Table:
    plans = [design.estimate for _, design in rows]
    degrees = ["dp", "tp", "cp", "pp", "vpp", "ep"]
    degrees = [name for name in degrees if any(getattr(plan.layout, name) > 1 for plan in plans)]
    torus = bool(plans[0].axis_order)
    flags = ("zero", "micro", "recompute")
    table = listing("", *["slice"] * torus, *degrees, *flags, "step", "MFU", "GiB", left=1)
    for (label, _), plan in zip(rows, plans, strict=True):
        layout = plan.layout
        table.add_row(
            label,
            *[plan.cluster.partition(":")[2]] * torus,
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
