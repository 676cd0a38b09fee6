"""How far a chip's kernel times can be trusted, and which of its figures are missing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from podwright.base.units import Precision
from podwright.evidence.kernels import measurements, scores
from podwright.hardware.accelerator import Accelerator
from podwright.hardware.catalog import chip_entry, chip_key
from podwright.profile.constants import Constants

_SAME_KERNELS = {"fp16": "bf16"}


@dataclass(frozen=True, kw_only=True)
class KernelTrust:
    # measured: published timings of this chip in this precision. related: its constants come from
    # a like chip or another precision. untested: they are the defaults.
    level: Literal["measured", "related", "untested"]
    timings: dict[str, int]  # of matmuls and of attention
    median_error: dict[str, float]  # on those timings, which were also fitted


def kernel_trust(chip: Accelerator, precision: Precision, kernels: Constants) -> KernelTrust:
    unchanged = chip_key(chip.key) and chip == chip_entry(chip.key).chip
    own = [
        series
        for series in measurements()
        if unchanged
        and series.chip.removesuffix("-device") == chip.key
        and _SAME_KERNELS.get(series.precision, series.precision)
        == _SAME_KERNELS.get(precision, precision)
    ]
    # A lone timing sets the chip's rate, and so cannot test it.
    found = {key[0]: s for key, s in scores(kernels, own, by=("table",)).items() if s.rows > 1}
    fitted = kernels["matmul_efficiency"].by
    related = chip.architecture in fitted or chip.kind in fitted or chip.measured_matmul_bf16_tflops
    return KernelTrust(
        level="measured" if found else "related" if related else "untested",
        timings={table: score.rows for table, score in found.items()},
        median_error={table: score.median_error for table, score in found.items()},
    )


def figure_notes(label: str, chip: Accelerator, precision: Precision) -> Iterator[str]:
    lacks = {
        "memory_gb_per_s": "ridge, time, padding or energy",
        "onchip_mib": "tiling",
        "memory_gib": "check that it fits",
    }
    if missing := {key: loss for key, loss in lacks.items() if not getattr(chip, key)}:
        losses = ", and no ".join(missing.values())
        yield f"{label} has no {' or '.join(missing)}, so no {losses}. A chip file can add figures."
    if chip_key(chip.key):
        entry = chip_entry(chip.key)
        rate = "int8_tops" if precision == "int8" else f"{precision}_tflops"
        doubts = [
            key
            for key in (rate, *lacks, "tdp_w")
            if entry.certainty.get(key) == "unverified"
            and getattr(chip, key) == getattr(entry.chip, key)
        ]
        if doubts:
            yield f"Unverified for {label}: {', '.join(doubts)}."
