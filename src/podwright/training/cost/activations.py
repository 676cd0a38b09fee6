"""The bytes that one micro-batch leaves in a layer for the backward pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Column, Floats
from podwright.kernels.scan import checkpoint_bytes
from podwright.model.operations import (
    AttentionCore,
    Collective,
    Contraction,
    Elementwise,
    Operation,
    Scan,
    loss_chunk_tokens,
)
from podwright.training.cost.eager import fusing
from podwright.training.cost.recompute import is_regathered, needed_operations
from podwright.training.job import Job


class Tensor(NamedTuple):
    """What one operation leaves behind."""

    saved_bytes: Column  # if nothing is recomputed
    output_bytes: Column  # if it is kept as the point from which the next operation reruns


def tensors(ops: Sequence[Operation], job: Job, tp: Floats) -> list[Tensor]:
    left = [
        _tensor(op, following, job, tp) for op, following in zip(ops, [*ops[1:], None], strict=True)
    ]
    return _with_frozen_weights(ops, left, job) if job.lora else left


def _with_frozen_weights(
    ops: Sequence[Operation], left: Sequence[Tensor], job: Job
) -> list[Tensor]:
    """A frozen matmul needs no input for its gradient. An adapter does, or makes its own copy."""
    stack, wide = job.stack, job.activation_bytes
    copies = stack.peft_adapters or stack.adapter_dropout
    copy_bytes = (copies * wide + stack.adapter_dropout) * (not stack.fuses("adapter"))
    frozen, read_again = [], False
    for op, (saved_bytes, output_bytes) in zip(reversed(ops), reversed(left), strict=True):
        if isinstance(op, Contraction):
            adapters = job.adapters_on(op)
            read_again = (bool(adapters) and not copy_bytes) or not job.freezes(op)
            each = sum(adapter.rank * wide + op.inner * copy_bytes for adapter in adapters)
            saved_bytes = saved_bytes + op.groups * op.rows * each
        elif isinstance(op, Elementwise):
            if op.feeds_matmul and not read_again:
                saved_bytes = np.maximum(saved_bytes - op.output * job.operand_bytes, 0)
            if op.kind == "norm" and fusing(op, job.stack).extra_outputs:
                saved_bytes = (
                    saved_bytes - op.output * wide
                )  # what its weight's gradient would read
        elif isinstance(op, Collective) and op.feeds_backward and not read_again:
            saved_bytes = op.kept * wide
        frozen.append(Tensor(saved_bytes, output_bytes))
    return frozen[::-1]


def kept_bytes(
    ops: Sequence[Operation], left: Sequence[Tensor], reruns: Sequence[Column], job: Job
) -> Column:
    """What is not rerun keeps what its gradient reads, or what the next rerun starts from."""
    total: Column = 0
    next_rerun: Column = 0
    rerun = [op for op, share in zip(ops, reruns, strict=True) if np.count_nonzero(share)]
    needed = needed_operations(ops) if rerun else 0
    if all(isinstance(op, AttentionCore | Collective) for op in rerun):
        # A checkpoint around the attention core alone leaves its result with the next matmul.
        total = (
            sum(op.output for op in rerun if isinstance(op, AttentionCore)) * job.activation_bytes
        )
    for index in reversed(range(len(ops))):
        tensor = left[index]
        restart_bytes = tensor.output_bytes * (next_rerun > 0) if index < needed else 0
        total = total + (1 - reruns[index]) * np.maximum(tensor.saved_bytes, restart_bytes)
        if not isinstance(ops[index], Collective):
            next_rerun = reruns[index]
    # The block's output is always kept, but its dropout mask is drawn again with the last matmul.
    last_matmul = max((i for i, op in enumerate(ops) if isinstance(op, Contraction)), default=-1)
    mask = ops[-1].dropout_mask if isinstance(ops[-1], Elementwise) else 0
    return total - mask * mask_bytes(job) * reruns[last_matmul]


def gradient_scratch_bytes(ops: Sequence[Operation], job: Job) -> Column:
    """The gradients into and out of the largest tensor, and one matrix in passing."""
    largest: Column = 0
    matrix: Column = 0
    for op in ops:
        if isinstance(op, Collective):
            continue
        if not (isinstance(op, Contraction) and op.role == "head"):
            largest = np.maximum(largest, op.output)
        if not job.stack.fuses("accumulation"):
            matrix = np.maximum(matrix, job.trained_weights(op))
        if job.quantizes(op):
            matrix = np.maximum(matrix, op.weights)  # expanded for its matmul
    return (2 * largest + matrix) * job.activation_bytes


def operand_bytes(ops: Sequence[Operation], job: Job) -> Column:
    """Each matmul's input and its output's gradient, which make the gradient of its weights."""
    matmuls = (op for op in ops if isinstance(op, Contraction))
    return (
        sum(op.groups * op.rows * op.inner / op.taps + op.output for op in matmuls)
        * job.activation_bytes
    )


def score_scratch_bytes(ops: Sequence[Operation], job: Job) -> Column:
    """The gradient of stored attention scores, before and after the softmax."""
    scores = sum(_stored_scores(op, job) for op in ops if isinstance(op, AttentionCore))
    return scores * max(_softmax_bytes(job), 2 * job.activation_bytes)


def logit_bytes(ops: Sequence[Operation], job: Job) -> Column:
    stack = job.stack
    total: Column = 0
    for op in ops:
        if isinstance(op, Elementwise) and op.kind == "loss":
            each_bytes = (stack.chunks_loss and stack.chunk_logit_bytes) or stack.logit_bytes
            if stack.chunks_loss and stack.chunked_logit_bytes and stack.compile:
                each_bytes = 0  # the compiled loss of a chunk makes no fp32 copy
            in_use = max(each_bytes, job.activation_bytes) / loss_chunks(op.output, job)
            total = op.read * (in_use + stack.chunks_loss * stack.chunked_logit_bytes)
    return total


def loss_chunks(tokens: Column, job: Job) -> Column:
    """How many full chunks a micro-batch's tokens make in the head."""
    if not job.stack.chunks_loss:
        return 1
    if job.stack.loss_chunks:
        logits = tokens * job.model.decoder.head.vocabulary
        least = logits / (job.stack.most_chunk_logits or np.inf)
        return np.minimum(np.maximum(job.stack.loss_chunks, least), tokens)
    return np.maximum(tokens / loss_chunk_tokens(job.model.decoder.width), 1)


def stores_scores(op: AttentionCore, job: Job) -> bool:
    """PyTorch's fused attention for CPUs has no dropout."""
    return job.stack.attention == "standard" or (op.dropout and job.on_cpu)


def mask_bytes(job: Job) -> float:
    """On a CPU, dropout keeps the factors that it multiplied by."""
    return job.activation_bytes if job.on_cpu else 1


def _stored_scores(op: AttentionCore, job: Job) -> Column:
    return op.queries * op.key_len if stores_scores(op, job) else 0


def _softmax_bytes(job: Job) -> float:
    """Eager attention takes its softmax in fp32, and keeps that beside the narrower copy."""
    wide = job.activation_bytes
    return wide if job.stack.fuses("softmax") or wide == 4 else 4 + wide


def _tensor(op: Operation, following: Operation | None, job: Job, tp: Floats) -> Tensor:
    wide = job.activation_bytes
    operand = job.operand_bytes
    if isinstance(op, Collective):
        # The gathered tokens replace the rank's own share as the matmul's saved operand.
        keeps = op.feeds_backward and not is_regathered(op, job.stack)
        return Tensor(op.elements * (1 - 1 / tp) * operand if keeps else op.kept * wide, 0)
    output_bytes = op.output * wide
    saved_bytes = output_bytes * op.kept
    if isinstance(op, AttentionCore):
        # The softmax's result; with dropout, its mask and its result too. Flash keeps a sum a row.
        score_bytes = _softmax_bytes(job) + op.dropout * (wide + mask_bytes(job))
        saved_bytes = saved_bytes + _stored_scores(op, job) * score_bytes + 4 * op.queries
        if job.stack.masks_windows:
            # Where a mask stands in for causality, each layer keeps its own, as a bias.
            masked = op.keys_per_query == op.key_len
            saved_bytes = saved_bytes + masked * op.query_len * op.key_len * wide
    elif isinstance(op, Scan):
        saved_bytes = saved_bytes + checkpoint_bytes(op)
    elif isinstance(op, Contraction) and op.role == "head" and job.stack.fuses_head:
        # The table's gradient waits for the backward pass, and the input's in place of the input.
        saved_bytes = op.inner * (op.rows if job.freezes(op) else op.columns) * wide
    elif isinstance(op, Elementwise):
        if op.feeds_matmul:
            is_product = op.kind == "activation" and not np.array_equal(op.read, op.output)
            saved_bytes = op.output * operand * (not (is_product and job.stack.rebuilds_product))
        extra_bytes = output_bytes * fusing(op, job.stack).extra_outputs
        saved_bytes = saved_bytes + extra_bytes + op.dropout_mask * mask_bytes(job)
    if isinstance(following, Collective) and following.forward == "reduce_scatter":
        output_bytes = output_bytes / np.where(following.elements > 0, tp, 1)
    return Tensor(saved_bytes, output_bytes)
