"""Step one of the cost model: the work of one batch, before any constant of a pipeline.

Every figure is a column with a row for each layout, and is that of one chip.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from podwright.base.columns import Column, Floats, Ints
from podwright.base.units import ELEMENT_BYTES, Precision
from podwright.diffusion.job import GenerationJob, GenerationLayout, usual_precision
from podwright.kernels.attention import AttentionKernel, attention_s
from podwright.kernels.device import Device, device_for, held_clock
from podwright.kernels.of_operations import matmul_of, stream_of
from podwright.kernels.pipeline import (
    VaeWork,
    encoder_weight_bytes,
    encoders_s,
    vae_weight_bytes,
    vae_work,
)
from podwright.kernels.stream import stream_s
from podwright.model.operations import (
    AttentionCore,
    Collective,
    Contraction,
    Operation,
    Scan,
    Sharding,
)
from podwright.model.spec import Pipeline
from podwright.model.towers import stream_elements, unit_operations, units, whole_passes
from podwright.network.collectives import collective_s
from podwright.network.fabric import fabric_for
from podwright.network.groups import Group, group_at
from podwright.network.placement import placements
from podwright.profile.profile import Profile

# For each element: to find an input's largest, and then to scale and narrow it. A fused kernel
# finds the largest as it writes the input.
_EAGER_QUANTIZING_BYTES, _FUSED_QUANTIZING_BYTES = 2 + 2 + 1, 2 + 1
_HELD_BLOCKS = 2  # one runs while the next is fetched
# The time step's embedding, its six projections, and their sums with a block's table.
_MODULATION_STREAMS = 1 + 6 + 6


class Work(NamedTuple):
    steps: Floats
    batch: Floats
    # In one step.
    matmul_s: Floats
    attention_s: Floats
    older_attention_s: Floats  # at the chip's peak, where its kernel has only older instructions
    is_sage: Floats
    stream_s: Floats  # if every element-wise operation were one kernel
    is_eager: Floats
    launches: Floats
    exchange_launches: Floats
    exchange_s: Floats  # that nothing hides
    ring_s: Floats
    ring_cover: Floats  # the share of attention behind which that can hide
    fetch_s: Floats  # of weights, from other chips or from the host
    # Once.
    encoders_s: Floats
    convolutions_s: Floats
    norms_s: Floats
    swap_s: Floats
    # The weights on the chip in each phase, and what else is.
    encoding_bytes: Floats
    denoising_bytes: Floats
    decoding_bytes: Floats
    largest_bytes: Floats
    stream_bytes: Floats
    modulation_bytes: Floats
    vae_largest_bytes: Floats
    vae_cache_bytes: Floats
    host_bytes: Floats
    has_runtime: Floats  # a TPU's stated memory is net of its runtime

    def take(self, rows: Any) -> "Work":
        return Work(*(column[rows] for column in self))

    @property
    def vae(self) -> VaeWork:
        return VaeWork(
            self.convolutions_s, self.norms_s, self.vae_largest_bytes, self.vae_cache_bytes
        )


class _Columns(NamedTuple):
    ulysses: Ints
    ring: Ints
    cfg_parallel: Ints
    tp: Ints
    shards: Ints  # of each rank of tp's weights


class _Pass(NamedTuple):
    """Sums over a denoiser's operations, and its largest things."""

    sums: Counter[str]
    largest_elements: Column
    block_weights: Column


def derive(job: GenerationJob, layouts: Sequence[GenerationLayout], profile: Profile) -> Work:
    """Chips beyond a layout's own work on other outputs, and share only sharded weights."""

    def column(name: str) -> Any:
        return np.array([getattr(layout, name) for layout in layouts])

    chip, pipeline = job.cluster.chip, job.pipeline
    device, tp, offload = device_for(chip, profile.kernels), column("tp"), column("offload")
    shards = np.where(column("shard_weights"), job.cluster.chips // tp, 1)
    split = _Columns(column("ulysses"), column("ring"), column("cfg_parallel"), tp, shards)
    groups = _groups(job, split, profile)
    # Guidance's two passes run as one batch, or one after the other.
    passes = job.passes / split.cfg_parallel
    together = passes if pipeline.batches_guidance else np.ones(len(layouts))
    one, calls = _pass(job, split, job.batch * together, device, groups), passes / together
    step = {name: calls * total for name, total in one.sums.items()}

    # The makers' code has its residual stream in fp32, and narrows no weights that it shards.
    in_fp32 = job.stack.is_makers and not job.is_narrow
    denoiser = one.sums["weights"] * np.where(in_fp32 & (shards > 1), 4, job.weight_bytes)
    block = _HELD_BLOCKS * one.block_weights * job.weight_bytes
    on_chip = 0 if job.stack.encodes_on_host else encoder_weight_bytes(pipeline, device)
    encoders = on_chip / (shards if job.stack.shards_encoders else 1)
    vae = vae_weight_bytes(pipeline, device)
    held = np.where(offload == "parameters", block, denoiser / shards + block * (shards > 1))
    whole = pipeline.denoisers * denoiser / shards + encoders + vae
    stays, host_bytes_per_s = offload == "none", (chip.host_gb_per_s or np.inf) * 1e9
    swapped = np.where(offload == "idle", whole, encoders + vae) * ~stays
    # What is gathered has been narrowed to the precision of the matmuls.
    gathered = one.sums["weights"] * ELEMENT_BYTES[job.precision] / one.sums["layers"]
    fetch_s = one.sums["layers"] * collective_s("all_gather", gathered, groups["shards"])
    fetch_s = fetch_s + (offload == "parameters") * denoiser / host_bytes_per_s

    tiled = column("tiled_vae")
    decoder = VaeWork(*np.where(tiled, *(_vae(pipeline, device, each) for each in (True, False))))
    at_once = np.where(tiled, 1, job.batch)  # it is then sliced by samples too
    needed, exponent = (
        profile.training[name].value_for(chip.architecture, chip.kind)
        for name in ("full_clock_w_per_tflops", "power_exponent")
    )
    clock = held_clock(device.w_per_tflops, needed, exponent)
    is_older = chip.architecture == "hopper" and job.attention == "flash"
    stream = stream_elements(job.model, 1) * job.batch * together / (split.ulysses * split.ring)
    wide = _wide_bytes(job)
    modulates = job.stack.is_makers and pipeline.makers_modulate_tokens
    launching = not job.stack.whole_graph
    work = Work(
        steps=np.array(pipeline.steps),
        batch=np.array(job.batch),
        matmul_s=step["matmul_s"] / clock,
        attention_s=step["attention_s"] / clock,
        older_attention_s=step["attention_flops"] / (chip.peak_flops_per_s("bf16") or 1) * is_older,
        is_sage=np.array(job.attention == "sage"),
        stream_s=step["stream_s"],
        is_eager=np.array(job.is_eager),
        launches=step["launches"] * launching,
        exchange_launches=step["exchange_launches"] * launching,
        exchange_s=step["exchange_s"],
        ring_s=step["ring_s"],
        ring_cover=1 - 1 / split.ring,
        fetch_s=calls * fetch_s,
        encoders_s=np.array(encoders_s(pipeline, device, job.batch * job.passes)),
        convolutions_s=np.asarray(job.batch * decoder.convolutions_s),
        norms_s=np.asarray(job.batch * decoder.norms_s),
        swap_s=2 * swapped / host_bytes_per_s,
        encoding_bytes=np.where(stays, whole, encoders),
        denoising_bytes=np.where(stays, whole + block * (shards > 1), held),
        decoding_bytes=np.where(stays, whole, vae),
        largest_bytes=np.asarray(one.largest_elements * wide),
        stream_bytes=stream * (4 if in_fp32 else wide),
        modulation_bytes=stream * 4 * _MODULATION_STREAMS * modulates,
        vae_largest_bytes=at_once * decoder.largest_bytes,
        vae_cache_bytes=at_once * decoder.cache_bytes,
        host_bytes=whole * ~stays,
        has_runtime=np.array(chip.kind == "gpu"),
    )
    return Work(*(np.broadcast_to(each, len(layouts)).astype(float) for each in work))


def multiplied_in(job: GenerationJob) -> Precision:
    """A chip without a narrow format's arithmetic widens each matrix for its matmul."""
    chip = job.cluster.chip
    return job.precision if chip.peak_flops_per_s(job.precision) else usual_precision(chip)


def _wide_bytes(job: GenerationJob) -> float:
    return max(ELEMENT_BYTES[multiplied_in(job)], 2)


@lru_cache(maxsize=16)
def _vae(pipeline: Pipeline, device: Device, tiled: bool) -> Floats:
    """[figure, 1]. The image that a clip starts from is padded to a clip, and encoded."""
    decoder = np.array(vae_work(pipeline, "decoder", device, tiled=tiled), float)
    if pipeline.starts_from_image:
        decoder[:2] += vae_work(pipeline, "encoder", device, tiled=tiled)[:2]
    return decoder[:, None]


def _groups(job: GenerationJob, split: _Columns, profile: Profile) -> dict[str, Group]:
    """On the most compact slice, with the axes that move most nearest each other."""
    fabric = fabric_for(job.cluster, profile.network, placements(job.cluster)[:1])
    # The one host with timings is slower than one shared bridge, and no published pipeline is.
    contention = min(fabric.constants.pcie_contention, 1)
    fabric = replace(fabric, constants=replace(fabric.constants, pcie_contention=contention))
    axes = {
        "tp": (np.ones_like(split.tp), split.tp),
        "ulysses": (split.tp, split.ulysses),
        "ring": (split.tp * split.ulysses, split.ring),
        "shards": (split.tp, split.shards),
    }
    return {
        name: group_at(fabric, stride=stride, ranks=ranks, placement=np.zeros_like(ranks))
        for name, (stride, ranks) in axes.items()
    }


def _pass(
    job: GenerationJob, split: _Columns, sequences: Floats, device: Device, groups: dict[str, Group]
) -> _Pass:
    runs = whole_passes(job.model, sequences, 1)
    sharding = Sharding(tp=split.tp.astype(float), cp=(split.ulysses * split.ring).astype(float))
    sums: Any = Counter()
    largest: Column = 0
    block: Column = 0
    for unit, repeats in Counter(units(job.model)).items():
        weights: Column = 0
        for op in unit_operations(job.model, unit, runs, sharding):
            for name, amount in _charges(op, job, split, device, groups).items():
                sums[name] = sums[name] + repeats * amount
            if not isinstance(op, Collective):
                weights, largest = weights + op.weights, np.maximum(largest, op.output)
        sums["weights"] = sums["weights"] + repeats * weights
        sums["layers"] += repeats
        block = np.maximum(block, weights)
    return _Pass(sums, largest, block)


def _charges(
    op: Operation, job: GenerationJob, split: _Columns, device: Device, groups: dict[str, Group]
) -> dict[str, Column]:
    precision, wide = multiplied_in(job), _wide_bytes(job)
    if isinstance(op, AttentionCore):
        return _attention(op, job, split, device, groups)
    if isinstance(op, Collective):
        if op.axis != "tp" or op.forward is None:  # attention charges those of the sequence
            return {}
        return {
            "exchange_s": collective_s(op.forward, op.elements * wide, groups["tp"]),
            "exchange_launches": np.greater(op.elements, 0) * 1.0,
        }
    assert not isinstance(op, Scan)
    if not isinstance(op, Contraction):
        return {"stream_s": stream_of(op).time_s(device, precision), "launches": 1}
    # Each matrix is a module of its own, which quantizes its input or widens its weights.
    modules, moved = len(op.matrices), 0 * op.rows
    if ELEMENT_BYTES[precision] < 2:
        each = modules * _EAGER_QUANTIZING_BYTES if job.is_eager else _FUSED_QUANTIZING_BYTES
        moved = op.rows * op.inner * each
    widened = op.weights * (job.weight_bytes + wide) * (job.precision != precision)
    return {
        "matmul_s": matmul_of(op).time_s(device, precision) + stream_s(device, widened),
        "stream_s": stream_s(device, moved),
        "launches": modules * (2 if job.is_narrow else 1),
    }


def _attention(
    op: AttentionCore, job: GenerationJob, split: _Columns, device: Device, groups: dict[str, Group]
) -> dict[str, Column]:
    """Ulysses trades a rank's tokens for heads, and a ring then brings the keys in turns."""
    chip, wide = job.cluster.chip, _wide_bytes(job)
    is_split = np.greater(op.ring_steps, 1)
    ulysses, ring = np.where(is_split, split.ulysses, 1), np.where(is_split, split.ring, 1)
    heads, keys = np.ceil(op.heads / ulysses), op.key_len / ring
    turn = replace(
        op,
        query_len=op.query_len * ulysses,
        heads=heads,
        kv_heads=heads,
        key_len=keys,
        keys_per_query=keys,
    )
    precision: Precision = "fp32" if job.precision == "fp32" else device.wide_precision
    if job.attention == "sage":
        precision = "fp8" if chip.fp8_tflops else "int8"
    # PyTorch's own attention takes cuDNN's kernel from Blackwell on.
    is_newer = chip.kind == "tpu" or chip.architecture.startswith(("blackwell", "rubin"))
    kernel: AttentionKernel = "native" if is_newer or job.attention != "flash" else "flash-2"
    tensor_bytes = op.output * wide  # the queries, and as much for keys, values and output
    # A tensor is permuted before its all-to-all, and again after it.
    trade_s = collective_s("all_to_all", tensor_bytes, groups["ulysses"])
    trade_s = trade_s + stream_s(device, 4 * tensor_bytes, 2)
    return {
        "attention_s": ring * attention_s(device, precision, turn, kernel),
        "attention_flops": ring * turn.flops,
        # Each turn's result is merged into the sum so far.
        "stream_s": (ring - 1) * stream_s(device, 3 * tensor_bytes),
        "exchange_s": 4 * (ulysses > 1) * trade_s,
        "ring_s": (ring > 1) * collective_s("all_gather", 2 * ring * tensor_bytes, groups["ring"]),
        "launches": 1,
        "exchange_launches": 4 * (ulysses > 1) + np.where(ring > 1, 4 + ring, 0),
    }
