"""A law's loss along the two lines that pictures show: by size, and by budget."""

from dataclasses import dataclass, replace

import numpy as np

from podwright.scaling.optimum import Aim, best_size, tokens_for

_POINTS = 41  # odd, so that the best size is one of them
_SIZE_SPAN = 10  # times the best, on either side


@dataclass(frozen=True, kw_only=True)
class LossPoint:
    flops: float
    parameters: float
    tokens: float
    loss: float


def losses_by_size(aim: Aim, flops: float) -> tuple[LossPoint, ...]:
    """Around the size of the lowest loss, and around the smaller one that serving favours."""
    centres = [best_size(each, flops) for each in (aim, replace(aim, serve_tokens=None))]
    sizes = np.unique(np.outer(centres, np.geomspace(1 / _SIZE_SPAN, _SIZE_SPAN, _POINTS)))
    return tuple(_point(aim, flops, size) for size in sizes.tolist())


def best_losses(aim: Aim, least_flops: float, most_flops: float) -> tuple[LossPoint, ...]:
    budgets = np.geomspace(least_flops, most_flops, _POINTS).tolist()
    return tuple(_point(aim, flops, best_size(aim, flops)) for flops in budgets)


def _point(aim: Aim, flops: float, size: float) -> LossPoint:
    tokens = tokens_for(flops, size)
    return LossPoint(flops=flops, parameters=size, tokens=tokens, loss=aim.loss(size, tokens))
