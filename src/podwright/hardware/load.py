"""The CLUSTER argument: `512xh100`, `4xtpu-v5e:16x16`, `v5p-128` or a TOML file."""

import os
import re
from dataclasses import replace
from pathlib import Path

from podwright.base.errors import InputError, quoted
from podwright.base.files import Source
from podwright.base.notes import Note
from podwright.base.units import number_in, parse_size
from podwright.hardware.accelerator import MAX_CHIPS, Accelerator
from podwright.hardware.build import (
    build_cluster,
    full_domain,
    has_other_nodes,
    with_node,
)
from podwright.hardware.catalog import chip_key, find_chip
from podwright.hardware.cluster import Cluster
from podwright.hardware.cluster_file import read_request
from podwright.hardware.request import Request, parse_slice
from podwright.hardware.slices import legal_slices, neighbours, slice_sizes

MAX_ARGUMENT_CHARACTERS = 4096
NETWORK_RANGE_GBPS = (0.001, 1e6)

_COUNT = r"(-?\d[\d,_.]{0,30}k?)\s*[x×]\s*"
_COUNTED = re.compile(f"{_COUNT}(.+)", re.IGNORECASE | re.DOTALL)
_LOCAL = re.compile(f"(?:{_COUNT})?local", re.IGNORECASE)
_FILE = re.compile(r"(.*\.toml)\s*(?::(.*))?", re.IGNORECASE | re.DOTALL)
_CLOUD_NAME = re.compile(r"(.+)-(\d+)")
# What the number in a Cloud slice name counts for each chip: its two TensorCores, or its one.
_CLOUD_UNITS_PER_CHIP = {
    "tpu-v2": 2,
    "tpu-v3": 2,
    "tpu-v4": 2,
    "tpu-v5e": 1,
    "tpu-v5p": 2,
    "tpu-v6e": 1,
    "tpu-v7": 2,
}
_SOLD_IN_TWO_SIZES = ("a100", "a100-pcie", "a100-sxm", "a800", "v100")


def load_cluster(
    argument: Source,
    *,
    chips_per_node: int | None = None,
    network_gbps: float | str | None = None,
) -> Cluster:
    """The cluster that a CLUSTER argument means. The options win over a file's settings."""
    request = _request(argument)
    check_plannable(request.chip)
    chip = request.chip
    if chips_per_node is not None:
        chip = with_node(chip, parse_size(chips_per_node, "--chips-per-node", most=MAX_CHIPS))
    if network_gbps is not None:
        chip = replace(chip, scale_out_gbps=checked_gbps(network_gbps))
        request = replace(request, network_option="--network")
    cluster = build_cluster(chip, _chips(request), slice=request.slice, slices=request.slices)
    cluster = replace(
        cluster,
        oversubscription=request.oversubscription,
        island_chips=request.island_chips,
        guesses_network=has_other_nodes(chip) and not request.network_option,
    )
    return replace(cluster, notes=(*request.notes, *cluster.notes, *_idle(request, cluster)))


def is_local(argument: object) -> bool:
    """`local` or `2xlocal`: this machine, which no catalog describes."""
    return isinstance(argument, str) and bool(_LOCAL.fullmatch(argument.strip()))


def local_ranks(argument: str) -> int | None:
    counted = _COUNTED.fullmatch(argument.strip())
    return parse_size(counted[1], "The count", most=MAX_CHIPS, binary=True) if counted else None


def load_chip(argument: Source) -> Accelerator:
    """A bare chip, where a command chooses the count: a name from the catalog, or a TOML file."""
    text = os.fspath(argument).strip()
    if not isinstance(argument, str) or text.lower().endswith(".toml"):
        return read_request(Path(text)).chip
    return find_chip(text.lower())


def check_plannable(chip: Accelerator) -> None:
    """Refuse a chip that lacks a figure which every training plan needs."""
    needs = {
        "16- or 32-bit arithmetic": ("bf16_tflops", "fp16_tflops", "fp32_tflops"),
        "memory size": ("memory_gib",),
        "memory bandwidth": ("memory_gb_per_s",),
    }
    if chip.fabric != "none":
        needs["fabric speed"] = ("fabric_gb_per_s",)
    if chip.fabric == "mesh" or chip.torus_axes:
        needs["link speed"] = ("link_gb_per_s",)
    missing = {
        words: keys[0] for words, keys in needs.items() if not any(getattr(chip, k) for k in keys)
    }
    if missing:
        where = f'a TOML file with base = "{chip.key}"' if chip_key(chip.key) else "its TOML file"
        raise InputError(
            f"Cannot plan for {chip.key}: it has no {', no '.join(missing)}. "
            f"Give {', '.join(missing.values())} in {where}."
        )
    if chip.fabric == "none" and (chip.fabric_gb_per_s or chip.link_gb_per_s):
        raise InputError(
            f"{chip.key} has a fabric speed but no fabric. "
            "Set fabric to switch, mesh, pcie, torus2d or torus3d."
        )


def _request(argument: Source) -> Request:
    text = os.fspath(argument).strip() if isinstance(argument, str | os.PathLike) else ""
    if not text or len(text) > MAX_ARGUMENT_CHARACTERS or "\0" in text:
        raise InputError(
            f"{quoted(argument)} is not a cluster. "
            "Write it like 512xh100, tpu-v5p:8x8x8, v5p-128 or cluster.toml."
        )
    # A file may well be called 8xh100.toml. Unlike Path's, this test never raises.
    if not isinstance(argument, str) or (_FILE.fullmatch(text) and os.path.exists(text)):  # noqa: PTH110
        return _counted(read_request(Path(text)), None, None, text)
    counted = _COUNTED.fullmatch(text)
    count = parse_size(counted[1], "The count", most=MAX_CHIPS, binary=True) if counted else None
    rest = counted[2] if counted else text
    if file := _FILE.fullmatch(rest):
        return _counted(read_request(Path(file[1])), count, file[2], file[1])
    if "/" in text or "\\" in text:
        raise InputError(f"{quoted(text)} is not a cluster file. Give one that ends in .toml.")
    name, colon, shape = (part.strip() for part in rest.lower().partition(":"))
    if name == "local":
        raise InputError("local is this machine, and has no slices. Write local or 2xlocal.")
    cloud = _CLOUD_NAME.fullmatch(name)
    if cloud and chip_key(cloud[1]) in _CLOUD_UNITS_PER_CHIP:
        return _cloud_slices(cloud[1], cloud[2], count, shape if colon else None)
    chip = find_chip(name)
    notes = (
        (Note.of("alias", f"{name} is read as {chip.key}."),) if name in _SOLD_IN_TWO_SIZES else ()
    )
    return _counted(Request(chip=chip, notes=notes), count, shape if colon else None, name)


def _counted(request: Request, count: int | None, shape: str | None, name: str) -> Request:
    """Add the argument's COUNTx and :SHAPE. With a shape, the count is one of slices."""
    sized = request.chips or request.slice or request.slices
    if count is None and shape is None:
        if not (request.chips or request.slice):
            example = 64 if request.chip.torus_axes else 8
            raise InputError(f"{name} does not say how many chips. Write it like {example}x{name}.")
        return request
    if sized:
        raise InputError(
            f"{name} already gives the cluster's size. Give the file's name alone, "
            "or remove chips, slice and slices from it."
        )
    if shape is None:
        return replace(request, chips=count)
    slice = parse_slice(shape)
    notes = request.notes
    if count == slice.chips > 1:
        notes += (f"This is {count} slices of {count} chips. For one, write {name}:{slice}.",)
    return replace(request, slice=slice, slices=count, notes=notes)


def _cloud_slices(family: str, number: str, count: int | None, shape: str | None) -> Request:
    chip = find_chip(family)
    per_chip = _CLOUD_UNITS_PER_CHIP[chip.key]
    units = parse_size(number, "The slice's size", most=MAX_CHIPS)
    name, chips = f"{family}-{units}", units // per_chip
    offered = [size * per_chip for size in slice_sizes(chip)]
    if units not in offered:
        nearest = " or ".join(f"{family}-{size}" for size in neighbours(offered, units))
        raise InputError(f"There is no slice {name}. Use {nearest}.")
    # Cloud's default shape is the most compact one.
    slice = legal_slices(chip, chips)[0]
    if shape is not None:
        slice = replace(slice, twisted=True) if shape == "twisted" else parse_slice(shape)
    if slice.chips != chips:
        raise InputError(
            f"{name} is {chips} chips, and {slice} is {slice.chips}. Write {name} or "
            f"{chip.key}:{slice}."
        )
    notes = (f"{name} counts cores: it is {chips} chips.",) if per_chip > 1 else ()
    return Request(chip=chip, slice=slice, slices=count, notes=notes)


def _chips(request: Request) -> int:
    chip, slice = request.chip, request.slice
    if request.slices and not (chip.torus_axes or slice):
        raise InputError(f"{chip.key} has no slices: its fabric is not a torus. Remove slices.")
    if slice is None:
        return request.chips or 0
    slices = request.slices or max((request.chips or 0) // slice.chips, 1)
    product = slices * slice.chips
    if request.chips not in (None, product):
        raise InputError(
            f"slices × slice = {slices} × {slice.chips} = {product}, but chips is "
            f"{request.chips}. Remove chips, or make them agree."
        )
    return product


def checked_gbps(value: float | str) -> float:
    least, most = NETWORK_RANGE_GBPS
    if not least <= number_in(value) <= most:
        raise InputError(
            f"--network {quoted(value)} is out of range. Give Gbit/s a chip, from {least} to "
            f"{most:,.0f}."
        )
    return number_in(value)


def _idle(request: Request, cluster: Cluster) -> list[str]:
    """A note for each setting that cannot change this cluster."""
    notes: list[str] = []
    if request.network_option and cluster.scale_out_gbps is None:
        domain = "slice" if cluster.is_torus else "fast domain"
        notes.append(
            Note.of(
                "idle_network",
                f"{request.network_option} has no effect: all chips are in one {domain}.",
            )
        )
    if request.chip.chips_per_node not in (None, cluster.chips_per_node) and (
        cluster.is_torus or cluster.fast_domain == min(cluster.chips, full_domain(request.chip))
    ):
        notes.append(
            Note.of(
                "idle_node",
                f"--chips-per-node has no effect: the fast domain stays {cluster.fast_domain} "
                f"chips.",
            )
        )
    if cluster.oversubscription == 1:
        if cluster.island_chips:
            notes.append("island_chips has no effect without oversubscription.")
    elif cluster.chips <= (cluster.island_chips or cluster.fast_domain):
        notes.append("oversubscription has no effect: all chips are in one island.")
    return notes
