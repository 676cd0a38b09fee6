"""What one operation costs, forward and backward, as if it ran alone."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from podwright.base.columns import Column, Floats, Ints, round_up
from podwright.kernels.attention import AttentionKernel, attention_s
from podwright.kernels.device import Device
from podwright.kernels.matmul import matmul_s
from podwright.kernels.of_operations import Matmul, matmul_of, stream_of
from podwright.kernels.scan import SCAN_BACKWARD, scan_kernels, scan_s
from podwright.kernels.stream import draw_s, stream_s
from podwright.model.operations import (
    AttentionCore,
    Axis,
    Collective,
    CollectiveKind,
    Computation,
    Contraction,
    Elementwise,
    Lookup,
    Scan,
)
from podwright.network.collectives import collective_s
from podwright.network.groups import Group
from podwright.training.cost.accounts import Account, Charge
from podwright.training.cost.activations import loss_chunks, stores_scores
from podwright.training.cost.eager import Fusing, eager, fusing, launches_as_eager
from podwright.training.cost.modules import Casts
from podwright.training.cost.recompute import is_regathered
from podwright.training.job import Job, operands_of

# A Python loop finds, gathers, activates, weighs and adds back each expert's tokens on their own:
# eight kernels, around two contractions.
_LOOP_KERNELS = 4


def runs_narrow(op: Contraction, job: Job) -> bool:
    """Routers and the head stay wide: their errors change which token or expert is chosen."""
    return job.is_narrow and op.role not in ("router", "head")


def compute_charges(op: Computation, job: Job, device: Device) -> Iterator[Charge]:
    match op:
        case Contraction(role="head") if job.stack.fuses_head:
            yield from _chunked_head(op, job, device)
        case Elementwise(kind="loss") if job.stack.fuses_head:
            yield from _chunked_loss(op, job, device)
        case Contraction():
            yield from _contraction(op, job, device)
            yield from adapter_charges(op, job, device)
            yield from expansion_charges(op, job, device)
        case AttentionCore():
            yield from _attention(op, job, device)
        case Scan():
            forward_s = scan_s(device, job.wide_precision, op)
            yield Charge("attention_s", forward_s, forward_s * SCAN_BACKWARD)
            yield Charge("launches", scan_kernels(op), 2 * scan_kernels(op))
        case Elementwise():
            yield from _elementwise(op, job, device)
        case Lookup():
            # Backward, the rows are added into a gradient as large as the whole table.
            rows_bytes = stream_of(op).elements * job.activation_bytes
            table_bytes = op.weights * (job.activation_bytes + 2 * job.gradient_bytes)
            yield Charge(
                "elementwise_s",
                stream_s(device, rows_bytes),
                0 if job.freezes(op) else stream_s(device, rows_bytes + table_bytes, 2),
            )
            yield Charge("launches", 1, 0 if job.freezes(op) else 2)


def network_charges(
    op: Collective, job: Job, groups: Mapping[Axis, Group], rows: Ints
) -> Iterator[Charge]:
    """`rows` picks the row of the operation's sizes for each row of the groups."""
    elements = np.asarray(op.elements)[rows]
    if not elements.any():
        return
    stack = job.stack
    copies = op.copies if stack.deduplicates_dispatch else 1

    def time_s(kind: CollectiveKind | None) -> Column:
        if kind is None:
            return 0
        return collective_s(kind, elements * job.activation_bytes, groups[op.axis], copies=copies)

    forward_s = time_s(op.forward)
    backward_s = forward_s if op.backward == op.forward else time_s(op.backward)
    if is_regathered(op, stack):
        backward_s = backward_s + forward_s
    present = (elements > 0).astype(float)
    counts = present * (op.forward is not None), present * (op.backward is not None)
    yield Charge("launches", *counts)
    yield Charge("exchanges", *counts)
    if op.axis == "cp":
        yield Charge("cp_s", forward_s, backward_s)
    elif op.axis != "tp":
        yield Charge("ep_s", forward_s, backward_s)
    elif job.overlaps("tp") and "all_reduce" not in (op.forward, op.backward):
        yield Charge("tp_overlapped_s", forward_s, backward_s)
    elif job.overlaps("tp-backward") and op.backward in ("all_reduce", "reduce_scatter"):
        # The input's gradient travels while the weight's is computed.
        yield Charge("tp_s", forward_s, 0)
        yield Charge("tp_overlapped_s", 0, backward_s)
    else:
        yield Charge("tp_s", forward_s, backward_s)


def _contraction(op: Contraction, job: Job, device: Device) -> Iterator[Charge]:
    stack, narrow = job.stack, runs_narrow(op, job)
    precision = operands_of(job.precision) if narrow else job.wide_precision
    kernels = 1 if stack.grouped_experts else op.groups

    forward = matmul_of(op)

    def product_s(product: Matmul, steps: Column = 1) -> Column:
        each = replace(product, rows=product.rows / steps, groups=op.groups / kernels)
        # Each step of a recurrence reads the matrix that the last one left in the cache.
        on = replace(device, replayed=True) if np.count_nonzero(steps > 1) else device
        return kernels * steps * each.time_s(on, precision)

    # Tokens are the rows of both operands here, so their count needs no alignment.
    gradient = replace(forward, rows=op.columns, inner=round_up(op.rows, 8), columns=op.inner)
    # Each micro-batch adds its weight gradient to the running sum: in the matmul's epilogue, where
    # it hides behind the arithmetic, or in a pass of its own.
    matrix = op.groups * op.inner * op.columns * (op.rows > 0)
    weight_s: Column
    if job.freezes(op):
        weight_s = 0
    elif stack.fuses("accumulation"):
        summed_s = stream_s(device, matrix * 2 * job.gradient_bytes)
        weight_s = np.maximum(product_s(gradient), summed_s)
    else:
        weight_s = product_s(gradient)
        moved = matrix * (job.activation_bytes + 2 * job.gradient_bytes)
        yield Charge("accumulate_s", 0, stream_s(device, moved))
    input_s = product_s(
        replace(forward, inner=op.columns * op.taps, columns=op.inner / op.taps), op.steps
    )
    yield Charge(
        "expert_s" if op.role == "expert" else "dense_s",
        product_s(forward, op.steps),
        input_s * (not op.reads_data) + weight_s,
    )
    yield Charge("weight_gradient_s", 0, weight_s)
    calls = kernels * (len(op.matrices) if stack.plain_loop else 1)  # there, a module each
    yield Charge("launches", calls, (1 if job.freezes(op) else 2) * calls)
    if op.role == "expert":
        yield from _beside_expert_matmuls(op, job, device)
    if narrow:
        # An operand is read wide and written twice, as the two gradients need it transposed.
        cast_bytes = op.groups * op.rows * (job.activation_bytes + 2 * job.operand_bytes)
        yield Charge(
            "cast_s",
            stream_s(device, cast_bytes * op.inner),
            stream_s(device, cast_bytes * op.columns),
        )
        yield Charge("launches", 2 * kernels, 2 * kernels)


def _beside_expert_matmuls(op: Contraction, job: Job, device: Device) -> Iterator[Charge]:
    stack, grouped = job.stack, job.stack.grouped_experts
    if not (grouped and job.cluster.chip.architecture in stack.one_expert_kernel_on):
        yield Charge("expert_launches", op.groups, (1 if job.freezes(op) else 2) * op.groups)
    if stack.plain_loop and not grouped:
        yield Charge("launches", _LOOP_KERNELS * op.groups, 2 * _LOOP_KERNELS * op.groups)
    if grouped and op.bias:
        # Each token's row of biases is gathered and then added. Going back, they are summed.
        rows_bytes = op.output * job.activation_bytes
        backward_s = 0 if job.freezes(op) else stream_s(device, 2 * rows_bytes, 2)
        yield Charge("counted_s", stream_s(device, 4 * rows_bytes, 2), backward_s)


def _chunked_head(op: Contraction, job: Job, device: Device) -> Iterator[Charge]:
    """All three matmuls run forward, a chunk at a time. Only the running sum is left for later."""
    chunks = loss_chunks(op.rows, job)
    for charge in _contraction(replace(op, rows=op.rows / chunks), job, device):
        if charge.account == "accumulate_s":
            yield charge
        elif charge.account != "weight_gradient_s":
            forward = charge.forward * (1 + job.stack.reruns_logits)
            yield Charge(charge.account, chunks * (forward + charge.backward), 0)


def _chunked_loss(op: Elementwise, job: Job, device: Device) -> Iterator[Charge]:
    wide = job.activation_bytes
    # Compiled, it reads the logits twice and writes their gradient. Otherwise the log-softmax and
    # its exponential move 8 bytes each, and the casts to fp32 and back 12.
    fused = job.stack.compile or job.stack.plain_loop  # whose chunked losses are Triton kernels
    logit_bytes, kernels = (3 * wide, 1) if fused else (16 + 12 * (wide < 4), 6)
    launches = kernels * loss_chunks(op.output, job)
    yield Charge("elementwise_s", stream_s(device, op.read * logit_bytes, launches), 0)
    yield Charge("launches", launches, 0)
    if beyond_bytes := max(job.stack.loss_traffic_bytes - logit_bytes, 0):
        yield Charge("counted_s", stream_s(device, op.read * beyond_bytes), 0)


def _attention_kernel(op: AttentionCore, job: Job) -> AttentionKernel:
    stack = job.stack
    if stores_scores(op, job):
        return "standard"
    if stack.plain_loop and job.document_len:
        return "flash-2"  # transformers keeps packed documents apart with that package
    return "native" if job.cluster.chip.architecture in stack.native_on else stack.flash_kernel


def _attention(op: AttentionCore, job: Job, device: Device) -> Iterator[Charge]:
    stack, kernel = job.stack, _attention_kernel(op, job)
    forward_s, backward_s = (
        attention_s(
            device,
            job.wide_precision,
            op,
            kernel,
            backward=backward,
            fused_softmax=stack.fuses("softmax") and not job.on_cpu,
        )
        for backward in (False, True)
    )
    yield Charge("attention_s", forward_s, backward_s)
    if kernel == "standard" and not stack.fuses("softmax") and job.activation_bytes == 2:
        # To fp32 and back moves 12 bytes a score, and the softmax's two or three passes 2 more.
        scores = op.queries * op.key_len
        yield Charge(
            "attention_s", stream_s(device, 16 * scores, 2), stream_s(device, 18 * scores, 2)
        )
    ring_steps = op.ring_steps
    # Each further step of the ring merges its partial output into an fp32 one.
    merged_bytes = (ring_steps - 1) * op.output * (job.activation_bytes + 8)
    merge_s = stream_s(device, merged_bytes, np.maximum(ring_steps - 1, 1))
    yield Charge("elementwise_s", merge_s, merge_s)
    launches = ring_steps * (6 if kernel == "standard" else 2)
    yield Charge("launches", launches, 2 * launches)


def _elementwise(op: Elementwise, job: Job, device: Device) -> Iterator[Charge]:
    fused = fusing(op, job.stack)
    # A linear map's gradient moves what it moved; any other reads its input again as well.
    linear = op.kind in ("rotary", "residual", "permute")
    forward = stream_of(op).elements
    backward = forward if linear else forward + op.read

    def passes_s(way: Fusing) -> tuple[Column, Column]:
        scale, kernels = job.activation_bytes * way.traffic, way.kernels * op.steps
        return (
            stream_s(device, forward * scale + op.dropout_mask, kernels),
            stream_s(device, backward * scale + op.dropout_mask, kernels),
        )

    least_s = passes_s(Fusing())
    account: Account = "counted_s" if op.in_experts or op.kind == "permute" else "elementwise_s"
    yield Charge(account, least_s[0] + draw_s(device, op.dropout_mask), least_s[1])
    if fused != Fusing():
        forward_s, backward_s = passes_s(fused)
        yield Charge("counted_s", forward_s - least_s[0], backward_s - least_s[1])
    launches = (eager(op) if launches_as_eager(job.stack) else fused).kernels
    yield Charge("launches", launches, launches)
    if op.kind == "route":
        yield Charge("routings", 1, 1)


def adapter_charges(op: Contraction, job: Job, device: Device) -> Iterator[Charge]:
    stack, fused = job.stack, job.stack.fuses("adapter")
    calls = 1 if stack.grouped_experts else op.groups

    def products_s(*shapes: tuple[Column, Column, Column]) -> Floats:
        """In one call, as NumPy takes about as long for several as for one."""
        groups, *sizes = np.broadcast_arrays(op.groups / calls, *chain(*shapes))
        rows, inner, columns = (np.array(sizes[side::3]) for side in range(3))
        each_s = matmul_s(
            device, job.wide_precision, rows=rows, inner=inner, columns=columns, groups=groups
        )
        return np.asarray(calls * each_s)

    tokens, aligned = op.rows, round_up(op.rows, 8)
    for rank, columns in job.adapters_on(op):
        down_s = products_s(
            (tokens, op.inner, rank), (tokens, rank, op.inner), (rank, aligned, op.inner)
        )
        up_s = products_s(
            (tokens, rank, columns), (tokens, columns, rank), (columns, aligned, rank)
        )
        forward_s, input_s, weight_s = down_s + up_s
        yield Charge("dense_s", forward_s, input_s + weight_s)
        yield Charge("weight_gradient_s", 0, weight_s)
        # Eagerly, scaling reads and writes the update, and adding it reads two tensors and writes
        # one. Going back, its gradient is scaled and the input's added. Fused, a sum is one read.
        scale, add = (0, 1) if fused else (2, 3)
        row_bytes = op.groups * tokens * job.activation_bytes
        kernels = 1 if fused else 2
        yield Charge(
            "counted_s",
            stream_s(device, row_bytes * (scale + add) * columns, kernels),
            stream_s(device, row_bytes * (scale * columns + add * op.inner), kernels),
        )
        launches = 4 if fused and launches_as_eager(stack) else kernels
        yield Charge("launches", calls * (2 + launches), calls * (4 + launches))


def autocast_charges(casts: Casts, job: Job, device: Device) -> Iterator[Charge]:
    """A compiler fuses an activation's casts into the kernels beside them, and not a weight's."""
    eager = not job.stack.compile
    activation_bytes, kernels = eager * casts.activation_bytes, eager * casts.kernels
    if np.any(activation_bytes + casts.weight_bytes):
        yield Charge(
            "counted_s",
            stream_s(device, activation_bytes + casts.weight_bytes, np.maximum(kernels, 1)),
            stream_s(device, activation_bytes + casts.gradient_bytes, np.maximum(kernels, 1)),
        )
        yield Charge("launches", kernels, kernels)


def expansion_charges(op: Contraction, job: Job, device: Device) -> Iterator[Charge]:
    """Each pass writes the matrix out wide before it multiplies."""
    if not (job.lora and job.quantized_bytes and job.quantizes(op)):
        return
    unpacked = job.stack.unpack_bytes * (job.lora.base_precision in ("int4", "int8"))
    calls = len(op.matrices) * (1 if job.stack.grouped_experts else op.groups)
    kernels = calls * (5 if unpacked else 2)
    moved_bytes = op.weights * (job.quantized_bytes + job.activation_bytes + unpacked)
    each_s = stream_s(device, moved_bytes, kernels)
    yield Charge("counted_s", each_s, each_s)
    yield Charge("launches", kernels, kernels)
