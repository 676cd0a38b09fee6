"""How to split FLOPs between size and tokens. Training costs 6ND, and serving 2N a token."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from podwright.base.ranges import Range
from podwright.scaling.law import Law, range_around

TRAIN_FLOPS = 6  # a parameter and token: 2 forward and 4 backward
SERVE_FLOPS = 2
_LOG_STEP = 1e-4


@dataclass(frozen=True)
class Aim:
    """A law, and what else decides the best size."""

    law: Law
    unique_tokens: float | None = None
    serve_tokens: float | None = None

    @property
    def is_lowest_loss(self) -> bool:
        """Serving and Kaplan's own rule both choose another size than that of the lowest loss."""
        return self.serve_tokens is None and self.law.size_rule is None

    def loss(self, parameters: float, tokens: float) -> float:
        return float(self.law.loss(parameters, tokens, self.unique_tokens))

    def lifetime_flops(self, parameters: float, tokens: float) -> float:
        return parameters * (TRAIN_FLOPS * tokens + SERVE_FLOPS * (self.serve_tokens or 0))


def tokens_for(flops: float, parameters: float) -> float:
    return flops / (TRAIN_FLOPS * parameters)


def best_size(aim: Aim, flops: float) -> float:
    """Of a model trained with `flops`.

    With serving, it is the one whose loss no other model reaches with fewer FLOPs over its life.
    """
    law, product = aim.law, flops / TRAIN_FLOPS
    if law.size_rule:
        return float(law.size_rule[0] * flops ** law.size_rule[1])
    if aim.unique_tokens is None and aim.serve_tokens is None:
        # Along ND = C/6 the loss is least where alpha A / N^alpha = beta B / D^beta.
        log_ratio = math.log(law.alpha * law.A / (law.beta * law.B))
        log_size = (log_ratio + law.beta * math.log(product)) / (law.alpha + law.beta)
        return math.exp(min(max(log_size, 0), math.log(product)))

    def too_small(size: float) -> bool:
        # At the optimum, 1% more size and 1% more tokens gain in proportion to what they cost:
        # 6ND + 2NS against 6ND.
        tokens, step = product / size, math.exp(_LOG_STEP)
        by_size = _reducible(aim, size / step, tokens) - _reducible(aim, size * step, tokens)
        by_tokens = _reducible(aim, size, tokens / step) - _reducible(aim, size, tokens * step)
        return by_size > by_tokens * aim.lifetime_flops(size, tokens) / flops

    return _bisect(too_small, 1, product)


def best_size_range(aim: Aim, flops: float) -> Range | None:
    """From the uncertainty of the law's constants. None where that is not known."""
    sizes = [best_size(replace(aim, law=law), flops) for law in aim.law.resampled()]
    return range_around(best_size(aim, flops), sizes) if sizes else None


def cheapest_to_train(aim: Aim, parameters: float, tokens: float) -> tuple[float, float]:
    """The size and tokens that reach this model's loss with the fewest training FLOPs."""
    training, loss = replace(aim, serve_tokens=None), _reducible(aim, parameters, tokens)

    def split(flops: float) -> tuple[float, float]:
        size = best_size(training, flops)
        return size, tokens_for(flops, size)

    most = TRAIN_FLOPS * parameters * tokens
    return split(_bisect(lambda flops: _reducible(aim, *split(flops)) > loss, TRAIN_FLOPS, most))


def _reducible(aim: Aim, parameters: float, tokens: float) -> float:
    """Without E, which would drown small differences."""
    return float(replace(aim.law, E=0).loss(parameters, tokens, aim.unique_tokens))


def _bisect(too_small: Callable[[float], bool], low: float, high: float) -> float:
    while high > low * (1 + 1e-6):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if too_small(middle) else (low, middle)
    return high
