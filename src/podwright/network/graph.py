"""A slice as a graph: meshes, tori and twisted tori, whole or with a switch's links removed."""

from dataclasses import dataclass

import numpy as np

from podwright.base.columns import Ints
from podwright.hardware.slices import Slice

NO_LINK = -1


@dataclass(frozen=True, kw_only=True)
class Graph:
    """Chips are numbered with the last axis fastest. Port 2a points up axis a, and 2a + 1 down.

    A symmetry maps any chip, or link, onto the others of its class, so one can stand for all.
    """

    shape: tuple[int, ...]
    neighbours: Ints  # [chips, ports]; NO_LINK at a port without one
    chip_class: Ints  # [chips]
    link_class: Ints  # [chips, ports]

    @property
    def chips(self) -> int:
        return len(self.neighbours)


def slice_graph(slice: Slice, wrapped: tuple[bool, ...]) -> Graph:
    """A wrapped axis looks the same from every chip, and an open one from both its ends."""
    periods = np.where(wrapped, 1, slice.shape)
    return _graph(slice, neighbours_in(slice, wrapped), periods, mirrors=np.full(len(wrapped), -1))


def without_switch(slice: Slice, cube_side: int, axis: int) -> Graph:
    """The torus after a switch of that axis dies: each boundary between cubes loses one link.

    The lost links lie at the corner of each face. On a torus all positions are alike.
    """
    axes = len(slice.shape)
    neighbours = neighbours_in(slice, (True,) * axes)
    cut = np.flatnonzero((_coordinates(slice.shape) % cube_side == 0).all(axis=1))
    neighbours[neighbours[cut, 2 * axis + 1], 2 * axis] = NO_LINK
    neighbours[cut, 2 * axis + 1] = NO_LINK
    mirrors = np.where(np.arange(axes) == axis, -1, 0)  # they cross in the middle of a lost link
    return _graph(slice, neighbours, np.full(axes, cube_side), mirrors)


def neighbours_in(slice: Slice, wrapped: tuple[bool, ...]) -> Ints:
    """[chips, ports]. With a twist, a short axis's wraparound lands half-way along the long."""
    sides, at = np.array(slice.shape), _coordinates(slice.shape)
    long = sides > sides.min()
    ports = []
    for port, step in enumerate(_steps(len(sides))):
        axis, to = port // 2, at + step
        leaves = (to[:, axis] < 0) | (to[:, axis] == sides[axis])
        if slice.twisted and not long[axis]:
            to[leaves] += long * sides // 2
        chip = np.ravel_multi_index(tuple(to.T), slice.shape, mode="wrap")
        ports.append(chip if wrapped[axis] else np.where(leaves, NO_LINK, chip))
    return np.stack(ports, axis=1)


def bisection(graph: Graph) -> tuple[int, int]:
    """The links in the narrowest cut that halves the chips straight across an axis, and that axis.

    This is a real cut, so the narrowest of any form has at most as many.
    """
    cuts = []
    for axis, along in enumerate(_coordinates(graph.shape).T):
        if graph.shape[axis] > 1 or graph.chips == 1:
            half = np.argsort(along, kind="stable")[: graph.chips // 2]
            ends = graph.neighbours[half]
            cuts.append((int(((ends != NO_LINK) & ~np.isin(ends, half)).sum()), axis))
    return min(cuts)


def _graph(slice: Slice, neighbours: Ints, periods: Ints, mirrors: Ints) -> Graph:
    """Along each axis the graph repeats every `periods` chips, and has a mirror at `mirrors` / 2.

    Positions count half hops, so that a link is named by its middle.
    """

    def classes(half_hops: Ints) -> Ints:
        past = (half_hops - mirrors) % (2 * periods)
        folded = np.minimum(past, 2 * periods - past)
        return np.asarray(np.ravel_multi_index(tuple(folded.T), tuple(periods + 1))).T

    at = 2 * _coordinates(slice.shape)
    return Graph(
        shape=slice.shape,
        neighbours=neighbours,
        chip_class=classes(at),
        link_class=classes(at[:, None] + _steps(len(slice.shape))),
    )


def _coordinates(shape: tuple[int, ...]) -> Ints:
    return np.indices(shape).reshape(len(shape), -1).T


def _steps(axes: int) -> Ints:
    """[ports, axes]"""
    return np.array([sign * unit for unit in np.eye(axes, dtype=np.int64) for sign in (1, -1)])
