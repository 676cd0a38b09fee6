"""A checkpoint's `quantization_config`, in each tool's keys, as a `Quantization`."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from podwright.base.errors import InputError, quoted
from podwright.model.matrices import has_known_names, matrices, picker
from podwright.model.spec import ModelSpec, Part, Quantization, WeightFormat

T = TypeVar("T")
Table = Mapping[str, Any]

_KEYS = ("quantization_config", "compression_config", "quantization")
_WIDE_LISTS = (
    *("modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules", "exclude"),
    "llm_int8_skip_modules",
)
_ENDS = ("lm_head", "embed", "wte", "wpe")
_OPERANDS: dict[str, Literal["fp8", "int8", "fp4"]] = {"fp8": "fp8", "int8": "int8", "fp4": "fp4"}
_CACHES: dict[str, Literal["fp8", "int8"]] = {"fp8": "fp8", "int8": "int8"}
_FORMATS: dict[str, WeightFormat] = {"fp8": "fp8", "int8": "int8", "fp4": "fp4", "int4": "int4"}
# The weights, the operands, a scale's bits, and the weights that share one unless the file says.
_MODELOPT: dict[str, tuple[str, str | None, int, float]] = {
    "FP8": ("fp8", "fp8", 0, 1),
    "FP8_PER_CHANNEL_PER_TOKEN": ("fp8", "fp8", 0, 1),
    "FP8_PB_WO": ("fp8", "fp8", 0, 1),  # engines narrow the activations as they run
    "MXFP8": ("fp8", "fp8", 8, 32),
    "NVFP4": ("fp4", "fp4", 8, 16),
    "W4A16_NVFP4": ("fp4", None, 8, 16),
    "W4A16_AWQ": ("int4", None, 16, 128),
    "W4A8_AWQ": ("int4", "fp8", 16, 128),
}


@dataclass(frozen=True)
class _Scheme:
    """Scales of a whole row or tensor are too few to count."""

    weights: str
    operands: str | None = None
    scale_bits: float = 0
    cache: str | None = None
    only: tuple[str, ...] | None = None  # the modules that are narrow; None for all of the blocks'
    skipped: tuple[str, ...] = ()
    narrow_head: bool = False
    group: int = 0  # 0 or -1: a whole row


def stated_quantization(config: Table) -> Any:
    """What a config.json says of it, if anything."""
    tables = (config, config.get("text_config"))
    found = (table.get(key) for table in tables if isinstance(table, Mapping) for key in _KEYS)
    return next(filter(None, found), None)


def quantized(model: ModelSpec, stated: Any) -> ModelSpec:
    """A form that cannot be priced is no error here, since only serving needs it."""
    try:
        found = _quantization(model, stated)
    except InputError as error:
        return unpriced(model, str(error))
    users = "serving and LoRA count" if found.weights.startswith("int") else "serving counts"
    note = f"The checkpoint's weights are {found.weights}. Only {users} them so."
    return replace(model, quantization=found, notes=(*model.notes, note))


def unpriced(model: ModelSpec, why: str) -> ModelSpec:
    note = f"The checkpoint's quantization is not read ({why}): serving needs --precision."
    return replace(model, unread_quantization=why, notes=(*model.notes, note))


def _quantization(model: ModelSpec, stated: Any) -> Quantization:
    if not isinstance(stated, Mapping):
        raise InputError(f"it is {quoted(stated)}, not a table")
    table = _get(stated, "quantization", dict, {}) or stated  # as hf_quant_config.json nests it
    method = _method(table)
    if method not in _READERS:
        raise InputError(f"its method is {quoted(method)}" if method else "it names no method")
    scheme = _READERS[method](table)
    for what, name, known in (
        ("weights are", scheme.weights, _FORMATS),
        ("activations are", scheme.operands, _OPERANDS),
        ("cache is", scheme.cache, _CACHES),
    ):
        if name is not None and name not in known:
            raise InputError(f"its {what} {quoted(name)}")
    skipped = (*scheme.skipped, *(name for key in _WIDE_LISTS for name in _names(table, key)))
    return Quantization(
        weights=_FORMATS[scheme.weights],
        operands=_OPERANDS.get(scheme.operands or ""),
        scale_bits=scheme.scale_bits,
        wide=_wide(model, replace(scheme, skipped=skipped)),
        cache=_CACHES.get(scheme.cache or ""),
        group=scheme.group if scheme.group > 1 else None,
    )


def _method(table: Table) -> str:
    if "quant_algo" in table:
        return "modelopt"
    if table.get("load_in_4bit") or table.get("load_in_8bit"):
        return "bitsandbytes"
    return _get(table, "quant_method", str, "").lower().replace("_", "-")


def _wide(model: ModelSpec, scheme: _Scheme) -> tuple[tuple[Part, float], ...]:
    """Of each part, the share of its weights that stays wide."""
    inner = [name for name in scheme.skipped if not any(end in name for end in _ENDS)]
    if not has_known_names(model) and (inner or scheme.only is not None):
        raise InputError(f"it picks modules, whose names in {model.family} are not known here")
    skips, takes = picker(scheme.skipped), picker(("*",) if scheme.only is None else scheme.only)
    total, wide = Counter[Part](), Counter[Part]()
    for part, names, weights in matrices(model):
        total[part] += weights
        wide[part] += weights * (any(map(skips, names)) or not any(map(takes, names)))
    if total and wide == total:
        raise InputError("it leaves every matrix of the language model wide")
    shares = [(part, wide[part] / total[part]) for part in total if wide[part]]
    if not scheme.narrow_head or skips("lm_head") or model.decoder.head.tied:
        shares.append(("head", 1.0))
    return tuple(shares)


def _gptq(table: Table) -> _Scheme:
    """Each group has a 16-bit scale and a zero point, also where it is symmetric."""
    bits, rules = _get(table, "bits", int, 0), _get(table, "dynamic", dict, {})
    if any(not rule.startswith("-:") for rule in rules):
        raise InputError("its layers differ in format")
    groups = _get(table, "modules_in_block_to_quantize", list, [])
    only = tuple(name for group in groups for name in _names({"modules": group}, "modules"))
    return _Scheme(
        f"int{bits}",
        scale_bits=_per_weight(16 + bits, _get(table, "group_size", int, 128)),
        only=only or None,
        skipped=tuple("re:" + rule.removeprefix("-:") for rule in rules),
        narrow_head=table.get("lm_head") is True,
        group=_get(table, "group_size", int, 128),
    )


def _awq(table: Table) -> _Scheme:
    bits, group = _get(table, "bits", int, 4), _get(table, "group_size", int, 128)
    zero_bits = bits * _get(table, "zero_point", bool, True)
    return _Scheme(f"int{bits}", scale_bits=_per_weight(16 + zero_bits, group), group=group)


def _bitsandbytes(table: Table) -> _Scheme:
    """In 4 bits, 64 weights share a 32-bit scale, or an 8-bit one with a 32-bit one for 256."""
    if not table.get("load_in_4bit"):
        return _Scheme("int8", "int8")
    twice = table.get("bnb_4bit_use_double_quant")
    return _Scheme("int4", scale_bits=(8 + 32 / 256 if twice else 32) / 64)


def _fp8(table: Table) -> _Scheme:
    if _get(table, "expert_dtype", str, "fp8") != "fp8":
        raise InputError("its layers differ in format")
    cache = _get(table, "kv_cache_scheme", str, "") and "fp8"
    sides = _sides(table, "weight_block_size")
    return _Scheme("fp8", "fp8", _per_weight(32, math.prod(sides)), cache or None, group=sides[-1])


def _mxfp4(table: Table) -> _Scheme:
    """gpt-oss's form: only the experts, with an 8-bit scale for 32 weights."""
    return _Scheme("fp4", operands="fp4", scale_bits=8 / 32, only=("experts",))


def _compressed_tensors(table: Table) -> _Scheme:
    if _get(_get(table, "sparsity_config", dict, {}), "format", str, "dense") != "dense":
        raise InputError("its weights are sparse")
    schemes, targets, groups = set(), list[str](), _get(table, "config_groups", dict, {})
    for group in (_get(groups, name, dict, {}) for name in groups):
        if weights := _get(group, "weights", dict, {}):
            name, bits = _typed(weights) or "", _get(weights, "num_bits", int, 8)
            row = _get(weights, "group_size", int, 0)
            sides = [row] if row else _sides(weights, "block_structure")
            size = math.prod(sides)
            # Small groups of floats have 8-bit scales (NVFP4 and MX).
            scale = 8 if name.startswith("fp") and size <= 32 else 16
            zero = 0 if _get(weights, "symmetric", bool, True) else bits
            operands = _typed(_get(group, "input_activations", dict, {}))
            schemes.add(_Scheme(name, operands, _per_weight(scale + zero, size), group=sides[-1]))
            targets += _names(group, "targets")
    if len(schemes) != 1:
        raise InputError("its layers differ in format" if schemes else "it narrows no weights")
    return replace(
        schemes.pop(),
        cache=_typed(_get(table, "kv_cache_scheme", dict, {})),
        only=None if "Linear" in targets else tuple(targets),
        narrow_head=any("lm_head" in target for target in targets),
    )


def _modelopt(table: Table) -> _Scheme:
    algorithm = _get(table, "quant_algo", str, "").upper()
    if algorithm not in _MODELOPT:
        raise InputError(f"its quant_algo is {quoted(algorithm)}")
    weights, operands, scale, group = _MODELOPT[algorithm]
    cache = table.get("kv_cache_quant_algo") or table.get("kv_cache_scheme")
    group = _get(table, "group_size", int, 0) or group
    return _Scheme(
        weights,
        operands,
        _per_weight(scale, group),
        _typed(cache) if isinstance(cache, dict) else str(cache).lower() if cache else None,
        group=int(group),
    )


def _quark(table: Table) -> _Scheme:
    def dtype(layer: Table, key: str) -> str | None:
        name = _get(_get(layer, key, dict, {}), "dtype", str, "")
        return name.partition("_")[0].removeprefix("u") or None

    usual, layers = (_get(table, f"{k}_quant_config", dict, {}) for k in ("global", "layer"))
    own = [_get(layers, name, dict, {}) for name in layers]
    weights, spec = dtype(usual, "weight") or "", _get(usual, "weight", dict, {})
    if any(dtype(layer, "weight") != weights for layer in own):
        raise InputError("its layers differ in format")
    scale = 8 if spec.get("scale_format") == "e8m0" else 20 if weights == "int4" else 16
    cached = _get(table, "export", dict, {}).get("kv_cache_group")
    return _Scheme(
        weights,
        dtype(usual, "input_tensors"),
        _per_weight(scale, _get(spec, "group_size", int, 0)),
        "fp8" if cached else None,
    )


_READERS: dict[str, Callable[[Table], _Scheme]] = {
    "gptq": _gptq,
    "awq": _awq,
    "bitsandbytes": _bitsandbytes,
    "fp8": _fp8,
    "fbgemm-fp8": _fp8,
    "mxfp4": _mxfp4,
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "quark": _quark,
}


def _typed(arguments: Table) -> str | None:
    """compressed-tensors' {"type": "float", "num_bits": 8} is fp8."""
    kind = "fp" if arguments.get("type") == "float" else "int"
    bits = _get(arguments, "num_bits", int, 8)
    return f"{kind}{bits}" if arguments and bits < 16 else None


def _per_weight(bits: float, group: float) -> float:
    """A group of 0 or -1 is a whole row."""
    return min(bits / group, 32) if group > 0 else 0


def _sides(table: Table, key: str) -> list[int]:
    return [_get({key: side}, key, int, 0) for side in (_get(table, key, list, []) or [0])[:2]]


def _names(table: Table, key: str) -> list[str]:
    return [_get({key: name}, key, str, "") for name in _get(table, key, list, [])]


def _get(table: Table, key: str, kind: type[T], otherwise: T) -> T:
    value = table.get(key)
    if value is None:
        return otherwise
    if type(value) is not kind or (isinstance(value, int) and not -1 <= value <= 2**26):
        raise InputError(f"its {key} is {quoted(value)}")
    return value
