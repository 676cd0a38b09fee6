"""A plan or an estimate on one terminal screen."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from podwright.report.text import bar, count, digits, labelled, listing, seconds, under
from podwright.training.estimate import Estimate
from podwright.training.job import HOST_MARGIN
from podwright.training.measured.nearby import MeasuredRun
from podwright.training.search.plans import Search

_BAR_CELLS = 16
_SMALLEST_SHOWN = 0.005
PART_NAMES = {
    "elementwise": "element-wise",
    "tensor_parallel": "tp traffic",
    "context_parallel": "cp traffic",
    "expert_parallel": "ep traffic",
    "data_parallel": "dp traffic",
    "pipeline_transfers": "pp traffic",
    "pipeline_bubble": "pipeline bubble",
    "launches": "kernel launches",
    "offload": "host link",
    "overhead": "fixed overhead",
}
_FIT_WORDS = {
    "safe": ("Fits, safe", "bold green"),
    "tight": ("Fits, tight", "bold yellow"),
    "over": ("Does not fit", "bold red"),
}
_NEAREST_SHOWN = 2
_MFU = "MFU is model FLOPs, without masked pairs or recomputation, over the dense {precision} peak."


def estimate_report(estimate: Estimate) -> Group:
    return Group(*_screen(estimate, "Answer", None, []))


def search_report(search: Search) -> Group:
    best = search.best
    remarks = [
        f"Priced {search.layouts_evaluated:,} layouts in {seconds(search.search_s)}; "
        f"{search.layouts_fitting:,} leave the {search.memory_margin * 100:g}% memory margin free."
    ]
    if best.step_time_s > search.fastest_step_time_s:
        remarks.append("The best is simpler than the fastest, and within 1% of it.")
    return Group(*_screen(best, "Best", _runners_up(search), [" ".join(remarks)]))


def _screen(
    estimate: Estimate, label: str, others: Table | None, remarks: list[str]
) -> Iterator[RenderableType]:
    yield labelled([*_question(estimate), ("", ""), *_answer(estimate, label)])
    yield ""
    if others:
        yield others
        yield ""
    yield _bars(estimate)
    yield ""
    notes = [*estimate.notes, *remarks, _MFU.format(precision=estimate.precision)]
    sections = {
        "Limit ": [estimate.bottleneck],
        "Beware": estimate.warnings,
        "Runs": [_measured(run) for run in estimate.nearest_runs[:_NEAREST_SHOWN]],
        "Notes": notes,
    }
    yield labelled([row for name, lines in sections.items() for row in under(name, lines)])


def _measured(run: MeasuredRun) -> str:
    job = f"{run.model} on {run.chips}x{run.chip}, {run.stack}, {run.precision}"
    return f"{job}, {run.seq_len:,} long: {run.mfu:.1%} MFU ({run.source})"


def _question(estimate: Estimate) -> Iterator[tuple[str, str]]:
    size = f"{count(estimate.parameters)} parameters"
    if estimate.active_parameters < estimate.parameters:
        size += f", {count(estimate.active_parameters)} active"
    network = f", {estimate.network_gbps:g} Gbit/s a chip" if estimate.network_gbps else ""
    yield "Model", f"{estimate.model}, {size}"
    own = f" · calibrated on {estimate.calibrated_on_runs} runs" * bool(estimate.calibrated_on_runs)
    yield "On", f"{estimate.cluster}{network} · {estimate.stack} · {estimate.precision}{own}"
    yield "Step", f"{estimate.inputs} = {estimate.step_tokens:,} tokens"
    if estimate.lora_rank or estimate.optimizer != "adamw" or estimate.offload:
        yield "Trains", trained_in_words(estimate)


def trained_in_words(estimate: Estimate) -> str:
    what = "all weights"
    if estimate.lora_rank:
        what = (
            f"LoRA of rank {estimate.lora_rank} on {'+'.join(estimate.lora_targets)}, "
            f"{count(estimate.trainable_parameters)} parameters, over {estimate.base_precision}"
        )
    offload = f" · offloads {'+'.join(estimate.offload)}" * bool(estimate.offload)
    return f"{what} · {estimate.optimizer} · {estimate.loss} loss{offload}"


def of_a_port(estimate: Estimate | None) -> str:
    return f" for a port to {estimate.stack}" if estimate and estimate.port else ""


def port_line(estimate: Estimate) -> str:
    return f"You would write that port: its export cannot express {estimate.port}."


def _answer(estimate: Estimate, label: str) -> Iterator[tuple[str, Text | str]]:
    layout = estimate.layout
    low_s, high_s = estimate.step_time_s_range
    low_gib, high_gib = estimate.peak_memory_gib_range
    rate = f"{count(estimate.tokens_per_s)} tokens/s"
    if estimate.images_per_s:
        rate = f"{count(estimate.images_per_s)} images/s"
    yield (
        label.ljust(6),
        Text.assemble(
            (f"{seconds(estimate.step_time_s)} a step{of_a_port(estimate)}", "bold"),
            f" (80% range {seconds(low_s)} to {seconds(high_s)}) · {rate} · {estimate.mfu:.1%} MFU",
        ),
    )
    hosts = ":"
    if estimate.host_is_over:
        hosts = (
            f" its hosts: {estimate.host_memory_gib:,.0f} of {estimate.host_capacity_gib:,.0f} GiB "
            f"a node, less a margin of {HOST_MARGIN:.0%}. A chip needs"
        )
    yield (
        "",
        Text.assemble(
            _FIT_WORDS[estimate.fit],
            f"{hosts} {estimate.peak_memory_gib:,.1f} of {estimate.capacity_gib:,.1f} GiB"
            f" (80% range {low_gib:,.1f} to {high_gib:,.1f})",
        ),
    )
    if estimate.port:
        yield "", port_line(estimate)
    if estimate.tokens and estimate.compute_days and estimate.compute_days_range:
        low, high = map(digits, estimate.compute_days_range)
        yield (
            "",
            f"{count(estimate.tokens)} tokens take {digits(estimate.compute_days)} days "
            f"({low} to {high}) of pure compute, without failures or checkpoints",
        )
    placed = [f"--axis-order {estimate.axis_order}"] if estimate.axis_order else []
    yield "Layout", Text(" ".join([*layout.flags(), *placed]), style="cyan")
    follows = f"dp {layout.dp}, {estimate.micro_batches:,} micro-batch"
    follows += "es a step" if estimate.micro_batches > 1 else " a step"
    if estimate.expert_tp and layout.tp > 1:
        whole = estimate.expert_tp == 1
        follows += ", whole experts" if whole else f", experts split {estimate.expert_tp} ways"
    if estimate.host_memory_gib:
        has = f"{estimate.host_capacity_gib:,.0f} GiB" if estimate.host_capacity_gib else "memory"
        follows += f", {digits(estimate.host_memory_gib)} GiB in each node's {has}"
    if len(set(estimate.layers_per_stage)) > 1:
        runs = [(layers, len(list(same))) for layers, same in groupby(estimate.layers_per_stage)]
        cuts = ", ".join(f"{layers}" + f" (×{times})" * (times > 1) for layers, times in runs)
        follows += f"; layers by stage: {cuts}"
    yield "", follows


def _runners_up(search: Search) -> Table | None:
    plans = search.plans
    if len(plans) == 1:
        return None
    degrees = ["dp", "tp", "cp", "pp", "vpp", "ep"]
    degrees = [name for name in degrees if any(getattr(plan.layout, name) > 1 for plan in plans)]
    shapes = len({plan.cluster for plan in plans}) > 1
    table = listing(
        "",
        *["slice"] * shapes,
        *degrees,
        "zero",
        "micro",
        "recompute",
        "schedule",
        "step",
        "MFU",
        "GiB",
    )
    for place, plan in enumerate(plans, 1):
        layout = plan.layout
        hybrid = layout.zero and layout.fsdp_group < layout.dp * layout.cp
        table.add_row(
            str(place),
            *[plan.cluster.partition(":")[2]] * shapes,
            *(str(getattr(layout, name)) for name in degrees),
            f"{layout.zero} of {layout.fsdp_group}" if hybrid else str(layout.zero),
            str(layout.micro_batch),
            layout.recompute,
            layout.schedule if layout.pp > 1 else "-",
            seconds(plan.step_time_s),
            f"{plan.mfu:.1%}",
            f"{plan.peak_memory_gib:.1f}",
            style="bold" if place == 1 else None,
        )
    return table


def _bars(estimate: Estimate) -> Table:
    time = _bar_table("Time (traffic: what stays exposed)")
    for name, part_s in _largest_first(estimate.time_s):
        share = part_s / estimate.step_time_s
        time.add_row(name, bar(share, _BAR_CELLS, "blue"), seconds(part_s), f"{share:.0%}")
    rank = f", on pp rank {estimate.fullest_pipeline_rank}" if estimate.layout.pp > 1 else ""
    memory = _bar_table(f"Peak memory (GiB{rank})")
    scale_gib = max(estimate.capacity_gib, estimate.peak_memory_gib)
    for name, part_gib in _largest_first(estimate.memory_gib):
        memory.add_row(name, bar(part_gib / scale_gib, _BAR_CELLS, "magenta"), f"{part_gib:,.1f}")
    both = Table.grid(padding=(0, 6))
    both.add_row(time, memory)
    return both


def _bar_table(title: str) -> Table:
    table = Table.grid(padding=(0, 1))
    table.title, table.title_justify, table.title_style = title, "left", "bold"
    table.add_column(no_wrap=True)
    table.add_column(overflow="crop", no_wrap=True)
    for _ in range(2):
        table.add_column(justify="right", no_wrap=True)
    return table


def _largest_first(parts: Mapping[str, float]) -> list[tuple[str, float]]:
    least = _SMALLEST_SHOWN * sum(parts.values())
    shown = [(PART_NAMES.get(name, name), size) for name, size in parts.items() if size >= least]
    return sorted(shown, key=lambda part: -part[1])
