"""The formats that a model is served in, and the one that each matrix has."""

import math
from dataclasses import replace
from typing import NamedTuple, cast, get_args

from podwright.base.errors import InputError, one_of
from podwright.base.units import ELEMENT_BYTES, Precision
from podwright.hardware.accelerator import Accelerator
from podwright.model.operations import Contraction
from podwright.model.spec import Experts, ModelSpec, Part, Quantization, WeightFormat
from podwright.profile.serving import ServingStack
from podwright.serving.replica import CachePrecision, Precisions, WidePrecision

WEIGHT_BITS: dict[WeightFormat, int] = {"fp8": 8, "int8": 8, "fp4": 4, "int4": 4}
# What a format means when only its name is given: NVFP4 has an 8-bit scale for 16 weights, and
# GPTQ and AWQ a 16-bit scale and a 4-bit zero point for 128.
_USUAL: dict[WeightFormat, Quantization] = {
    "fp8": Quantization(weights="fp8", operands="fp8"),
    "int8": Quantization(weights="int8", operands="int8"),
    "fp4": Quantization(weights="fp4", operands="fp4", scale_bits=8 / 16, group=16),
    "int4": Quantization(weights="int4", scale_bits=20 / 128),
}
_OVERFLOW_IN_FP16 = ("gemma2", "gemma3", "gemma3_text", "glm4")  # vLLM's config/model.py
_MXFP4 = ("fp4", 8 / 32)  # the weights, and a scale's bits for each


class Storage(NamedTuple):
    share: float  # of the layers that have this matrix
    operands: Precision
    weight_bytes: float


def precisions_for(
    model: ModelSpec,
    chip: Accelerator,
    stack: ServingStack,
    weights: str | None = None,
    cache: str | None = None,
) -> Precisions:
    """Unless they are named, the weights are the checkpoint's and the cache is the engine's."""
    if weights is None and model.unread_quantization:
        raise InputError(
            f"The quantization of {model.name} cannot be priced: {model.unread_quantization}. "
            f"Give the nearest --precision: {', '.join(_USUAL)} or bf16."
        )
    offered = [name for name in get_args(WidePrecision) if chip.peak_flops_per_s(name)]
    wide = next((name for name in offered if takes(stack, model, name)), offered[0])
    narrow = model.quantization
    if weights is not None:
        name = one_of("precision", weights, (*get_args(WidePrecision), *_USUAL))
        if name in _USUAL:
            narrow = narrow if narrow and narrow.weights == name else _usual(model, name)
        elif name in offered:
            wide, narrow = name, None
        else:
            raise InputError(
                f"{chip.key} has no {name} arithmetic. Give --precision {' or '.join(offered)}."
            )
    if narrow and narrow.operands and not chip.peak_flops_per_s(narrow.operands):
        narrow = replace(narrow, operands=None)
    if cache is None:
        follows = narrow and stack.cache_follows_weights and chip.fp8_tflops
        cache = (narrow and narrow.cache) or ("fp8" if follows else wide)
    kept = cast(CachePrecision, one_of("cache precision", cache, get_args(CachePrecision)))
    return Precisions(wide=wide, narrow=narrow, cache=kept)


def takes(stack: ServingStack, model: ModelSpec, wide: str) -> bool:
    return not (wide == "fp16" and stack.name == "vllm" and model.family in _OVERFLOW_IN_FP16)


def is_mxfp4(narrow: Quantization | None) -> bool:
    return narrow is not None and (narrow.weights, narrow.scale_bits) == _MXFP4


def storages(op: Contraction, precisions: Precisions) -> list[Storage]:
    """One format, or two where a checkpoint leaves this matrix wide in some layers."""
    narrow, wide = precisions.narrow, precisions.wide
    part = _part(op)
    if narrow is None or part is None:
        return [Storage(1, wide, ELEMENT_BYTES[wide])]
    share = dict(narrow.wide).get(part, 0)
    stored_bytes = (WEIGHT_BITS[narrow.weights] + narrow.scale_bits) / 8
    both = (
        Storage(share, wide, ELEMENT_BYTES[wide]),
        Storage(1 - share, narrow.operands or wide, stored_bytes),
    )
    return [storage for storage in both if storage.share]


def padding(op: Contraction, precisions: Precisions) -> float:
    """How much larger a GPU's kernels hold a matrix than its checkpoint does.

    For MXFP4 experts they round the model's width up to 256 and a chip's share of an expert to 128
    (vLLM's fused_moe/oracle/mxfp4.py).
    """
    if not (is_mxfp4(precisions.narrow) and op.role == "expert"):
        return 1
    inner, outer = float(op.inner), float(op.matrices[0])
    width, share = (outer, inner) if "down" in op.projections else (inner, outer)
    return math.ceil(width / 256) * 256 / width * math.ceil(share / 128) * 128 / share


def _usual(model: ModelSpec, weights: WeightFormat) -> Quantization:
    """Attention is a small part of a mixture of experts, so most fp4 checkpoints leave it wide."""
    usual = _USUAL[weights]
    if weights == "fp4" and any(isinstance(mixer, Experts) for mixer in model.mixers):
        return replace(usual, wide=(*usual.wide, ("attention", 1.0)))
    return usual


def _part(op: Contraction) -> Part | None:
    if op.role in ("expert", "head"):
        return op.role
    if op.role in ("qkv", "expand"):
        return "attention"
    return op.dense_part if op.role == "dense" else None
