"""Weights, gradients and optimizer state on each pipeline rank: their bytes and their exchanges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from podwright.base.columns import Floats, Ints
from podwright.base.units import MIB
from podwright.kernels.device import Device
from podwright.kernels.stream import stream_s
from podwright.model.operations import CollectiveKind, Contraction, Elementwise, Lookup, Operation
from podwright.model.spec import Attention
from podwright.network.collectives import collective_s
from podwright.network.fabric import Fabric
from podwright.network.groups import Group, group_at
from podwright.training.cost.held_weights import Layers, Weights, held_weights, module_count
from podwright.training.cost.optimizers import (
    on_deepspeed,
    orthogonalize_s,
    step_scratch_bytes,
    step_traffic_bytes,
)
from podwright.training.cost.sharding import operations
from podwright.training.cost.stages import Ranks
from podwright.training.cost.state_bytes import (
    holds_only_shards,
    is_wrapped,
    state_bytes,
    table_gradient_bytes,
)
from podwright.training.job import Job
from podwright.training.layout import Layouts, distinct

# Below ZeRO-3, small layers travel together. Megatron's buckets hold at least 40M parameters.
_BUCKET_BYTES = 80 * MIB


@dataclass(frozen=True, kw_only=True)
class StateWork:
    """Arrays are [rank, row], or [row] where marked."""

    ranks: Ranks
    gather_s: Floats  # all of the rank's weights, once
    reduce_s: Floats  # all of its gradients into their shards, once
    sync_s: Floats  # the shards' sum over the replicas
    tp_sum_s: Floats  # the gradients of weights that several tensor-parallel ranks hold
    fsdp_units: Floats  # the layers that FSDP wraps
    fsdp_copy_s: Floats  # reading and writing all of their weights once
    tie_s: Floats  # [row]: summing a tied embedding's gradients from the first and last stage
    optimizer_s: Floats  # [row]: on the slowest rank
    fetch_s: Floats  # offloaded weights, over the host link, for each gather
    store_s: Floats  # offloaded gradients, for each reduction
    swap_s: Floats  # [row]: what else crosses that link for the optimizer's step
    host_step_bytes: Floats  # [row]: that a node's CPUs move in that step
    host_bytes: Floats
    weight_bytes: Floats
    gradient_bytes: Floats
    optimizer_bytes: Floats
    gathered_bytes: Floats
    step_bytes: Floats  # alive only during the optimizer's step, where the stack counts that
    table_bytes: Floats  # [row]: a gradient of the embedding's table, in passing
    tied_table_bytes: Floats  # [row]: another, which waits from a tied head's backward pass on
    unreduced_bytes: Floats  # [row]: a block's gradients under FSDP, while the last one's travel
    regathered_bytes: Floats  # that FSDP gathers and frees in each pass


def derive_state(
    job: Job, layouts: Layouts, device: Device, fabric: Fabric
) -> tuple[StateWork, Ints]:
    """The work, and the row of it that each layout uses."""
    first, index = distinct(
        layouts.tp,
        layouts.cp,
        layouts.pp,
        layouts.ep,
        layouts.vpp,
        layouts.runs("dualpipe"),
        layouts.zero,
        layouts.fsdp_group,
        layouts.placement,
        layouts.sequence_parallel,
    )
    rows = layouts.take(first)
    layers = operations(job, rows)
    weights = held_weights(job, rows, layers, fabric)
    gather_s, reduce_s, sync_s = _exchanges_s(job, rows, layers, weights)
    chip, host = state_bytes(job, rows, weights)
    stride, pair = rows.tp * rows.cp * rows.dp, np.minimum(rows.pp, 2)
    ends = group_at(fabric, stride=stride, ranks=pair, placement=rows.placement)
    tied = weights.tied
    if job.stack.always_fsdp:
        # The two ends sum their shards, and under DualPipe they share a rank.
        tied = tied / weights.parts[0].shards * ~rows.runs("dualpipe")
    moved_bytes = weights.sharded * step_traffic_bytes(job, rows)
    optimizer_s = stream_s(device, moved_bytes * (not job.steps_on_host))
    optimizer_s = optimizer_s + orthogonalize_s(job, rows, layers, weights, device)
    # Gradients go down as they are reduced, or else once. New weights come up, unless they stay.
    shard_bytes = weights.sharded * job.activation_bytes * job.steps_on_host
    swap_bytes = shard_bytes * ((rows.zero < 2) + 1.0 * ("parameters" not in job.offload))
    swap_bytes += 2 * host.optimizer * (not job.steps_on_host)
    held_bytes = [
        part.elements * job.activation_bytes + part.gathered_frozen_bytes * (rows.zero == 3)
        for part in weights.parts
    ]
    wrapped_bytes: Floats = np.sum(held_bytes, axis=0) * is_wrapped(job, rows)
    packs = is_wrapped(job, rows) | ((rows.zero == 3) & (not job.stack.whole_graph))
    packed_bytes = weights.on_rank(np.sum(held_bytes, axis=0) * packs)
    copied_bytes = packed_bytes * 2 * job.reduce_bytes / job.activation_bytes
    # From ZeRO-2 on, they count among the gradients that are being reduced.
    table_bytes = weights.table * table_gradient_bytes(job, rows) * (rows.zero < 2)
    block = np.sum([part.elements[1:-1] for part in weights.parts], axis=0).max(axis=0)
    return StateWork(
        ranks=weights.ranks,
        gather_s=gather_s,
        reduce_s=reduce_s,
        sync_s=sync_s,
        tp_sum_s=_tp_sum_s(job, rows, layers, weights, fabric),
        fsdp_units=weights.on_rank(np.sign(wrapped_bytes)),
        fsdp_copy_s=np.asarray(stream_s(device, copied_bytes)),
        tie_s=collective_s("all_reduce", tied * job.reduce_bytes, ends),
        optimizer_s=np.max(optimizer_s, axis=0),
        fetch_s=host.weights / job.host_bytes_per_s,
        store_s=shard_bytes * (rows.zero >= 2) / job.host_bytes_per_s,
        swap_s=swap_bytes.max(axis=0) / job.host_bytes_per_s,
        host_step_bytes=moved_bytes.max(axis=0) * job.node_chips * job.steps_on_host,
        host_bytes=host.weights + host.gradients + host.optimizer,
        weight_bytes=chip.weights,
        gradient_bytes=chip.gradients,
        optimizer_bytes=chip.optimizer,
        gathered_bytes=chip.gathered,
        step_bytes=step_scratch_bytes(job, rows, weights),
        table_bytes=table_bytes,
        tied_table_bytes=table_bytes * (job.model.decoder.head.tied and not job.lora),
        unreduced_bytes=block
        * job.activation_bytes
        * ((rows.zero >= 2) & ~on_deepspeed(job, rows)),
        regathered_bytes=weights.on_rank(wrapped_bytes) * (rows.zero == 3),
    ), index


def _exchanges_s(
    job: Job, rows: Layouts, layers: Layers, weights: Weights
) -> tuple[Floats, Floats, Floats]:
    by_layer, pieces = holds_only_shards(job, rows), np.ones((len(layers), len(rows)))
    if job.stack.gathers_modules:  # each pays the latency of a ring over all ranks
        for layer, ops in enumerate(layers):
            pieces[layer] = np.where(rows.zero == 3, np.maximum(module_count(ops, job), 1), 1)

    def exchange_s(kind: CollectiveKind, size_bytes: Floats, group: Group) -> Floats:
        by_module = (rows.zero == 3) & job.stack.gathers_modules
        least_bytes = np.where(by_layer & ~by_module, 1, _BUCKET_BYTES)
        bucket_bytes = np.maximum(size_bytes / pieces, least_bytes)
        return weights.on_rank(collective_s(kind, bucket_bytes, group) * size_bytes / bucket_bytes)

    gathered = np.where(
        (weights.narrow > 0) & (job.stack.gathers_8_bit and job.operand_bytes == 1),
        1,
        job.activation_bytes,
    )
    gather_s, reduce_s, sync_s = np.zeros((3, *weights.ranks.position.shape))
    for elements, _, frozen_bytes, shards, shard_group, replica_group in weights.parts:
        whole_bytes = elements * gathered + frozen_bytes * (rows.zero == 3)
        gather_s += exchange_s("all_gather", whole_bytes, shard_group)
        reduce_s += exchange_s("reduce_scatter", elements * job.reduce_bytes, shard_group)
        sync_s += exchange_s("all_reduce", elements / shards * job.reduce_bytes, replica_group)
    return gather_s, reduce_s, sync_s


def _tp_sum_s(
    job: Job,
    rows: Layouts,
    layers: Layers,
    weights: Weights,
    fabric: Fabric,
) -> Floats:
    total_s = np.zeros(weights.ranks.position.shape)
    for elements, ranks in copied_weights(job, rows, layers):
        if ranks.max() == 1:
            continue
        group = group_at(fabric, stride=np.ones_like(ranks), ranks=ranks, placement=rows.placement)
        shard_bytes = weights.on_rank(elements) / weights.parts[0].shards * job.reduce_bytes
        total_s += collective_s("all_reduce", shard_bytes, group)
    return total_s


def copied_weights(
    job: Job, rows: Layouts, layers: Sequence[Sequence[Operation]]
) -> Iterator[tuple[Floats, Ints]]:
    """[layer, row] counts of such weights, each with the number of ranks that add them up."""
    by_token, by_head = np.zeros((2, len(layers), len(rows)))
    for layer, ops in enumerate(layers):
        for op in ops:
            match op:
                case Elementwise() | Contraction(role="router") | Lookup(name="positions"):
                    by_token[layer] += op.weights
                case Contraction(role="qkv"):
                    by_head[layer] += op.inner * sum(op.matrices[1:])
    yield by_token * rows.sequence_parallel, rows.tp
    if kv_heads := [mixer.kv_heads for mixer in job.attentions if isinstance(mixer, Attention)]:
        yield by_head, np.maximum(rows.tp // min(kv_heads), 1)
