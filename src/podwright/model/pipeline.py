"""Around a denoiser: the size of its output, its encoders, and the operations of its VAE."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Literal, NamedTuple

from podwright.base.errors import InputError, quoted
from podwright.base.options import Size
from podwright.base.units import parse_size
from podwright.base.words import plural
from podwright.model.counts import parameters
from podwright.model.operations import AttentionCore, Computation, Contraction, Elementwise
from podwright.model.spec import Convolution, Encoder, ModelSpec, Pipeline, Vae

MAX_SIDE = 8192
MAX_FRAMES = 4097
MAX_TOKENS = 2**24
MAX_PROMPT_TOKENS = 8192

Half = Literal["encoder", "decoder"]

_SIDES = re.compile(r"\s*(\d{1,9})\s*(?:[x×*]\s*(\d{1,9})\s*)?", re.IGNORECASE | re.ASCII)


class Pieces(NamedTuple):
    """What a VAE works on at once, and how many of those make one output. Tiles overlap."""

    number: float
    width: float
    height: float
    frames: float


def pipeline_of(model: ModelSpec) -> Pipeline:
    assert model.pipeline
    return model.pipeline


def sized(
    model: ModelSpec,
    image_size: Size | None = None,
    frames: Size | None = None,
    prompt_tokens: Size | None = None,
) -> ModelSpec:
    """The diffusion model for an output of this size. A size that is not given stays."""
    pipeline, tower = pipeline_of(model), model.decoder
    if image_size is not None:
        width, height = _sides(model.name, pipeline, image_size)
        pipeline = replace(pipeline, width=width, height=height)
    if frames is not None:
        pipeline = replace(pipeline, frames=_frames(model.name, pipeline, frames))
    if prompt_tokens is not None:
        if not tower.text_length:
            raise InputError(f"{model.name} reads no prompt. Leave --prompt-tokens out.")
        text = parse_size(prompt_tokens, "--prompt-tokens", most=MAX_PROMPT_TOKENS, binary=True)
        encoders = (_longer(each, text - tower.text_length) for each in pipeline.encoders)
        pipeline = replace(pipeline, encoders=tuple(encoders))
        tower = replace(tower, text_length=text)
    is_resized = image_size is not None or frames is not None
    if (tokens := latent_tokens(pipeline) if is_resized else tower.length or 1) > MAX_TOKENS:
        raise InputError(
            f"{output_in_words(pipeline, 1)} is {tokens:,} tokens, and the limit is "
            f"{MAX_TOKENS:,}. Lower --image-size or --frames."
        )
    return replace(model, towers=(replace(tower, length=tokens),), pipeline=pipeline)


def token_side(pipeline: Pipeline) -> int:
    """In pixels."""
    return pipeline.vae.side * pipeline.patch[1]


def latent_tokens(pipeline: Pipeline) -> int:
    side, latent_frames = token_side(pipeline), (pipeline.frames - 1) // pipeline.vae.stride + 1
    in_time = math.ceil(latent_frames / pipeline.patch[0])
    return (pipeline.width // side) * (pipeline.height // side) * in_time


def output_in_words(pipeline: Pipeline, count: int) -> str:
    size = f"{pipeline.width}x{pipeline.height}"
    if pipeline.frames == 1:
        return f"{plural(count, 'image')} of {size}"
    return f"{plural(count, 'clip')} of {pipeline.frames} frames at {size}"


def encoder_model(encoder: Encoder) -> ModelSpec:
    return ModelSpec(
        name=encoder.name, family="custom", towers=(encoder.tower,), declared_kind="encoder"
    )


@lru_cache(maxsize=64)
def encoder_parameters(encoder: Encoder) -> int:
    return parameters(encoder_model(encoder)) + encoder.idle_parameters


def vae_parameters(vae: Vae) -> int:
    return sum(
        each.repeats
        * (each.outputs * (each.inputs * each.taps + each.bias) + each.norm_vectors * each.inputs)
        for each in (*vae.encoder, *vae.decoder)
    )


def pipeline_parameters(model: ModelSpec) -> int:
    pipeline = pipeline_of(model)
    frozen = sum(map(encoder_parameters, pipeline.encoders)) + vae_parameters(pipeline.vae)
    return pipeline.denoisers * parameters(model) + frozen


def pieces_of(pipeline: Pipeline, *, tiled: bool) -> Pieces:
    """Chunks that pass a cache on add no work, so they are one piece here."""
    vae, (across, down) = pipeline.vae, (1, 1)
    width, height = float(pipeline.width), float(pipeline.height)
    if tiled and (width > vae.tile[0] or height > vae.tile[1]):
        across, width = _cut(pipeline.width, vae.tile[0], vae.tile_step[0])
        down, height = _cut(pipeline.height, vae.tile[1], vae.tile_step[1])
    chunks, frames = 1, float(pipeline.frames)
    if vae.chunk_step and pipeline.frames > vae.chunk:
        chunks, frames = _cut(pipeline.frames, vae.chunk, vae.chunk_step)
    return Pieces(across * down * chunks, width, height, frames)


def convolution_operations(
    vae: Vae, half: Half, piece: Pieces
) -> Iterator[tuple[int, Computation]]:
    """Of one piece, each with how often it runs."""
    for layer in getattr(vae, half):
        frames = _frames_at(layer, vae, piece.frames, pads=vae.pads and half == "decoder")
        area = piece.width * piece.height / layer.side**2
        if layer.norm_vectors:
            elements = frames * area * layer.inputs
            yield (
                layer.repeats,
                Elementwise(name="norm", kind="norm", read=elements, output=elements),
            )
        convolution = Contraction(
            name="convolution",
            role="dense",
            rows=frames * area,
            inner=layer.inputs * layer.taps,
            matrices=(layer.outputs,),
            bias=layer.bias,
            taps=layer.taps,
        )
        yield layer.repeats, convolution
        if layer.attends:
            length = {"frame": area, "clip": frames * area, "time": frames}[layer.attends]
            core = AttentionCore(
                name="attention",
                sequences=frames * area / length,
                query_len=length,
                key_len=length,
                keys_per_query=length,
                heads=1,
                kv_heads=1,
                key_dim=layer.inputs,
                value_dim=layer.inputs,
            )
            yield layer.repeats, core


def convolution_flops(pipeline: Pipeline, half: Half, *, tiled: bool = False) -> float:
    piece = pieces_of(pipeline, tiled=tiled)
    return piece.number * sum(
        repeats * float(op.flops)
        for repeats, op in convolution_operations(pipeline.vae, half, piece)
        if isinstance(op, Contraction | AttentionCore)
    )


def convolution_elements(vae: Vae, half: Half, piece: Pieces) -> tuple[float, float]:
    """The largest tensor of a chunk, and the frames that causal layers keep for the next."""
    layers: tuple[Convolution, ...] = getattr(vae, half)
    frames = min(piece.frames, vae.chunk or piece.frames)
    areas = [piece.width * piece.height / layer.side**2 for layer in layers]
    largest = max(
        area * math.ceil(frames / layer.stride) * max(layer.inputs, layer.outputs)
        for layer, area in zip(layers, areas, strict=True)
    )
    caches = frames < piece.frames and not vae.chunk_step
    return largest, caches * sum(
        2 * layer.repeats * area * layer.inputs
        for layer, area in zip(layers, areas, strict=True)
        if layer.taps in (3, 27)  # those that reach two frames back
    )


def _frames_at(layer: Convolution, vae: Vae, frames: float, *, pads: bool) -> float:
    return (frames - 1 + (vae.stride if pads else layer.stride)) / layer.stride - layer.skips_first


def _cut(length: int, tile: int, step: int) -> tuple[int, float]:
    """How many tiles cover a length, and their mean."""
    tiles = [min(tile, length - start) for start in range(0, length, step)]
    return len(tiles), sum(tiles) / len(tiles)


def _longer(encoder: Encoder, tokens: int) -> Encoder:
    if encoder.reads != "prompt":
        return encoder
    length = max((encoder.tower.length or 0) + tokens, 1)
    return replace(encoder, tower=replace(encoder.tower, length=length))


def _sides(name: str, pipeline: Pipeline, size: Size) -> tuple[int, int]:
    if not (found := _SIDES.fullmatch(str(size))):
        raise InputError(
            f"--image-size is {quoted(size)}. Give a width and a height in pixels, like 1280x720."
        )
    width, height, side = int(found[1]), int(found[2] or found[1]), token_side(pipeline)
    most = min(pipeline.most_side or MAX_SIDE, MAX_SIDE) // side * side
    if max(width, height) > most:
        raise InputError(f"--image-size {size} is too large for {name}. Give sides up to {most}.")
    if width % side or height % side or not width * height:
        widths, heights = (_nearest(each, side, side) for each in (width, height))
        nearest = dict.fromkeys(f"{widths[end]}x{heights[end]}" for end in (0, -1))
        raise InputError(
            f"--image-size {width}x{height} is no whole number of {name}'s patches, which have "
            f"{side} pixels a side. Give {' or '.join(nearest)}."
        )
    return width, height


def _frames(name: str, pipeline: Pipeline, frames: Size) -> int:
    count, stride = parse_size(frames, "--frames", most=MAX_FRAMES), pipeline.vae.stride
    if count > 1 and not pipeline.frames_per_s:
        raise InputError(f"{name} makes images, and no clips. Leave --frames out.")
    if (count - 1) % stride:
        raise InputError(
            f"--frames {count} does not suit {name}'s VAE, which takes a first frame and then "
            f"{stride} at a time. Give {' or '.join(map(str, _nearest(count, stride, 1)))}."
        )
    return count


def _nearest(value: int, step: int, first: int) -> list[int]:
    below = value - (value - first) % step
    return [value] if below == value >= first else [n for n in (below, below + step) if n >= first]
