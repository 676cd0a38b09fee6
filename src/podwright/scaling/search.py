"""The best of some concrete shapes, when each trains at its own speed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from podwright.scaling.optimum import TRAIN_FLOPS, Aim, best_size
from podwright.scaling.shapes import Shape, shape_near

RUNG = math.sqrt(2)  # between sizes: this far from the optimum costs about 2% of the budget
NEIGHBOURS = 2  # on each side
_MOST_RUNGS = 12  # from the first guess


@dataclass(frozen=True)
class Choice:
    best: Shape
    near: Mapping[Shape, float | None]  # tokens, by ascending size; None without a plan


def choose(
    aim: Aim, flops: float, vocabulary: int, tokens_of: Callable[[Shape], float | None]
) -> Choice | None:
    """Climb a ladder of sizes from the optimum for `flops`, which is only a first guess.

    `tokens_of` gives what the budget buys a shape, or None if it cannot be trained.
    """
    embeddings, first = aim.law.counts_embeddings, best_size(aim, flops)
    tokens: dict[Shape, float | None] = {}
    scores: dict[int, float] = {}

    def shape_at(rung: int) -> Shape:
        return shape_near(first * RUNG**rung, vocabulary, embeddings=embeddings)

    def visit(centre: int) -> list[Shape]:
        rungs = range(centre - NEIGHBOURS, centre + NEIGHBOURS + 1)
        for rung in rungs:
            shape = shape_at(rung)
            if shape not in tokens:
                tokens[shape] = tokens_of(shape)
                if bought := tokens[shape]:
                    scores[rung] = _score(aim, shape.size(embeddings=embeddings), bought)
        return [shape_at(rung) for rung in rungs]

    centre, near = 0, visit(0)
    while not scores and centre > -_MOST_RUNGS:  # memory may hold only smaller ones
        centre -= NEIGHBOURS
        near = visit(centre)
    if not scores:
        return None
    while (best := min(scores, key=scores.__getitem__)) != centre:
        centre, near = best, visit(best)
    return Choice(shape_at(best), {shape: tokens[shape] for shape in near})


def _score(aim: Aim, size: float, tokens: float) -> float:
    if aim.is_lowest_loss:
        return aim.loss(size, tokens)
    return abs(math.log(size / best_size(aim, TRAIN_FLOPS * size * tokens)))
