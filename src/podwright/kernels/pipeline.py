"""The frozen parts around a denoiser, on one chip: its encoders and its VAE.

Generation and training both run them.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from podwright.base.columns import Column
from podwright.base.units import ELEMENT_BYTES
from podwright.kernels.device import Device
from podwright.kernels.of_operations import Attend, matmul_of, stream_of
from podwright.model.operations import (
    AttentionCore,
    Contraction,
    Elementwise,
    Lookup,
    Operation,
    Sharding,
)
from podwright.model.pipeline import (
    Half,
    convolution_elements,
    convolution_operations,
    encoder_model,
    encoder_parameters,
    pieces_of,
    vae_parameters,
)
from podwright.model.spec import Pipeline
from podwright.model.towers import unit_operations, units, whole_passes
from podwright.profile.diffusion import DiffusionConstants


class VaeWork(NamedTuple):
    """Of one output, before any constant of a pipeline."""

    convolutions_s: Column
    norms_s: Column
    largest_bytes: Column
    cache_bytes: Column

    def time_s(self, constants: DiffusionConstants) -> Column:
        convolutions_s = self.convolutions_s * constants.convolution_slowdown
        return convolutions_s + self.norms_s * constants.vae_traffic

    def peak_bytes(self, constants: DiffusionConstants) -> Column:
        return self.largest_bytes * constants.vae_tensors + self.cache_bytes * constants.vae_caches


def vae_work(pipeline: Pipeline, half: Half, device: Device, *, tiled: bool) -> VaeWork:
    """In fp32 it moves twice the bytes, and multiplies in TF32, at half the rate."""
    piece, size = pieces_of(pipeline, tiled=tiled), _vae_bytes(pipeline, device)
    times = piece.number * size / ELEMENT_BYTES[device.wide_precision]
    matrix_s, stream_s = _kernels_s(convolution_operations(pipeline.vae, half, piece), device)
    largest, cache = convolution_elements(pipeline.vae, half, piece)
    return VaeWork(times * matrix_s, times * stream_s, largest * size, cache * size)


def encoders_s(pipeline: Pipeline, device: Device, prompts: Column) -> Column:
    total_s: Column = 0
    for model in map(encoder_model, pipeline.encoders):
        runs = whole_passes(model, prompts, 1)
        operations = (
            (repeats, op)
            for unit, repeats in Counter(units(model)).items()
            for op in unit_operations(model, unit, runs, Sharding())
        )
        total_s = total_s + sum(_kernels_s(operations, device))
    return total_s


def encoder_weight_bytes(pipeline: Pipeline, device: Device) -> float:
    return sum(map(encoder_parameters, pipeline.encoders)) * ELEMENT_BYTES[device.wide_precision]


def vae_weight_bytes(pipeline: Pipeline, device: Device) -> float:
    return vae_parameters(pipeline.vae) * _vae_bytes(pipeline, device)


def _vae_bytes(pipeline: Pipeline, device: Device) -> float:
    return 4 if pipeline.vae.is_fp32 else ELEMENT_BYTES[device.wide_precision]


def _kernels_s(
    operations: Iterable[tuple[int, Operation]], device: Device
) -> tuple[Column, Column]:
    """On the matrix units, and in streams of memory."""
    matrix_s: Column = 0
    stream_s: Column = 0
    for repeats, op in operations:
        if isinstance(op, Elementwise | Lookup):
            stream_s = stream_s + repeats * stream_of(op).time_s(device, device.wide_precision)
        elif isinstance(op, Contraction | AttentionCore):
            kernel = matmul_of(op) if isinstance(op, Contraction) else Attend(op, "flash-2")
            matrix_s = matrix_s + repeats * kernel.time_s(device, device.wide_precision)
    return matrix_s, stream_s
