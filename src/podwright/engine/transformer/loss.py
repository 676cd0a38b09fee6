"""Cross-entropy in chunks of tokens, so that the logits of a whole micro-batch never exist."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from podwright.model.operations import loss_chunk_tokens

# From [tokens, vocabulary] logits and their targets: each token's loss, and the logits' gradient.
Score = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def cross_entropy(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    log_odds = logits.log_softmax(-1, dtype=torch.float32)
    losses = -log_odds.gather(1, targets[:, None])[:, 0]
    if torch.compiler.is_compiling():  # a scatter would not fuse, and needs the odds in memory
        is_target = torch.arange(logits.shape[1], device=logits.device) == targets[:, None]
        return losses, (log_odds.exp() - is_target.float()).to(logits.dtype)
    minus_one = log_odds.new_full((len(targets), 1), -1)
    return losses, log_odds.exp_().scatter_add_(1, targets[:, None], minus_one).to(logits.dtype)


def chunked_loss(x: Tensor, table: Tensor, targets: Tensor, score: Score, scale: float) -> Tensor:
    """`scale` times the summed loss. Its backward pass must start from a gradient of 1.

    Without gradients, negative targets are padding, and do not count.
    """
    x, targets = x.flatten(0, -2), targets.flatten()
    if torch.is_grad_enabled():
        loss: Tensor = _ChunkedLoss.apply(x, table, targets, score, scale)
        return loss
    losses = [score(rows @ table.T, own)[0] for rows, own in _chunks(x, targets.clamp(min=0))]
    return scale * torch.cat(losses).where(targets >= 0, 0).sum()


class _ChunkedLoss(torch.autograd.Function):
    """Both gradients are made while a chunk's logits are at hand, so no matmul runs twice."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, table: Tensor, targets: Tensor, score: Score, scale: float
    ) -> Tensor:
        x_grad = torch.empty_like(x)
        table_grad = torch.empty_like(table) if ctx.needs_input_grad[1] else None  # or frozen
        losses: list[Tensor] = []
        for rows, own, rows_grad in _chunks(x, targets, x_grad):
            loss, logits_grad = score(rows @ table.T, own)
            rows_grad.addmm_(logits_grad, table, beta=0, alpha=scale)
            if table_grad is not None:
                table_grad.addmm_(logits_grad.T, rows, beta=1 if losses else 0, alpha=scale)
            losses.append(loss)
            del logits_grad
        ctx.save_for_backward(x_grad, table_grad)
        return scale * torch.cat(losses).sum()

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return *ctx.saved_tensors, None, None, None


def _chunks(x: Tensor, *beside: Tensor) -> list[tuple[Tensor, ...]]:
    tokens = loss_chunk_tokens(x.shape[-1])
    return list(zip(*(torch.split(tensor, tokens) for tensor in (x, *beside)), strict=True))
