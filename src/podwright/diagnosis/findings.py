"""What a diagnosis finds, as sentences: the precision, the fit, and the measured time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal

from podwright.base.words import plural
from podwright.frameworks.read.settle import Settings
from podwright.frameworks.read.setup import Setup
from podwright.profile.profile import Profile
from podwright.training.advice.bottleneck import bottleneck
from podwright.training.cost.breakdown import break_down
from podwright.training.cost.pricing import Pricer, pricer_for
from podwright.training.estimate import Estimate
from podwright.training.job import training_precisions
from podwright.training.layout import Layouts
from podwright.training.search.space import unsupported_in_launch

Timing = Literal["faster", "inside", "slower"]
Topic = Literal["unpriced", "precision", "caution", "launch", "memory", "measured", "speed"]
Cause = Literal[
    "eager",
    "batch limit",
    "cache",
    "cache reads",
    "context",
    "layout",
    "offload",
    "prefixes",
    "step size",
    "weights",
]

# In the order in which a run allocates them.
_FILLING = {
    "runtime": "the runtime",
    "weights": "the weights",
    "gradients": "the gradients",
    "optimizer": "the optimizer state",
    "activations": "the activations",
    "logits": "the logits",
    "buffers": "the working buffers",
    "allocator": "the allocator's reserve",
}
_USUAL_NETWORKS_GBPS = (200, 100, 50, 25, 12.5, 6.25, 3.125, 1.25)  # a chip


@dataclass(frozen=True)
class Finding:
    topic: Topic | Cause  # the second, of a server
    text: str


@dataclass(frozen=True, kw_only=True)
class Overflow:
    part: str | None  # with which the chip's memory runs out; None if the estimate fits
    largest_part: str
    over_gib: float  # negative if the estimate fits
    pipeline_rank: int


def overflow_of(estimate: Estimate) -> Overflow | None:
    if estimate.fit == "safe":
        return None
    parts = estimate.memory_gib
    totals = zip(_FILLING, accumulate(parts[name] for name in _FILLING), strict=True)
    return Overflow(
        part=next((name for name, total in totals if total > estimate.capacity_gib), None),
        largest_part=max(parts, key=lambda name: parts[name]),
        over_gib=estimate.peak_memory_gib - estimate.capacity_gib,
        pipeline_rank=estimate.fullest_pipeline_rank,
    )


def timing_of(measured_s: float | None, estimate: Estimate) -> Timing | None:
    if measured_s is None:
        return None
    low_s, high_s = estimate.step_time_s_range
    return "faster" if measured_s < low_s else "slower" if measured_s > high_s else "inside"


def findings(
    setup: Setup,
    settings: Settings,
    estimate: Estimate,
    pricer: Pricer,
    row: Layouts,
    profile: Profile,
) -> Iterator[Finding]:
    job = pricer.job
    if job.precision == "fp32" and training_precisions(job.cluster.chip)[0] != "fp32":
        yield Finding("precision", _in_fp32(setup, settings))
    yield from (Finding("caution", f"{text.rstrip('.')}.") for text in setup.cautions)
    if settings["micro_batch"].origin == "assumed":
        yield Finding(
            "caution",
            "The file leaves the micro-batch open, so this takes 1, which needs the least memory. "
            "The Trainer's default is 8: give your per_device_train_batch_size as --micro-batch.",
        )
    if unsupported := unsupported_in_launch(job, row):
        yield Finding(
            "launch",
            f"Check that it starts: {job.stack} is not known to launch "
            f"{'; nor '.join(unsupported)}.",
        )
    assumed = ["a micro-batch of 1"] if settings["micro_batch"].origin == "assumed" else []
    assumed += [f"examples of {estimate.seq_len:,} tokens"] if setup.longest_only else []
    subject = f"With {' and '.join(assumed)}, it" if assumed else "It"
    yield Finding("memory", f"{subject} {_fit(estimate, ran='measured' in settings)}")
    if "measured" in settings:
        yield Finding(
            "measured", _timing(settings["measured"].value, estimate, pricer, row, profile)
        )
    if "chips" in settings and settings["chips"].value != estimate.chips:
        yield Finding(
            "caution",
            f"The file asks for {plural(settings['chips'].value, 'chip')}, and --on gives "
            f"{estimate.chips:,}, which are priced. Check any size that it computes from them.",
        )
    if estimate.fits and job.precision != "fp32":
        (parts,) = break_down(pricer, row)
        yield Finding("speed", f"{bottleneck(job, estimate.layout, parts, profile).cause}.")


def _in_fp32(setup: Setup, settings: Settings) -> str:
    cause = "Nothing in the file asks for 16 bits"
    if settings["precision"].origin == "flag":
        cause = "--precision says so"
    elif setup.framework.startswith("Megatron"):
        cause = "It has neither --bf16 nor --fp16"
    return f"This trains in fp32. {cause}, so matmuls are slow and activations twice the size."


def _fit(estimate: Estimate, ran: bool) -> str:
    """The sentence, without its subject."""
    overflow, layout = overflow_of(estimate), estimate.layout
    need = f"{estimate.peak_memory_gib:,.1f} of {estimate.capacity_gib:,.1f} GiB"
    where = "on every rank" if estimate.chips > 1 else "on its one chip"
    if layout.pp > 1:
        stage, size = estimate.fullest_pipeline_rank, estimate.chips // layout.pp
        ranks = f"ranks {stage * size} to {(stage + 1) * size - 1}" if size > 1 else f"rank {stage}"
        where = f"on pipeline rank {stage} (global {ranks})"
    if estimate.host_is_over:
        return (
            f"does not fit its hosts: it needs {estimate.host_memory_gib:,.0f} of each node's "
            f"{estimate.host_capacity_gib:,.0f} GiB, less a margin. A chip needs {need}."
        )
    if overflow is None:
        return f"fits safely: {need} {where}."
    largest = (
        f"{_FILLING[overflow.largest_part]}, {estimate.memory_gib[overflow.largest_part]:,.1f} GiB"
    )
    if overflow.part is None:
        return (
            f"is tight and may run out of memory: {need} {where}, and up to "
            f"{estimate.peak_memory_gib_range[1]:,.1f}. The largest part is {largest}."
        )
    if overflow.part == overflow.largest_part:
        cause = f"its largest part, {largest}"
    else:
        cause = f"{_FILLING[overflow.part]}; the largest part is {largest}"
    doubt = " Yet it ran, so check the assumptions in the notes." if ran else ""
    return f"does not fit: it needs {need} {where}. Memory runs out with {cause}.{doubt}"


def _timing(
    measured_s: float, estimate: Estimate, pricer: Pricer, row: Layouts, profile: Profile
) -> str:
    low_s, high_s = estimate.step_time_s_range
    timing, ratio = timing_of(measured_s, estimate), measured_s / estimate.step_time_s
    lead, expected = (
        f"The measured {measured_s:.3g} s",
        f"the expected {low_s:.3g} to {high_s:.3g} s",
    )
    if timing == "inside":
        return f"{lead} is inside {expected}: the configuration explains it."
    if timing == "faster":
        return (
            f"{lead} is below {expected}. Check that it times a whole step of "
            f"{estimate.inputs}{'' if estimate.data else ', none of them shorter'}."
        )
    causes = [
        *_slow_network(measured_s, pricer, row, profile),
        *(["unevenly loaded experts"] if pricer.job.experts else []),
        *(["allocator retries near the memory limit"] if estimate.fit != "safe" else []),
        "older software (--stack NAME:YEAR)",
        "data loading",
    ]
    return (
        f"{lead} is above {expected}, {ratio:.1f} times the estimate. Beyond this file, look at: "
        f"{'; '.join(causes)}; or a throttled chip."
    )


def _slow_network(measured_s: float, pricer: Pricer, row: Layouts, profile: Profile) -> list[str]:
    """The fastest of the usual networks that would make a step this slow."""
    job = pricer.job
    for gbps in _USUAL_NETWORKS_GBPS:
        if gbps < (job.cluster.scale_out_gbps or 0):
            slower = replace(job, cluster=replace(job.cluster, scale_out_gbps=gbps))
            (step_s,) = pricer_for(slower, profile, pricer.fabric.placements).prices(row).step_s
            if step_s >= measured_s:
                return [
                    f"the network, as {gbps:g} Gbit/s a chip would give {step_s:.3g} s (--network)"
                ]
    return []
