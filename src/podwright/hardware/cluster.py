"""`Cluster`: chips, and the networks between them."""

from dataclasses import dataclass

from podwright.base.errors import InputError
from podwright.base.records import Count, Positive, Record
from podwright.hardware.accelerator import MAX_CHIPS, Accelerator
from podwright.hardware.slices import Slice, check_slice, slice_sizes

MAX_OVERSUBSCRIPTION = 1000


@dataclass(frozen=True, kw_only=True)
class Cluster(Record):
    chip: Accelerator
    chips: Count
    chips_per_node: Count  # of a whole node, also when the cluster uses part of one
    fast_domain: Count  # chips that the fast fabric joins: a node, an NVL72 rack or a slice
    scale_out_gbps: Positive | None  # per chip, between fast domains; None if there is only one
    oversubscription: Positive = 1.0  # of the switches that join islands
    island_chips: Count | None = None  # chips with full bandwidth among them; None: a fast domain
    slice: Slice | None = None  # None on a torus fabric leaves the shape to the search
    # Its nodes are not the catalog's, so the catalog's network is only a guess at theirs.
    guesses_network: bool = False
    notes: tuple[str, ...] = ()  # what was assumed, for reports

    def __post_init__(self) -> None:
        if self.chips > MAX_CHIPS:
            raise InputError(f"{self.chips:,} chips are too many. Give at most {MAX_CHIPS:,}.")
        if self.fast_domain > self.chips:
            raise InputError(
                f"fast_domain is {self.fast_domain}, more than the {self.chips} chips. Lower it."
            )
        if self.chips > self.fast_domain and self.scale_out_gbps is None:
            raise InputError(
                f"{self.chips} chips span several fast domains of {self.fast_domain}. "
                "Give scale_out_gbps, the speed between them."
            )
        if not 1 <= self.oversubscription <= MAX_OVERSUBSCRIPTION:
            raise InputError(
                f"oversubscription is {self.oversubscription:g}. Give 1 for full bandwidth or 4 "
                f"for a network of 4:1, up to {MAX_OVERSUBSCRIPTION}."
            )
        if self.island_chips and self.island_chips < self.fast_domain:
            raise InputError(
                f"island_chips is {self.island_chips}, less than one fast domain. "
                f"Give at least {self.fast_domain}."
            )
        if self.slice:
            check_slice(self.chip, self.slice)
        if self.is_torus:
            self._check_slices()
        else:
            self._check_nodes()

    def __str__(self) -> str:
        if self.slice is None:
            return f"{self.chips}x{self.chip.key}"
        count = f"{self.slices}x" if self.slices > 1 else ""
        return f"{count}{self.chip.key}:{self.slice}"

    @property
    def is_torus(self) -> bool:
        return self.chip.torus_axes > 0

    @property
    def slices(self) -> int:
        return self.chips // self.fast_domain if self.is_torus else 1

    def _check_slices(self) -> None:
        sizes = (self.slice.chips,) if self.slice else slice_sizes(self.chip)
        if self.fast_domain not in sizes:
            raise InputError(
                f"fast_domain is {self.fast_domain}. On a torus, give the chips of one slice."
            )
        if self.chips % self.fast_domain:
            raise InputError(
                f"{self.chips} chips are not whole slices of {self.fast_domain}. Give a multiple."
            )

    def _check_nodes(self) -> None:
        node = self.chips_per_node
        if self.fast_domain < self.chips:
            check_lined_up(self.fast_domain, node)
        if self.chips > node and self.chips % node:
            fewer = self.chips // node * node
            raise InputError(
                f"{self.chips} chips are not whole nodes of {node}. Use {fewer}x{self.chip.key} "
                f"or {fewer + node}x{self.chip.key}, or give --chips-per-node."
            )


def check_lined_up(fast_domain: int, chips_per_node: int) -> None:
    """A fast domain is whole nodes, or an equal part of one."""
    if max(fast_domain, chips_per_node) % min(fast_domain, chips_per_node):
        raise InputError(
            f"A fast domain of {fast_domain} chips does not line up with nodes of "
            f"{chips_per_node}. Give a node size that divides {fast_domain}, or change fast_domain "
            "in a TOML file."
        )
