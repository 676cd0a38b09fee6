"""The best plans of a run, what would be faster at a price in learning, and what would fit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from podwright.base.errors import InputError, NoPlanError
from podwright.base.options import flag
from podwright.base.ranges import Range, combined
from podwright.base.units import GIB
from podwright.hardware.build import resized
from podwright.rl.job import RlJob, RlLayout, adapters_of
from podwright.rl.measured.doubts import ranges_for
from podwright.rl.pricing import Priced, price
from podwright.rl.question import Question
from podwright.rl.result import RlChange, RlPlans, plan_of
from podwright.rl.search import Pins, Search
from podwright.training.job import HOST_MARGIN

PLANS_SHOWN = 3
LEAST_GAIN = 1.03
TIGHT = 0.9  # of a chip's memory, in training. Memory's usual error is a tenth
_USUAL_RANK = 32
_MOST_CUT = 0.2  # of the answers, by a lower limit that is worth offering


class BestStep(NamedTuple):
    step_time_s: float
    step_time_s_range: Range
    layout: RlLayout


def best_step(question: Question) -> BestStep | None:
    """That of `rl_plans`' first plan, for less work. None if no layout starts and fits."""
    job, profile = question.job, question.profile
    if not (found := Search(job, question.pins, profile, question.margin).fastest()):
        return None
    factors = ranges_for(job, profile)[0]["step"]
    return BestStep(found.step_s, combined(found.step_s, factors), found.layout)


def rl_plans(question: Question, shown: int = PLANS_SHOWN) -> RlPlans:
    job, profile = question.job, question.profile
    search = Search(job, question.pins, profile, question.margin)
    found = search.best_splits(job.staleness, shown)
    if found[0].excess_bytes:
        raise _no_fit(question, price(job, found[0].layout, profile, search.rollouts))
    fitting = [each for each in found if not each.excess_bytes]
    priced = [price(job, each.layout, profile, search.rollouts) for each in fitting]
    plans = tuple(plan_of(each, question, search.rollouts) for each in priced)
    best, warnings = plans[0], ranges_for(job, profile)[1]
    if (need := best.memory_gib["training"]) > TIGHT * best.capacity_gib:
        warnings.append(
            f"Training needs {need:.1f} of {best.capacity_gib:.1f} GiB, and may not fit. "
            "--memory-margin 15% is safer."
        )
    changes = [*_running_ahead(search, priced[0]), *_other_changes(question, priced[0])]
    return RlPlans(
        model=job.model.name,
        cluster=str(job.cluster),
        stack=str(job.stack),
        trainer=job.trainer,
        method=job.method,
        samples=job.samples,
        tokens=round(job.tokens),
        steps=question.steps,
        plans=plans,
        changes=tuple(
            sorted((c for c in changes if c.speedup >= LEAST_GAIN), key=lambda c: -c.speedup)
        ),
        price=question.costing.quote,
        layouts_evaluated=search.layouts_evaluated,
        warnings=tuple(warnings),
        notes=tuple(_notes(question)),
        question=question,
    )


def _notes(question: Question) -> Iterator[str]:
    yield from question.job.cluster.notes
    yield from question.costing.notes
    if question.costing.price_missing:
        yield question.costing.price_missing
    if question.job.method == "dapo":
        yield "DAPO's dynamic sampling may generate again within a step, which is not counted."


def _running_ahead(search: Search, best: Priced) -> Iterator[RlChange]:
    job = search.job
    if job.staleness or not job.stack.runs_ahead or search.pins.idle_offload:
        return
    for found in (each for each in search.best_splits(1, apart=True) if not each.excess_bytes):
        effect = "Samples then come from a policy that is one step old."
        yield _change({"staleness": 1}, found.step_s, best, effect)


def _other_changes(question: Question, best: Priced) -> Iterator[RlChange]:
    """Each keeps the layout, so that a new search could only gain more."""
    job = best.job
    changed: list[tuple[dict[str, Any], RlJob, str | None]] = []
    if not job.cuda_graphs:
        changed.append(({"eager": False}, replace(job, cuda_graphs=True), None))
    if job.rollout_precision != "fp8" and job.cluster.chip.fp8_tflops and not job.lora:
        effect = "The engine's probabilities then differ more from the trainer's."
        changed.append(
            ({"rollout_precision": "fp8"}, replace(job, rollout_precision="fp8"), effect)
        )
    options, shorter, cut = _with_half_the_limit(question)
    if 0 < cut < _MOST_CUT:
        changed.append((options, shorter, f"That cuts off {max(cut, 0.01):.0%} of the answers."))
    for options, other, said in changed:
        after = price(other, best.layout, question.profile)
        if after.fits and not after.server.refusal:
            yield _change(options, after.step_s, best, said)


def _with_half_the_limit(question: Question) -> tuple[dict[str, Any], RlJob, float]:
    """With the share of the answers that it cuts off."""
    job = question.job
    limit = max(job.episodes.max_output_tokens // 2, 1)
    shorter, lengths = job.episodes.cut_to(limit), np.array(job.episodes.output_quantiles)
    mean = {} if question.has_table else {"output_tokens": round(shorter.output_tokens)}
    options = {"max_output_tokens": limit, **mean}
    return options, replace(job, episodes=shorter), float(np.mean(lengths > limit))


def _change(options: dict[str, Any], step_s: float, best: Priced, effect: str | None) -> RlChange:
    return RlChange(
        options=options, step_time_s=step_s, speedup=best.step_s / step_s, effect=effect
    )


def _no_fit(question: Question, nearest: Priced) -> NoPlanError:
    job, peaks = question.job, nearest.peaks._asdict()
    phase, capacity_gib = (
        max(peaks, key=peaks.__getitem__),
        nearest.server.memory.capacity_bytes / GIB,
    )
    when = {"sync": "while the weights move"}.get(phase, f"in {phase}")
    why = (
        f"The smallest layout needs {peaks[phase] / GIB:,.1f} of {capacity_gib:.1f} GiB {when}, "
        f"and {question.margin:.0%} is to stay free."
    )
    if not nearest.holds:
        why = "The engine has no room for its weights and the longest sample."
    elif not nearest.fits_host:
        why = (
            f"The nearest layout keeps {nearest.node_host_bytes / GIB:,.0f} GiB on a host of "
            f"{job.host_memory_gib:,.0f}."
        )
    elif job.host_memory_gib:
        why = f"{why} Its hosts limit what can be offloaded."
    remedies = list(_remedies(question))
    words = [" ".join(f"{flag(name)} {value}" for name, value in each.items()) for each in remedies]
    cure = f"It fits with {', or with '.join(words)}." if words else "Give far more chips."
    message = f"{job.model.name} does not fit on {job.cluster}. {why} {cure}"
    return NoPlanError(message, {"plans": [], "remedies": remedies})


def _remedies(question: Question) -> Iterator[dict[str, Any]]:
    """Single changes after which a layout fits."""
    job, pins = question.job, question.pins
    # Sharing all chips spreads the state widest, so no other split is tried.
    pins = pins if pins.placement else replace(pins, placement="colocated")

    def fits(other: RlJob, own: Pins = pins) -> bool:
        return Search(other, own, question.profile, question.margin).fastest() is not None

    def host_for(own: Pins) -> dict[str, Any] | None:
        """The memory of a node with which that fits."""
        roomy = replace(job, host_memory_gib=None)
        if not (found := Search(roomy, own, question.profile, question.margin).fastest()):
            return None
        needed = price(roomy, found.layout, question.profile).node_host_bytes
        return {"host_memory": f"{max(math.ceil(needed / (1 - HOST_MARGIN) / GIB), 1)}GiB"}

    for times in (2, 4, 8, 16, 32):
        chips = job.cluster.chips * times
        try:
            larger = replace(job, cluster=resized(job.cluster, chips))
        except InputError:
            break
        if fits(larger):
            yield {"on": f"{chips}x{job.cluster.chip.key}"}
            break
    if job.host_memory_gib and (host := host_for(pins)):
        yield host
    adapted = replace(job, lora=adapters_of(_USUAL_RANK, job.stack), trainer="fsdp")
    if not job.lora and fits(adapted):
        yield {"lora": _USUAL_RANK} | ({} if job.trainer == "fsdp" else {"trainer": "fsdp"})
    on_host = replace(pins, idle_offload=True, steps_on_host=True)
    if not pins.steps_on_host and job.stack.idle_offload != "never" and (host := host_for(on_host)):
        yield {"offload": "optimizer"} | host
    for trainer in set(job.stack.trainers) - {job.trainer} if not pins.trainer else ():
        if fits(replace(job, trainer=trainer)):  # type: ignore[arg-type]
            yield {"trainer": trainer}
    options, shorter, cut = _with_half_the_limit(question)
    if cut < _MOST_CUT and fits(shorter):
        yield options
