"""Element-wise work with its own backward pass, which keeps and moves less than autograd's.

A compiler fuses the plain formulas better, so it gets those. So does a pass without gradients:
they round as transformers does, which deep models amplify to 1e-3 in the logits.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    if x.is_cuda or _is_plain():  # CUDA has one kernel for it
        return F.rms_norm(x, weight.shape, weight, epsilon)
    normed: Tensor = _RmsNorm.apply(x, weight, epsilon)
    return normed


def swiglu(gate_and_up: Tensor) -> Tensor:
    if _is_plain():
        gate, up = gate_and_up.chunk(2, -1)
        return F.silu(gate) * up
    hidden: Tensor = _Swiglu.apply(gate_and_up)
    return hidden


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn each pair (x[i], x[i + D/2]). `cos` is repeated for both halves, and `sin` is not."""
    if _is_plain():
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second * sin, first * sin], -1)
    turned: Tensor = _Rotate.apply(x, cos, sin)
    return turned


def tanh_gelu(x: Tensor) -> Tensor:
    if _is_plain():
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3))))
    return F.gelu(x, approximate="tanh")


def _is_plain() -> bool:
    return torch.compiler.is_compiling() or not torch.is_grad_enabled()


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale: Tensor = length.square_().div_(x.shape[-1]).add_(epsilon).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).to(x.dtype).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        # With n = x·scale and h = grad·weight: dx = scale·(h − n·mean(h·n)).
        x, weight, scale = ctx.saved_tensors
        unit = x * scale
        product = grad * unit
        weight_grad = (
            product.flatten(0, -2).sum(0).to(weight.dtype) if ctx.needs_input_grad[1] else None
        )
        mean = (product @ weight.float()).div_(x.shape[-1]).unsqueeze(-1)
        x_grad = torch.mul(grad, weight.float(), out=product).addcmul_(unit, mean, value=-1)
        return x_grad.mul_(scale).to(x.dtype), weight_grad, None


class _Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate_and_up: Tensor) -> Tensor:
        ctx.save_for_backward(gate_and_up)
        gate, up = gate_and_up.chunk(2, -1)
        return F.silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (gate_and_up,) = ctx.saved_tensors
        both = torch.empty_like(gate_and_up)
        (gate, up), (gate_grad, up_grad) = gate_and_up.chunk(2, -1), both.chunk(2, -1)
        torch.mul(grad, up, out=gate_grad)
        torch.ops.aten.silu_backward(gate_grad, gate, grad_input=gate_grad)
        torch.ops.aten.silu(gate, out=up_grad).mul_(grad)
        return both


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.tables = cos, sin  # all layers share them, so recomputation has nothing to free
        return _turned(x, cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.tables
        return _turned(grad, cos, sin, -1), None, None


def _turned(x: Tensor, cos: Tensor, sin: Tensor, direction: int) -> Tensor:
    turned = x * cos
    (first, second), (new_first, new_second) = x.chunk(2, -1), turned.chunk(2, -1)
    new_first.addcmul_(second, sin, value=-direction)
    new_second.addcmul_(first, sin, value=direction)
    return turned
