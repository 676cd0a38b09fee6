"""`Group`: ranks that talk among themselves. Each algorithm is costed once, on first use."""

from dataclasses import dataclass
from functools import cached_property

from podwright.base.columns import Flags, Ints
from podwright.network import algorithms
from podwright.network.algorithms import Cost
from podwright.network.fabric import Fabric
from podwright.network.links import Links, links_at


@dataclass(frozen=True)
class Group:
    links: Links

    @cached_property
    def talks(self) -> Flags:
        return self.links.ranks > 1

    @cached_property
    def all_reduce_costs(self) -> tuple[Cost, ...]:
        return algorithms.all_reduce_costs(self.links)

    @cached_property
    def all_gather_costs(self) -> tuple[Cost, ...]:
        """Also those of its mirror, the reduce-scatter."""
        return algorithms.all_gather_costs(self.links)


def group_at(fabric: Fabric, *, stride: Ints, ranks: Ints, placement: Ints) -> Group:
    """The ranks r, r + stride, r + 2·stride and so on; all such groups of the cluster talk at once.

    stride·ranks divides the cluster's chips. `placement` indexes `fabric.placements`, if any.
    """
    return Group(links_at(fabric, stride, ranks, placement))
