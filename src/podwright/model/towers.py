"""A whole model as one row of layers, and the pass that each of its towers runs."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from podwright.base.columns import Column
from podwright.model.layers import Layer, layer_operations
from podwright.model.operations import Operation, Pass, Sharding
from podwright.model.spec import (
    Attention,
    CompressedAttention,
    Convolutions,
    LatentAttention,
    LinearAttention,
    Lstm,
    ModelSpec,
    StateSpace,
)


class Placed(NamedTuple):
    tower: int
    layer: Layer


# What a pipeline never cuts: the first embedding, a block, or the last head. Where two towers meet,
# the head of one and the embedding of the other go with the blocks beside them.
Unit = tuple[Placed, ...]


def units(model: ModelSpec) -> list[Unit]:
    found: list[Unit] = [(Placed(0, model.towers[0].embedding),)]
    for index, tower in enumerate(model.towers):
        blocks: list[Unit] = [(Placed(index, block),) for block in tower.blocks]
        if index:
            found[-1] += (Placed(index - 1, model.towers[index - 1].head),)
            blocks[0] = (Placed(index, tower.embedding), *blocks[0])
        found += blocks
    return [*found, (Placed(len(model.towers) - 1, model.decoder.head),)]


def unit_runs(model: ModelSpec) -> list[tuple[Unit, int]]:
    """Each unit with how often it repeats in a row. Comparing them is quicker than hashing."""
    return [(unit, len(list(run))) for unit, run in groupby(units(model))]


def unit_operations(
    model: ModelSpec, unit: Unit, runs: Sequence[Pass], split: Sharding
) -> list[Operation]:
    return [
        op
        for tower, layer in unit
        for op in layer_operations(layer, model.towers[tower].width, runs[tower], split)
    ]


def image_tokens(model: ModelSpec) -> int:
    """What a sequence's images add to its text."""
    if not model.images:
        return 0
    vision = model.towers[0]
    patches = (vision.length or 0) - vision.embedding.class_tokens
    return model.images * (patches // vision.head.pool if vision.head.pool else 1)


def lengths(model: ModelSpec, seq_len: int) -> tuple[int, ...]:
    """The positions in each tower."""
    return tuple(tower.length or seq_len + image_tokens(model) for tower in model.towers)


def sequence_tokens(model: ModelSpec, seq_len: int) -> int:
    """Source and target together; of an image, what the language model sees."""
    return sum(lengths(model, seq_len)[bool(model.images) :])


def whole_passes(
    model: ModelSpec, sequences: Column, seq_len: int, document_len: int = 0
) -> list[Pass]:
    """For each tower, every position at once, as in training."""
    sizes = lengths(model, seq_len)
    return [
        Pass(
            sequences=sequences * (model.images if model.images and not index else 1),
            query_len=length,
            context_len=length,
            source_len=model.decoder.text_length if model.pipeline else sizes[0],
            shares_source=model.pipeline is not None,
            document_len=document_len,
        )
        for index, length in enumerate(sizes)
    ]


def stream_elements(model: ModelSpec, seq_len: int) -> float:
    """The most that one sequence carries from a block to the next. A source goes along."""
    carried = [
        (length + tower.text_length)
        * max((b.width or tower.width) * b.positions * b.branches[-1].streams for b in tower.blocks)
        for tower, length in zip(model.towers, lengths(model, seq_len), strict=True)
    ]
    return max(carried[0] * model.images, carried[1]) if model.images else sum(carried)


def common_heads(model: ModelSpec) -> int:
    """Tensor parallelism splits the heads, so it divides this. 0 for a model that has none."""
    counts = []
    for mixer in model.mixers:
        match mixer:
            case Attention() | LatentAttention():
                counts.append(mixer.heads)
            case CompressedAttention():
                counts.append(mixer.output_groups)
            case StateSpace():
                counts.append(mixer.heads or mixer.width)
            case LinearAttention():
                counts.append(mixer.key_heads)
    return math.gcd(*counts)


def unsplittable(model: ModelSpec) -> str | None:
    """The kind of any layers that only data parallelism and pipelines can share out."""
    return next((m.kind for m in model.mixers if isinstance(m, Lstm | Convolutions)), None)
