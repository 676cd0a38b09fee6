"""A plan or an estimate, as a page."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby

from podwright.api.hardware import chips
from podwright.hardware.catalog import chip_key
from podwright.report.pages.columns import Cells, percent, table_of
from podwright.report.pages.page import Chart, Citation, KeyFigure, Page, Table
from podwright.report.pages.screen_rows import ranged
from podwright.report.pages.training_layouts import layouts_chart
from podwright.report.pages.training_parts import memory_chart, time_chart
from podwright.report.pages.training_ranks import ranks_chart
from podwright.report.pages.training_timeline import timeline_chart
from podwright.report.text import count, digits, seconds
from podwright.report.training import PART_NAMES, of_a_port, port_line
from podwright.training.estimate import Estimate
from podwright.training.search.plans import Search

_FIT_WORDS = {"safe": "It fits", "tight": "It fits, tightly", "over": "It does not fit"}


def training_page(result: Search | Estimate) -> Page:
    best, search = (result.best, result) if isinstance(result, Search) else (result, None)
    answer, answer_range = _answer(best)
    size = f"{count(best.parameters)} parameters"
    if best.active_parameters < best.parameters:
        size += f", {count(best.active_parameters)} active"
    return Page(
        title=f"{'Fine-tuning' if best.lora_rank else 'Training'} {best.model} on {best.cluster}",
        question=(
            f"{'Which layout is best' if search else 'How does this layout do'} for {size}, on "
            f"{best.inputs} a step, with {best.stack} in {best.precision}?"
        ),
        answer=answer,
        answer_range=answer_range,
        key_figures=list(_key_figures(best)),
        details=list(_details(best)),
        warnings=[*[port_line(best)] * bool(best.port), *best.warnings],
        draw=lambda: _charts(best, search),
        table=table_of("The best layouts", _plan_rows(search)) if search else _parts_table(best),
        assumptions=list(_assumptions(best, search)),
        sources=list(_sources(best)),
    )


def _charts(best: Estimate, search: Search | None) -> Iterator[Chart]:
    parts = [time_chart(best), memory_chart(best)]
    yield from parts if best.fits else reversed(parts)
    if search:
        yield layouts_chart(search)
    if best.layout.pp > 1:
        yield timeline_chart(best)
    if ranks := ranks_chart(best):
        yield ranks


def _answer(best: Estimate) -> tuple[str, str]:
    step, (low_s, high_s) = seconds(best.step_time_s), best.step_time_s_range
    if best.fits:
        answer = f"{step} a step{of_a_port(best)}. {_FIT_WORDS[best.fit]}."
        return answer, f"80% range {seconds(low_s)} to {seconds(high_s)}"
    needs, has, ends = best.peak_memory_gib, best.capacity_gib, best.peak_memory_gib_range
    where, span = "a chip", f"80% range {ends[0]:,.1f} to {ends[1]:,.1f} GiB. "
    if needs <= has and best.host_capacity_gib:
        needs, has, where, span = best.host_memory_gib, best.host_capacity_gib, "a host", ""
    return (
        f"{_FIT_WORDS[best.fit]}: it needs {needs:,.1f} GiB {where}, of {has:,.1f}.",
        f"{span}With room, a step would take {step} ({seconds(low_s)} to {seconds(high_s)}).",
    )


def _key_figures(best: Estimate) -> Iterator[KeyFigure]:
    if best.images_per_s:
        yield ranged("Images a second", best.images_per_s, best.images_per_s_range, count)
    else:
        yield ranged("Tokens a second", best.tokens_per_s, best.tokens_per_s_range, count)
    yield ranged("MFU", best.mfu, best.mfu_range, "{:.1%}".format)
    label = f"Memory, of {best.capacity_gib:,.1f} GiB"
    yield ranged(label, best.peak_memory_gib, best.peak_memory_gib_range, "{:,.1f} GiB".format)
    if best.tokens:
        label = f"Days for {count(best.tokens)} tokens"
        yield ranged(label, best.compute_days, best.compute_days_range, digits)
    if best.lora_rank:
        whole = f"{best.trainable_parameters / best.parameters:.2%} of the model's"
        yield KeyFigure("Trained parameters", count(best.trainable_parameters), whole)
    if best.host_memory_gib:
        room = f"of {best.host_capacity_gib:,.0f} GiB " if best.host_capacity_gib else ""
        yield KeyFigure("Host memory", f"{best.host_memory_gib:,.1f} GiB", f"{room}on each node")


def _details(best: Estimate) -> Iterator[tuple[str, str]]:
    placed = [f"--axis-order {best.axis_order}"] if best.axis_order else []
    yield "Layout", " ".join([*best.layout.flags(), *placed])
    batches = f"{best.micro_batches:,} micro-batch{'es' * (best.micro_batches > 1)}"
    yield "Step", f"{best.step_tokens:,} tokens: {batches} at dp {best.layout.dp:,}"
    if len(set(best.layers_per_stage)) > 1:
        runs = [(layers, len(list(same))) for layers, same in groupby(best.layers_per_stage)]
        cuts = (f"{layers}" + f" (×{times})" * (times > 1) for layers, times in runs)
        yield "Stages", f"{', '.join(cuts)} layers"
    if best.lora_rank:
        targets = ", ".join(best.lora_targets) + " matrices"
        yield (
            "LoRA",
            f"rank {best.lora_rank} on {targets}, over a frozen {best.base_precision} base",
        )
    offload = f"; offloads {' and '.join(best.offload)}" * bool(best.offload)
    yield "Optimizer", f"{best.optimizer}, with a loss on {best.loss} logits{offload}"
    yield "Limit", best.bottleneck


def _plan_rows(search: Search) -> Iterator[Cells]:
    shapes = any(plan.axis_order for plan in search.plans)
    for place, plan in enumerate(search.plans, 1):
        layout = asdict(plan.layout) | ({"schedule": None} if plan.layout.pp == 1 else {})
        yield {
            "Plan": place,
            "Step (s)": plan.step_time_s,
            "Step, low (s)": plan.step_time_s_range[0],
            "Step, high (s)": plan.step_time_s_range[1],
            "Tokens/s": plan.tokens_per_s,
            "MFU (%)": percent(plan.mfu),
            "Memory (GiB)": plan.peak_memory_gib,
            **({"Days": plan.compute_days} if plan.tokens else {}),
            **({"Slice": plan.cluster, "axis order": plan.axis_order} if shapes else {}),
            **{flag.replace("_", " "): value for flag, value in layout.items()},
        }


def _parts_table(best: Estimate) -> Table:
    def rows(kind: str, unit: str, parts: dict[str, float], whole: float) -> Iterator[Cells]:
        ends = best.step_time_s_range if kind == "time" else best.peak_memory_gib_range
        for name, size in (("total", whole), *sorted(parts.items(), key=lambda part: -part[1])):
            low, high = ends if name == "total" else (None, None)
            if size > 1e-9 * whole:
                cells: Cells = {"Kind": kind, "Part": PART_NAMES.get(name, name), "Size": size}
                share = percent(size / whole)
                yield cells | {"Unit": unit, "Share (%)": share, "Low": low, "High": high}

    time = rows("time", "s", best.time_s, best.step_time_s)
    memory = rows("memory", "GiB", best.memory_gib, best.peak_memory_gib)
    return table_of("A step's time and a chip's memory", [*time, *memory])


def _assumptions(best: Estimate, search: Search | None) -> Iterator[str]:
    yield from best.notes
    if best.network_gbps:
        yield f"The network carries {best.network_gbps:g} Gbit/s a chip."
    if search:
        yield (
            f"Only layouts that {best.stack} can launch were searched, and a plan leaves "
            f"{search.memory_margin * 100:g}% of a chip's memory free."
        )
        if best.step_time_s > search.fastest_step_time_s:
            yield "The best layout is simpler than the fastest, and within 1% of it."
    if best.calibrated_on_runs:
        yield f"The constants are calibrated on {best.calibrated_on_runs} runs of your own."
    yield "Each range is made to hold 80% of measured runs that the model had not seen."
    yield (
        "MFU is model FLOPs, without masked pairs or recomputation, over the dense "
        f"{best.precision} peak."
    )
    if best.tokens:
        yield "The days are pure compute. `podwright campaign` adds failures and checkpoints."


def _sources(best: Estimate) -> Iterator[Citation]:
    for run in best.nearest_runs:
        yield Citation(
            f"A measured run nearby ({run.source}): {run.model} on {run.chips}x{run.chip} with "
            f"{run.stack}, at {run.mfu:.1%} MFU. "
            f"Left out of the fit, its step time is predicted with an error of {run.error:+z.0%}.",
            run.url,
        )
    chip = best._job.cluster.chip
    if chip_key(chip.key):
        for url in chips(chip.key)[0].sources:
            yield Citation(f"The catalog's {chip.key}: {_short(url)}", url)


def _short(url: str) -> str:
    """The site or the repository, and the page."""
    site, *path = url.partition("://")[2].partition("?")[0].strip("/").split("/")
    if site == "github.com" and len(path) > 4:  # owner/name/blob/commit/file
        return f"{'/'.join(path[:2])}, {'/'.join(path[4:][-2:])}"
    return "/".join([site, *path])
