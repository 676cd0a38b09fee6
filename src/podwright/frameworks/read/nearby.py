"""What one file names: another file, or a model."""

import os
import re
from pathlib import Path

from podwright.base.errors import InputError, quoted
from podwright.base.paths import existing_path
from podwright.frameworks.read.values import NotKnownError
from podwright.model.load import hub_address, load_model
from podwright.model.read.toml_spec import preset_names, preset_sources
from podwright.model.spec import ModelSpec

# Parts of a checkpoint's name that leave its shape as it is.
_SAME_SHAPE = re.compile(r"^meta-|-(instruct|chat|base|it|pt|hf|v0\.1)\b|(?<=llama-3)\.[13]\b")
_QUANTIZED = re.compile(r"-((unsloth-)?bnb-4bit|awq|gptq(-int[48])?)$")
_IN_HUB_CACHE = re.compile(r".*models--[^/]+--([^/]+)/snapshots/.*")


def file_near(config: Path, name: str, *, beside: bool = True) -> Path | None:
    """A relative path starts where the job is launched: in a folder above `config`, or here.

    Someone who copied both files from their cluster has the other one `beside` it.
    """
    tail = name.rpartition("⟩")[2].lstrip("/") if "⟩" in name else name
    folders = (*config.absolute().parents, Path.cwd())
    places = (
        *(folder / tail for folder in folders),
        *([config.parent / Path(tail).name] if beside else []),
    )
    # os.path, unlike Path, answers for names that are too long.
    return next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113


def original_of(name: str) -> str:
    """The preset that a quantized checkpoint was made from, or else its own name."""
    is_copy = _QUANTIZED.search(name.lower()) and not existing_path(name)
    return (is_copy and preset_for(_QUANTIZED.sub("", name.lower()))) or name


def preset_for(name: str) -> str | None:
    """Meta-Llama-3.1-8B-Instruct has the shape of llama-3-8b, wherever it is kept."""
    last = _IN_HUB_CACHE.sub(r"\1", name).rstrip("/").rpartition("/")[2].lower()
    plain = _SAME_SHAPE.sub("", last.replace("___", "."))  # ModelScope's dot
    if plain in preset_names():
        return plain
    return next((preset for preset, source in preset_sources().items() if source == name), None)


def named_model(config: Path, name: str, revision: str = "") -> ModelSpec:
    """A folder on this machine, or else a preset of that name, or else the hub's config."""
    folder = existing_path(name) or existing_path(config.parent / name)
    try:
        if revision not in ("", "main") and not folder and hub_address(name):
            return load_model(f"{name}@{revision}")
        if source := folder or preset_for(name) or (hub_address(name) and name):
            return load_model(source)
    except InputError as error:
        raise NotKnownError(f"its model cannot be loaded ({str(error).rstrip('.')})") from None
    raise NotKnownError(f"its model {quoted(name)} is no folder on this machine")
