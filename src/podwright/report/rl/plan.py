"""A run of reinforcement learning: its step, its days and dollars, and what to launch."""

from collections.abc import Iterator, Mapping
from typing import Any

from podwright.base.notes import on_method
from podwright.base.options import flag
from podwright.base.words import listed, plural
from podwright.report.charts.plots import Bar, bars
from podwright.report.costing import quote_line, usd
from podwright.report.document import (
    Cells,
    Chart,
    Citation,
    Code,
    Document,
    KeyFigure,
    Listing,
    Row,
    listing,
    percent,
    ranged,
    table_of,
    under,
    with_range,
)
from podwright.report.rl.timeline import PHASE_NAMES, timeline_chart
from podwright.report.sources import chip_figures, measured_runs, price_citations
from podwright.report.text import chips_in_words, count, run_time, run_time_span, seconds
from podwright.rl.result import RlChange, RlPlan, RlPlans

_SMALLEST_NAMED = 0.04  # of the phases' sum
_OF_ENGINE = ("rollout_tp", "rollout_ep", "rollout_memory")
_WITHOUT_SAYING = {"rollout_ep": 1, "tp": 1, "pp": 1, "vpp": 1, "cp": 1, "ep": 1}
_MEMORY_NAMES = {"generation": "generation", "sync": "moving the weights", "training": "training"}
_METHOD = (
    "Ranges hold 80% of published runs. Answers grow in a run, so give their mean over all of it.",
    "Validation, checkpoints and failures are not counted.",
)


def document(result: RlPlans) -> Document:
    best, job = result.best, result.question.job
    on = chips_in_words(job.cluster.chips, job.cluster.chip.key)
    return Document(
        title=f"Reinforcement learning of {result.model} on {on}",
        question=_asked(result),
        answer=_verdict(result),
        tone="doubtful" if result.warnings else "good",
        how_sure=list(_how_sure(result)),
        figures=lambda: _figures(result),
        summary=[list(_summary(result))],
        warnings=result.warnings,
        has_plan=True,
        next_step="" if result.steps else "Add --steps for the whole run's days and dollars.",
        details=[
            phase_table(best),
            *([_plans(result)] if result.plans[1:] else []),
            [
                *under("Changes", map(change_line, result.changes[1:])),
                *under("Price", map(quote_line, filter(None, [result.price]))),
            ],
        ],
        draw=lambda: charts(best),
        table=lambda: table_of("The plans, best first", map(_cells, result.plans)),
        notes=[*result.notes, *on_method(*_METHOD)],
        sources=lambda: _sources(result),
    )


def flags_of(options: Mapping[str, Any]) -> str:
    shown = {k: v for k, v in options.items() if v is not None and _WITHOUT_SAYING.get(k) != v}
    return " ".join(
        flag(f"no_{name}") if value is False else f"{flag(name)} {value}"
        for name, value in shown.items()
    )


def _verdict(result: RlPlans) -> str:
    best, step = result.best, f"A step takes {seconds(result.best.step_time_s)}"
    if not best.days:
        return step + (f", and costs {usd(best.usd_per_step)}." if best.usd_per_step else ".")
    cost = f" and {usd(best.cost_usd)}" if best.cost_usd else ""
    return f"{step}, so {plural(result.steps or 0, 'step')} take {run_time(best.days)}{cost}."


def _how_sure(result: RlPlans) -> Iterator[str]:
    best, cost = result.best, ""
    step = " to ".join(map(seconds, best.step_time_s_range))
    if not (best.days and best.days_range):
        yield f"The 80% range is {step}."
        return
    quoted, wider = (
        " to ".join(map(usd, ends or ()))
        for ends in (best.cost_usd_range_at_quoted_price, best.cost_usd_range)
    )
    if quoted and result.price:
        cost = f" and {quoted} at {usd(result.price.usd_per_chip_hour)} a chip-hour"
    yield f"The 80% range is {step} a step, or {run_time_span(best.days, best.days_range)}{cost}."
    if wider and wider != quoted:
        yield f"Allowing for the range of prices, it is {wider}."


def _asked(result: RlPlans) -> str:
    job = result.question.job
    episodes = job.episodes
    extras = [
        *([f"LoRA of rank {job.lora.rank}"] if job.lora else []),
        *(["a reference"] if job.reference else []),
        *([f"a critic like {job.critic.name}"] if job.critic else []),
        *([f"{job.reward_model.name} as reward model"] if job.reward_model else []),
        *([f"staleness {job.staleness}"] if job.staleness else []),
    ]
    turns = f", in {episodes.turns} turns" if episodes.turns > 1 else ""
    return (
        f"{result.model} under {job.method.upper()} with {result.stack} on {result.cluster}"
        f"{', with ' + listed(extras) if extras else ''}; {plural(job.prompts, 'prompt')} "
        f"× {job.group} in {plural(job.updates, 'update')}; "
        f"{episodes.input_tokens:,} tokens in and "
        f"{episodes.output_tokens:,.0f} out, at most {episodes.max_output_tokens:,}{turns}"
    )


def _summary(result: RlPlans) -> Iterator[Row]:
    yield from under("Layout", layout_lines(result))
    yield from step_rows(result.best)
    yield from under("Faster", map(change_line, result.changes[:1]))


def layout_lines(result: RlPlans) -> list[str]:
    best, job = result.best, result.question.job
    engine = {name: best.layout[name] for name in _OF_ENGINE}
    unshared = ["fsdp_group"] if best.training_chips == 1 else []
    others = (*_OF_ENGINE, "placement", "rollout_chips", *unshared)
    trainer = {name: value for name, value in best.layout.items() if name not in others}
    if best.placement == "separate":
        turns = "at the same time" if job.staleness else "in turn"
        chips = plural(best.rollout_chips, "chip")
        where = f"Generation runs on {chips} and training on {best.training_chips:,}, {turns}."
        engine = {"rollout_chips": best.rollout_chips} | engine
    else:
        where = "The same chips generate and then train."
    return [where, Code(flags_of(engine)), Code(flags_of(trainer))]


def step_rows(best: RlPlan) -> Iterator[Row]:
    total_s = sum(best.time_s.values())
    large = (each for each in best.time_s.items() if each[1] >= _SMALLEST_NAMED * total_s)
    named = [f"{PHASE_NAMES[name]} {seconds(part_s)}" for name, part_s in large]
    yield "Phases", f"The largest are {listed(named)}."
    waits = f" They wait {best.waiting_share:.0%} for the other pool." if best.waiting_share else ""
    yield (
        "Idle",
        f"Chips idle {best.tail_share:.0%} of the time behind the longest answers, which add "
        f"{seconds(best.tail_s)}.{waits}",
    )
    peaks = [f"{best.memory_gib[name]:.1f} in {name}" for name in ("generation", "training")]
    has = f" of {best.host_capacity_gib:,.0f}" if best.host_capacity_gib else ""
    host = f" A node keeps {best.host_gib:,.0f}{has} GiB on its host." if best.host_gib >= 1 else ""
    yield "Memory", f"Of {best.capacity_gib:.1f} GiB, a chip needs {listed(peaks)}.{host}"


def change_line(change: RlChange) -> str:
    gain = f"gives {seconds(change.step_time_s)}, or {change.speedup:.2f} times the speed."
    return f"{flags_of(change.options)} {gain} {change.effect or ''}".strip()


def phase_table(best: RlPlan) -> Listing:
    table = listing("phase", "time", "80% range", left=1, is_charted=True)
    for name, part_s in best.time_s.items():
        ends = " to ".join(map(seconds, best.time_s_range[name] or ()))
        table.add_row(PHASE_NAMES[name], seconds(part_s), ends)
    return table


def _plans(result: RlPlans) -> Listing:
    table = listing(
        *("placement", "generate", "train", "step", "generation", "GiB"),
        left=1,
        title="The best splits of the chips",
        is_charted=True,
    )
    for plan in result.plans:
        table.add_row(
            plan.placement,
            f"{plan.rollout_chips:,}",
            f"{plan.training_chips:,}",
            seconds(plan.step_time_s),
            seconds(plan.time_s["generation"]),
            f"{plan.peak_memory_gib:.1f}",
        )
    return table


def _figures(result: RlPlans) -> Iterator[KeyFigure]:
    best = result.best
    if best.days:
        yield ranged("The run", best.days, best.days_range, lambda days: run_time(days, best.days))
        yield ranged("Its cost", best.cost_usd, best.cost_usd_range, usd)
    yield ranged("A step", best.step_time_s, best.step_time_s_range, seconds)
    yield KeyFigure("Idle behind the longest answers", f"{best.tail_share:.0%}", "of chips' time")
    yield KeyFigure("Tokens a second", count(best.tokens_per_s), "of prompts and answers")


def charts(best: RlPlan) -> Iterator[Chart]:
    yield timeline_chart(best)
    rows = [
        Bar(_MEMORY_NAMES[name], gib, f"{gib:.1f} GiB") for name, gib in best.memory_gib.items()
    ]
    yield Chart(
        "Memory in each phase",
        f"The fullest chip needs {best.peak_memory_gib:.1f} of its {best.capacity_gib:.1f} GiB.",
        bars(rows, "GiB of a chip"),
        "The engine fills whatever share it is given with its cache.",
    )


def _cells(plan: RlPlan) -> Cells:
    return {
        "Placement": plan.placement,
        "Generating chips": plan.rollout_chips,
        "Training chips": plan.training_chips,
        **with_range("Step", "s", plan.step_time_s, plan.step_time_s_range),
        **{f"{PHASE_NAMES[name].capitalize()} (s)": part_s for name, part_s in plan.time_s.items()},
        "Idle behind the tail (%)": percent(plan.tail_share),
        "Peak memory (GiB)": plan.peak_memory_gib,
        "Days": plan.days,
        "Cost (USD)": plan.cost_usd,
        "Layout": flags_of(plan.layout),
    }


def _sources(result: RlPlans) -> Iterator[Citation]:
    yield from price_citations([result.price])
    yield from chip_figures([result.question.job.cluster.chip.key])
    yield from measured_runs("rl")
