"""A systolic array, stepped cycle by cycle. No count here comes from a formula.

Each cycle, every register hands its content to its neighbour, and each cell multiplies and adds
once. The controller at the corner sees only those registers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product as pairs
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Flags, Ints
from podwright.kernels.folds import Array, Dataflow

# What a register holds, along the first axis. Padding is a zero that is not REAL.
VALUE, REAL, TAG = range(3)
# What a cell did in a cycle, unless it multiplied: then a frame holds the fold, counted from 1.
IDLE, LOADING, PADDING = 0, -1, -2


@dataclass(frozen=True, kw_only=True)
class ArrayRun:
    product: Ints
    cycles: int
    folds: int
    multiply_adds: int  # of real operands
    # Elements that crossed the array's edges. Partial sums are added up outside it.
    input_reads: int
    weight_reads: int
    output_writes: int
    frames: tuple[Ints, ...]  # [row, column] for each cycle, if they were asked for


class _Cycle(NamedTuple):
    fold: Ints  # [row, column]: of the vector in each cell, from 1, or 0 if there is none
    useful: Flags  # [row, column]: both operands were real
    loading: Flags | bool
    from_left: int
    from_top: int
    written: int


def simulate(
    inputs: Ints,
    weights: Ints,
    array: Array,
    dataflow: Dataflow,
    *,
    overlap: bool,
    record: bool = False,
) -> ArrayRun:
    """`inputs @ weights`. With `overlap`, a fold starts before the one ahead of it has left."""
    if dataflow == "input":
        # The same machine on the transposed product, where the inputs take the weights' place.
        run = simulate(weights.T, inputs.T, array, "weight", overlap=overlap, record=record)
        return replace(
            run, product=run.product.T, input_reads=run.weight_reads, weight_reads=run.input_reads
        )
    product = np.zeros((len(inputs), weights.shape[1]), np.int64)
    machine = _weight_stationary if dataflow == "weight" else _output_stationary
    cycles = folds = multiply_adds = input_reads = weight_reads = output_writes = 0
    frames = []
    for cycle in machine(inputs, weights, product, array, overlap):
        cycles += 1
        folds = max(folds, int(cycle.fold[0, 0]))
        multiply_adds += int(np.count_nonzero(cycle.useful))
        input_reads += cycle.from_left
        weight_reads += cycle.from_top
        output_writes += cycle.written
        if record:
            states = [cycle.useful, cycle.fold > 0, np.broadcast_to(cycle.loading, array)]
            frames.append(np.select(states, [cycle.fold, PADDING, LOADING], IDLE))
    return ArrayRun(
        product=product,
        cycles=cycles,
        folds=folds,
        multiply_adds=multiply_adds,
        input_reads=input_reads,
        weight_reads=weight_reads,
        output_writes=output_writes,
        frames=tuple(frames),
    )


def _weight_stationary(
    inputs: Ints, weights: Ints, product: Ints, array: Array, overlap: bool
) -> Iterator[_Cycle]:
    """Inputs move right, and partial sums down and out. Weights shift down a second register in
    each cell, and come into use as the first input of their fold arrives."""
    (rows, columns), (length, inner) = array, inputs.shape
    tiles = list(pairs(range(0, inner, rows), range(0, product.shape[1], columns)))
    first_column = np.array([0, *(column for _, column in tiles)])
    moving, held, spare = np.zeros((3, 3, rows, columns), np.int64)
    sums = np.zeros(array, np.int64)
    left, top = _Edge(rows), _Edge(columns)
    loaded = streamed = 0  # folds whose weights, and whose inputs, have been queued
    while streamed < len(tiles) or left.busy or _in_flight(moving):
        if loaded > streamed and not (left.busy or top.busy):
            row = tiles[streamed][0]
            streamed += 1
            left.queue(inputs[:, row : row + rows], _tags(streamed, length))
        # The spare registers are free as soon as their weights are about to come into use.
        free = overlap or not (left.busy or _in_flight(moving))
        if loaded == streamed < len(tiles) and free:
            row, column = tiles[loaded]
            loaded += 1
            # The bottom row's weights go first. A weight's tag counts the cells still ahead of it.
            tile = weights[row : row + rows, column : column + columns]
            top.queue(tile, np.arange(rows) + 1, backwards=True)

        _shift_right(moving, left.step())
        fold, index = _untagged(moving[TAG])
        np.copyto(held, spare, where=(fold > 0) & (index == 0))
        entering = top.step()
        loading = _shift_weights(spare, entering)
        sums[1:], sums[0] = sums[:-1], 0
        sums += moving[VALUE] * held[VALUE]

        column_of = first_column[fold[-1]] + np.arange(columns)
        out = (fold[-1] > 0) & (column_of < product.shape[1])
        np.add.at(product, (index[-1, out], column_of[out]), sums[-1, out])
        useful = (moving[REAL] & held[REAL]) > 0
        yield _Cycle(fold, useful, loading, _real(moving[:, :, 0]), _real(entering), int(out.sum()))


def _output_stationary(
    inputs: Ints, weights: Ints, product: Ints, array: Array, overlap: bool
) -> Iterator[_Cycle]:
    """Inputs move right and weights down, and each cell keeps its sum. With its last term, the sum
    leaves on the column's bus: the skew lets one cell of a column finish in each cycle."""
    (rows, columns), length = array, inputs.shape[1]
    tiles = list(pairs(range(0, len(inputs), rows), range(0, product.shape[1], columns)))
    corners, lanes = np.array([(0, 0), *tiles]), np.arange(columns)
    moving, falling = np.zeros((2, 3, rows, columns), np.int64)
    sums = np.zeros(array, np.int64)
    left, top = _Edge(rows), _Edge(columns)
    streamed = 0
    while streamed < len(tiles) or left.busy or _in_flight(moving):
        # Once a fold has reached the bottom row, the next one's sums cannot meet its own on a bus.
        clear = overlap and _untagged(moving[TAG, -1, :1])[0][0] == streamed
        if streamed < len(tiles) and not left.busy and (clear or not _in_flight(moving)):
            row, column = tiles[streamed]
            streamed += 1
            left.queue(inputs[row : row + rows].T, _tags(streamed, length))
            top.queue(weights[:, column : column + columns], _tags(streamed, length))

        _shift_right(moving, left.step())
        _shift_right(falling.swapaxes(1, 2), top.step())
        fold, index = _untagged(moving[TAG])
        sums += moving[VALUE] * falling[VALUE]

        useful = (moving[REAL] & falling[REAL]) > 0
        done = useful & (index == length - 1)
        out = lanes[done.any(axis=0)]
        on_bus = done.argmax(axis=0)[out]
        first_row, first_column = corners[fold[on_bus, out]].T
        product[first_row + on_bus, first_column + out] = sums[on_bus, out]
        sums[done] = 0
        yield _Cycle(fold, useful, False, _real(moving[:, :, 0]), _real(falling[:, 0]), len(out))


class _Edge:
    """Feeds one side of the array a vector each cycle, skewed: lane i passes i more registers."""

    def __init__(self, lanes: int) -> None:
        self._lanes = np.arange(lanes)
        self._delays = np.zeros((3, lanes, lanes), np.int64)  # [field, slot of a ring, lane]
        self._waiting = np.zeros((0, 3, lanes), np.int64)
        self._slot = 0

    @property
    def busy(self) -> bool:
        return len(self._waiting) > 0

    def queue(self, vectors: Ints, tags: Ints, *, backwards: bool = False) -> None:
        """One vector for each tag. What `vectors` lacks is padding."""
        block = np.zeros((len(tags), 3, len(self._lanes)), np.int64)
        count, width = vectors.shape
        block[:count, VALUE, :width], block[:count, REAL, :width] = vectors, 1
        block[:, TAG] = tags[:, None]
        self._waiting = block[::-1] if backwards else block

    def step(self) -> Ints:
        """[field, lane]: what enters the array in this cycle."""
        self._slot = (self._slot + 1) % len(self._lanes)
        self._delays[:, self._slot] = self._waiting[0] if self.busy else 0
        self._waiting = self._waiting[1:]
        return self._delays[:, self._slot - self._lanes, self._lanes]


def _shift_right(registers: Ints, entering: Ints) -> None:
    registers[:, :, 1:] = registers[:, :, :-1]
    registers[:, :, 0] = entering


def _shift_weights(spare: Ints, entering: Ints) -> Flags:
    """Move down the weights that have cells ahead of them, and say which cells took one."""
    above = np.concatenate([entering[:, None], spare[:, :-1]], axis=1)
    takes: Flags = above[TAG] > 0
    above[TAG] -= 1
    spare[TAG] = 0
    np.copyto(spare, above, where=takes)
    return takes


def _tags(fold: int, length: int) -> Ints:
    """A streamed vector carries its fold and its place in it. An empty register holds zero."""
    return (fold << 32) + np.arange(length)


def _untagged(tags: Ints) -> tuple[Ints, Ints]:
    return tags >> 32, tags & (2**32 - 1)


def _in_flight(moving: Ints) -> bool:
    """Whether a vector has a cell left to visit. The far corner is the last."""
    return bool(moving[TAG].ravel()[:-1].any())


def _real(edge: Ints) -> int:
    return int(np.count_nonzero(edge[REAL]))
