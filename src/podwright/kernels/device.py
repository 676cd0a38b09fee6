"""`Device`: a chip with its kernel constants, and the rates that follow from the two."""

from dataclasses import dataclass, replace

import numpy as np

from podwright.base.columns import Column
from podwright.base.errors import InputError
from podwright.base.units import ELEMENT_BYTES, MIB, MICROSECOND, Precision
from podwright.hardware.accelerator import Accelerator
from podwright.profile.constants import Constants, resolve
from podwright.profile.kernels import KernelConstants

_WIDE_FIRST: tuple[Precision, ...] = ("bf16", "fp16", "fp32", "int8", "fp8", "fp4")


@dataclass(frozen=True)
class Device:
    chip: Accelerator
    constants: KernelConstants
    # A benchmark that replays one kernel finds small operands in the cache. In a model, the other
    # layers have evicted them.
    replayed: bool = False
    at_power_limit: bool = False  # its matmul rate was measured in a long run, not in a burst

    @property
    def units(self) -> float:
        return self.chip.units or self.constants.assumed_units

    @property
    def wide_precision(self) -> Precision:
        """A 16-bit format, or the nearest that the chip has. A CPU may only emulate those."""
        if self.chip.kind == "cpu" and self.chip.fp32_tflops:
            return "fp32"
        return next((name for name in _WIDE_FIRST if self.chip.peak_flops_per_s(name)), "bf16")

    @property
    def vector_flops_per_s(self) -> float:
        if tflops := self.chip.vector_tflops:
            # A CPU's fp32 rate is that of its vector units, also in a file that lowers only it.
            most = self.chip.fp32_tflops if self.chip.kind == "cpu" else None
            return min(tflops, most or tflops) * 1e12
        return self._peak_flops_per_s(self.wide_precision) / self.constants.matrix_to_vector

    @property
    def memory_bytes_per_s(self) -> float:
        if self.chip.memory_gb_per_s is None:
            raise InputError(
                f"{self.chip.name} has no memory bandwidth. Give memory_gb_per_s in a chip file."
            )
        return self.chip.memory_gb_per_s * 1e9 * self.constants.memory_efficiency

    @property
    def w_per_tflops(self) -> float:
        """The power limit over the 16-bit peak; infinite if that limit holds nothing back."""
        watts = self.chip.tdp_w if self.chip.tdp_w and not self.at_power_limit else np.inf
        return watts / (self.chip.bf16_tflops or self.chip.fp16_tflops or 1)

    def matmul_flops_per_s(self, precision: Precision) -> float:
        """The rate of an inner loop that never waits for its operands."""
        own = self.constants
        by_size = {1: own.narrow_efficiency, 0.5: own.fp4_efficiency}
        efficiency = own.matmul_efficiency * by_size.get(ELEMENT_BYTES[precision], 1)
        return self._peak_flops_per_s(precision) * efficiency

    def kernel_s(self, compute_s: Column, moved_bytes: Column, kernels: Column = 1) -> Column:
        """The roofline, with each kernel's launch and the ramps of traffic at its two ends."""
        memory_s = self._memory_s(moved_bytes)
        ramps_s = np.sqrt(memory_s * (kernels * (self.constants.ramp_us * MICROSECOND)))
        launches_s = kernels * (self.constants.launch_us * MICROSECOND)
        return launches_s + ramps_s + overlapped_s(compute_s, memory_s)

    def _memory_s(self, moved_bytes: Column) -> Column:
        seconds = moved_bytes / self.memory_bytes_per_s
        if not (self.replayed and self.chip.onchip_mib):
            return seconds
        # Hits fade between the share of the cache that operands can keep and twice that.
        kept_bytes = self.chip.onchip_mib * MIB * self.constants.cache_share
        hits: Column = np.clip(2 - moved_bytes / kept_bytes, 0, 1)
        return seconds * (1 - hits + hits / self.constants.cache_speedup)

    def _peak_flops_per_s(self, precision: Precision) -> float:
        peak = self.chip.peak_flops_per_s(precision)
        if peak is None:
            raise InputError(
                f"{self.chip.name} has no {precision} rate. Choose another precision, or give the "
                "rate in a chip file."
            )
        return peak


def device_for(chip: Accelerator, constants: Constants) -> Device:
    """Where no table covers the architecture, the chip's own best matmul sets its rate."""
    own = resolve(KernelConstants, constants, chip.architecture, chip.kind)
    covered = {name for name, constant in constants.items() if chip.architecture in constant.by}
    peak, measured = chip.bf16_tflops, chip.measured_matmul_bf16_tflops
    full_chip_tflops = (chip.vector_tflops or 0) * own.matrix_to_vector
    at_power_limit = False
    if peak and measured and "matmul_efficiency" not in covered:
        at_power_limit = True
        own = replace(own, matmul_efficiency=min(measured / peak, 1))
    elif peak and "matrix_to_vector" in covered and full_chip_tflops > 1.9 * peak:
        # Power holds a full chip below its peak. One sold with half that peak or less (H20,
        # GeForce) gets near its own, even with older instructions.
        portable = constants["flash2_efficiency"].value
        own = replace(own, matmul_efficiency=own.capped_efficiency, flash2_efficiency=portable)
    if "native_efficiency" not in covered:
        own = replace(own, native_efficiency=own.flash2_efficiency)
    elif "flash2_efficiency" not in covered:
        # It needed a kernel of its own, so a portable one is taken to lose as much as on Hopper.
        own = replace(own, flash2_efficiency=constants["flash2_efficiency"].value_for("hopper"))
    return Device(chip, own, at_power_limit=at_power_limit)


def held_clock(w_per_tflops: Column, needed_w_per_tflops: Column, exponent: Column) -> Column:
    """The share of its burst clock that a chip holds at its power limit."""
    return np.minimum(w_per_tflops / needed_w_per_tflops, 1) ** exponent


def overlapped_s(first_s: Column, second_s: Column) -> Column:
    """Two resources that work at once: the longer time, and up to 19% more where they are alike."""
    first, second = first_s * first_s, second_s * second_s
    return np.sqrt(np.sqrt(first * first + second * second))
