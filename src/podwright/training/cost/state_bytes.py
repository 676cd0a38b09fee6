"""The bytes of weights, gradients and optimizer state, on the chip and on its host."""

from typing import NamedTuple

import numpy as np

from podwright.base.columns import Flags, Floats
from podwright.model.counts import parameters, trainable_parameters
from podwright.training.cost.held_weights import Weights, wide_frozen_bytes
from podwright.training.cost.optimizers import (
    MASTER_BYTES,
    MOMENT_BYTES,
    gradient_bytes,
    keeps_master,
    moment_bytes,
    steps_parameters,
)
from podwright.training.cost.stages import largest_held
from podwright.training.job import Job
from podwright.training.layout import Layouts


class StateBytes(NamedTuple):
    """[rank, row]."""

    weights: Floats
    gradients: Floats
    optimizer: Floats
    gathered: Floats


def state_bytes(job: Job, rows: Layouts, weights: Weights) -> tuple[StateBytes, StateBytes]:
    """On one chip, and what that chip has offloaded."""
    weight_bytes, optimizer_bytes = _lasting_bytes(job, rows, weights)
    gradients, gathered = _passing_bytes(job, rows, weights)
    host = StateBytes(
        weight_bytes * ("parameters" in job.offload),
        # The host steps on a copy of the gradients that is as wide as the weights it steps.
        weights.sharded
        * job.steps_on_host
        * np.where(keeps_master(job, rows), MASTER_BYTES, job.activation_bytes),
        optimizer_bytes * ("optimizer" in job.held_by_host),
        np.zeros_like(gathered),
    )
    chip = StateBytes(
        weight_bytes - host.weights, gradients, optimizer_bytes - host.optimizer, gathered
    )
    return chip, host


def least_state_bytes(job: Job) -> float:
    """What all chips hold between them under any layout."""
    trained = trainable_parameters(job.model, job.lora)
    frozen_bytes = parameters(job.model) * (job.quantized_bytes or job.frozen_bytes)
    weight_bytes = frozen_bytes if job.lora else trained * job.activation_bytes
    # With a master copy, no other need last.
    master = MASTER_BYTES - job.activation_bytes if not job.stack.plain_loop else 0
    optimizer_bytes = trained * (MOMENT_BYTES[job.optimizer] / (1 + job.stack.plain_loop) + master)
    on_chips = {"parameters": weight_bytes, "optimizer": optimizer_bytes}
    return sum(size for part, size in on_chips.items() if part not in job.held_by_host)


def holds_only_shards(job: Job, rows: Layouts) -> Flags:
    return np.equal(rows.zero, 3) | job.stack.always_fsdp


def keeps_only_8_bit(job: Job, rows: Layouts) -> Flags:
    """Of an 8-bit run's matrices. One replica shards its optimizer at no cost."""
    sharded = (rows.zero > 0) | (rows.dp * rows.cp == 1)
    adam = "adamw" in job.optimizer and not job.steps_on_host
    narrows: Flags = (sharded & adam) | (not job.stack.narrows_in_sharded_adam)
    return narrows & (job.stack.gathers_8_bit and job.precision != "nvfp4")


def is_wrapped(job: Job, rows: Layouts) -> Flags:
    """FSDP gathers a copy even from a single shard. One replica in fp32 runs without it."""
    return job.stack.always_fsdp & ((rows.dp * rows.cp > 1) | (job.activation_bytes < MASTER_BYTES))


def _lasting_bytes(job: Job, rows: Layouts, weights: Weights) -> tuple[Floats, Floats]:
    """Weights, and optimizer state with the fp32 master copy where the weights are not that."""
    wide, only_shards = job.activation_bytes, holds_only_shards(job, rows)
    # Under autocast, and in FSDP's shards, the master copy is the only one that lasts.
    only_master = steps_parameters(job, rows) & ((rows.zero == 0) | only_shards)
    stored = np.where(
        only_master | (only_shards & job.stack.gathers_from_master), MASTER_BYTES, wide
    )
    master = (stored < MASTER_BYTES) * keeps_master(job, rows) * MASTER_BYTES
    # An 8-bit run keeps each matrix cast, and its transpose, beside the wide one or in its place.
    cast_bytes = (2 * job.operand_bytes - wide * keeps_only_8_bit(job, rows)) * weights.on_rank(
        weights.narrow
    )
    weight_bytes = np.where(
        only_shards, weights.sharded * stored, weights.whole * stored + cast_bytes
    )
    for part in weights.parts:
        weight_bytes += weights.on_rank(
            part.frozen_bytes / np.where(rows.zero == 3, part.shards, 1)
        )
    optimizer_bytes = weights.sharded * (moment_bytes(job, rows) + master)
    unwidened = _unwidened(job, rows, weights) * (MASTER_BYTES - wide)
    like_weights = {"adamw": 2, "sgd": 1, "muon": 1}.get(job.optimizer, 0)
    return weight_bytes - unwidened, optimizer_bytes - like_weights * unwidened


def _unwidened(job: Job, rows: Layouts, weights: Weights) -> Floats:
    """The trained weights that stay in 16 bits beside fp32 adapters."""
    return weights.on_rank(weights.beside_adapters) * _stays_narrow(job, rows)


def _stays_narrow(job: Job, rows: Layouts) -> Flags:
    """PEFT copies a module that it trains whole in the format that was loaded."""
    loaded_narrow = np.less(wide_frozen_bytes(job, rows), MASTER_BYTES)
    bare = steps_parameters(job, rows) & (rows.zero == 0)
    return np.asarray(bare & loaded_narrow & bool(job.lora and not job.stack.widens_weights))


def table_gradient_bytes(job: Job, rows: Layouts) -> Floats:
    """Of each element of the embedding's gradient."""
    return np.where(_stays_narrow(job, rows), job.activation_bytes, gradient_bytes(job, rows))


def bucket_bytes(job: Job, rows: Layouts) -> Floats:
    """For each weight, of the second copy of its gradient that DDP reduces."""
    each_bytes = gradient_bytes(job, rows) if job.stack.plain_loop else job.stack.bucket_bytes
    return np.asarray(((rows.dp * rows.cp > 1) & (rows.zero == 0)) * each_bytes)


def _passing_bytes(job: Job, rows: Layouts, weights: Weights) -> tuple[Floats, Floats]:
    """Gradients, and gathered weights.

    What ZeRO splits must come together to be used: a layer at a time, or for the whole step in a
    pipeline, where a gather for each micro-batch would cost more than the compute.
    """
    stack, piped, zero_3 = job.stack, rows.pp > 1, rows.zero == 3
    wide, each_bytes, wrapped = (
        job.activation_bytes,
        gradient_bytes(job, rows),
        is_wrapped(job, rows),
    )
    split, frozen_bytes = np.zeros((2, *weights.narrow.shape))
    for part in weights.parts:
        apart = (part.shards > 1) | wrapped | ("parameters" in job.offload)
        apart |= zero_3 & stack.plain_loop  # whose wrappers gather even from a single shard
        split += part.elements * (apart | job.steps_on_host)
        frozen_bytes += part.gathered_frozen_bytes * (apart & zero_3)

    def largest(elements: Floats) -> Floats:
        """PyTorch gathers a block at a time, and XLA a matrix."""
        unit = np.minimum(elements, weights.largest_matrix) if stack.whole_graph else elements
        return largest_held(weights.ranks.held, unit)

    open_bytes = np.where(
        piped,
        weights.on_rank(split) / np.where(zero_3, 1, rows.vpp) * each_bytes,
        largest(split) * job.reduce_bytes,
    )
    whole_bytes = weights.whole * each_bytes - _unwidened(job, rows, weights) * (each_bytes - wide)
    shard_bytes = weights.sharded * each_bytes * (not job.steps_on_host)
    gradients = np.where(
        rows.zero >= 2,
        np.minimum(shard_bytes + open_bytes, whole_bytes),
        whole_bytes * (1 + bucket_bytes(job, rows) / each_bytes),
    )
    gradients = gradients + (rows.zero > 0) * stack.bucket_elements * wide
    if stack.pipes_bf16_in_fp32 and job.precision == "bf16":
        gradients = gradients + piped * weights.whole * MASTER_BYTES
    if stack.steps_in_backward:
        gradients = np.minimum(gradients, largest(weights.largest_matrix) * each_bytes)
    held = split + frozen_bytes / wide
    units = 1 if stack.whole_graph else 2  # this block and the next
    gathered = np.where(zero_3 & ~piped, units * largest(held), weights.on_rank(held))
    return gradients, (zero_3 | wrapped) * gathered * wide
