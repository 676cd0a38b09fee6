"""What a layer keeps and needs when it is written as PyTorch modules, as in transformers.

Autograd keeps each operation's inputs, in the format that autocast gave them. So this follows one
tensor's format through the layer. tests/training/cost/test_oracle.py holds it to the real modules.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Column
from podwright.model.adapters import joined_projections
from podwright.model.operations import (
    AttentionCore,
    Collective,
    Contraction,
    Elementwise,
    Lookup,
    Operation,
    Scan,
)
from podwright.training.cost.activations import logit_bytes, mask_bytes, stores_scores
from podwright.training.cost.eager import eager
from podwright.training.job import Job

_FP32 = 4
_TILE_WORDS = 32_768  # of the head, which TRL casts at a time (kernels/chunked_logprob.py)
# By the start of a family's name. Its RMS norm applies the weight before it casts back.
_SCALES_IN_FP32 = ("gemma", "olmo2", "olmo3", "gpt_oss", "qwen3_next", "qwen3_5", "nemotron_h")
# A tanh bounds its logits, and keeps its result.
_CAPS_LOGITS = ("gemma2", "gemma3n", "gemma4", "vaultgemma", "recurrent_gemma")
# Functions that are written in several steps: how many tensors each keeps in the format of its
# input, and how many after a power, which autocast takes in fp32. Any other keeps its input.
_STEPS = {
    "relu": (0, 0),
    "relu2": (1, 1),
    "gelu_new": (1, 3),
    "gelu_accurate": (1, 3),
    "gelu_fast": (7, 0),
    "quick_gelu": (2, 0),
    "clamped_silu": (4, 0),
}


class Formats(NamedTuple):
    """For each layout."""

    weight_bytes: Column  # of the weights that are not quantized, and so of the residual stream
    upcast_bytes: Column  # of what autocast runs in fp32: layer norms and powers
    adapter_bytes: Column


class Casts(NamedTuple):
    """What an operation moves beyond a 16-bit one, where it meets fp32 tensors."""

    activation_bytes: Column = 0  # in either pass
    kernels: Column = 0  # that move those
    weight_bytes: Column = 0  # forward
    gradient_bytes: Column = 0  # of the weights, backward


class Step(NamedTuple):
    """The bytes of one operation."""

    saved: Column = 0
    passing: Column = 0  # beside all that is saved up to here, at the peak of either pass
    cast: Column = 0  # copies of its weights that the backward pass reads
    cached: Column = 0  # those of them that autocast holds to the end of the forward pass
    matrix: Column = 0  # a weight's gradient in passing, or a quantized weight that is expanded
    casts: Casts = Casts()


class ModuleBytes(NamedTuple):
    steps: list[Step]
    peak: Column  # while the layer runs backward
    churn: Column  # the largest tensors that pass


def has_modules(ops: Sequence[Operation], job: Job) -> bool:
    """Scans and convolutions run in kernels of their own."""
    own = any(isinstance(op, Scan) or (isinstance(op, Contraction) and op.taps > 1) for op in ops)
    return job.stack.plain_loop and not own


def module_bytes(
    ops: Sequence[Operation], job: Job, formats: Formats, stream_bytes: Column
) -> ModuleBytes:
    """Going back, each operation frees what it saved. The stream's gradient is alive throughout."""
    steps = list(_steps(ops, job, formats))
    peak: Column = 0
    churn: Column = 0
    held = stream_bytes
    for op, step in zip(ops, steps, strict=True):
        held = held + step.saved + step.cast
        peak = np.maximum(peak, held + step.passing + step.matrix)
        if not (isinstance(op, Contraction) and op.role == "head"):  # logits have their own reserve
            churn = np.maximum(churn, step.passing)
    return ModuleBytes(steps, peak, churn)


def logit_peaks(ops: Sequence[Operation], job: Job) -> tuple[Column, Column]:
    """In the forward and in the backward pass.

    Forward, a whole loss holds the 16-bit logits where going back it holds a third fp32 tensor.
    """
    backward = logit_bytes(ops, job)
    if job.stack.chunks_loss or job.stack.fuses("loss"):
        return backward, backward
    logits = sum(op.read for op in ops if isinstance(op, Elementwise) and op.kind == "loss")
    wide = job.activation_bytes
    backward = backward + logits * wide * job.model.family.startswith(_CAPS_LOGITS)
    forward = backward - logits * (_FP32 - wide) + logits * _FP32 * job.stack.shifts_logits
    return forward, backward


def _steps(ops: Sequence[Operation], job: Job, formats: Formats) -> Iterator[Step]:
    wide, stream = job.activation_bytes, formats.weight_bytes
    now = normed = stream  # the formats of the latest tensor, and of the latest norm's output
    is_kept = False  # the latest tensor is saved already
    for op in ops:
        step, was_kept, is_kept = Step(), is_kept, False
        match op:
            case Collective():
                step, is_kept = Step(saved=op.kept * wide), was_kept
            case Contraction():
                if op.role == "qkv" or op.projections[:1] in (("gate",), ("up",)):
                    now = now if op.role == "expert" else normed
                step, now = _linear(op, job, formats, now, was_kept)
            case AttentionCore():
                step, now = _attention(op, job), wide
                is_kept = not stores_scores(op, job)
            case Elementwise(kind="norm"):
                step, now = _norm(op, job, formats, now)
                normed = now if op.feeds_matmul or op.name == "input norm" else normed
            case Elementwise(kind="activation"):
                step, now = _activation(op, job, formats, now)
                is_kept = op.function == "relu" and np.array_equal(op.read, op.output)
            case Elementwise(kind="rotary") if ("q", "k", "v") in joined_projections(job.model):
                # The values are a view of one joined result, which so outlives the rotation.
                qkv = next(o for o in ops if isinstance(o, Contraction) and o.role == "qkv")
                step = Step(saved=qkv.rows * sum(qkv.matrices[:2]) * wide)
            case Elementwise(kind="route"):
                step, now = Step(saved=op.output * _FP32), normed
            case Elementwise(kind="permute", feeds_matmul=False):
                # The gradient of a routing weight reads the output that it multiplies.
                # Eagerly, the scatter that puts them back in order keeps its source too.
                copies = 1 if "permute" in job.stack.fused else 2
                step = Step(saved=copies * op.read * now, passing=2 * op.read * now)
            case Elementwise(kind="residual"):
                step = Step(saved=op.dropout_mask * mask_bytes(job))
                now, normed = stream, stream if op.kept else normed
            case Lookup():
                now = stream
        yield step


def _linear(
    op: Contraction, job: Job, formats: Formats, input_bytes: Column, is_kept: bool
) -> tuple[Step, Column]:
    stack, wide = job.stack, job.activation_bytes
    trained, quantized, adapters = not job.freezes(op), job.quantizes(op), job.adapters_on(op)
    inputs, matrix = op.groups * op.rows * op.inner, op.groups * op.inner * op.columns
    # Autocast does not reach a grouped matmul, which runs in the format of its weights.
    is_grouped = op.role == "expert" and stack.grouped_experts
    operand = formats.weight_bytes if is_grouped and not quantized else wide
    is_joined = is_grouped or op.projections in joined_projections(job.model)
    modules = 1 if is_joined else len(op.matrices)
    # PEFT adds an adapter to a copy of joined experts, and takes the gradient of that whole copy.
    merges = is_grouped and bool(adapters) and stack.peft_adapters and not stack.fuses("adapter")
    adapters = [] if merges else adapters

    # A module that casts its input keeps a copy of its own. The others share the input.
    casts = np.not_equal(input_bytes, operand)
    readers = modules * (trained or merges or (quantized and stack.quantized_keeps_inputs))
    unfused = bool(adapters) and not stack.fuses("adapter")
    drops = unfused and stack.adapter_dropout
    widens = (unfused and stack.peft_adapters and not (quantized and job.uses_bitsandbytes)) & (
        np.greater(formats.adapter_bytes, input_bytes)
    )
    apart = drops | widens | (casts & unfused)
    copies = casts * readers + apart * len(adapters)
    shares = (~casts & bool(readers)) | (~apart & bool(adapters))
    is_rebuilt = op.projections == ("down",) and "adapter" in stack.fused and not trained
    copies = copies + shares * ~(is_kept & ~casts) * (not is_rebuilt)
    saved = inputs * (copies * operand + drops * len(adapters) * mask_bytes(job))
    saved = saved + op.groups * op.rows * wide * sum(adapter.rank for adapter in adapters)

    narrows = np.greater(formats.weight_bytes, operand) & (not quantized)
    adapted = sum(adapter.rank * (op.inner + adapter.columns) for adapter in adapters) * op.groups
    adapter_cast = adapted * wide * np.greater(formats.adapter_bytes, wide)
    cast = matrix * operand * (narrows | merges) + adapter_cast
    cached = matrix * operand * (narrows & trained) + adapter_cast
    output_bytes = input_bytes if quantized and job.uses_bitsandbytes else operand
    # Its input's gradient, with that in the format of the input, and the gradient of its output.
    passing = inputs * (operand + (casts | widens) * _FP32) + op.output / modules * operand
    # A widened input peaks in the forward pass, beside the branch's input and its norm.
    passing = passing + widens * 2 * op.groups * op.rows * job.model.decoder.width * wide
    passing_matrix = (trained or merges or quantized) * operand + (narrows & trained) * _FP32
    if op.role == "head" and stack.fuses_head:
        return _fused_head(op, job, formats, input_bytes), wide
    if op.role == "head" and stack.chunks_loss:
        passing = inputs * operand  # the logits' gradient counts with the logits
    # A cast reads one format and writes the other. An adapter that widens its input has it narrowed
    # again, and bitsandbytes returns a result in the format of its input.
    of_inputs = casts * modules + (2 * widens + (casts & unfused)) * len(adapters)
    of_outputs = np.greater(output_bytes, operand)
    moved = Casts(
        activation_bytes=(of_inputs * inputs + of_outputs * op.output) * (_FP32 + wide),
        kernels=(of_inputs + of_outputs * modules) * (1 if is_grouped else op.groups),
        weight_bytes=cast / wide * (_FP32 + wide),
        # The gradient is widened, and then summed in twice the bytes.
        gradient_bytes=2 * cached / wide * (_FP32 + wide),
    )
    step = Step(saved, passing, cast, cached, matrix / modules * passing_matrix, moved)
    return step, output_bytes


def _fused_head(op: Contraction, job: Job, formats: Formats, input_bytes: Column) -> Step:
    """It sums its gradients chunk by chunk: in the forward pass, or in fp32 as it goes back."""
    inputs, table = op.rows * op.inner, op.inner * op.columns * (not job.freezes(op))
    if not job.stack.reruns_logits:
        return Step(saved=inputs * input_bytes + table * formats.weight_bytes)
    narrow_bytes = formats.weight_bytes * np.less(formats.weight_bytes, _FP32)
    tile = op.inner * np.minimum(op.columns, _TILE_WORDS) * job.activation_bytes
    cast_bytes = tile * np.greater(formats.weight_bytes, job.activation_bytes)
    matrix = table * (_FP32 + narrow_bytes) + cast_bytes
    return Step(inputs * input_bytes, inputs * _FP32, matrix=matrix)


def _attention(op: AttentionCore, job: Job) -> Step:
    wide = job.activation_bytes
    queries, kv_dim = op.queries * op.key_dim, op.key_dim + op.value_dim
    keys = op.sequences * op.key_len / op.ring_steps
    if not stores_scores(op, job):
        inputs = (queries + keys * op.kv_heads * kv_dim) * wide
        return Step(inputs + op.output * wide + _FP32 * op.queries, inputs + op.output * wide)
    # Keys and values are repeated for every head. The softmax runs in fp32, and is cast back.
    stays_narrow = job.stack.fuses("softmax") or job.model.family == "gpt_oss"
    scores, softmax = op.queries * op.key_len, wide if stays_narrow else _FP32
    narrow = wide * (wide < softmax or op.dropout)
    capped = wide * (job.model.family == "gemma2")
    each = softmax + narrow + op.dropout * mask_bytes(job) + capped
    inputs = (queries + keys * op.heads * kv_dim) * wide
    return Step(inputs + scores * each, scores * (2 * softmax - narrow))


def _norm(op: Elementwise, job: Job, formats: Formats, input_bytes: Column) -> tuple[Step, Column]:
    if job.stack.fuses("norm"):
        return Step(op.read * input_bytes, 2 * op.read * input_bytes), input_bytes
    if op.function == "layer":
        each = np.maximum(input_bytes, formats.upcast_bytes)
        return Step(op.read * each, 2 * op.read * each), each
    # An fp32 copy of the input, and what the weight multiplies if that needs a gradient.
    in_fp32 = job.model.family.startswith(_SCALES_IN_FP32)
    each = _FP32 + (not job.lora) * (_FP32 if in_fp32 else input_bytes)
    output_bytes = input_bytes if in_fp32 else np.maximum(input_bytes, formats.weight_bytes)
    return Step(op.read * each, 3 * op.read * _FP32), output_bytes


def _activation(
    op: Elementwise, job: Job, formats: Formats, input_bytes: Column
) -> tuple[Step, Column]:
    gated = not np.array_equal(op.read, op.output)
    if job.stack.fuses("activation") or (gated and job.lora and "adapter" in job.stack.fused):
        # Going back, its inputs' gradients take their place, and a product may have to be rebuilt.
        passing = op.output * input_bytes * (1 + ("adapter" in job.stack.fused))
        return Step(op.read * input_bytes, passing), input_bytes
    narrow, upcast = _STEPS.get(op.function, (1, 0))
    upcast_bytes = np.maximum(input_bytes, formats.upcast_bytes)
    output_bytes = upcast_bytes if upcast else input_bytes
    each = narrow * input_bytes + upcast * upcast_bytes
    if gated:
        each = each + output_bytes + input_bytes
    elif op.function == "relu":
        each = output_bytes
    passing = (3 if gated or upcast else 2) * output_bytes
    widened = (op.read + op.output) * eager(op).traffic * (input_bytes - job.activation_bytes)
    return Step(op.output * each, op.output * passing, casts=Casts(widened)), output_bytes
