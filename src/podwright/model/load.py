"""The MODEL argument: a preset, a config.json or its folder, a hub id, or a TOML spec."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from podwright.base.errors import InputError, quoted, unknown
from podwright.base.files import Source, read_json, read_toml
from podwright.base.paths import existing_path
from podwright.model.configs import read_config
from podwright.model.counts import parameters
from podwright.model.hub import Snapshot, open_snapshot
from podwright.model.quantization import quantized, unpriced
from podwright.model.spec import ModelSpec
from podwright.model.toml_spec import preset_names, read_preset, read_spec

CONFIG = "config.json"
MODELOPT_CONFIG = "hf_quant_config.json"
# Counts are summed as floats, which are exact up to 9e15.
MAX_PARAMETERS = 10**15

_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_FILE_SUFFIXES = (".json", ".toml", ".yaml", ".yml", ".txt", ".safetensors", ".bin", ".gguf")


def load_model(argument: Source) -> ModelSpec:
    """Text is tried as a preset, then a path, then a hub id. A path object is only a path."""
    text, path = os.fspath(argument), existing_path(argument)
    if is_preset(argument):
        model = read_preset(text.lower())
        clash = (f"This is the preset. For the local {text}, write ./{text}.",) if path else ()
        return replace(model, notes=model.notes + clash)
    if path:
        return _within_limits(_read_path(path), text)
    if is_hub_id(argument):
        return read_snapshot(open_snapshot(text, CONFIG))
    names_file = text.lower().endswith(_FILE_SUFFIXES)
    if not isinstance(argument, str) or names_file or "/" in text or os.sep in text:
        raise InputError(f"There is no file or folder {quoted(text)}. Check the path.")
    cure = "Give a config.json, a hub id (org/name), a TOML spec or one of these presets"
    raise unknown("model", text, preset_names(), f"{cure}: {', '.join(preset_names())}.")


def is_preset(argument: Source) -> bool:
    return isinstance(argument, str) and argument.lower() in preset_names()


def is_hub_id(argument: Source) -> bool:
    """`org/name`, unless it could be a mistyped path."""
    return (
        isinstance(argument, str)
        and bool(_HUB_ID.fullmatch(argument))
        and not argument.lower().endswith(_FILE_SUFFIXES)
        and not Path(argument).parent.is_dir()
    )


def read_snapshot(snapshot: Snapshot) -> ModelSpec:
    name = snapshot.repository
    model = _within_limits(read_config(read_json(snapshot.folder / CONFIG), name, name), name)
    return _with_modelopt(model, snapshot.folder, snapshot.fetch)


def _read_path(path: Path) -> ModelSpec:
    if path.is_dir():
        path /= CONFIG
    if path.suffix.lower() == ".toml":
        return read_spec(read_toml(path), path.stem, str(path))
    name = path.parent.resolve().name if path.name == CONFIG else path.stem
    model = read_config(read_json(path), name or path.stem, str(path))
    if path.name != CONFIG:
        return model
    return _with_modelopt(model, path.parent, lambda file: (path.parent / file).is_file())


def _with_modelopt(model: ModelSpec, folder: Path, has: Callable[[str], bool]) -> ModelSpec:
    """NVIDIA's older checkpoints say only in a file of their own that they are quantized."""
    if model.quantization or model.unread_quantization:
        return model
    try:
        stated = read_json(folder / MODELOPT_CONFIG) if has(MODELOPT_CONFIG) else None
    except InputError:
        return unpriced(model, f"{MODELOPT_CONFIG} cannot be read")
    return quantized(model, stated) if stated else model


def _within_limits(model: ModelSpec, origin: str) -> ModelSpec:
    if (count := parameters(model)) > MAX_PARAMETERS:
        raise InputError(
            f"{origin} describes {count:.1e} parameters, and the limit is {MAX_PARAMETERS:.0e}. "
            "Check its sizes."
        )
    return model
