"""What a diffusion model's frozen encoders and VAE add to a step, unless their work is cached."""

from typing import NamedTuple

from podwright.kernels.device import Device
from podwright.kernels.pipeline import encoder_weight_bytes, encoders_s, vae_weight_bytes, vae_work
from podwright.model.spec import Pipeline
from podwright.profile.constants import packaged_constants, resolve
from podwright.profile.diffusion import DiffusionConstants


class Encoding(NamedTuple):
    """On one chip, a sample at a time."""

    sample_s: float
    weight_bytes: float
    scratch_bytes: float  # which is freed before the denoiser starts


def encoding_of(pipeline: Pipeline, device: Device) -> Encoding:
    constants = resolve(DiffusionConstants, packaged_constants("diffusion"), device.chip.kind)
    vae = vae_work(pipeline, "encoder", device, tiled=pipeline.vae.is_tiled)
    # The image that a clip starts from is padded to a second clip.
    clips = 1 + pipeline.starts_from_image
    return Encoding(
        sample_s=float(clips * vae.time_s(constants) + encoders_s(pipeline, device, 1)),
        weight_bytes=encoder_weight_bytes(pipeline, device) + vae_weight_bytes(pipeline, device),
        scratch_bytes=float(vae.peak_bytes(constants)),
    )
