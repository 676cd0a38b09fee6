"""How far to trust an estimate: its ranges, and the evidence behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from podwright.base.columns import Floats
from podwright.base.ranges import Range, widened
from podwright.base.units import GIB
from podwright.evidence.gaps import Gap, unmeasured_kind, widening_for
from podwright.evidence.ranges import widths_in
from podwright.profile.machine import LOCAL, Machine
from podwright.profile.profile import Profile
from podwright.training.cost.pricing import Prices, constant_keys, pricer_for
from podwright.training.cost.step_time import Shares
from podwright.training.job import Job
from podwright.training.layout import SCHEDULES, Layout, Layouts
from podwright.training.measured.doubts import (
    DOUBTS,
    JobDoubts,
    job_doubts,
    memory_doubts,
    range_at,
)
from podwright.training.measured.machine import ENGINE, usual_precision
from podwright.training.measured.nearby import (
    fastest_run_of,
    gaps,
    is_measured,
    measured_chips,
    measured_schedules,
)
from podwright.training.measured.runs import run_group

Fit = Literal["safe", "tight", "over"]
_SLOW_NODE_GBPS = 100.0  # one ordinary card. A judgement, as no published run has such nodes.
UNMEASURED_MEMORY = "Only PyTorch runs on GPUs report their memory, so that range is wider."


@dataclass(frozen=True)
class Trust:
    """The 80% ranges, as factors on a prediction."""

    step_time: Range
    memory: Range
    warnings: tuple[str, ...]


class Predicted(NamedTuple):
    step_s: float
    shares: Sequence[float]  # as `Shares` has them
    peak_bytes: float


def trust_in(
    job: Job, layout: Layout, parameters: int, parts: Predicted, profile: Profile
) -> Trust:
    if profile.machine:
        return _trust_on(profile.machine, job, profile)
    ranges, site = profile.ranges, profile.calibration
    own_chips, doubts = site.timed_chips if site else (), job_doubts(job, measured_chips())
    time = range_at(ranges, "step_time", (*doubts, *parts.shares))
    if site and site.covers(*constant_keys(job)):
        time = site.step_time_ranges.get(run_group(job), time)
    peak_gib = parts.peak_bytes / GIB
    memory = range_at(ranges, "peak_memory", memory_doubts(job, peak_gib))

    outside = list(gaps(job, layout, parameters, parts.step_s, own_chips))
    time, warnings = _beyond(outside, time, profile)
    if not (warnings or is_measured(job, own_chips)):
        warnings.append(f"No run was measured on {job.cluster.chip.key}.")
    if job.cluster.guesses_network and not (site and site.covers(*constant_keys(job))):
        slow = _on_slow_network(job, layout, profile)
        if slow and (slower := float(slow.step_s[0]) / parts.step_s) > time[1]:
            high = range_at(ranges, "step_time", (*doubts, *slow.shares[:, 0]))[1]
            # No run was measured on such a network either.
            time = time[0], slower * max(high ** ranges["widening_near"].value, time[1])
            warnings.append(
                f"These nodes are not the catalog's, so {job.cluster.scale_out_gbps:g} Gbit/s a "
                f"chip is a guess. With {_SLOW_NODE_GBPS:g} Gbit/s a node, a step takes "
                f"{slower:.1f} times as long, and the range includes that. Give --network."
            )
    rest_s = parts.step_s * (1 - parts.shares[Shares._fields.index("overhead")])
    if unmeasured_kind(job.model) and rest_s < parts.step_s * time[0]:
        time = rest_s / parts.step_s, time[1]
        warnings.append(
            "The fixed overhead was fitted to text decoders. A loop without it would take "
            f"{rest_s * 1e3:.3g} ms a step, so the range starts there."
        )
    best = fastest_run_of(job, parameters)
    if best and job.peak_step_s / (parts.step_s * time[1]) > best.mfu:
        warnings.append(
            f"The whole range beats the best published run of this model on this chip, at "
            f"{best.mfu:.1%} MFU ({best.source})."
        )
    # Bytes follow from shapes on any GPU. It is another allocator that nobody has measured.
    unmeasured_memory = job.stack.whole_graph or job.cluster.chip.kind != "gpu"
    if unmeasured_memory:
        warnings.append(UNMEASURED_MEMORY)
    if unmeasured_method := bool(job.teacher or job.method != "sft"):
        warnings.append("No such run reports its peak memory either, so that range is wider too.")
    near, most = ranges["widening_near"].value, ranges["widening_most"].value
    low, high = widened(memory, near if unmeasured_memory or unmeasured_method else 1)
    if job.model.pipeline:  # its trainers differ in what they leave on the chip
        low, high = widened(memory, ranges["widening_far"].value)
    # The one report of a whole reference beside DeepSpeed's ZeRO-2 lies far above the count
    # (github.com/hiyouga/LlamaFactory/issues/1383), and its cause is not known.
    if job.frozen_passes and not job.lora and job.stack.deepspeed_zero and layout.zero in (1, 2):
        high = memory[1] ** most
    return Trust(time, (low, high), tuple(warnings))


def _on_slow_network(job: Job, layout: Layout, profile: Profile) -> Prices | None:
    """None where that network would be no slower, or none is needed."""
    cluster = job.cluster
    gbps = _SLOW_NODE_GBPS / cluster.chips_per_node
    if (cluster.scale_out_gbps or 0) <= gbps:
        return None
    slow = replace(job, cluster=replace(cluster, scale_out_gbps=gbps))
    return pricer_for(slow, profile, ()).prices(Layouts.of(layout))


def slow_ends(job: Job, layouts: Layouts, shares: Floats, profile: Profile) -> Floats:
    """The upper end of each layout's range, from the doubts that can differ among layouts.

    What widens or narrows all the ranges of a question is left out.
    """
    if profile.machine:  # its probes give one range
        return np.ones(len(layouts))
    _, above, factors = widths_in(profile.ranges, "step_time", DOUBTS["step_time"])
    own, by_share = np.split(np.log(factors), [len(JobDoubts._fields)])
    widths = above * np.exp(own @ job_doubts(job, measured_chips()) + by_share @ shares)
    known = [SCHEDULES.index(name) for name in measured_schedules(job)]
    is_new = (layouts.pp > 1) & ~np.isin(layouts.schedule, known)
    return np.asarray(np.exp(widths * profile.ranges["widening_near"].value ** is_new))


def fit_of(peak_gib: float, high_gib: float, capacity_gib: float) -> Fit:
    return "safe" if high_gib <= capacity_gib else "tight" if peak_gib <= capacity_gib else "over"


def _trust_on(machine: Machine, job: Job, profile: Profile) -> Trust:
    """A machine's ranges come from its own probes, or from its own runs."""
    time, site = machine.step_time_range, profile.calibration
    if site and site.covers(LOCAL):
        time = site.step_time_ranges.get(run_group(job), time)
    time, warnings = _beyond(list(_gaps_on(machine, job)), time, profile)
    return Trust(time, machine.memory_range, tuple(warnings))


def _gaps_on(machine: Machine, job: Job) -> Iterator[Gap]:
    cluster = job.cluster
    ranks, units = cluster.chips_per_node, cluster.chip.units or 1
    if job.on_cpu and ranks > machine.cores:
        crowd = f"with more ranks ({ranks}) than cores ({machine.cores}), where they take turns"
        yield Gap(crowd, far=machine.measured)
    if cluster.chips > ranks:
        yield Gap("across machines", far=machine.measured)
    if not machine.measured:  # its range is wide enough for the rest
        return
    if ranks <= machine.cores and all(
        split.units != units or split.ranks < ranks for split in machine.splits
    ):
        yield Gap(f"with {ranks} ranks" + (f" of {units} threads" if job.on_cpu else ""))
    if job.stack.name != ENGINE:
        yield Gap(f"here with {job.stack.name}", far=True)
    elif job.stack.compile:
        yield Gap("here with compiled blocks")
    if job.precision != usual_precision(cluster.chip):
        yield Gap(f"here in {job.precision}", far=job.on_cpu)


def _beyond(outside: list[Gap], time: Range, profile: Profile) -> tuple[Range, list[str]]:
    widening, warnings = widening_for(outside, profile)
    return widened(time, widening), warnings
