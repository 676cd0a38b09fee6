"""Step two of the cost model, for memory: the peak on the fullest rank, by part."""

from typing import NamedTuple

import numpy as np

from podwright.base.columns import Column, Floats, Ints
from podwright.base.units import GIB
from podwright.profile.training import TrainingConstants
from podwright.training.cost.plain_pipeline import message_buffers, waiting_bytes
from podwright.training.cost.schedules import copies, stages_in_flight
from podwright.training.cost.work import Work

# Offloading keeps the layer in use and the one in transit on the chip.
_RESIDENT_LAYERS = 2

# Pinned and staging buffers on top of what is offloaded, and a rank's own process. DeepSpeed's
# estimator allows 1.5 for both. With these, a 33B model under ZeRO-3 takes the 750 to 800 GB that
# github.com/deepspeedai/DeepSpeed/issues/3448 reports; no other report tests them.
_HOST_BUFFERS = 1.25
_RANK_BYTES = 4 * GIB


class Memory(NamedTuple):
    """Bytes for each layout, at the peak of its fullest rank."""

    weights: Floats
    gradients: Floats
    optimizer: Floats
    activations: Floats
    logits: Floats
    buffers: Floats  # gathered shards, messages, and what one layer needs while it runs backward
    allocator: Floats
    runtime: Floats  # the driver's and the collective library's

    @property
    def total(self) -> Floats:
        return sum(self[1:], self[0])


class PeakMemory(NamedTuple):
    parts: Memory
    pipeline_rank: Ints
    host_bytes: Floats  # what one chip offloads, with its buffers and its process


def price_memory(work: Work, constants: TrainingConstants) -> PeakMemory:
    layouts, state, layers = work.layouts, work.state, work.layers
    held = state.ranks.held.take(work.state_row, axis=-1)
    position = state.ranks.position.take(work.state_row, axis=-1)
    kept, scratch, churn, logit = (
        column.take(work.layer_row, axis=-1)
        for column in (
            layers.kept_bytes,
            layers.scratch_bytes,
            layers.churn_bytes,
            layers.logit_bytes,
        )
    )
    # The head runs backward straight after its forward pass, except under GPipe.
    head_passes = held[-1] * np.where(layouts.runs("gpipe"), work.micro_batches, 1)
    stages = stages_in_flight(layouts, work.micro_batches, position)
    passes = stages / (layouts.vpp * copies(layouts))
    in_flight = np.einsum("lkr,lr->kr", held[:-1], kept[:-1]) * passes
    message_bytes: Column = 0
    if work.buffer_bytes.any():
        ranks = state.ranks.take(work.state_row)
        operands = layers.operand_bytes.take(work.layer_row, axis=-1)
        by_stage = waiting_bytes(
            layouts,
            work.micro_batches,
            ranks,
            stages,
            kept=kept,
            operands=operands,
            message_bytes=work.buffer_bytes,
        )
        in_flight = np.where(work.buffer_bytes > 0, by_stage, in_flight)
        message_bytes = message_buffers(layouts, work.micro_batches, ranks) * work.buffer_bytes
    resident = np.where(work.offloads_activations, _RESIDENT_LAYERS * kept.max(axis=0), np.inf)
    activations = np.minimum(in_flight, resident) + head_passes * kept[-1]
    activations += stages * work.sent_bytes
    logits = np.where(work.keeps_logits, head_passes, held[-1]) * logit[-1]
    # A micro-batch's logits are gone before its first block runs backward, so the larger counts.
    block_scratch = np.max((held > 0) * scratch[:, None], axis=0)
    scratch_beyond_logits = np.maximum(block_scratch - held[-1] * logit[-1], 0)

    gathered = state.gathered_bytes.take(work.state_row, axis=-1)
    gradients = state.gradient_bytes.take(work.state_row, axis=-1)
    # Freed blocks of one size cannot serve another, so short-lived tensors cost extra.
    allocator = work.caches_blocks * (
        activations * constants.activation_reserve
        + logits * constants.logit_reserve
        + np.max((held > 0) * churn[:, None], axis=0) * constants.churn_reserve
        + state.regathered_bytes.take(work.state_row, axis=-1) * constants.regather_reserve
        + gathered * constants.gather_reserve
    )
    if state.step_bytes.any():
        # The peak comes at the loss or at the optimizer's step, when no activation is left.
        step_bytes = state.step_bytes.take(work.state_row, axis=-1)
        at_loss = gradients * (1 - work.frees_gradients)
        at_step = gradients + step_bytes > at_loss + activations + logits + scratch_beyond_logits
        at_step &= step_bytes > 0
        gradients = np.where(at_step, gradients, at_loss)
        activations, logits = activations * ~at_step, logits * ~at_step
        scratch_beyond_logits = np.where(at_step, step_bytes, scratch_beyond_logits)
    buffers = gathered + message_bytes + scratch_beyond_logits
    lasting = (state.weight_bytes + state.optimizer_bytes).take(work.state_row, axis=-1)
    tensors = lasting + gradients + activations + logits + buffers + allocator
    fullest = np.argmax(tensors, axis=0)
    of_state, of_layout = (fullest, work.state_row), (fullest, np.arange(len(layouts)))
    degrees = (layouts.dp, layouts.tp, layouts.cp, layouts.pp, layouts.ep)
    axes = np.count_nonzero(np.stack(degrees) > 1, axis=0)
    parts = Memory(
        weights=state.weight_bytes[of_state],
        gradients=gradients[of_layout],
        optimizer=state.optimizer_bytes[of_state],
        activations=activations[of_layout],
        logits=logits[of_layout],
        buffers=buffers[of_layout],
        allocator=allocator[of_layout],
        runtime=work.has_runtime
        * (constants.context_gib + axes * constants.communicator_gib)
        * GIB,
    )
    host = in_flight * work.offloads_activations + state.host_bytes.take(work.state_row, axis=-1)
    held = host.max(axis=0)
    return PeakMemory(parts, position[of_layout], (held > 0) * (held * _HOST_BUFFERS + _RANK_BYTES))
