"""The `--on` of `plan_serving`: a cluster, any count of a chip, a bare chip, or the catalog."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.base.units import parse_memory_gib, parse_size
from podwright.economics.contest import outdated_in_catalog
from podwright.economics.from_options import costing_for, split_cost_options
from podwright.hardware.accelerator import MAX_CHIPS, Accelerator
from podwright.hardware.build import build_cluster, resized, with_node
from podwright.hardware.catalog import ANNOUNCED, all_chips, chip_key
from podwright.hardware.cluster import Cluster
from podwright.hardware.cluster_file import read_request
from podwright.hardware.load import check_plannable, checked_gbps, is_local, load_chip, load_cluster
from podwright.serving.options import ServingOptions
from podwright.serving.question.setup import pins_from, size_of
from podwright.serving.search.space import Site

_MOST_LOOSE_CHIPS = 16
_SMALL_MAC_GIB = 32
_COUNTED = re.compile(r"(\d[\d,_]{0,30}k?)\s*[x×]\s*(.+)", re.IGNORECASE)


def catalog_sites(options: ServingOptions, named: Sequence[Site]) -> list[Site]:
    """Every chip that can be had today, at a price that can be set against the others'."""
    if own := [flag(name) for name in ("memory", "chips_per_node") if name in options]:
        raise InputError(f"{own[0]} describes one kind of chip. Name that in place of --on any.")
    chips = {chip.key: chip for chip in (*all_chips(), *(site.cluster.chip for site in named))}
    costings = costing_for([*chips.values()], split_cost_options(options)[0], always_on=True)
    quotes = {each.chip.key: each.quote for each in costings if each.quote}
    left_out = {*outdated_in_catalog(quotes), *(site.cluster.chip.key for site in named)}
    found = [
        _within_reason(site_for(key, options))
        for key, quote in quotes.items()
        if key not in left_out
        and chips[key].memory_gib
        and _has_arithmetic(chips[key])
        and (chips[key].architecture not in ANNOUNCED or quote.basis == "yours")
    ]
    if not (found or named):
        raise InputError("No chip of the catalog has a price on these terms. Give --prices.")
    return found


def _within_reason(site: Site) -> Site:
    """Unasked, no replica is strung over many cards that have no fast link between them."""
    is_loose = site.cluster.chip.fabric in ("pcie", "none")
    return replace(site, most_replica_chips=_MOST_LOOSE_CHIPS) if is_loose else site


def site_for(on: Source, options: ServingOptions) -> Site:
    if is_local(on):
        raise InputError("Serving is not modelled on local. Name its chip, like --on 1xrtx-4090.")
    text, pins = os.fspath(on).strip(), pins_from(options)
    counted = None if os.path.exists(text) else _COUNTED.fullmatch(text)  # noqa: PTH110
    name = counted[2] if counted else text
    if not _is_bare(name):
        cluster = _load(on, options)
        if (memory_gib := _memory_gib(options)) is not None:
            cluster = replace(cluster, chip=_with_memory(cluster.chip, memory_gib))
        return Site(cluster=cluster, chips=cluster.chips, pins=pins)
    one = _one_chip(name, options)
    if counted is None:
        return Site(cluster=one, chips=None, pins=pins)
    chips = parse_size(counted[1], "The count", most=MAX_CHIPS, binary=True)
    try:
        return Site(cluster=resized(one, chips), chips=chips, pins=pins)
    except InputError:  # no whole nodes or slice, which separate replicas do not need
        return Site(cluster=one, chips=chips, pins=pins)


def _is_bare(name: str) -> bool:
    if name.lower().endswith(".toml"):
        request = read_request(Path(name))
        return not (request.chips or request.slice or request.slices)
    return chip_key(name.lower()) is not None


def _load(on: Source, options: ServingOptions) -> Cluster:
    node, network = options.get("chips_per_node"), options.get("network")
    return load_cluster(on, chips_per_node=node, network_gbps=network)


def _one_chip(name: str, options: ServingOptions) -> Cluster:
    chip, memory_gib = load_chip(name), _memory_gib(options)
    _check_runs_transformers(chip, memory_gib)
    if memory_gib is None:
        return _load(f"1x{name}", options)
    chip = _with_memory(chip, memory_gib)
    check_plannable(chip)
    if node := size_of(options, "chips_per_node", MAX_CHIPS):
        chip = with_node(chip, node)
    if "network" in options:
        chip = replace(chip, scale_out_gbps=checked_gbps(options["network"] or 0))
    return build_cluster(chip, 1)


def _with_memory(chip: Accelerator, memory_gib: float) -> Accelerator:
    """Memory that is shared with the host is given whole, as it is sold."""
    if not (chip.shared_memory_gib and chip.memory_gib):
        return replace(chip, memory_gib=memory_gib)
    share = chip.memory_gib / chip.shared_memory_gib
    if chip.vendor == "Apple":  # what macOS lets the GPU wire
        share = 2 / 3 if memory_gib <= _SMALL_MAC_GIB else 3 / 4
    return replace(chip, shared_memory_gib=memory_gib, memory_gib=round(memory_gib * share, 2))


def _memory_gib(options: ServingOptions) -> float | None:
    memory = options.get("memory")
    return None if memory is None else parse_memory_gib(memory, "--memory")


def _has_arithmetic(chip: Accelerator) -> bool:
    return bool(chip.bf16_tflops or chip.fp16_tflops or chip.fp32_tflops)


def _check_runs_transformers(chip: Accelerator, memory_gib: float | None) -> None:
    if not _has_arithmetic(chip):
        raise InputError(
            f"{chip.key} cannot serve a Transformer: it has no 16- or 32-bit arithmetic, which "
            "norms and attention need. Choose another chip; `podwright hardware` lists them."
        )
    if not (chip.memory_gib or memory_gib):
        raise InputError(
            f"{chip.key} has no memory size of its own. Give --memory in GiB, like --memory 512."
        )
