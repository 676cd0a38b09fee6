"""What one operation of a step costs, in the accounts that the constants of serving price."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from podwright.base.columns import Column, Floats
from podwright.base.units import ELEMENT_BYTES, MICROSECOND
from podwright.kernels.attention import attention_s
from podwright.kernels.device import Device, device_for, held_clock, overlapped_s
from podwright.kernels.of_operations import lead, stream_of, visited_matmul
from podwright.kernels.scan import scan_s
from podwright.model.feed_forward import visited_share
from podwright.model.operations import (
    AttentionCore,
    Axis,
    Collective,
    Contraction,
    Elementwise,
    Lookup,
    Operation,
    Scan,
)
from podwright.network.collectives import collective_s, one_shot_all_reduce_s
from podwright.network.fabric import Fabric, fabric_for
from podwright.network.groups import Group, group_at
from podwright.network.placement import placements
from podwright.profile.profile import Profile
from podwright.serving.cost.layers import cache_sharers
from podwright.serving.cost.precision import storages
from podwright.serving.replica import Precisions, Replica

# Each account is priced by the constant of its name. All hold seconds, but those in _s count.
Account = Literal[
    "compute_slowdown",
    "narrow_compute_slowdown",
    "weight_read_slowdown",
    "expert_compute_slowdown",
    "expert_read_slowdown",
    "even_routing",
    "expert_imbalance",
    "decode_attention_slowdown",
    "decode_compute_slowdown",
    "prefill_attention_slowdown",
    "stream_slowdown",
    "small_kernel_slowdown",
    "network_latency_slowdown",
    "network_slowdown",
    "all_to_all_slowdown",
    "pcie_contention_share",
    "unpack_flops",
    "unpack_compute_share",
    "fp4_compute_share",
    "matvec_slowdown",
    "sparse_attention_slowdown",
    "vector_attention_slowdown",
    "scan_read_slowdown",
    "scan_slowdown",
    "offload_slowdown",
    "routing_s",
    "scan_s",
    "indexer_s",
    "key_walk_s",
]
ACCOUNTS: tuple[Account, ...] = get_args(Account)
COMPUTING: tuple[Account, ...] = (  # in which the chip's arithmetic sets the pace
    "compute_slowdown",
    "narrow_compute_slowdown",
    "expert_compute_slowdown",
    "unpack_compute_share",
    "fp4_compute_share",
    "matvec_slowdown",
    "decode_compute_slowdown",
    "prefill_attention_slowdown",
    "sparse_attention_slowdown",
)
Charge = tuple[Account, Column]

# In ggml: the most rows of a matrix-vector kernel, on a GPU and below BLAS's `min_batch` on a CPU.
_MATVEC_ROWS, _CPU_MATVEC_ROWS, _SENT_FROM_TOKENS = 8, 31, 32
_LONGEST_WALK = 16_384  # keys; a kernel splits a longer context among more units
_HOST_FLOPS_PER_S = 2e12  # a 16-core desktop's, in llama.cpp
_SAMPLING_PASSES = 4  # over the logits: widening them, and the softmax's and the draw's reads


@dataclass(frozen=True)
class Chip:
    replica: Replica
    precisions: Precisions
    device: Device
    clock: float
    exposed: float  # the share of an exchange's transfer that no matmul hides
    groups: dict[Axis | Literal["pp"], Group]
    uncontended: dict[Axis | Literal["pp"], Group]  # if each PCIe card had its link to itself

    @property
    def wide_bytes(self) -> float:
        return ELEMENT_BYTES[self.precisions.wide]


def chip_of(replica: Replica, profile: Profile) -> Chip:
    chip, layout = replica.cluster.chip, replica.layout
    device = device_for(chip, profile.kernels)
    # A chip's power limit, and how XLA overlaps exchanges with matmuls, are known from training.
    needed, exponent, hidden = (
        profile.training[name].value_for(chip.architecture, chip.kind)
        for name in ("full_clock_w_per_tflops", "power_exponent", "tp_hidden")
    )
    # The first placement is on the most compact slice.
    fabric = fabric_for(replica.cluster, profile.network, placements(replica.cluster)[:1])
    split = layout.stage_chips // layout.ep
    axes: dict[Axis | Literal["pp"], tuple[int, int]] = {
        "tp": (1, layout.tp),
        "expert_tp": (1, split),
        "ep": (split, layout.ep),
        "pp": (layout.stage_chips, layout.pp),
    }

    def groups(fabric: Fabric) -> dict[Axis | Literal["pp"], Group]:
        first = np.array([0])
        return {
            axis: group_at(fabric, stride=first + stride, ranks=first + ranks, placement=first)
            for axis, (stride, ranks) in axes.items()
        }

    clock = float(held_clock(device.w_per_tflops, needed, exponent))
    alone = replace(fabric, constants=replace(fabric.constants, pcie_contention=0))
    return Chip(
        replica,
        replica.precisions,
        device,
        clock,
        1 - hidden * (chip.kind == "tpu"),
        groups(fabric),
        groups(alone),
    )


def charges(op: Operation, chip: Chip) -> Iterator[Charge]:
    match op:
        case Contraction():
            yield from _matmul(op, chip)
        case Elementwise(kind="residual"):  # the next norm adds it, and writes the sum as well
            yield from _stream(2 * op.output * chip.wide_bytes, 0, chip)
        case Elementwise(kind="loss"):
            yield from _stream(op.read * _SAMPLING_PASSES * 4, _SAMPLING_PASSES, chip)
        case Elementwise() | Lookup():
            yield from _stream(stream_of(op).elements * chip.wide_bytes, 1, chip)
            if isinstance(op, Elementwise) and op.picks_experts:
                yield "routing_s", 1
        case Collective() if op.forward and np.any(op.elements):
            yield from _exchange(op, chip)


def kernels_of(op: Operation, chip: Chip) -> float:
    if isinstance(op, Collective):
        return float(bool(op.forward and np.any(op.elements)))
    if isinstance(op, Contraction):
        ways = storages(op.part, chip.precisions)
        return sum(way.share * (1 + (ELEMENT_BYTES[way.operands] < 2)) for way in ways)
    return float(not (isinstance(op, Elementwise) and op.kind == "residual"))


def _stream(moved_bytes: Column, kernels: float, chip: Chip) -> Iterator[Charge]:
    yield "stream_slowdown", moved_bytes / chip.device.memory_bytes_per_s
    yield "small_kernel_slowdown", kernels * chip.device.constants.launch_us * MICROSECOND


def _matmul(op: Contraction, chip: Chip) -> Iterator[Charge]:
    device, ranks = chip.device, chip.replica.layout.ep
    ran = visited_matmul(op, ranks)
    for way in storages(op.part, chip.precisions):
        seconds = ran.time_s(device, way.operands, way.weight_bytes)
        weight_bytes = ran.groups * ran.inner * ran.columns * way.weight_bytes
        if chip.replica.stack.runtime == "desktop":
            # A few rows skip the tiles. The first streams the weights, and each further one is
            # another dot product with them, in a kernel whose speed says nothing of a prompt's.
            by_rows = ran.rows <= (_CPU_MATVEC_ROWS if device.chip.kind == "cpu" else _MATVEC_ROWS)
            row_s = ran.flops / ran.rows / device.vector_flops_per_s
            seconds = np.where(by_rows, device.kernel_s(row_s, weight_bytes), seconds)
            yield "matvec_slowdown", way.share * by_rows * np.maximum(ran.rows - 1, 0) * row_s
        reading_s, computing_s = (way.share * s for s in _by_bound(seconds, weight_bytes, chip))
        size = ELEMENT_BYTES[way.operands]
        if op.role == "expert":
            in_any_case = _skewed_over_even(op)
            yield "expert_read_slowdown", reading_s * in_any_case
            yield "even_routing", reading_s * (1 - in_any_case)
            yield "expert_compute_slowdown", computing_s
            yield "expert_imbalance", computing_s * lead(ranks) / np.sqrt(op.groups)
        else:
            yield "weight_read_slowdown", reading_s
            yield "narrow_compute_slowdown" if size < 2 else "compute_slowdown", computing_s
        if way.weight_bytes < size:  # the kernel unpacks each weight before it multiplies
            weights = way.share * ran.groups * ran.inner * ran.columns
            yield "unpack_flops", weights / device.vector_flops_per_s
            yield "unpack_compute_share", computing_s
        if size < 1:
            yield "fp4_compute_share", computing_s
        if size < 2:
            cast_bytes = op.groups * op.rows * op.inner * (chip.wide_bytes + size)
            yield from _stream(cast_bytes * way.share, way.share, chip)


def _by_bound(seconds: Column, read_bytes: Column, chip: Chip) -> tuple[Column, Column]:
    """Reading and arithmetic add as fourth powers, so each has this share in a change of time."""
    reading = np.minimum(chip.device.kernel_s(0, read_bytes) / seconds, 1) ** 4
    return seconds * reading, seconds * (1 - reading) / chip.clock


def _skewed_over_even(op: Contraction) -> Column:
    """The experts visited if their popularity is exponential, over those visited if it is even."""
    share = op.active_share
    tokens = np.maximum(op.rows / share, 1)
    skewed = 1 - (1 - share) / (1 + (tokens - 1) * share)
    ratio: Column = np.minimum(skewed / visited_share(tokens, share), 1)
    return ratio


def _exchange(op: Collective, chip: Chip) -> Iterator[Charge]:
    def time_s(size_bytes: Column, group: Group) -> Floats:
        if op.forward == "all_reduce":
            return one_shot_all_reduce_s(size_bytes, group)
        return collective_s(op.forward or "all_gather", size_bytes, group, copies=op.copies)

    size_bytes, group = op.elements * chip.wide_bytes, chip.uncontended[op.axis]
    latency_s, alone_s = time_s(1, group), time_s(size_bytes, group)
    yield "network_latency_slowdown", latency_s
    sending_s = np.maximum(alone_s - latency_s, 0) * chip.exposed
    yield "all_to_all_slowdown" if op.forward == "all_to_all" else "network_slowdown", sending_s
    if chip.replica.cluster.chip.fabric == "pcie":
        yield "pcie_contention_share", time_s(size_bytes, chip.groups[op.axis]) - alone_s


def prefill_start(chip: Chip) -> Iterator[Charge]:
    constants = chip.device.constants
    yield "small_kernel_slowdown", constants.paged_launches * constants.launch_us * MICROSECOND


def prefill_charges(op: AttentionCore | Scan, chip: Chip) -> Iterator[Charge]:
    device, wide = chip.device, chip.precisions.wide
    seconds = (
        scan_s(device, wide, op) if isinstance(op, Scan) else attention_s(device, wide, op, "paged")
    )
    if isinstance(op, Scan):
        yield "scan_slowdown", seconds / chip.clock
    else:
        yield (
            "sparse_attention_slowdown" if _is_sparse(op) else "prefill_attention_slowdown",
            seconds / chip.clock,
        )


def decode_charges(core: AttentionCore | Scan, chip: Chip) -> Iterator[Charge]:
    """A narrow cache is read as it is, also by a chip that must widen it to compute."""
    wide, kept = chip.precisions.wide, chip.precisions.cache
    if isinstance(core, Scan):
        yield "scan_read_slowdown", scan_s(chip.device, wide, core)
        return
    sharers = cache_sharers(chip.replica)
    core = replace(core, sequences=np.ceil(core.sequences / sharers), heads=core.heads * sharers)
    operands = kept if chip.device.chip.peak_flops_per_s(kept) else wide
    seconds = attention_s(chip.device, operands, core, "paged", cache_bytes=ELEMENT_BYTES[kept])
    reading_s, computing_s = _by_bound(seconds, core.keys_and_values * ELEMENT_BYTES[kept], chip)
    yield "decode_attention_slowdown", reading_s
    yield "decode_compute_slowdown", computing_s
    # Many kernels split a context a fixed number of ways, whatever the batch leaves idle.
    yield "key_walk_s", np.minimum(core.keys_per_query, _LONGEST_WALK)
    if chip.device.chip.kind == "cpu" or chip.device.chip.vendor == "Apple":
        # Their kernels take one query head at a time, without a matrix unit.
        yield "vector_attention_slowdown", core.flops / chip.device.vector_flops_per_s


def _is_sparse(core: AttentionCore) -> bool:
    return core.indexes or core.chooses_keys


def host_charges(op: Operation, chip: Chip) -> Iterator[Charge]:
    """Where its bytes are the host's, whose cores take a few tokens at the pace of its memory.

    For more, llama.cpp sends the weights over to the chip (ggml's offload_op).
    """
    offload, link_gb_per_s = chip.replica.offload, chip.device.chip.host_gb_per_s
    assert offload
    assert link_gb_per_s
    if isinstance(op, AttentionCore):
        cache_bytes = op.keys_and_values * ELEMENT_BYTES[chip.precisions.cache]
        yield "offload_slowdown", cache_bytes / (offload.host_gb_per_s * 1e9)
    elif isinstance(op, Contraction):
        ran, ways = visited_matmul(op), storages(op.part, chip.precisions)
        weights = ran.groups * ran.inner * ran.columns
        size_bytes = weights * sum(way.share * way.weight_bytes for way in ways)
        is_sent = op.rows / op.active_share >= _SENT_FROM_TOKENS
        on_host_s = overlapped_s(
            ran.flops / _HOST_FLOPS_PER_S, size_bytes / offload.host_gb_per_s / 1e9
        )
        yield "offload_slowdown", np.where(is_sent, size_bytes / (link_gb_per_s * 1e9), on_host_s)
        yield from ((account, amount * is_sent) for account, amount in _matmul(op, chip))
    else:
        yield from charges(op, chip)
