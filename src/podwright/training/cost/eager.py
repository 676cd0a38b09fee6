"""What element-wise work costs where a stack does not fuse it: counted from eager PyTorch."""

from typing import NamedTuple

import numpy as np

from podwright.model.operations import Elementwise, ElementwiseKind
from podwright.profile.stack import Stack


class Fusing(NamedTuple):
    traffic: float = 1  # bytes moved, over those of one fused kernel
    kernels: int = 1
    extra_outputs: float = 0  # tensors of the output's size that are kept besides


# Bytes read and written for each 16-bit element, kernel by kernel, over the fused kernel's.
_UNFUSED: dict[ElementwiseKind, Fusing] = {
    # To fp32 6, square 8, mean 4, scale 8, to 16 bits 6, weight 4. It keeps an fp32 copy.
    "norm": Fusing(36 / 4, 7, 2),
    # To fp32 6, multiply 8, to 16 bits 6; queries and keys apart.
    "rotary": Fusing(20 / 4, 6),
    # The gate's function 4, then the product 6, which keeps that function's result.
    "activation": Fusing(10 / 6, 2, 1),
    # Dropout 5, add 6.
    "residual": Fusing(11 / 6, 2),
    # Softmax, top-k, renormalize, sort, count, and the balance loss.
    "route": Fusing(6, 16),
    # Gather rows 4, weigh them 4, scatter-add 6.
    "permute": Fusing(14 / 4, 3),
    # To fp32 6, log-softmax 8; backward: zeros 4, log-softmax 12, to 16 bits 6.
    "loss": Fusing(36 / 6, 4),
}
# AdamW as ten passes over lists of tensors moves 88 bytes a parameter, not 28.
UNFUSED_OPTIMIZER_TRAFFIC = 88 / 28


def fusing(op: Elementwise, stack: Stack) -> Fusing:
    return Fusing() if stack.fuses(op.kind) else eager(op)


def eager(op: Elementwise) -> Fusing:
    one_step = (op.kind == "residual" and not np.count_nonzero(op.dropout_mask)) or (
        op.kind == "activation" and np.array_equal(op.read, op.output)
    )
    # A library runs all the steps of a recurrence in one call.
    return Fusing() if one_step or np.count_nonzero(op.steps > 1) else _UNFUSED[op.kind]


def launches_as_eager(stack: Stack) -> bool:
    """A Triton kernel behind a Python autograd function takes the host as long as eager ones do."""
    return stack.plain_loop and not stack.compile
