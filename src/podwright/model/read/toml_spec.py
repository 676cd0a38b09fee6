"""The TOML spec: a model in a few flat keys. The presets are written in it too."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, cast, get_args

from podwright.base.errors import InputError, quoted, suggestion, unknown
from podwright.base.files import packaged_toml
from podwright.model.read.assemble import DEFAULTS, decoder, prediction_layers
from podwright.model.read.configs import other_model_types, read_config, scalars_of
from podwright.model.read.families import family_table
from podwright.model.read.hybrids import patterned
from podwright.model.read.settings import Settings
from podwright.model.read.vision_language import with_vision
from podwright.model.spec import ModelSpec, Part, Quantization, WeightFormat

_PLAIN_KEYS = (
    *("layers", "width", "vocabulary", "context_length", "tied", "head_bias", "parallel"),
    *("heads", "kv_heads", "head_dim", "qkv_bias", "out_bias", "qk_norm", "sinks"),
    *("window", "full_every", "mlp_width", "gated", "activation", "mlp_bias"),
    *("norm", "norm_place", "epsilon"),
    *("positions", "rotary_theta", "rotary_share", "rotary_scaling", "window_theta"),
    *("attention_dropout", "residual_dropout", "embedding_dropout", "multi_token_layers"),
)
_LATENT_KEYS = ("query_rank", "kv_rank", "plain_dim", "rotary_dim", "value_dim")
_SCAN_KEYS = ("state", "heads", "head_dim", "groups", "chunk", "window", "expand", "step_rank")
_QUANTIZATION_KEYS = ("weights", "operands", "scale_bits", "wide", "cache", "group")
_KEY_OF_SETTING = {
    **{key: key for key in _PLAIN_KEYS},
    **{key: f"latent.{key}" for key in _LATENT_KEYS},
    **{key: f"experts.{key}" for key in ("top_k", "shared_width", "dense_layers")},
    **{key: f"experts.{key}" for key in ("renormalizes", "balance_coefficient")},
    **{f"expert_{key}": f"experts.{key}" for key in ("count", "width", "every", "bias")},
    "pattern": "pattern",
    **{f"scan_{key}": f"scan.{key}" for key in _SCAN_KEYS},
    **{f"narrow_{key}": f"quantization.{key}" for key in _QUANTIZATION_KEYS},
}
_TABLES = ("experts", "latent", "scan", "quantization")
_LABELS = ("name", "base", "source")
_CONFIG_KEYS = ("config", "position_tables")


def preset_names() -> list[str]:
    return list(_presets())


def preset_sources() -> dict[str, str]:
    """Where each preset was read from: a hub id, or a paper."""
    return {name: table.get("source", "") for name, table in _presets().items()}


def read_preset(name: str) -> ModelSpec:
    table = _presets()[name]
    whole = _inherit(table)
    if "config" in whole:
        return _configured(whole, name, name)
    model = _model(_settings(table, name), name)
    family, notes = whole["family"], tuple(table.get("notes", ()))
    scalars = scalars_of(family, table.get("scalars", {}))
    model = replace(model, family=family, scalars=scalars, notes=notes)
    return with_vision(model, table["wrapper"], name) if "wrapper" in table else model


def read_spec(table: Mapping[str, Any], name: str, origin: str) -> ModelSpec:
    """`name` stands unless the spec gives one, and `origin` names the file in messages."""
    own = {key: value for key, value in table.items() if key not in _CONFIG_KEYS}
    keys = _checked_keys(own, origin)
    if not isinstance(table.get("config", {}), dict):
        raise InputError(
            f"{origin}: config is {quoted(table['config'])}. Give keys under [config]."
        )
    whole = _inherit(table)
    if "config" in whole:
        return _configured(whole, table.get("name", name), origin)
    keys += table.keys() - own.keys()
    s = _settings(table, origin)
    model = _model(s, table.get("name", name))
    if unused := [key for key in keys if key not in s.consulted]:
        raise s.error(
            f"{', '.join(unused)} would have no effect on this model. Remove "
            f"{'it' if len(unused) == 1 else 'them'}, or add the key that is needed."
        )
    return model


@cache
def _presets() -> dict[str, Any]:
    return packaged_toml("podwright.model", "presets.toml")


def _checked_keys(table: Mapping[str, Any], origin: str) -> list[str]:
    """The keys that describe the model, dotted where they sit in a table."""
    keys = []
    for key, value in table.items():
        if key in _LABELS:
            if not (isinstance(value, str) and value.isprintable() and 0 < len(value) <= 200):
                raise InputError(
                    f"{origin}: {key} is {quoted(value)}. Give one short line of text."
                )
        elif key in _TABLES:
            if not (isinstance(value, dict) and value):
                raise InputError(f"{origin}: {key} is {quoted(value)}. Give keys under [{key}].")
            keys += [f"{key}.{inner}" for inner in value]
        else:
            keys.append(key)
    known = list(_KEY_OF_SETTING.values())
    for key in keys:
        if key not in known:
            table_name, _, inner = key.rpartition(".")
            if table_name and inner in (*_PLAIN_KEYS, *_LABELS):
                cure = f" Move it above [{table_name}]."
            else:
                cure = suggestion(key, [*known, *_TABLES, *_LABELS, *_CONFIG_KEYS])
            cure = cure or " Remove it; the manual's reference of models lists the keys."
            raise InputError(f"{origin}: unknown key {quoted(key)}.{cure}")
    if "base" in table and table["base"].lower() not in _presets():
        raise unknown(f"base in {origin}:", table["base"], _presets())
    return keys


def _inherit(table: Mapping[str, Any]) -> dict[str, Any]:
    base = _inherit(_presets()[table["base"].lower()]) if "base" in table else {}
    shared = [key for key in (*_TABLES, "config") if key in base and key in table]
    return {**base, **table, **{key: base[key] | table[key] for key in shared}}


def _configured(table: Mapping[str, Any], name: str, origin: str) -> ModelSpec:
    """A model that is no decoder, under the keys of its family's config.json."""
    s = Settings(
        content=table,
        keys={"model_type": ["config.model_type"], "position_tables": ["position_tables"]},
        defaults={"position_tables": True},
        origin=origin,
    )
    if flat := [key for key in table if key not in (*_LABELS, *_CONFIG_KEYS)]:
        raise s.error(
            f"{flat[0]} describes a decoder, and [config] another kind of model. Give every size "
            "under [config], by its name in a config.json."
        )
    family = family_table(s.choice("model_type", other_model_types()))
    known = ["model_type", "architectures", *family["only"]]
    known += [key for spellings in family["keys"].values() for key in spellings]
    for key in table["config"].keys() - known:
        cure = suggestion(key, known) or " Remove it."
        raise s.error(f"config.{key} is no key that shapes this family.{cure}")
    model = read_config(table["config"], name, origin)
    if s.flag("position_tables"):
        return model
    if not any(tower.embedding.sinusoidal for tower in model.towers):
        raise s.error("position_tables is false, but the positions are not sinusoidal. Remove it.")
    towers = (
        replace(tower, embedding=replace(tower.embedding, learned_positions=0))
        if tower.embedding.sinusoidal
        else tower
        for tower in model.towers
    )
    return replace(model, towers=tuple(towers))


def _settings(table: Mapping[str, Any], origin: str) -> Settings:
    s = Settings(
        content=_inherit(table),
        keys={setting: (key,) for setting, key in _KEY_OF_SETTING.items()},
        defaults=DEFAULTS,
        origin=origin,
    )
    # Each of these turns its table on, so say that it is missing before anything else is.
    for name, setting in (("experts", "expert_count"), ("latent", "kv_rank")):
        if name in s.content:
            s.size(setting)
    return s.fixing(positions="rotary", window=None) if "latent" in s.content else s


def _model(s: Settings, name: str) -> ModelSpec:
    tower = patterned(s) if s.stated("pattern") else decoder(s)
    return ModelSpec(
        declared_kind="decoder",
        name=name,
        family="custom",
        towers=(tower,),
        prediction_layers=prediction_layers(s, tower),
        context_length=s.optional_size("context_length"),
        quantization=_quantization(s) if "quantization" in s.content else None,
    )


def _quantization(s: Settings) -> Quantization | None:
    """Weights in bf16 undo a base's."""
    formats: tuple[Any, ...] = (*get_args(WeightFormat), "bf16")
    weights = s.choice("narrow_weights", formats)
    if weights == "bf16":
        return None
    wide, parts = s.table("narrow_wide"), get_args(Part)
    for name in wide.content.keys() - parts:
        raise unknown(f"part in {s.origin}'s quantization.wide:", name, parts)
    shares = {"head": 1.0} | {part: wide.share(part) for part in wide.content}
    return Quantization(
        weights=cast(WeightFormat, weights),
        operands=s.choice("narrow_operands", (None, "fp8", "int8", "fp4")),
        scale_bits=s.share("narrow_scale_bits", most=32),
        wide=tuple((part, shares[part]) for part in parts if shares.get(part)),
        cache=s.choice("narrow_cache", (None, "fp8", "int8")),
        group=s.optional_size("narrow_group"),
    )
