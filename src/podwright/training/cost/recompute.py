"""What each recomputation policy runs again in the backward pass, and so need not keep."""

from collections.abc import Sequence

import numpy as np

from podwright.base.columns import Column
from podwright.model.operations import (
    AttentionCore,
    Collective,
    Computation,
    Contraction,
    Elementwise,
    Operation,
)
from podwright.profile.options import Recompute
from podwright.profile.stack import Stack
from podwright.training.job import Job


def rerun_shares(ops: Sequence[Operation], policy: Recompute, job: Job) -> list[Column]:
    """For each operation of a block, the share of it that runs again."""
    # The last operation writes the next block's input, which every policy keeps.
    stack, needed = job.stack, len(ops) - 1
    if stack.recompute_stops_early:
        early = needed_operations(ops)
        # An adapter runs after its matmul, and its gradients read what it computes.
        if not any(isinstance(op, Contraction) and job.adapters_on(op) for op in ops[early:]):
            needed = early
    shares: list[Column] = [0] * len(ops)
    matrices = 0
    for index, op in enumerate(ops[:needed]):
        if isinstance(op, Contraction) and policy == "per-op":
            shares[index] = sum(op.matrices[1 - matrices % 2 :: 2]) / op.columns
            matrices += len(op.matrices)
        elif not isinstance(op, Collective):
            shares[index] = _reruns(op, policy, stack)
    for index, op in enumerate(ops[:needed]):
        if isinstance(op, Collective) and (policy != "per-op" or op.forward == "all_gather"):
            # What the backward pass gathers anyway runs again only for the operation that reads it.
            side = range(index, len(ops)) if is_regathered(op, stack) else range(index, -1, -1)
            shares[index] = next((shares[i] for i in side if not isinstance(ops[i], Collective)), 0)
    return shares


def needed_operations(ops: Sequence[Operation]) -> int:
    """How many of a block's operations lead to a tensor that its own backward pass reads."""
    last = ops[-1]
    if isinstance(last, Elementwise) and np.count_nonzero(last.dropout_mask):
        return len(ops) - 1
    return 1 + max(i for i, op in enumerate(ops[:-1]) if not isinstance(op, Collective) and op.kept)


def is_regathered(op: Collective, stack: Stack) -> bool:
    return op.feeds_backward and (op.axis == "cp" or stack.regathers_inputs)


def _reruns(op: Computation, policy: Recompute, stack: Stack) -> bool:
    role = op.role if isinstance(op, Contraction) else None
    match policy:
        case "none":
            return False
        case "selective" if stack.attention == "standard":
            return isinstance(op, AttentionCore)
        case "selective":
            cheap = isinstance(op, Elementwise) and op.feeds_matmul and op.kind != "permute"
            if op.name == "mlp activation" and not stack.recomputes_dense_activation:
                return False
            return cheap or role == "expand"
        case "per-op":
            return not isinstance(op, AttentionCore)
        case "keep-matmuls":
            return role is None
        case "keep-qkv":
            return role not in ("qkv", "expand")
        case "full":
            return True
