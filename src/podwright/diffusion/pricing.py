"""Step two of the cost model: the seconds and bytes of some work, under a pipeline's constants."""

from typing import NamedTuple

import numpy as np

from podwright.base.columns import Column, Floats
from podwright.base.units import GIB, MICROSECOND
from podwright.diffusion.job import GenerationJob
from podwright.diffusion.work import Work
from podwright.kernels.device import overlapped_s
from podwright.profile.constants import Constants, resolve
from podwright.profile.diffusion import DiffusionConstants


class Time(NamedTuple):
    """Of one batch. All but the first and the last three are spent in its steps."""

    encoders: Floats
    matmuls: Floats
    attention: Floats
    elementwise: Floats
    exchanges: Floats
    weights: Floats  # waiting for those that are sharded or on the host
    launches: Floats  # waiting for the host
    vae: Floats
    swaps: Floats
    overhead: Floats

    @property
    def total(self) -> Floats:
        return np.asarray(np.sum(self, axis=0))

    @property
    def denoising(self) -> Floats:
        return np.asarray(np.sum(self[1:-3], axis=0))


class Memory(NamedTuple):
    """Of the fullest phase."""

    weights: Floats
    activations: Floats
    vae: Floats  # its activations
    allocator: Floats
    runtime: Floats

    @property
    def total(self) -> Floats:
        return np.asarray(np.sum(self, axis=0))


def constant_keys(job: GenerationJob) -> tuple[str, ...]:
    """Under which names a constant may have its own value, the first match winning."""
    chip = job.cluster.chip
    return f"{job.stack_name} on {chip.architecture or chip.key}", job.stack_name, chip.kind


def constants_for(job: GenerationJob, table: Constants) -> DiffusionConstants:
    return resolve(DiffusionConstants, table, *constant_keys(job))


def price_time(work: Work, c: DiffusionConstants) -> Time:
    matmuls = work.matmul_s * c.matmul_slowdown
    attention = work.attention_s * np.where(work.is_sage, c.sage_slowdown, c.attention_slowdown)
    attention = np.maximum(attention, work.older_attention_s / c.older_instruction_share)
    elementwise = work.stream_s * np.where(work.is_eager, c.eager_traffic, c.fused_traffic)
    # A ring sends the next keys while it attends to those that it has.
    ring_s = _exposed_s(
        work.ring_s * c.exchange_slowdown, attention * work.ring_cover, c.exposed_ring_share
    )
    exchanges = work.exchange_s * c.exchange_slowdown + ring_s
    busy_s = matmuls + attention + elementwise + exchanges
    device_s = busy_s + _exposed_s(work.fetch_s, busy_s, c.exposed_gather_share)
    host_us = work.launches * c.launch_us + work.exchange_launches * c.exchange_launch_us
    host_s = host_us * MICROSECOND * np.where(work.is_eager, 1, c.fused_launch_share)
    return Time(
        encoders=work.encoders_s,
        matmuls=work.steps * matmuls,
        attention=work.steps * attention,
        elementwise=work.steps * elementwise,
        exchanges=work.steps * exchanges,
        weights=work.steps * (device_s - busy_s),
        launches=work.steps * _exposed_s(host_s, device_s, 0),
        vae=np.asarray(work.vae.time_s(c)),
        swaps=work.swap_s * c.swap_slowdown,
        overhead=work.batch * c.call_s,
    )


def _exposed_s(time_s: Floats, cover_s: Floats, least_share: Column) -> Floats:
    """What is left of a time that runs beside another."""
    beyond_s = overlapped_s(time_s * (1 - least_share), cover_s) - cover_s
    return np.asarray(time_s * least_share + np.maximum(beyond_s, 0))


def price_memory(work: Work, c: DiffusionConstants) -> Memory:
    nothing = np.zeros_like(work.steps)
    activations = (
        2 * work.largest_bytes + work.stream_bytes * c.live_streams + work.modulation_bytes
    )
    phases = np.array(
        [
            (work.encoding_bytes, nothing, nothing),
            (work.denoising_bytes, activations, nothing),
            (work.decoding_bytes, nothing, work.vae.peak_bytes(c)),
        ]
    )
    fullest = phases.sum(axis=1).argmax(axis=0)
    weights, activations, vae = phases[fullest, :, np.arange(len(fullest))].T
    allocator = (activations + vae) * c.allocator_share * work.has_runtime
    return Memory(weights, activations, vae, allocator, work.has_runtime * c.runtime_gib * GIB)
