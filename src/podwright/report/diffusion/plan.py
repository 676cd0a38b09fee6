"""Generating images or clips: the latency, the memory, the cost and the fleet."""

from collections.abc import Iterator

from podwright.base.notes import on_method
from podwright.base.options import flag
from podwright.base.words import listed, plural
from podwright.diffusion.job import DEGREES
from podwright.diffusion.result import GenerationOption, GenerationPlan
from podwright.frameworks.diffusion.export import GENERATION_TARGETS
from podwright.model.pipeline import output_in_words
from podwright.report.charts.plots import Bar, Series, bars, stacks
from podwright.report.charts.style import GREEN, MEMORY_COLOURS, ORANGE, PINK, RED, TIME_COLOURS
from podwright.report.costing import quote_line, usd, usd_span
from podwright.report.document import (
    Cells,
    Chart,
    Citation,
    Code,
    Document,
    KeyFigure,
    Listing,
    Row,
    Tone,
    listing,
    percent,
    ranged,
    table_of,
    under,
    with_range,
)
from podwright.report.sources import chip_figures, measured_runs, price_citations
from podwright.report.text import chips_in_words, count, seconds

_SMALLEST_NAMED = 0.03  # of the latency
_MOST_LISTED = 5
_TIME_NAMES = {
    "encoders": "the encoders",
    "matmuls": "matmuls",
    "attention": "attention",
    "elementwise": "element-wise work",
    "exchanges": "exchanges",
    "weights": "fetching weights",
    "launches": "launching kernels",
    "vae": "the VAE",
    "swaps": "swapping parts",
    "overhead": "overhead",
}
_TIME_COLOURS = TIME_COLOURS | {
    "exchanges": ORANGE,
    "weights": RED,
    "vae": GREEN,
    "swaps": PINK,
}
_MEMORY_NAMES = {
    "weights": "weights",
    "activations": "the denoiser's activations",
    "vae": "the VAE's activations",
    "allocator": "the allocator's reserve",
    "runtime": "the runtime",
}
_METHOD = (
    "Ranges hold 80% of published runs. Loading, compiling and saving files are not counted.",
    "No step is skipped by a cache, and every chip of a replica runs the whole VAE.",
)


def document(result: GenerationPlan) -> Document:
    best = result.best
    others = _options(result) if result.options[1:] else None
    is_compared = len({each.chip for each in result.options}) > 1
    return Document(
        title=f"Generating with {result.model} on {chips_in_words(best.chips, best.chip)}",
        question=_asked(result),
        answer=_verdict(result),
        tone=_tone(best),
        how_sure=list(_how_sure(result)),
        figures=lambda: _figures(result),
        summary=[list(_summary(result)), *([others] if others and is_compared else [])],
        warnings=[*_warnings(result), *best.warnings, *result.unmet],
        has_plan=best.fits and best.stack in GENERATION_TARGETS,
        next_step=_next_step(result),
        details=[
            *([others] if others and not is_compared else []),
            under("Price", [quote_line(best.price)] if best.price else []),
        ],
        draw=lambda: _charts(result),
        table=lambda: table_of("The options, best first", map(_cells, result.options)),
        notes=[*result.notes, *on_method(*_METHOD)],
        sources=lambda: _sources(result),
    )


def layout_flags(option: GenerationOption) -> str:
    layout = option.layout
    words = [f"{flag(name)} {size}" for name in DEGREES if (size := getattr(layout, name)) > 1]
    words += [flag(name) for name in ("shard_weights", "tiled_vae") if getattr(layout, name)]
    return " ".join(words + ([] if layout.offload == "none" else [f"--offload {layout.offload}"]))


def _is_open(result: GenerationPlan) -> bool:
    return result.fits and result.question == "fit"


def _output(result: GenerationPlan) -> str:
    return "clip" if result.video_s else "image"


def _an_output(result: GenerationPlan) -> str:
    return "a clip" if result.video_s else "an image"


def _tone(best: GenerationOption) -> Tone:
    if not best.fits or best.meets_latency is False or (best.utilization or 0) >= 1:
        return "bad"
    return "doubtful" if best.warnings else "good"


def _verdict(result: GenerationPlan) -> str:
    best, demand = result.best, result.demand
    chips = chips_in_words(best.chips, best.chip)
    if not best.fits:
        return (
            f"It does not fit on {chips}: a chip needs {best.peak_memory_gib:,.1f} GiB, and has "
            f"{best.capacity_gib:,.1f}."
        )
    cost = f" and costs {usd(best.usd_per_output)}" if best.usd_per_output else ""
    if not demand.rate_per_s:
        on = chips_in_words(best.replica_chips, best.chip)
        if result.batch > 1:
            return f"A batch of {result.batch} takes {seconds(best.latency_s)} on {on}. It fits."
        return f"{_an_output(result).capitalize()} takes {seconds(best.latency_s)} on {on}{cost}."
    rate = f"{count(demand.rate_per_s)} {_output(result)}{'s' * (demand.rate_per_s != 1)} a second"
    if best.response_s is None:
        verb = "overloads" if demand.rate_per_s == 1 else "overload"
        return f"{rate} {verb} {chips}, which can make {count(best.outputs_per_s)}."
    each = f", at {usd(best.usd_per_output)} each" if best.usd_per_output else ""
    return (
        f"{chips} can make {rate}{each}, and {demand.percentile:g}% of them within "
        f"{seconds(best.response_s)}."
    )


def _next_step(result: GenerationPlan) -> str:
    if (result.best.utilization or 0) >= 1:
        return f"--on {result.best.chip} sizes a fleet that keeps up."
    return "Add --rate and --latency to size a fleet." if _is_open(result) else ""


def _how_sure(result: GenerationPlan) -> Iterator[str]:
    best, (low, high) = result.best, result.best.peak_memory_gib_range
    span = " to ".join(map(seconds, best.latency_s_range))
    if not best.fits:
        yield f"The 80% range is {low:,.1f} to {high:,.1f} GiB."
        return
    if result.demand.rate_per_s:
        fleet = best.chips_range and " to ".join(f"{end:,.0f}" for end in best.chips_range)
        yield (
            f"Without a queue, one takes {seconds(best.latency_s)} (80% range {span}"
            f"{f', for {fleet} chips' if fleet else ''})."
        )
    else:
        yield f"The 80% range is {span}."
    yield (
        f"A chip needs {best.peak_memory_gib:,.1f} of its {best.capacity_gib:,.1f} GiB (80% range "
        f"{low:,.1f} to {high:,.1f})."
    )


def _warnings(result: GenerationPlan) -> Iterator[str]:
    best, target_s = result.best, result.demand.latency_s
    if not best.fits:
        yield "Try more chips, --precision fp8, or a lower --image-size, --frames or --batch."
    elif best.meets_latency is False:
        yield f"That misses --latency {target_s:g}s."
    elif target_s and best.latency_s_range[1] > target_s:
        yield f"At the slow end of the range, no number of such replicas meets {target_s:g} s."
    if best.fits and best.peak_memory_gib > 0.95 * best.capacity_gib:
        yield "Memory is tight, so it may run out."


def _summary(result: GenerationPlan) -> Iterator[Row]:
    best = result.best
    yield (
        "Layout",
        Code(flags) if (flags := layout_flags(best)) else "One chip, with nothing split.",
    )
    if best.chips > best.replica_chips or best.utilization:
        spares = result.demand.spare_replicas
        busy = f", {best.utilization:.0%} busy" if best.utilization and best.response_s else ""
        yield (
            "Fleet",
            (
                f"{plural(best.replicas, 'replica')} of {plural(best.replica_chips, 'chip')}{busy}"
                f"{f', and {spares:,} to spare' if spares else ''}."
            ),
        )
    parts = sorted(best.time_s.items(), key=lambda part: -part[1])
    named = (
        f"{_TIME_NAMES[name]} {part_s / best.latency_s:.0%}"
        for name, part_s in parts
        if part_s >= _SMALLEST_NAMED * best.latency_s
    )
    yield "Time", f"{seconds(best.step_time_s)} a step; {', '.join(named)}."
    sizes = (
        f"{_MEMORY_NAMES[name]} {gib:,.1f}"
        for name, gib in best.memory_gib.items()
        if gib and name not in ("allocator", "runtime")
    )
    host = (
        f"; the host holds {best.host_memory_gib:,.0f} for each chip"
        if best.host_memory_gib
        else ""
    )
    yield "Memory", f"At the peak, in GiB: {', '.join(sizes)}{host}."
    if best.fits:
        yield "Cost", _cost(result)


def _cost(result: GenerationPlan) -> str:
    best = result.best
    if best.usd_per_output is None:
        return best.price_missing or "No price is known."
    parts = [
        f"{usd(best.usd_per_output)} {_an_output(result)}{usd_span(best.usd_per_output_range)}"
    ]
    if best.usd_per_video_second:
        parts.append(f"{usd(best.usd_per_video_second)} a second of video")
    return listed([*parts, f"{usd(best.usd_per_hour)} an hour"]) + "."


def _asked(result: GenerationPlan) -> str:
    best = result.best
    guidance = " with guidance" if result.guidance == "cfg" else ""
    searched = f"; {result.chips_searched} kinds of chip" if result.chips_searched else ""
    target = f" within {result.demand.latency_s:g} s" if result.demand.latency_s else ""
    headroom = f", {result.demand.headroom:.0%} headroom" if result.question == "fleet" else ""
    return (
        f"{result.model} ({count(result.parameters)} parameters); "
        f"{output_in_words(best.replica.job.pipeline, result.batch)}{target}{headroom}, "
        f"{result.tokens:,} tokens, {plural(result.steps, 'step')}{guidance}; {best.stack} in "
        f"{best.precision}, {best.attention} attention, {'compiled' if best.compile else 'eager'}"
        f"{searched}"
    )


def _name(option: GenerationOption) -> str:
    return f"{option.replicas:,} × {option.replica_chips}x{option.chip}"


def _options(result: GenerationPlan) -> Listing:
    table = listing("replicas", "layout", "latency", "GiB", f"$ {_an_output(result)}", left=2)
    for place, each in enumerate(result.options[:_MOST_LISTED]):
        table.add_row(
            _name(each),
            layout_flags(each) or "-",
            seconds(each.latency_s),
            f"{each.peak_memory_gib:,.1f}",
            usd(each.usd_per_output),
            style=None if place else "bold",
        )
    table.left_out = max(len(result.options) - _MOST_LISTED, 0)
    return table


def _figures(result: GenerationPlan) -> Iterator[KeyFigure]:
    best = result.best
    yield ranged("Latency", best.latency_s, best.latency_s_range, seconds)
    label = f"Memory, of {best.capacity_gib:,.1f} GiB"
    yield ranged(label, best.peak_memory_gib, best.peak_memory_gib_range, "{:,.1f} GiB".format)
    label = f"Cost of {_an_output(result)}"
    yield ranged(label, best.usd_per_output, best.usd_per_output_range, usd)
    if best.chips_range:
        yield ranged("Chips", best.chips, best.chips_range, "{:,.0f}".format)
    elif result.video_s:
        each, ends = best.usd_per_video_second, best.usd_per_video_second_range
        yield ranged("A second of video", each, ends, usd)


def _charts(result: GenerationPlan) -> Iterator[Chart]:
    best, shown = result.best, result.options[:_MOST_LISTED]
    names = list(map(_name, shown))
    times = [
        Series(words.removeprefix("the "), [o.time_s[name] for o in shown], _TIME_COLOURS[name])
        for name, words in _TIME_NAMES.items()
        if any(o.time_s[name] > 0.002 * o.latency_s for o in shown)
    ]
    most = max(best.time_s, key=lambda name: best.time_s[name])
    yield Chart(
        "Where the time goes",
        f"The largest part is {_TIME_NAMES[most]}, at {best.time_s[most] / best.latency_s:.0%}.",
        stacks(names, times, "Latency (s)", "s"),
    )
    colours = MEMORY_COLOURS | {"vae": GREEN}
    sizes = [
        Series(words.removeprefix("the "), [o.memory_gib[name] for o in shown], colours[name])
        for name, words in _MEMORY_NAMES.items()
    ]
    yield Chart(
        "What a chip holds at its peak",
        f"It needs {best.peak_memory_gib:,.1f} of {best.capacity_gib:,.1f} GiB.",
        stacks(names, sizes, "Memory (GiB)", "GiB"),
        "The peak comes while encoding, denoising or decoding, whichever holds most.",
    )
    costs = [
        Bar(_name(each), each.usd_per_output, usd(each.usd_per_output))
        for each in shown
        if each.usd_per_output and each.fits
    ]
    if costs[1:]:
        cheapest = min(costs, key=lambda bar: bar.value)
        yield Chart(
            f"The cost of {_an_output(result)}",
            f"{cheapest.name} is the cheapest, at {cheapest.words}.",
            bars(costs, "Dollars"),
        )


def _cells(option: GenerationOption) -> Cells:
    return {
        "Chip": option.chip,
        "Chips": option.chips,
        "Replicas": option.replicas,
        "Stack": option.stack,
        "Layout": layout_flags(option),
        **with_range("Latency", "s", option.latency_s, option.latency_s_range),
        "With the queue (s)": option.response_s,
        "Busy (%)": percent(option.utilization),
        "Memory (GiB)": option.peak_memory_gib,
        "Fits": option.fits,
        "An output ($)": option.usd_per_output,
        "An hour ($)": option.usd_per_hour,
    }


def _sources(result: GenerationPlan) -> Iterator[Citation]:
    yield from chip_figures(dict.fromkeys(each.chip for each in result.options))
    yield from price_citations(each.price for each in result.options)
    yield from measured_runs("diffusion")
