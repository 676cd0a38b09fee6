"""Step two of the cost model, for memory: the peak on the fullest rank, by part."""

from typing import NamedTuple

import numpy as np

from podwright.base.columns import Column, Floats, Ints
from podwright.base.units import GIB
from podwright.profile.training import TrainingConstants
from podwright.training.cost.plain_pipeline import message_buffers, waiting_bytes
from podwright.training.cost.schedules import copies, stages_in_flight
from podwright.training.cost.stages import largest_held
from podwright.training.cost.work import Work

# Offloading keeps the layer in use and the one in transit on the chip.
_RESIDENT_LAYERS = 2

# Pinned and staging buffers on top of what is offloaded, and a rank's own process. DeepSpeed's
# estimator allows 1.5 for both. With these, a 33B model under ZeRO-3 takes the 750 to 800 GB that
# github.com/deepspeedai/DeepSpeed/issues/3448 reports; no other report tests them.
_HOST_BUFFERS = 1.25
_RANK_BYTES = 4 * GIB

# Runs that fill a chip report about this share of its memory.
_FULL_SHARE = 0.98
# Of what the allocator holds for short-lived tensors, the part that lies between live activations.
# No run measures it, and a half lies between its bounds.
_PINNED_SHARE = 0.5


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


class _Moment(NamedTuple):
    """[rank, layout]: what is alive at one moment of a step, beside what always is."""

    casts: Floats  # autocast's copies of the weights
    gradients: Floats
    activations: Floats
    logits: Floats
    passing: Floats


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
    resident = np.where(work.offloads_activations, _RESIDENT_LAYERS * kept[:-1].max(axis=0), np.inf)
    activations = np.minimum(in_flight, resident) + head_passes * kept[-1]
    activations += stages * work.sent_bytes
    logits = np.where(work.keeps_logits, head_passes, held[-1]) * logit[-1]
    # A micro-batch's logits are gone before its first block runs backward, so the larger counts.
    scratch_beyond_logits = np.maximum(largest_held(held, scratch) - held[-1] * logit[-1], 0)

    gathered = state.gathered_bytes.take(work.state_row, axis=-1)
    gradients = state.gradient_bytes.take(work.state_row, axis=-1)
    # Freed blocks of one size cannot serve another, so short-lived tensors cost extra.
    # Segments that expand join their free blocks, which leaves only what lies between live tensors.
    short_lived = (
        logits * constants.logit_reserve + largest_held(held, churn) * constants.churn_reserve
    ) * (work.caches_blocks * np.where(work.expands_segments, _PINNED_SHARE, 1))
    allocator = short_lived + work.caches_blocks * (
        activations * constants.activation_reserve
        + state.regathered_bytes.take(work.state_row, axis=-1) * constants.regather_reserve
        + gathered * constants.gather_reserve
    )
    nothing = np.zeros_like(logits)
    peak = at_loss = _Moment(nothing, gradients, activations, logits, scratch_beyond_logits)
    if state.step_bytes.any():
        step_bytes = state.step_bytes.take(work.state_row, axis=-1)
        peak = _fullest(at_loss, _Moment(nothing, gradients, nothing, nothing, step_bytes))
    if work.plain_loop.any():
        in_loop = _peak_of_plain_loop(work, held, passes, at_loss)
        peak = _Moment(*np.where(work.plain_loop, in_loop, peak))
    casts, gradients, activations, logits, passing = peak
    buffers = gathered + message_bytes + passing
    lasting = (state.weight_bytes + state.optimizer_bytes).take(work.state_row, axis=-1)
    tensors = lasting + casts + gradients + activations + logits + buffers + allocator
    fullest = np.argmax(tensors, axis=0)
    of_state, of_layout = (
        (fullest, work.state_row),
        fullest * len(layouts) + np.arange(len(layouts)),
    )
    degrees = (layouts.dp, layouts.tp, layouts.cp, layouts.pp, layouts.ep)
    axes = sum(degree > 1 for degree in degrees)
    runtime = work.has_runtime * (constants.context_gib + axes * constants.communicator_gib) * GIB
    # Before it gives up, the allocator returns the segments that are wholly free.
    free = short_lived.take(of_layout) * (1 - _PINNED_SHARE * (activations.take(of_layout) > 0))
    excess = tensors.take(of_layout) + runtime - _FULL_SHARE * work.capacity_bytes
    parts = Memory(
        weights=state.weight_bytes[of_state] + casts.take(of_layout),
        gradients=gradients.take(of_layout),
        optimizer=state.optimizer_bytes[of_state],
        activations=activations.take(of_layout),
        logits=logits.take(of_layout),
        buffers=buffers.take(of_layout),
        allocator=allocator.take(of_layout) - np.clip(excess, 0, free),
        runtime=runtime,
    )
    host = in_flight * work.offloads_activations + state.host_bytes.take(work.state_row, axis=-1)
    held = host.max(axis=0)
    return PeakMemory(
        parts, position.take(of_layout), (held > 0) * (held * _HOST_BUFFERS + _RANK_BYTES)
    )


def _peak_of_plain_loop(work: Work, held: Floats, passes: Floats, at_loss: _Moment) -> _Moment:
    """The fullest of the moments at which such a loop can peak.

    Between the last block and the first, activations give way to gradients at an even rate, so no
    block between them is fuller than both.
    """
    layers, state = work.layers, work.state
    kept, scratch, cast, cached, forward_logits = (
        column.take(work.layer_row, axis=-1)
        for column in (
            layers.kept_bytes,
            layers.scratch_bytes,
            layers.cast_bytes,
            layers.cached_bytes,
            layers.forward_logit_bytes,
        )
    )
    table, tied, step, unreduced = (
        column.take(work.state_row, axis=-1)
        for column in (
            state.table_bytes,
            state.tied_table_bytes,
            state.step_bytes,
            state.unreduced_bytes,
        )
    )
    _, whole, activations, logits, _ = at_loss
    nothing, frees = np.zeros_like(whole), work.freed_gradients > 0
    earlier = whole * (1 - work.freed_gradients)
    casts = np.einsum("lkr,lr->kr", held, cast) * passes
    all_casts = casts + np.einsum("lkr,lr->kr", held, cached)
    of_head = held[-1] * scratch[-1]
    block_scratch = largest_held(held[:-1], scratch[:-1]) + unreduced
    one_block = largest_held(held[:-1], (kept + cast + scratch)[:-1]) + unreduced
    # The head leaves its gradient: a new one, or one that waits for the embedding's.
    after_head = earlier + np.where(frees, table, tied)
    before_table = whole + np.where(frees, tied - table, tied)
    in_blocks = activations - held[-1] * kept[-1]
    return _fullest(
        _Moment(all_casts, earlier, activations, held[-1] * forward_logits[-1], nothing),
        _Moment(casts, earlier, activations, logits, nothing),
        _Moment(casts, earlier, activations, logits * (1 - work.keeps_logits), of_head),
        _Moment(casts - held[-1] * cast[-1], after_head, in_blocks, nothing, block_scratch),
        _Moment(nothing, before_table, nothing, nothing, one_block),
        _Moment(nothing, before_table + table, nothing, nothing, nothing),
        _Moment(nothing, whole, nothing, nothing, step),
    )


def _fullest(*moments: _Moment) -> _Moment:
    parts = np.array(moments)
    fullest = parts.sum(axis=1).argmax(axis=0)
    return _Moment(*np.take_along_axis(parts, fullest[None, None], axis=0)[0])
