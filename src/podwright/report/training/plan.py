"""A plan or an estimate."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import groupby

from podwright.base.notes import on_method
from podwright.base.units import SECONDS_PER_DAY
from podwright.base.words import listed, plural
from podwright.hardware.catalog import chip_entry, chip_key
from podwright.model.inputs import samples_name
from podwright.report.costing import chip_options, usd
from podwright.report.document import (
    Beside,
    Cells,
    Chart,
    Citation,
    Code,
    Document,
    KeyFigure,
    Listing,
    Row,
    Share,
    Table,
    Tone,
    listing,
    percent,
    ranged,
    table_of,
    under,
)
from podwright.report.text import (
    chips_in_words,
    count,
    digits,
    run_time,
    run_time_span,
    seconds,
    size_in_words,
)
from podwright.report.training.data import (
    activity,
    data_rows,
    data_warnings,
    epochs_in_words,
    lengths_chart,
)
from podwright.report.training.names import PART_NAMES, part_names
from podwright.training.estimate import Estimate
from podwright.training.job import HOST_MARGIN
from podwright.training.measured.nearby import MeasuredRun
from podwright.training.search.plans import Search
from podwright.training.search.ranking import NEAR_TIE
from podwright.training.trust import Fit

_BAR_CELLS = 16
_SMALLEST_SHOWN = 0.005
_NEAREST_SHOWN = 2
_FITS: dict[Fit, tuple[str, Tone]] = {
    "safe": ("It fits in memory.", "good"),
    "tight": ("It fits in memory, but tightly.", "doubtful"),
    "over": ("It does not fit in memory.", "bad"),
}


def document(result: Search | Estimate) -> Document:
    best, search = (result.best, result) if isinstance(result, Search) else (result, None)
    chips = chips_in_words(best.chips, best.job.cluster.chip.key)
    nearest = under("Measured", map(_measured, best.nearest_runs[:_NEAREST_SHOWN]))
    return Document(
        title=f"{activity(best)} {best.model} on {chips}",
        question=_question(best),
        answer=_chosen(search, chips) or _answer(best),
        tone=_FITS[best.fit][1],
        how_sure=[*_how_sure(best), *_if_not_fastest(search)],
        figures=lambda: _key_figures(best),
        summary=[[*_rivals(search), *_summary(best)]],
        warnings=[
            *([port_line(best)] if best.port else []),
            *data_warnings(best),
            *best.warnings,
            *_if_tight(best, search),
        ],
        has_plan=best.fits and not best.port and not best.job.unwritten_in_export,
        next_step=_next_step(best) if best.fits and not (search and search.options) else "",
        details=[
            *([chip_options(search.options)] if search and search.options else []),
            *([_runners_up(search)] if search and search.plans[1:] else []),
            _bars(best),
            [*_stages(best), *nearest],
        ],
        draw=lambda: _charts(best, search),
        table=lambda: (
            table_of("The best layouts", _plan_rows(search)) if search else _parts_table(best)
        ),
        notes=[*best.notes, *on_method(*_method(best, search))],
        sources=lambda: _sources(best),
    )


def _chosen(search: Search | None, chips: str) -> str:
    if not (search and search.options):
        return ""
    run = search.options[0]
    cost = f" and {usd(run.cost_usd)}" if run.cost_usd else ""
    step = f"at {seconds(search.best.step_time_s)} a step{of_a_port(search.best)}"
    whole = f"The run takes {run_time(run.days)}{cost}, with its failures, {step}"
    return f"The cheapest cluster has {chips}. {whole}. {_FITS[search.best.fit][0]}"


def _rivals(search: Search | None) -> list[Row]:
    others = search.options[1:4] if search else ()
    costs = [f"{usd(each.cost_usd)} on {each.cluster}" for each in others]
    return [("Others", f"The run costs {listed(costs)}.")] if costs else []


def _next_step(best: Estimate) -> str:
    if unwritten := best.job.unwritten_in_export:
        return f"Write the launch from this layout: the export cannot express {listed(unwritten)}."
    adds_more = best.tokens and best.job.is_plain
    return "`podwright campaign` adds failures, dollars and power." if adds_more else ""


def _if_tight(best: Estimate, search: Search | None) -> Iterator[str]:
    if best.fit != "tight":
        return
    spare = 1 - best.peak_memory_gib / best.peak_memory_gib_range[1]
    margin = f"--memory-margin {math.ceil(100 * spare)}%"
    asked = margin if search else f"`podwright plan {margin}`"
    yield f"It may run out of memory. {asked} looks for a layout that is safe."


def _question(best: Estimate) -> str:
    network = f" with {best.network_gbps:g} Gbit/s a chip" if best.network_gbps else ""
    own = f", calibrated on {best.calibrated_on_runs} runs" if best.calibrated_on_runs else ""
    return (
        f"{best.model} ({size_in_words(best.parameters, best.active_parameters)}) on "
        f"{best.cluster}{network}; {best.inputs}{', about' if best.data else ' ='} "
        f"{best.step_tokens:,} tokens a step; "
        f"{best.stack} in {best.precision}{own}"
    )


def _answer(best: Estimate) -> str:
    step, port = seconds(best.step_time_s), of_a_port(best)
    if best.host_is_over:
        return (
            f"It does not fit its hosts: a node needs {best.host_memory_gib:,.0f} GiB, and has "
            f"{best.host_capacity_gib:,.0f} less a margin of {HOST_MARGIN:.0%}."
        )
    if not best.fits:
        return (
            f"It does not fit in memory: a chip needs {best.peak_memory_gib:,.1f} GiB, and has "
            f"{best.capacity_gib:,.1f}."
        )
    if best.epochs and best.steps and best.compute_days:
        rent = f" and {usd(best.cost_usd)} of rent" if best.cost_usd else ""
        # An epoch ends on a short batch.
        is_short = best.compute_days * SECONDS_PER_DAY < 0.99 * best.steps * best.step_time_s
        at_most = "up to " if is_short else ""
        return (
            f"{epochs_in_words(best.epochs)} {run_time(best.compute_days)}{rent}{port}, in "
            f"{plural(best.steps, 'step')} of {at_most}{step}. {_FITS[best.fit][0]}"
        )
    if best.tokens and best.compute_days:
        days = f"{_run_size(best, best.tokens)} take {run_time(best.compute_days)} of compute"
        return f"{days}, at {step} a step{port}. {_FITS[best.fit][0]}"
    return f"A step takes {step}{port}. {_FITS[best.fit][0]}"


def _if_not_fastest(search: Search | None) -> Iterator[str]:
    if search and search.best.step_time_s > search.fastest_step_time_s * (1 + NEAR_TIE):
        gain = 1 - search.fastest_step_time_s / search.best.step_time_s
        yield f"A layout that is less sure or less simple may take {gain:.0%} less time."


def _how_sure(best: Estimate) -> Iterator[str]:
    step = " to ".join(map(seconds, best.step_time_s_range))
    low_gib, high_gib = best.peak_memory_gib_range
    memory = (
        f"A chip needs {best.peak_memory_gib:,.1f} of its {best.capacity_gib:,.1f} GiB "
        f"(80% range {low_gib:,.1f} to {high_gib:,.1f})."
    )
    days, ends = best.compute_days, best.compute_days_range
    if not best.fits:
        yield (
            memory
            if best.host_is_over
            else f"The 80% range is {low_gib:,.1f} to {high_gib:,.1f} GiB."
        )
        whole = (
            f", and {_run_size(best, best.tokens)} {run_time(days)}" if best.tokens and days else ""
        )
        yield (
            f"With room, a step would take {seconds(best.step_time_s)} "
            f"({step}){of_a_port(best)}{whole}."
        )
        return
    if days and ends and best.epochs and best.cost_usd_range and best.quote:
        yield (
            f"The 80% range is {run_time_span(days, ends)}, or "
            f"{' to '.join(map(usd, best.cost_usd_range))} at {usd(best.quote.usd_per_chip_hour)} "
            "a chip-hour, without loading, evaluation or checkpoints."
        )
    elif days and ends:
        yield (
            f"The 80% range is {run_time_span(days, ends)}, or {step} a step, without failures or "
            f"checkpoints."
        )
    else:
        yield f"The 80% range is {step}."
    yield memory


def _run_size(best: Estimate, tokens: int) -> str:
    if best.job.model.pipeline:
        return f"{count(tokens / best.seq_len)} {samples_name(best.job.model)}"
    return f"{count(tokens)} tokens"


def _summary(best: Estimate) -> Iterator[Row]:
    yield "Layout", Code(layout_flags(best))
    yield "", _what_follows(best)
    yield from data_rows(best)
    if best.lora_rank or best.optimizer != "adamw" or best.offload:
        yield "Trains", trained_in_words(best)
    rate = (
        f"{count(best.images_per_s)} {samples_name(best.job.model)}/s"
        if best.images_per_s
        else f"{count(best.tokens_per_s)} tokens/s"
    )
    yield "Speed", f"{rate}, which uses {best.mfu:.1%} of the chips' peak (MFU)."
    yield "Limit", best.bottleneck


def layout_flags(estimate: Estimate) -> str:
    placed = [f"--axis-order {estimate.axis_order}"] if estimate.axis_order else []
    return " ".join([*estimate.layout.flags(), *placed])


def _what_follows(best: Estimate) -> str:
    batches = f"{best.micro_batches:,} micro-batch{'es' if best.micro_batches > 1 else ''} a step"
    ranks = plural(best.layout.dp, "data-parallel rank")
    said = [f"That leaves {ranks}, with {batches}." if best.chips > 1 else f"It runs {batches}."]
    if best.expert_tp and best.layout.tp > 1:
        said.append(
            "Experts stay whole."
            if best.expert_tp == 1
            else f"Each expert is split {best.expert_tp} ways."
        )
    if best.host_memory_gib:
        has = f"{best.host_capacity_gib:,.0f} GiB" if best.host_capacity_gib else "memory"
        said.append(f"{digits(best.host_memory_gib)} GiB go to each node's {has}.")
    return " ".join(said)


def _stages(best: Estimate) -> Iterator[Row]:
    runs = [(layers, len(list(same))) for layers, same in groupby(best.layers_per_stage)]
    if runs[1:]:
        cuts = (f"{times} of {layers}" for layers, times in runs)
        yield "Stages", f"From the first to the last, there are {listed(list(cuts))} layers."


def _key_figures(best: Estimate) -> Iterator[KeyFigure]:
    days, ends = best.compute_days, best.compute_days_range
    if best.tokens and days and ends:
        yield KeyFigure(
            f"Time for {_run_size(best, best.tokens)}", run_time(days), run_time_span(days, ends)
        )
    yield _cost(best)
    if best.images_per_s:
        label = f"{samples_name(best.job.model).capitalize()} a second"
        yield ranged(label, best.images_per_s, best.images_per_s_range, count)
    else:
        yield ranged("Tokens a second", best.tokens_per_s, best.tokens_per_s_range, count)
    label = f"Memory, of {best.capacity_gib:,.1f} GiB"
    yield ranged(label, best.peak_memory_gib, best.peak_memory_gib_range, "{:,.1f} GiB".format)
    if best.lora_rank:
        whole = f"{best.trainable_parameters / best.parameters:.2%} of the model's"
        yield KeyFigure("Trained parameters", count(best.trainable_parameters), whole)
    if best.host_memory_gib:
        room = f"of {best.host_capacity_gib:,.0f} GiB " if best.host_capacity_gib else ""
        yield KeyFigure("Host memory", f"{best.host_memory_gib:,.1f} GiB", f"{room}on each node")


def _cost(best: Estimate) -> KeyFigure:
    """Of the compute alone. `campaign` has failures, other terms and the user's own prices."""
    quote = best.quote
    if quote is None:
        return KeyFigure("Rent", "not known", "no on-demand price is listed")
    price = f"at {usd(quote.usd_per_chip_hour)} a chip-hour: {quote.label}"
    if not best.cost_usd_range:
        return KeyFigure("Rent a day", usd(24 * best.chips * quote.usd_per_chip_hour), price)
    low, high = map(usd, best.cost_usd_range)
    return KeyFigure("Rent for that time", usd(best.cost_usd), f"{low} to {high}, {price}")


def _bars(best: Estimate) -> Beside:
    time = listing(
        "", "", "", "", left=2, title="Time (of traffic, what is not hidden)", is_charted=True
    )
    for name, part_s in _largest_first(best.time_s, part_names(best)):
        share = part_s / best.step_time_s
        time.add_row(name, Share(share, _BAR_CELLS, "blue"), seconds(part_s), f"{share:.0%}")
    rank = f", on pp rank {best.fullest_pipeline_rank}" if best.layout.pp > 1 else ""
    memory = listing("", "", "", left=2, title=f"Peak memory (GiB{rank})", is_charted=True)
    scale_gib = max(best.capacity_gib, best.peak_memory_gib)
    for name, part_gib in _largest_first(best.memory_gib, PART_NAMES):
        memory.add_row(name, Share(part_gib / scale_gib, _BAR_CELLS, "magenta"), f"{part_gib:,.1f}")
    return Beside(time, memory)


def _charts(best: Estimate, search: Search | None) -> Iterator[Chart]:
    from podwright.report.training.layouts import layouts_chart
    from podwright.report.training.parts import memory_chart, time_chart
    from podwright.report.training.ranks import ranks_chart
    from podwright.report.training.timeline import timeline_chart

    parts = [time_chart(best), memory_chart(best)]
    yield from parts if best.fits else reversed(parts)
    yield from lengths_chart(best)
    if search:
        yield layouts_chart(search)
    if best.layout.pp > 1:
        yield timeline_chart(best)
    if ranks := ranks_chart(best):
        yield ranks


def _method(best: Estimate, search: Search | None) -> Iterator[str]:
    if search:
        yield (
            f"Priced {search.layouts_evaluated:,} layouts that {best.stack} can launch, in "
            f"{seconds(search.search_s)}; {search.layouts_fitting:,} leave the "
            f"{search.memory_margin * 100:g}% memory margin free."
        )
        yield ("Layouts compete by the slow ends of their ranges, and the simplest within 1% wins.")
    yield "Each range is made to hold 80% of measured runs that the model had not seen."
    yield (
        "MFU is model FLOPs, without masked pairs or recomputation, over the dense "
        f"{best.precision} peak."
        + (" Padding counts neither there nor in the tokens." if best.data else "")
        + (" The frozen model's passes count as work." if best.job.frozen_passes else "")
    )


def _measured(run: MeasuredRun) -> str:
    job = f"{run.model} on {run.chips}x{run.chip}, {run.stack}, {run.precision}"
    return f"{job}, {run.seq_len:,} long: {run.mfu:.1%} MFU ({run.source})"


def trained_in_words(estimate: Estimate) -> str:
    what = "all weights"
    if estimate.lora_rank:
        what = (
            f"LoRA of rank {estimate.lora_rank} on {'+'.join(estimate.lora_targets)}, "
            f"{count(estimate.trainable_parameters)} parameters, over {estimate.base_precision}"
        )
    offload = f" · offloads {'+'.join(estimate.offload)}" if estimate.offload else ""
    loss = "" if estimate.job.model.pipeline else f" · {estimate.loss} loss"
    return f"{what} · {estimate.optimizer}{loss}{offload}"


def of_a_port(estimate: Estimate | None) -> str:
    return f" for a port to {estimate.stack}" if estimate and estimate.port else ""


def port_line(estimate: Estimate) -> str:
    return f"You would write that port: its export cannot express {estimate.port}."


def _runners_up(search: Search) -> Listing:
    plans = search.plans
    degrees = ["dp", "tp", "cp", "pp", "vpp", "ep"]
    degrees = [name for name in degrees if any(getattr(plan.layout, name) > 1 for plan in plans)]
    shapes = len({plan.cluster for plan in plans}) > 1
    table = listing(
        "",
        *(["slice"] if shapes else []),
        *degrees,
        "zero",
        "micro",
        "recompute",
        "schedule",
        "step",
        "MFU",
        "GiB",
        is_charted=True,
    )
    for place, plan in enumerate(plans, 1):
        layout = plan.layout
        hybrid = layout.zero and layout.fsdp_group < layout.dp * layout.cp
        table.add_row(
            str(place),
            *([plan.cluster.partition(":")[2]] if shapes else []),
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


def _largest_first(parts: Mapping[str, float], names: Mapping[str, str]) -> list[tuple[str, float]]:
    least = _SMALLEST_SHOWN * sum(parts.values())
    shown = [(names.get(name, name), size) for name, size in parts.items() if size >= least]
    return sorted(shown, key=lambda part: -part[1])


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
            **({"Days": plan.compute_days} if plan.tokens and not plan.epochs else {}),
            **({"Hours": plan.compute_hours, "Rent ($)": plan.cost_usd} if plan.epochs else {}),
            **({"Slice": plan.cluster, "axis order": plan.axis_order} if shapes else {}),
            **{flag.replace("_", " "): value for flag, value in layout.items()},
        }


def _parts_table(best: Estimate) -> Table:
    def rows(kind: str, unit: str, parts: dict[str, float], whole: float) -> Iterator[Cells]:
        ends = best.step_time_s_range if kind == "time" else best.peak_memory_gib_range
        for name, size in (("total", whole), *sorted(parts.items(), key=lambda part: -part[1])):
            low, high = ends if name == "total" else (None, None)
            if size > 1e-9 * whole:
                cells: Cells = {
                    "Kind": kind,
                    "Part": part_names(best).get(name, name),
                    "Size": size,
                }
                share = percent(size / whole)
                yield cells | {"Unit": unit, "Share (%)": share, "Low": low, "High": high}

    time = rows("time", "s", best.time_s, best.step_time_s)
    memory = rows("memory", "GiB", best.memory_gib, best.peak_memory_gib)
    return table_of("A step's time and a chip's memory", [*time, *memory])


def _sources(best: Estimate) -> Iterator[Citation]:
    for run in best.nearest_runs:
        yield Citation(
            f"A measured run nearby ({run.source}): {run.model} on {run.chips}x{run.chip} with "
            f"{run.stack}, at {run.mfu:.1%} MFU. "
            f"Left out of the fit, its step time is predicted with an error of {run.error:+z.0%}.",
            run.url,
        )
    chip = best.job.cluster.chip
    if chip_key(chip.key):
        for url in chip_entry(chip.key).sources:
            yield Citation(f"The catalog's {chip.key}: {_short(url)}", url)


def _short(url: str) -> str:
    """The site or the repository, and the page."""
    site, *path = url.partition("://")[2].partition("?")[0].strip("/").split("/")
    if site == "github.com" and len(path) > 4:  # owner/name/blob/commit/file
        return f"{'/'.join(path[:2])}, {'/'.join(path[4:][-2:])}"
    return "/".join([site, *path])
