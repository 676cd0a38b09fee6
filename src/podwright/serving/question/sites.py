"""The `--on` of `plan_serving`: a cluster, any count of a chip, or a bare chip."""

import os
import re
from dataclasses import replace
from pathlib import Path

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.units import parse_memory_gib, parse_size
from podwright.hardware.accelerator import MAX_CHIPS, Accelerator
from podwright.hardware.build import build_cluster, resized, with_node
from podwright.hardware.catalog import chip_key
from podwright.hardware.cluster import Cluster
from podwright.hardware.cluster_file import read_request
from podwright.hardware.load import check_plannable, checked_gbps, is_local, load_chip, load_cluster
from podwright.serving.question.options import ServingOptions, pins_from, size_of
from podwright.serving.search.space import Site

_COUNTED = re.compile(r"(\d[\d,_]{0,30}k?)\s*[x×]\s*(.+)", re.IGNORECASE)


def site_for(on: Source, options: ServingOptions) -> Site:
    if is_local(on):
        raise InputError("Serving is not modelled on local. Name its chip, like --on 1xrtx-4090.")
    text, pins = os.fspath(on).strip(), pins_from(options)
    counted = None if os.path.exists(text) else _COUNTED.fullmatch(text)  # noqa: PTH110
    name = counted[2] if counted else text
    if not _is_bare(name):
        cluster = _load(on, options)
        if (memory_gib := _memory_gib(options)) is not None:
            cluster = replace(cluster, chip=replace(cluster.chip, memory_gib=memory_gib))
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
    chip = replace(chip, memory_gib=memory_gib)
    check_plannable(chip)
    if node := size_of(options, "chips_per_node", MAX_CHIPS):
        chip = with_node(chip, node)
    if "network" in options:
        chip = replace(chip, scale_out_gbps=checked_gbps(options["network"]))
    return build_cluster(chip, 1)


def _memory_gib(options: ServingOptions) -> float | None:
    memory = options.get("memory")
    return None if memory is None else parse_memory_gib(memory, "--memory")


def _check_runs_transformers(chip: Accelerator, memory_gib: float | None) -> None:
    if not (chip.bf16_tflops or chip.fp16_tflops or chip.fp32_tflops):
        raise InputError(
            f"{chip.key} cannot serve a Transformer: it has no 16- or 32-bit arithmetic, which "
            "norms and attention need. Choose another chip; `podwright hardware` lists them."
        )
    if not (chip.memory_gib or memory_gib):
        raise InputError(
            f"{chip.key} has no memory size of its own. Give --memory in GiB, like --memory 512."
        )
