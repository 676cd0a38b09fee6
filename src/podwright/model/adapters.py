"""LoRA: which matrices get an adapter, and what is then trained."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from annotated_types import Ge, Le, Len

from podwright.base.columns import Column
from podwright.base.errors import InputError, one_of
from podwright.base.records import Record
from podwright.model.operations import Contraction, Operation, Projection
from podwright.model.spec import ModelSpec

MAX_RANK = 4096
# `all` is PEFT's all-linear: every matrix of the blocks but the routers.
Target = Literal["all", "q", "k", "v", "o", "gate", "up", "down"]
BasePrecision = Literal["fp32", "bf16", "fp16", "fp8", "int8", "nf4", "fp4", "int4"]
# With their scales. bitsandbytes gives 64 weights an 8-bit one, and 256 of those a 32-bit one.
# GPTQ gives 128 weights a 16-bit scale and a 4-bit zero point.
_BITSANDBYTES_BITS = 4 + (8 + 32 / 256) / 64
QUANTIZED_BITS: dict[BasePrecision, float] = {
    "fp8": 8,
    "int8": 8,
    "nf4": _BITSANDBYTES_BITS,
    "fp4": _BITSANDBYTES_BITS,
    "int4": 4 + 20 / 128,
}

# Where a checkpoint holds several projections as one module, they share one adapter.
_QKV: tuple[Projection, ...] = ("q", "k", "v")
_GATED: tuple[Projection, ...] = ("gate", "up")
_JOINED: dict[str, tuple[tuple[Projection, ...], ...]] = {
    **dict.fromkeys(("gpt2", "gpt_bigcode", "gpt_neox", "bloom", "falcon", "mpt", "qwen"), (_QKV,)),
    **dict.fromkeys(("phi3", "chatglm"), (_QKV, _GATED)),
}
_ALIASES = {
    "all-linear": "all",
    "query": "q",
    "key": "k",
    "value": "v",
    "output": "o",
    "out": "o",
}


@dataclass(frozen=True, kw_only=True)
class Lora(Record):
    rank: Annotated[int, Ge(1), Le(MAX_RANK)]
    targets: Annotated[tuple[Target, ...], Len(1)] = ("all",)
    base_precision: BasePrecision | None = None  # of the frozen weights; None: the run's own

    @property
    def is_quantized(self) -> bool:
        return self.base_precision in QUANTIZED_BITS

    def adapts(self, projection: Projection | None) -> bool:
        return "all" in self.targets or projection in self.targets


def parse_targets(text: str) -> tuple[Target, ...]:
    """Names joined by + or commas, in the order of a block. `q_proj` is `q`."""
    words = [word for word in re.split(r"[+,;\s]+", str(text).lower()) if word]
    if not words:
        raise InputError("--lora-targets is empty. Give all, or names like q+v.")
    known: tuple[Target, ...] = get_args(Target)
    plain = (word.removesuffix("_proj").replace("_", "-") for word in words)
    named = {one_of("LoRA target", _ALIASES.get(word, word), known) for word in plain}
    return ("all",) if "all" in named else tuple(name for name in known if name in named)


def joined_projections(model: ModelSpec) -> tuple[tuple[Projection, ...], ...]:
    return _JOINED.get(model.family, ())


def adapter_columns(op: Operation, lora: Lora | None, model: ModelSpec) -> list[Column]:
    """The width of the output of each adapter on an operation of a block."""
    if lora is None or not isinstance(op, Contraction) or op.role in ("router", "head"):
        return []
    names = op.projections or (None,) * len(op.matrices)
    joined = (*joined_projections(model), *(_GATED,) * (op.role == "expert"))
    modules: dict[object, Column] = {}
    for index, (name, columns) in enumerate(zip(names, op.matrices, strict=True)):
        together = next((group for group in joined if name in group), (name,))
        if any(map(lora.adapts, together)):
            key = together if name else index
            modules[key] = modules.get(key, 0) + columns
    return list(modules.values())


def adapter_weights(op: Operation, lora: Lora | None, model: ModelSpec) -> Column:
    """A is [inner, rank] and B is [rank, columns]."""
    if lora is None or not isinstance(op, Contraction):
        return 0
    sides = sum(op.inner + columns for columns in adapter_columns(op, lora, model))
    return op.groups * lora.rank * sides
