"""A diagnosis of reinforcement learning: the fit by phase, the step, and what to change."""

from collections.abc import Iterator
from dataclasses import replace

from podwright.base.words import listed, plural
from podwright.diagnosis.rl import RlDiagnosis
from podwright.diagnosis.rl_changes import RlSuggestion
from podwright.report.diagnosis.shared import unmodelled_warning, without_verdict
from podwright.report.document import Cells, Code, Document, Listing, Row, listing, under
from podwright.report.rl.plan import change_line, charts, layout_lines, phase_table, step_rows
from podwright.report.text import seconds
from podwright.rl.planning import LEAST_GAIN, TIGHT
from podwright.rl.result import RlPlan

_WHEN = {"generation": "in generation", "sync": "while the weights move", "training": "in training"}
_TIMERS = {
    "step_time_s": "step",
    "generation_s": "generation",
    "sync_s": "moving the weights",
    "logprob_s": "log-probabilities",
    "ref_logprob_s": "reference",
    "all_logprob_s": "log-probabilities and reference",
    "value_s": "values",
    "update_s": "update",
    "critic_update_s": "critic's update",
}


def document(result: RlDiagnosis) -> Document:
    changes = map(_cells, result.suggestions)
    shared = without_verdict(result, f"RL under {result.framework}", _understood(result), changes)
    if result.withheld:
        return replace(shared, warnings=[*shared.warnings, *result.warnings])
    plan = result.estimate
    assert plan
    return replace(
        shared,
        answer=_verdict(result, plan),
        tone="plain" if result.fit == "safe" else "doubtful" if plan.fits else "bad",
        how_sure=list(_step(result, plan)),
        summary=[
            [*_engine(plan), *step_rows(plan)],
            *([_timers(result)] if result.phases[1:] else []),
            *([_changes(result)] if result.suggestions else []),
            list(_planned(result, plan)),
        ],
        warnings=[*result.warnings, *unmodelled_warning(result)],
        details=[phase_table(plan), *shared.details],
        draw=lambda: charts(plan),
        next_step="`podwright rl` plans all settings together, and `export` writes them.",
    )


def _verdict(result: RlDiagnosis, plan: RlPlan) -> str:
    if not plan.priced.holds:
        return "It does not fit: the engine has no room for its weights and the longest sample."
    if not plan.priced.fits_host:
        need = f"{plan.host_gib:,.0f} GiB, and has {plan.host_capacity_gib:,.0f}"
        return f"It does not fit its hosts: a node needs {need}."
    over = [_WHEN[name] for name, gib in plan.memory_gib.items() if gib > plan.capacity_gib]
    need = f"{plan.peak_memory_gib:,.1f} of {plan.capacity_gib:.1f} GiB"
    if over:
        is_near = plan.peak_memory_gib * TIGHT < plan.capacity_gib
        return f"It {'probably ' * is_near}does not fit {listed(over, 'or')}: a chip needs {need}."
    return f"It fits{'' if result.fit == 'safe' else ', but only just'}: a chip needs {need}."


def _step(result: RlDiagnosis, plan: RlPlan) -> Iterator[str]:
    low_s, high_s = plan.step_time_s_range
    step = f"{seconds(plan.step_time_s)} (80% range {seconds(low_s)} to {seconds(high_s)})"
    yield f"A step should take {step}." if plan.fits else f"If it fitted, a step would take {step}."
    if took_s := result.measured_s:
        side = "below" if took_s < low_s else "above" if took_s > high_s else "inside"
        yield f"It took {seconds(took_s)}, which is {side} that range."


def _engine(plan: RlPlan) -> Iterator[Row]:
    share = f"{plan.layout['rollout_memory']:.0%} of each chip"
    if plan.placement == "separate":
        yield "Engine", f"It has {plural(plan.rollout_chips, 'chip')} of its own, and {share}."
    elif plan.priced.job.engine_sleeps:
        yield "Engine", f"It takes {share}, and sleeps during training."
    else:
        yield "Engine", f"It takes {share}, and keeps that during training."


def _planned(result: RlDiagnosis, plan: RlPlan) -> Iterator[Row]:
    if not (planned := result.planned):
        return
    gain = plan.step_time_s / planned.best.step_time_s
    if gain >= LEAST_GAIN or not plan.fits:
        found = f"The planner's layout takes {seconds(planned.best.step_time_s)}."
        where, *flags = layout_lines(planned)
        yield from under("Best", [f"{found} {where}", *flags])
    yield from under("Beyond that", map(change_line, planned.changes[:1]))


def _timers(result: RlDiagnosis) -> Listing:
    table = listing("In the log", "measured", "predicted", left=1)
    for each in result.phases:
        table.add_row(
            _TIMERS[each["name"]], seconds(each["measured_s"]), seconds(each["predicted_s"])
        )
    return table


def _changes(result: RlDiagnosis) -> Listing:
    table = listing("Single changes, best first", "step", "speed", "GiB", "fit", left=1)
    for each in result.suggestions:
        gain, gib = f"×{each.speedup:.2f}", f"{each.peak_memory_gib:,.1f}"
        table.add_row(Code(each.words), seconds(each.step_time_s), gain, gib, each.fit)
    return table


def _cells(suggestion: RlSuggestion) -> Cells:
    return {
        "Change": suggestion.words,
        "Step (s)": suggestion.step_time_s,
        "Speed-up": suggestion.speedup,
        "Memory (GiB)": suggestion.peak_memory_gib,
        "Fit": suggestion.fit,
    }


def _understood(result: RlDiagnosis) -> Listing:
    table = listing("Understood", "", "from", "", left=4)
    for each in result.understood:
        table.add_row(each.name.replace("_", " "), str(each.value), each.origin, each.words)
    return table
