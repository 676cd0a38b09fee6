"""A cluster from a chip and a count, and the same kind of cluster at other counts.

The chip says how its machines are put together: `chips_per_node`, `fabric_domain` and
`scale_out_gbps`. Users' settings are written into it, so a cluster too small to have a network
still remembers the one that it would grow into.
"""

from collections.abc import Iterator
from dataclasses import fields, replace

from podwright.base.errors import InputError
from podwright.base.notes import Note
from podwright.hardware.accelerator import MAX_CHIPS, Accelerator
from podwright.hardware.catalog import ANNOUNCED, ChipEntry, chip_entry, chip_key
from podwright.hardware.cluster import Cluster, check_lined_up
from podwright.hardware.slices import Slice, check_slice, legal_slices, neighbours, slice_sizes

# Where the catalog is silent. Machines with a fast fabric tend to have a 200 Gbit/s card for each
# chip, and other servers one for the whole node.
ASSUMED_CHIPS_PER_NODE = 8
ASSUMED_CARD_GBPS = 200.0

# An open count is cut into slices no smaller than this share of the largest. Without a floor, 260
# v5e chips would become 65 slices of 4, which nobody means.
LEAST_SLICE_SHARE = 1 / 4
# Reports show these as part of the cluster, or they are no figures of the chip's speed.
_SHOWN_ELSEWHERE = ("key", "name", "chips_per_node", "fabric_domain", "scale_out_gbps", "node_kw")


def build_cluster(
    chip: Accelerator, chips: int, *, slice: Slice | None = None, slices: int | None = None
) -> Cluster:
    """On a torus, `slice` or `slices` says how the chips are cut; else the fewest slices do."""
    if slice:
        check_slice(chip, slice)
    if not 1 <= chips <= MAX_CHIPS:
        raise InputError(f"{chips:,} chips are out of range. Give from 1 to {MAX_CHIPS:,}.")
    notes = []
    if slice:
        domain = slice.chips
    elif chip.torus_axes:
        domain = _slice_chips(chip, chips, slices)
        if domain < chips and slices is None:
            notes.append(
                f"The largest slice of {chip.key} has {slice_sizes(chip)[-1]} chips, so these are "
                f"{chips // domain} slices of {domain}."
            )
    else:
        check_lined_up(full_domain(chip), _node_chips(chip))
        domain = min(chips, full_domain(chip))
        if chip.chips_per_node is None and chips > 1:
            notes.append(
                f"Assumed nodes of {ASSUMED_CHIPS_PER_NODE} chips; --chips-per-node changes that."
            )
        if chip.fabric == "none" and chips > 1:
            notes.append(f"{chip.key} has no fabric, so all traffic crosses the network.")
    if chips > domain and chip.scale_out_gbps is None:
        notes.append(
            f"Assumed a network of {_scale_out_gbps(chip):g} Gbit/s a chip; --network changes that."
        )
    cluster = Cluster(
        chip=chip,
        chips=chips,
        chips_per_node=_node_chips(chip),
        fast_domain=domain,
        scale_out_gbps=_scale_out_gbps(chip) if chips > domain else None,
        slice=slice,
    )
    return replace(cluster, notes=(*_memory_notes(chip), *notes, *chip_notes(cluster)))


def with_node(chip: Accelerator, chips_per_node: int) -> Accelerator:
    """The chip in nodes of another size. A fabric that ends at the node follows it."""
    if chips_per_node == chip.chips_per_node:
        return chip
    follows = not chip.torus_axes and chip.fabric_domain == _node_chips(chip)
    return replace(
        chip,
        chips_per_node=chips_per_node,
        fabric_domain=chips_per_node if follows else chip.fabric_domain,
        node_kw=chip.node_kw and chip.node_kw * chips_per_node / _node_chips(chip),
    )


def has_other_nodes(chip: Accelerator) -> bool:
    """Than the catalog describes for it. A torus has one network, whatever its hosts."""
    if chip.torus_axes or chip_key(chip.key) is None:
        return False
    return _node_chips(chip) != _node_chips(chip_entry(chip.key).chip)


def resized(cluster: Cluster, chips: int) -> Cluster:
    """The same kind of cluster with another count, its slice shape left open."""
    chip = cluster.chip
    # A cluster made directly may differ from what its chip says.
    if cluster.chips_per_node != _node_chips(chip):
        chip = with_node(chip, cluster.chips_per_node)
    if cluster.scale_out_gbps not in (None, _scale_out_gbps(chip)):
        chip = replace(chip, scale_out_gbps=cluster.scale_out_gbps)
    built = build_cluster(chip, chips)
    # A slice can outgrow the island, which holds at least one fast domain.
    island_chips = cluster.island_chips and max(cluster.island_chips, built.fast_domain)
    return replace(
        built,
        oversubscription=cluster.oversubscription,
        island_chips=island_chips,
        guesses_network=cluster.guesses_network,
    )


def buildable_counts(cluster: Cluster) -> Iterator[int]:
    """Counts that `resized` accepts, ascending, up to the limit on chips."""
    if cluster.is_torus:
        *small, step = slice_sizes(cluster.chip)
    else:
        step = cluster.chips_per_node
        small = [2**power for power in range((step - 1).bit_length())]
    yield from (count for count in small if count <= MAX_CHIPS)
    yield from range(step, MAX_CHIPS + 1, step)


def full_domain(chip: Accelerator) -> int:
    """The chips that the fabric joins in a large cluster."""
    return 1 if chip.fabric == "none" else chip.fabric_domain or _node_chips(chip)


def _node_chips(chip: Accelerator) -> int:
    return chip.chips_per_node or ASSUMED_CHIPS_PER_NODE


def _scale_out_gbps(chip: Accelerator) -> float:
    sharers = 1 if chip.fabric in ("switch", "mesh") else _node_chips(chip)
    return chip.scale_out_gbps or ASSUMED_CARD_GBPS / sharers


def _slice_chips(chip: Accelerator, chips: int, slices: int | None) -> int:
    sizes = slice_sizes(chip)
    if slices:
        if chips % slices == 0 and chips // slices in sizes:
            return chips // slices
        counts = [size * slices for size in neighbours(sizes, chips // slices)]
        raise InputError(
            f"{chips} chips of {chip.key} do not make {slices} equal slices. "
            f"Give {' or '.join(map(str, counts))} chips."
        )
    if chips in sizes:
        return chips
    if chips < sizes[-1]:
        counts, problem = neighbours(sizes, chips), f"No slice of {chip.key} has {chips} chips"
    else:
        large = [size for size in sizes if size >= sizes[-1] * LEAST_SLICE_SHARE]
        if divisors := [size for size in large if chips % size == 0]:
            return divisors[-1]
        totals = {(chips // size + more) * size for size in large for more in (0, 1)}
        counts = neighbours((total for total in totals if total <= MAX_CHIPS), chips)
        problem = f"{chips} chips of {chip.key} do not make equal slices of {large[0]} or more"
    raise InputError(
        f"{problem}. Use {' or '.join(f'{count}x{chip.key}' for count in counts)}, "
        f"or count slices of one shape, like 2x{chip.key}:{legal_slices(chip, sizes[-1])[0]}."
    )


def _memory_notes(chip: Accelerator) -> Iterator[str]:
    """Whose memory it is, and which size was taken."""
    sizes = chip_entry(chip.key).sizes if chip_key(chip.key) else {}
    others = [key for key in sizes.values() if key != chip.key]
    is_default = others and all(key.startswith(chip.key) for key in others)
    also = f" Other sizes: {', '.join(others)}." if is_default else ""
    if chip.shared_memory_gib and chip.memory_gib:
        yield (
            f"Memory is shared with the host: {chip.key} is taken to have "
            f"{chip.shared_memory_gib:g} GiB, of which the GPU may use {chip.memory_gib:g}.{also}"
        )
    elif also and chip.memory_gib == chip_entry(chip.key).chip.memory_gib:
        yield f"{chip.key} is taken to have {chip.memory_marketed_gb:g} GB.{also}"


def chip_notes(cluster: Cluster) -> list[str]:
    chip = cluster.chip
    if chip_key(chip.key) is None:
        return []
    entry = chip_entry(chip.key)
    changed = [
        field.name
        for field in fields(Accelerator)
        if getattr(chip, field.name) != getattr(entry.chip, field.name)
    ]
    notes: list[str] = []
    if chip.architecture == "apple":
        note = "No stack here runs on Apple's GPU. This one stands in for MLX or llama.cpp."
        notes.append(Note.of("stand_in", note))
    if chip.architecture in ANNOUNCED:
        notes.append(f"The figures of {chip.key} are its maker's, from before the release.")
    if told := [name for name in changed if name not in _SHOWN_ELSEWHERE and getattr(chip, name)]:
        notes.append(f"Changed from the catalog's {chip.key}: {', '.join(told)}.")
    if "clock_mhz" in changed and not any(name.endswith("flops") for name in changed):
        notes.append("clock_mhz does not scale the peak rates; give those too.")
    if doubts := _doubts(cluster, entry, changed):
        text = (
            f"Unverified for {chip.key}: {', '.join(doubts.values())}. See `podwright hardware "
            f"{chip.key}`."
        )
        notes.append(
            Note.of("unverified_network", text) if [*doubts] == ["scale_out_gbps"] else text
        )
    is_marketed = entry.certainty.get("memory_gib") == "derived" and not chip.shared_memory_gib
    if is_marketed and "memory_gib" not in changed:
        notes.append(
            f"Memory is the marketed {chip.memory_gib:g} GiB; the driver may report a little less."
        )
    built_for = entry.chip.fabric_domain
    if built_for and not cluster.is_torus and cluster.fast_domain > built_for:
        notes.append(
            f"The catalog's {chip.key} joins {built_for} chips; its fabric is taken to be as fast "
            f"among {cluster.fast_domain}."
        )
    return notes


def _doubts(cluster: Cluster, entry: ChipEntry, changed: list[str]) -> dict[str, str]:
    """The unverified figures among those that decide this cluster's training time."""
    chip = cluster.chip
    deciding = {
        "bf16_tflops" if chip.bf16_tflops else "fp16_tflops": "peak rate",
        "fp8_tflops": "fp8 rate",
        "memory_gib": "memory size",
        "memory_gb_per_s": "memory bandwidth",
    }
    if cluster.fast_domain > 1:
        deciding["fabric_gb_per_s"] = "fabric speed"
    if cluster.scale_out_gbps:
        deciding["scale_out_gbps"] = f"network of {cluster.scale_out_gbps:g} Gbit/s (--network)"
    return {
        name: words
        for name, words in deciding.items()
        if entry.certainty.get(name) == "unverified" and name not in changed
    }
