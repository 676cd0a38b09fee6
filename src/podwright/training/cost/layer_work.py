"""The work of each distinct layer on one micro-batch, derived once for each distinct sharding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from podwright.base.columns import Column, Flags, Floats, Ints
from podwright.kernels.device import Device
from podwright.model.operations import Axis, Collective, Operation
from podwright.network.fabric import Fabric
from podwright.network.groups import Group, group_at
from podwright.training.cost.accounts import Charge, PassWork
from podwright.training.cost.activations import (
    gradient_scratch_bytes,
    kept_bytes,
    logit_bytes,
    operand_bytes,
    score_scratch_bytes,
    tensors,
)
from podwright.training.cost.charges import autocast_charges, compute_charges, network_charges
from podwright.training.cost.held_weights import module_count, wide_frozen_bytes
from podwright.training.cost.modules import Formats, Step, has_modules, logit_peaks, module_bytes
from podwright.training.cost.optimizers import MASTER_BYTES, keeps_master, on_deepspeed
from podwright.training.cost.recompute import rerun_shares
from podwright.training.cost.sharding import expert_tp, operations, stream_bytes
from podwright.training.job import Job
from podwright.training.layout import RECOMPUTES, Layouts, distinct

_ACCOUNT = {name: index for index, name in enumerate(PassWork._fields)}


@dataclass(frozen=True, kw_only=True)
class LayerWork:
    """Every array ends in [layer, row]. The passes begin with `PassWork`'s accounts."""

    forward: Floats
    rerun: Floats
    backward: Floats
    overlaps_ep: Floats  # 1 where another micro-batch computes during the all-to-alls
    overlaps_cp: Floats  # [row]: 1 where attention runs while keys and values travel
    host_computes: Floats  # [row]: 1 where the cores that launch kernels also run them
    narrow: Floats  # 1 where the matmuls run in 8 bits
    w_per_tflops: (
        Floats  # the chip's power limit over its 16-bit peak; infinite if it sets no limit
    )
    hooks: Floats  # the modules around which ZeRO-3 runs Python, in each pass
    offload_s: Floats  # on the host link, each way
    kept_bytes: Floats
    operand_bytes: Floats  # of its weight gradients, where a plain pipeline puts those off
    scratch_bytes: Floats  # alive only while this layer runs backward
    churn_bytes: Floats  # the part of that which is freed and allocated from kernel to kernel
    logit_bytes: Floats
    forward_logit_bytes: Floats  # as the forward pass ends
    cast_bytes: Floats  # of autocast's copies of the weights, which wait for the backward pass
    cached_bytes: Floats  # of further ones, which last as long as the forward pass


def derive_layers(
    job: Job, layouts: Layouts, device: Device, fabric: Fabric
) -> tuple[LayerWork, Ints]:
    """The work, and the row of it that each layout uses."""
    overlaps_ep = _overlaps_ep(job, layouts)
    hooked = (layouts.zero == 3) & job.stack.gathers_modules
    sharding: tuple[Ints | Flags, ...] = (
        layouts.tp,
        layouts.cp,
        layouts.ep,
        expert_tp(job, layouts),
    )
    if job.stack.plain_loop:
        sharding += (layouts.zero > 0,)  # a wrapper that shards the modules also casts them
    first, index = distinct(
        *sharding,
        layouts.micro_batch,
        layouts.sequence_parallel,
        layouts.placement,
        layouts.recompute,
        overlaps_ep,
        *((hooked,) if job.stack.gathers_modules else ()),
    )
    rows = layouts.take(first)
    # Kernels depend on the shapes alone, and collectives on where the ranks sit as well.
    shapes, shape_of_row = distinct(
        *(column[first] for column in sharding), rows.micro_batch, rows.sequence_parallel
    )
    sites, site_of_row = distinct(shape_of_row, rows.placement)
    policies, policy_of_row = np.unique(rows.recompute, return_inverse=True)
    groups = _groups(job, rows.take(sites), fabric)
    shape_of_site = shape_of_row[sites]
    tp = rows.tp[shapes].astype(float)

    def by_site(column: Column) -> Column:
        return column[shape_of_site] if isinstance(column, np.ndarray) and column.ndim else column

    def charges(op: Operation, step: Step | None) -> Iterator[Charge]:
        if isinstance(op, Collective):
            return network_charges(op, job, groups, shape_of_site)
        casts = autocast_charges(step.casts, job, device) if step else ()
        return (
            Charge(account, by_site(forward), by_site(backward))
            for account, forward, backward in (*compute_charges(op, job, device), *casts)
        )

    accounts, layers = len(_ACCOUNT), len(job.layers)
    forward, backward = np.zeros((2, accounts, layers, len(sites)))
    rerun = np.zeros((accounts, layers, len(policies), len(sites)))
    kept, scratch, cast, cached = np.zeros((4, layers, len(policies), len(shapes)))
    logits, forward_logits, churn, operands = np.zeros((4, layers, len(shapes)))
    formats, stream = _formats(job, rows.take(shapes)), stream_bytes(job, rows.take(shapes))
    modules = np.zeros((layers, len(shapes)))
    for layer, ops in enumerate(operations(job, rows.take(shapes))):
        recomputes = 0 < layer < layers - 1
        nothing: Sequence[Column] = [0] * len(ops)
        reruns = [
            rerun_shares(ops, RECOMPUTES[policy], job) if recomputes else nothing
            for policy in policies
        ]
        steps: list[Step] = []
        wide_stream = stream * formats.weight_bytes / job.activation_bytes
        if has_modules(ops, job):
            steps, peak, churn[layer] = module_bytes(ops, job, formats, wide_stream)
        for position, (op, step) in enumerate(zip_longest(ops, steps)):
            for charge in charges(op, step):
                account = _ACCOUNT[charge.account]
                forward[account, layer] += charge.forward
                backward[account, layer] += charge.backward
                for policy, shares in enumerate(reruns):
                    share = shares[position]
                    if isinstance(share, np.ndarray) or share:
                        rerun[account, layer, policy] += by_site(share) * charge.forward
        modules[layer] = module_count(ops, job) if job.stack.gathers_modules else 0
        if steps:
            forward_logits[layer], logits[layer] = logit_peaks(ops, job)
            for policy, name in enumerate(RECOMPUTES[each] for each in policies):
                at = layer, policy
                checkpoint = recomputes and name != "none"
                shares = [1] * len(ops) if checkpoint and name == "full" else reruns[policy]
                for step, share in zip(steps, shares, strict=True):
                    kept[at] += (1 - share) * step.saved
                    cast[at] += (1 - share) * step.cast
                    cached[at] += share * step.cached
                scratch[at] = peak - kept[at] - cast[at]
                kept[at] += checkpoint * wide_stream
            continue
        left = tensors(ops, job, tp)
        churn[layer] = gradient_scratch_bytes(ops, job)
        alive = kept_bytes(ops, left, nothing, job) + churn[layer] + score_scratch_bytes(ops, job)
        for policy, shares in enumerate(reruns):
            kept[layer, policy] = kept_bytes(ops, left, shares, job)
            scratch[layer, policy] = alive - kept[layer, policy]
        logits[layer] = forward_logits[layer] = logit_bytes(ops, job)
        if job.stack.plain_pipeline:
            operands[layer] = operand_bytes(ops, job)
    if not job.stack.plain_loop:  # whose blocks count their inputs, not their outputs
        kept[0] += stream
    if job.stack.whole_graph:
        for work in (forward, backward, rerun):
            work[[_ACCOUNT[name] for name in ("launches", "expert_launches", "routings")]] = 0

    kept_by_row = kept[:, policy_of_row, shape_of_row]
    is_block = np.array([[0 < layer < layers - 1] for layer in range(layers)])
    return LayerWork(
        forward=forward[..., site_of_row],
        rerun=rerun[..., policy_of_row, site_of_row],
        backward=backward[..., site_of_row],
        overlaps_ep=np.broadcast_to(overlaps_ep[first].astype(float), kept_by_row.shape),
        overlaps_cp=np.broadcast_to(
            float(not (job.stack.exchanges_heads or job.on_cpu)), len(rows)
        ),
        host_computes=np.broadcast_to(float(job.on_cpu), len(rows)),
        narrow=np.broadcast_to(is_block * float(job.is_narrow), kept_by_row.shape),
        w_per_tflops=np.broadcast_to(device.w_per_tflops, len(rows)),
        hooks=modules[:, shape_of_row] * hooked[first],
        offload_s=kept_by_row / job.host_bytes_per_s * job.offloads_activations,
        kept_bytes=kept_by_row,
        operand_bytes=operands[:, shape_of_row],
        scratch_bytes=scratch[:, policy_of_row, shape_of_row],
        churn_bytes=churn[:, shape_of_row],
        logit_bytes=logits[:, shape_of_row],
        forward_logit_bytes=forward_logits[:, shape_of_row],
        cast_bytes=cast[:, policy_of_row, shape_of_row],
        cached_bytes=cached[:, policy_of_row, shape_of_row],
    ), index


def _formats(job: Job, rows: Layouts) -> Formats:
    """DeepSpeed and FSDP hand the modules their weights in the run's precision."""
    wide, bare = job.activation_bytes, rows.zero == 0
    trained_bytes = np.where(bare & keeps_master(job, rows), MASTER_BYTES, wide)
    frozen_bytes = np.where(bare, np.maximum(wide_frozen_bytes(job, rows), wide), wide)
    return Formats(
        weight_bytes=frozen_bytes if job.lora else trained_bytes,
        upcast_bytes=np.where(on_deepspeed(job, rows), wide, MASTER_BYTES),
        adapter_bytes=trained_bytes,
    )


def _overlaps_ep(job: Job, layouts: Layouts) -> Flags:
    """Only a schedule that pairs a forward with a backward pass has compute to hide them behind."""
    # Megatron pairs them only in 16 bits, and not beside full recomputation.
    pairs = job.overlaps("ep") and job.activation_bytes == 2
    paired = layouts.runs("interleaved") & pairs & (layouts.recompute != RECOMPUTES.index("full"))
    folded = layouts.runs("dualpipe") & (not (job.stack.plain_pipeline or job.on_cpu))
    hidden: Flags = (paired | folded) & (layouts.ep > 1)
    return hidden


def _groups(job: Job, layouts: Layouts, fabric: Fabric) -> dict[Axis, Group]:
    one, split = np.ones_like(layouts.tp), expert_tp(job, layouts)
    axes: dict[Axis, tuple[Ints, Ints]] = {
        "tp": (one, layouts.tp),
        "cp": (layouts.tp, layouts.cp),
        "expert_tp": (one, split),
        "ep": (split, layouts.ep),
    }
    return {
        axis: group_at(fabric, stride=stride, ranks=ranks, placement=layouts.placement)
        for axis, (stride, ranks) in axes.items()
        if job.experts or axis in ("tp", "cp")
    }
