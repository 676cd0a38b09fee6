"""One sentence on what limits a run and what would help. A cure is priced before it is named."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from podwright.base.errors import InputError
from podwright.base.units import GIB
from podwright.profile.profile import Profile
from podwright.profile.stack import Stack, stack_of_year
from podwright.training.advice.changes import NOTABLE_GAIN, Change, less_offload
from podwright.training.cost.breakdown import Breakdown
from podwright.training.job import HOST_MARGIN, MAX_BATCH, Job, training_precisions
from podwright.training.layout import DEGREES, Layout
from podwright.training.search.launch_rules import unsupported_in_job
from podwright.training.search.ranking import complete
from podwright.training.search.space import unsupported_in_launch

_NOTABLE_LOSS = 0.08  # a smaller share of the step is not worth a change of plan
_CAUSES = {
    "elementwise": "Element-wise work",
    "tensor_parallel": "Exposed tensor-parallel traffic",
    "context_parallel": "Exposed context-parallel traffic",
    "expert_parallel": "Exposed expert traffic",
    "data_parallel": "Exposed data-parallel traffic",
    "offload": "Waiting for the host link",
    "launches": "Waiting for the host to launch kernels",
    "recompute": "Recomputation",
    "pipeline_bubble": "The pipeline bubble",
    "pipeline_transfers": "Traffic between pipeline stages",
    "optimizer": "The optimizer step",
    "overhead": "The fixed cost of a step (data, logging)",
    "stragglers": "Waiting for the slowest chip",
    "padding": "Padding",
    "uneven_ranks": "Waiting for the rank with the longest samples",
    "reference": "Running the reference",
    "teacher": "Running the teacher",
    "encoders": "Encoding the samples",
}
# What helps where no priced option does.
_OTHERWISE = {
    "elementwise": "faster memory",
    "tensor_parallel": "faster links between the chips",
    "context_parallel": "faster links between the chips",
    "expert_parallel": "a larger or faster fast domain",
    "data_parallel": "faster links between the chips",
    "offload": "a faster link to the host",
    "launches": "a faster host",
    "recompute": "more memory on each chip",
    "pipeline_bubble": "more memory on each chip, for a shorter pipeline,",
    "pipeline_transfers": "faster links between the chips",
    "optimizer": "a larger batch",
    "overhead": "a larger batch",
    "stragglers": "fewer, faster chips",
    "padding": "batches of samples of like length",
    "uneven_ranks": "batches of samples of like length",
    "reference": "computing its log-probabilities once, for several epochs,",
    "teacher": "a smaller teacher, or storing its top logits for several runs,",
    "encoders": "caching the latents and the prompts' embeddings",
}
_MEMORY_NAMES = {
    "reference": "the reference",
    "teacher": "the teacher",
    "encoders": "the encoders and the VAE",
    "optimizer": "optimizer state",
    "buffers": "working buffers",
}


class Bottleneck(NamedTuple):
    cause: str
    cure: str


def bottleneck(job: Job, layout: Layout, parts: Breakdown, profile: Profile) -> Bottleneck:
    if overflow := host_overflow(job, parts):
        return Bottleneck(overflow, "offload less, or give the nodes more memory")
    if parts.peak_bytes > job.capacity_bytes:
        return _too_big(job, layout, parts, profile)
    loss = max(_CAUSES, key=lambda name: parts.time_s.get(name, 0))
    share = parts.time_s[loss] / parts.step_s
    if share < _NOTABLE_LOSS:
        loss, share = "", (parts.time_s["matmuls"] + parts.time_s["attention"]) / parts.step_s
    cause, otherwise = _named(loss, job, layout)
    tokens_per_s = job.tokens / parts.step_s
    gains = {
        str(cure): _tokens_per_s(cure, layout, profile) / tokens_per_s - 1
        for cure in _cures(loss, job, layout)
        if set(unsupported_in_job(cure.job)) <= set(unsupported_in_job(job))
    }
    if loss == "recompute" and any(gain > -1 for gain in gains.values()):
        # There is room to do without, and traffic that it hid would take its place.
        otherwise = "a larger --micro-batch with --recompute none"
    best = max(gains, key=lambda words: gains[words], default=None)
    cure = f"{otherwise} would help"
    if best and gains[best] >= NOTABLE_GAIN:
        cure = f"{best} would train {gains[best]:.0%} faster"
    return Bottleneck(f"{cause} {share:.0%} of the step", cure)


def _named(loss: str, job: Job, layout: Layout) -> tuple[str, str]:
    """The cause with its verb, and what helps where no priced option does."""
    if not loss:
        return "Compute is the limit: matmuls and attention take", "faster chips"
    if loss == "optimizer" and job.steps_on_host:
        return "The optimizer's step on the host's CPUs takes", _OTHERWISE[loss]
    if loss == "data_parallel" and layout.dp * layout.cp == 1:  # which has no one to send to
        if job.offload:
            return "Moving weights and gradients to and from the host takes", _OTHERWISE["offload"]
        return "Packing state for ZeRO, with no rank to share it, takes", "--zero 0"
    if loss == "tensor_parallel" and layout.tp > job.cluster.fast_domain:
        return "Tensor-parallel traffic leaves the fast domain, and takes", "a lower --tp"
    if loss == "expert_parallel" and job.cluster.chips <= job.cluster.fast_domain:
        return f"{_CAUSES[loss]} takes", _OTHERWISE["tensor_parallel"]
    return f"{_CAUSES[loss]} takes", _OTHERWISE[loss]


def largest_memory_part(parts: Breakdown) -> str:
    part = max(parts.memory_bytes, key=lambda name: parts.memory_bytes[name])
    return f"{_MEMORY_NAMES.get(part, part)} at {parts.memory_bytes[part] / GIB:,.1f} GiB"


def host_overflow(job: Job, parts: Breakdown) -> str | None:
    if parts.host_bytes <= job.host_capacity_bytes:
        return None
    return (
        f"The hosts are too small: with its buffers, what is offloaded takes "
        f"{parts.host_bytes * job.node_chips / GIB:,.0f} GiB of each node's "
        f"{job.host_memory_gib:,.0f}, of which {HOST_MARGIN:.0%} is left to the system"
    )


def _cures(loss: str, job: Job, layout: Layout) -> Iterator[Change]:
    stack, cluster = job.stack, job.cluster

    def of_layout(name: str, value: int | str) -> Change:
        return Change(name, {name: value}, job, pins={name: value})

    def of_stack(name: str, value: int | str, changed: Stack) -> Change:
        return Change(name, {name: value}, replace(job, stack=changed))

    if loss in ("elementwise", "launches") and stack.gains_by_compiling:
        yield of_stack("compile", True, replace(stack, compile=True))
    if job.data and job.method == "sft" and not job.packing:
        yield Change("packing", {"packing": True}, replace(job, packing=True))
    if loss == "launches":
        yield of_layout("micro_batch", 2 * layout.micro_batch)
    if loss == "tensor_parallel" and layout.tp > cluster.fast_domain:
        yield of_layout("tp", cluster.fast_domain)
    if loss == "tensor_parallel" and "tp" not in stack.overlaps:
        yield of_stack("tp_overlap", True, replace(stack, overlaps=("tp", *stack.overlaps)))
    if loss == "expert_parallel" and stack.name == "megatron":
        yield of_stack("stack", "nemo", stack_of_year("nemo", stack.year))
    if loss == "recompute" and not stack.chunks_loss:
        chunked = replace(job, stack=replace(stack, chunks_loss=True))
        yield Change(
            "loss", {"loss": "chunked", "recompute": "none"}, chunked, pins={"recompute": "none"}
        )
    if loss == "recompute":
        yield from (of_layout("recompute", policy) for policy in ("none", "selective"))
    if loss.endswith(("_parallel", "_transfers")) and cluster.scale_out_gbps:
        faster = replace(cluster, scale_out_gbps=2 * cluster.scale_out_gbps)
        yield Change("network", {}, replace(job, cluster=faster), words="a network twice as fast")
    if loss in ("offload", "optimizer", "data_parallel"):
        yield from less_offload(job)
    each_step = ("data_parallel", "pipeline_bubble", "optimizer", "overhead", "offload")
    if loss in each_step and 2 * job.batch <= MAX_BATCH:
        yield Change("batch", {}, replace(job, batch=2 * job.batch), words="twice the batch")
    if not loss and not job.is_narrow:
        offered = training_precisions(cluster.chip)
        # Training in int8 is common only under XLA.
        usual = (
            (offered[0],) if job.precision == "fp32" else ("fp8", "int8")[: 1 + stack.whole_graph]
        )
        for precision in (name for name in offered if name in usual):
            yield Change("precision", {"precision": precision}, replace(job, precision=precision))


def _tokens_per_s(cure: Change, layout: Layout, profile: Profile) -> float:
    """Zero if the changed run is invalid or does not fit."""
    try:
        # Another degree needs its own choice of all that is no degree.
        kept = {k: v for k, v in layout.pins().items() if k in DEGREES or cure.knob not in DEGREES}
        pricer, row = complete(cure.job, {**kept, **(cure.pins or {})}, profile)
    except InputError:
        return 0
    (step_s,), (peak_bytes,), _ = pricer.prices(row)
    return float(cure.job.tokens / step_s * (peak_bytes <= cure.job.capacity_bytes))


def _too_big(job: Job, layout: Layout, parts: Breakdown, profile: Profile) -> Bottleneck:
    cause = (
        f"It is {(parts.peak_bytes - job.capacity_bytes) / GIB:,.1f} GiB over, and the largest "
        f"part is {largest_memory_part(parts)}"
    )
    pins = layout.pins()
    # First one flag at a time, then all but the degrees.
    for free in (("recompute",), ("micro_batch",), ("zero", "fsdp_group"), pins.keys() - DEGREES):
        kept = {flag: value for flag, value in pins.items() if flag not in free}
        pricer, row = complete(job, kept, profile)
        (step_s,), (peak_bytes,), _ = pricer.prices(row)
        if peak_bytes <= job.capacity_bytes:
            changes = " ".join(row.row(0).flags(differing_from=layout))
            stack = f", which {job.stack} cannot launch" if unsupported_in_launch(job, row) else ""
            return Bottleneck(cause, f"it fits with {changes}{stack}, at {step_s:.3g} s a step")
    return Bottleneck(
        cause, "`podwright plan` finds the degrees, changes or chips with which it fits"
    )
