"""Which layers each pipeline rank holds."""

from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from operator import ge

import numpy as np

from podwright.base.columns import Flags, Floats, Ints
from podwright.model.operations import Contraction, Sharding
from podwright.model.towers import unit_operations, whole_passes
from podwright.training.job import Job
from podwright.training.layout import Layouts, distinct


@dataclass(frozen=True)
class Ranks:
    """For each layout, the few pipeline ranks that could be the slowest or the fullest."""

    position: Ints  # [rank, row]
    held: Floats  # [layer, rank, row]: how many of each of `job.layers`
    # Those of them in the rank's first stage, and in the fullest of its others. Only a plain
    # pipeline is priced stage by stage.
    first: Floats
    other: Floats

    def take(self, rows: Ints) -> "Ranks":
        return Ranks(*(column.take(rows, axis=-1) for column in vars(self).values()))


def largest_held(held: Floats, per_layer: Floats) -> Floats:
    """[rank, row]: the most of any layer that the rank holds."""
    each = ((count > 0) * size for count, size in zip(held, per_layer, strict=True))
    return np.asarray(reduce(np.maximum, each))


def of_rank(values: Floats, rank: Ints) -> Floats:
    """From [..., rank, row], the values of one rank in each row."""
    cells = rank * len(rank) + np.arange(len(rank))
    return values.reshape(*values.shape[:-2], -1).take(cells, axis=-1)


def stage_slots(
    depth: int, stages: int, head_blocks: float | None = None, best: bool = False
) -> Ints:
    """Layers in each stage, counting the embedding in the first and the head in the last.

    With `head_blocks`, the head's cost in blocks, a stage ends once it has its share of the cost;
    or, for the `best` cut, the last one takes as many blocks as keep the slowest stage shortest.
    """
    if head_blocks is not None and 1 < stages <= depth and best:
        lasts = np.arange(depth // stages + 1)[::-1]
        slowest = np.maximum(lasts + head_blocks, np.ceil((depth - lasts) / (stages - 1)))
        last = lasts[np.argmin(slowest)]
        each, spare = divmod(depth - last, stages - 1)
        slots = np.append(each + (np.arange(stages - 1) < spare), last + 1)
        slots[0] += 1
        return slots
    if head_blocks is not None and stages <= depth:
        ends = np.floor((depth + head_blocks) * np.arange(1, stages) / stages).astype(np.int64) + 1
        ends = np.minimum(ends, depth - np.arange(stages - 1)[::-1])
        return np.diff([-1, *ends, depth + 1])
    if depth % stages == 0:
        slots = np.full(stages, depth // stages)
        slots[0] += 1
        slots[-1] += 1
        return slots
    # The embedding and the head take a layer's place. The last stages get the shorter straw, as the
    # head is often slower than a block.
    each, spare = divmod(depth + 2, stages)
    return each + (np.arange(stages) < spare)


def uneven_places(job: Job, stages: Ints) -> Ints:
    """The blocks, embedding and head, if `stage_slots` gives early stages a remainder, or 0."""
    by_cost = job.stack.balances_stages & (stages <= job.depth)
    return np.where(by_cost | (job.depth % stages == 0), 0, job.depth + 2)


def layers_per_stage(job: Job, stages: int) -> tuple[int, ...]:
    """Without the embedding and the head."""
    slots = stage_slots(job.depth, stages, _head_blocks(job), job.stack.plain_pipeline)
    slots[0] -= 1
    slots[-1] -= 1
    return tuple(slots.tolist())


def pipeline_ranks(job: Job, layouts: Layouts) -> Ranks:
    folded = layouts.runs("dualpipe")
    first, inverse = distinct(layouts.pp, layouts.vpp, folded)
    head_blocks = _head_blocks(job)
    shapes = (column[first].tolist() for column in (layouts.pp, layouts.vpp, folded))
    found = [
        _extreme_ranks(job.layer_order, *shape, head_blocks, job.stack.plain_pipeline)
        for shape in zip(*shapes, strict=True)
    ]
    # Short lists repeat their ranks, which changes no maximum.
    counts = np.array([len(position) for position, *_ in found])
    slots = counts.cumsum() - counts + np.arange(counts.max())[:, None] % counts
    joined = Ranks(*(np.concatenate(column).T for column in zip(*found, strict=True)))
    return joined.take(slots.take(inverse, axis=1))


def layers_by_rank(
    order: tuple[int, ...],
    pp: int,
    vpp: int,
    folded: bool,
    head_blocks: float | None = None,
    best: bool = False,
) -> Floats:
    """[rank, layer]. Stages go round the ranks, or out and back where the pipeline is folded."""
    stages = pp * vpp
    stage = np.arange(stages).repeat(stage_slots(len(order) - 2, stages, head_blocks, best))
    owners = [stage % pp]
    if folded:
        mirror = stages - 1 - stage
        owners = [stage, mirror] if vpp == 1 else [np.minimum(stage, mirror)]
    layers = order[-1] + 1
    cells = np.array(owners) * layers + order
    return np.bincount(cells.ravel(), minlength=pp * layers).reshape(pp, layers).astype(float)


def _head_blocks(job: Job) -> float | None:
    """The head's matmul FLOPs over those of the mean block, where the stack goes by that."""
    if not job.stack.balances_stages:
        return None
    runs = whole_passes(job.model, 1, job.seq_len)
    layers = (unit_operations(job.model, layer, runs, Sharding()) for layer in job.layers)
    flops = [sum(float(op.flops) for op in ops if isinstance(op, Contraction)) for ops in layers]
    return flops[-1] * job.depth / sum(flops[layer] for layer in job.layer_order[1:-1])


@lru_cache(maxsize=4096)
def _extreme_ranks(
    order: tuple[int, ...], pp: int, vpp: int, folded: bool, head_blocks: float | None, plain: bool
) -> tuple[Ints, Floats, Floats, Floats]:
    held = layers_by_rank(order, pp, vpp, folded, head_blocks, plain)
    if not plain:
        position = np.flatnonzero(_uncovered(held))
        held = held[position]
        return position, held, held, held
    laps = layers_by_rank(order, pp * vpp, 1, False, head_blocks, plain).reshape(vpp, pp, -1)
    first, later = laps[0], laps[-1:, ::-1] if folded else laps[min(1, vpp - 1) :]
    other = later[later[..., 1:-1].sum(axis=-1).argmax(axis=0), np.arange(pp)]
    # Here a rank between the ends receives more, and a later one puts off more weight gradients.
    loads = np.column_stack([held, first, other, -held[:, 0] - held[:, -1], np.arange(pp) < pp - 1])
    position = np.flatnonzero(_uncovered(loads) | _uncovered(loads[::-1])[::-1])
    return position, held[position], first[position], other[position]


def _uncovered(loads: Floats) -> Flags:
    """No schedule keeps more micro-batches on a later rank than on an earlier one. So a rank that
    holds no more of anything than an earlier rank is neither slower nor fuller, and can go."""
    rows, ranks = loads.tolist(), [0]
    for rank, (before, row) in enumerate(pairwise(rows), 1):
        if row != before and not any(all(map(ge, rows[earlier], row)) for earlier in ranks):
            ranks.append(rank)
    return np.bincount(ranks, minlength=len(rows)) > 0
