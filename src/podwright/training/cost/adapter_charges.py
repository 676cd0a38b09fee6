"""What LoRA adds to a frozen matmul: its adapters, and expanding quantized weights."""

from collections.abc import Iterator

from podwright.base.columns import Column, round_up
from podwright.kernels.device import Device
from podwright.kernels.matmul import matmul_s
from podwright.kernels.stream import stream_s
from podwright.model.adapters import is_quantized
from podwright.model.operations import Contraction
from podwright.training.cost.accounts import Charge
from podwright.training.job import Job

# Casting an element to fp32 and back moves six times its 16 bits.
_CAST_TRAFFIC = 6


def adapter_charges(op: Contraction, job: Job, device: Device) -> Iterator[Charge]:
    stack, fused = job.stack, job.stack.fuses("adapter")
    calls = 1 if stack.grouped_experts else op.groups
    casts = bool(stack.adapter_copy_bytes) and not fused

    def product_s(rows: Column, inner: Column, columns: Column) -> Column:
        groups = op.groups / calls
        return calls * matmul_s(
            device, job.wide_precision, rows=rows, inner=inner, columns=columns, groups=groups
        )

    tokens, aligned = op.rows, round_up(op.rows, 8)
    for rank, columns in job.adapters_on(op):
        weight_s = product_s(rank, aligned, op.inner) + product_s(columns, aligned, rank)
        yield Charge(
            "dense_s",
            product_s(tokens, op.inner, rank) + product_s(tokens, rank, columns),
            product_s(tokens, columns, rank) + product_s(tokens, rank, op.inner) + weight_s,
        )
        yield Charge("weight_gradient_s", 0, weight_s)
        # Eagerly, scaling reads and writes the update, and adding it reads two tensors and writes
        # one. Going back, its gradient is scaled and the input's added. Fused, a sum is one read.
        scale, add = (0, 1) if fused else (2, 3)
        cast = casts * _CAST_TRAFFIC * op.inner
        row_bytes = op.groups * tokens * job.activation_bytes
        kernels = 1 if fused else 2 + 2 * casts
        yield Charge(
            "elementwise_s",
            stream_s(device, row_bytes * ((scale + add) * columns + cast), kernels),
            stream_s(device, row_bytes * (scale * columns + add * op.inner + cast), kernels),
        )
        yield Charge("launches", calls * (2 + kernels), calls * (4 + kernels))


def expansion_charges(op: Contraction, job: Job, device: Device) -> Iterator[Charge]:
    """Each pass writes the matrix out wide before it multiplies."""
    if not (job.lora and job.quantized_bytes and is_quantized(op)):
        return
    unpacked = job.stack.unpack_bytes * (job.lora.base_precision in ("int4", "int8"))
    kernels = len(op.matrices) * (5 if unpacked else 2)
    moved_bytes = op.weights * (job.quantized_bytes + job.activation_bytes + unpacked)
    each_s = stream_s(device, moved_bytes, kernels)
    yield Charge("elementwise_s", each_s, each_s)
    yield Charge("launches", kernels, kernels)
