"""The MODEL argument: a preset, a config.json or its folder, GGUF, a hub id, or a TOML spec."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from podwright.base.errors import InputError, quoted, unknown
from podwright.base.files import Source, packaged_toml, read_json, read_toml
from podwright.base.paths import existing_path
from podwright.model.counts import parameters
from podwright.model.read.checkpoint import MODELOPT_CONFIG, read_checkpoint
from podwright.model.read.configs import is_known
from podwright.model.read.denoisers import is_diffusers_config
from podwright.model.read.gguf import read_gguf
from podwright.model.read.hub import Address, Snapshot, address_in, gguf_file, open_snapshot, opened
from podwright.model.read.pipelines import (
    INDEX,
    pipeline_sources,
    read_denoiser,
    read_pipeline,
    read_pipeline_preset,
)
from podwright.model.read.spec_file import read_whole_spec
from podwright.model.read.toml_spec import preset_names, preset_sources, read_preset, read_spec
from podwright.model.read.weight_files import headers_in
from podwright.model.spec import ModelSpec
from podwright.model.summary import ModelSummary

ModelSource = Source | ModelSummary

CONFIG = "config.json"
# Counts are summed as floats, which are exact up to 9e15.
MAX_PARAMETERS = 10**15

_FILE_SUFFIXES = (".json", ".toml", ".yaml", ".yml", ".txt", ".safetensors", ".bin", ".gguf")


def load_model(argument: ModelSource | ModelSpec) -> ModelSpec:
    """Text is tried as a preset, then a path, then a hub id. A path object is only a path."""
    if isinstance(argument, ModelSummary | ModelSpec):
        return argument if isinstance(argument, ModelSpec) else argument.spec
    if not isinstance(argument, str | os.PathLike):
        raise InputError(
            f"A {type(argument).__name__} is no model. Give a name, a path, or what "
            "`describe_model` returned."
        )
    text, path = os.fspath(argument), existing_path(argument)
    if is_preset(argument):
        model = _preset(text.lower())
        clash = (f"This is the preset. For the local {text}, write ./{text}.",) if path else ()
        return replace(model, notes=model.notes + clash)
    if path:
        return _within_limits(_read_path(path), text)
    if address := hub_address(argument):
        if address.is_gguf:
            file = gguf_file(address)
            return _within_limits(
                read_gguf(file, PurePosixPath(file).stem, partial(opened, address)), text
            )
        return _from_hub(address)
    names_file = text.lower().endswith(_FILE_SUFFIXES)
    if not isinstance(argument, str) or names_file or "/" in text or os.sep in text:
        raise InputError(f"There is no file or folder {quoted(text)}. Check the path.")
    if text.lower() in packaged_toml("podwright.recommender", "presets.toml"):
        raise InputError(
            f"{text} is a recommender, which has a command of its own: "
            f"`podwright recommender {text} --on 8xh100 --batch 64k`"
        )
    cure = (
        "Give a config.json, a GGUF file, a hub id (org/name), a TOML spec or one of these presets"
    )
    presets = f"{', '.join(preset_names())}; or a diffusion model's, like flux.1-dev"
    raise unknown("model", text, all_presets(), f"{cure}: {presets}.")


def all_presets() -> list[str]:
    return [*preset_names(), *pipeline_sources()]


def _preset(name: str) -> ModelSpec:
    return read_preset(name) if name in preset_names() else read_pipeline_preset(name)


def is_preset(argument: Source) -> bool:
    return isinstance(argument, str) and argument.lower() in all_presets()


def hub_address(argument: Source) -> Address | None:
    """Unless it could be a mistyped path."""
    address = address_in(argument) if isinstance(argument, str) else None
    if address is None or address.repository.lower().endswith(_FILE_SUFFIXES):
        return None
    return None if Path(os.fspath(argument).partition("/")[0]).is_dir() else address


def _from_hub(address: Address) -> ModelSpec:
    """Where the hub does not answer, the preset that describes it stands in."""
    try:
        snapshot = open_snapshot(address, CONFIG, INDEX)
    except InputError:
        sources = preset_sources() | pipeline_sources()
        presets = (name for name, source in sources.items() if source == str(address))
        if (name := next(presets, None)) is None:
            raise
        model, note = (
            _preset(name),
            f"The hub did not give {address}, so this is the preset that describes it.",
        )
        return replace(model, notes=(note, *model.notes))
    return read_snapshot(snapshot)


def read_snapshot(snapshot: Snapshot, *, with_tensors: bool = True) -> ModelSpec:
    name, folder = snapshot.name, snapshot.folder
    if (folder / INDEX).exists():
        return read_pipeline(folder, name, snapshot.repository, snapshot.fetch)
    if is_diffusers_config(config := read_json(folder / CONFIG)):
        return _within_limits(read_denoiser(config, name, name), name)
    headers = snapshot.headers if with_tensors else lambda: None
    modelopt = partial(_modelopt, snapshot.folder, snapshot.fetch)
    return _within_limits(
        read_checkpoint(config, name, name, headers, modelopt, is_at_hand=False), name
    )


def _read_path(path: Path) -> ModelSpec:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".toml":
        content = read_toml(path)
        return (
            read_whole_spec(content, str(path))
            if "format" in content
            else read_spec(content, path.stem, str(path))
        )
    if suffix == ".gguf":
        return read_gguf(str(path), path.stem, _opened)
    if path.name == INDEX or (path.is_dir() and (path / INDEX).is_file()):
        root = (path if path.is_dir() else path.parent).resolve()
        return read_pipeline(root, root.name, str(root), lambda file: (root / file).is_file())
    is_checkpoint = path.is_dir() or suffix == ".safetensors"
    if is_checkpoint:
        path = (path if path.is_dir() else path.parent) / CONFIG
    folder, config, is_own = path.parent, read_json(path), path.name == CONFIG
    name = (is_own and folder.resolve().name) or path.stem
    if is_diffusers_config(config):
        is_part = name in ("transformer", "transformer_2")
        return read_denoiser(config, (is_part and folder.resolve().parent.name) or name, str(path))
    # A config.json of a known family stands alone, whatever state its weights are in.
    has_tensors = is_checkpoint or (is_own and not is_known(config))
    return read_checkpoint(
        config,
        name,
        str(path),
        lambda: headers_in(folder) if has_tensors else None,
        partial(_modelopt, folder, lambda file: is_own and (folder / file).is_file()),
        is_at_hand=True,
    )


@contextmanager
def _opened(location: str) -> Iterator[IO[bytes]]:
    try:
        if Path(location).is_fifo():
            raise InputError(f"{location} is a pipe. Give the file itself.")
        with Path(location).open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error.strerror}. Check the path.") from None


def _modelopt(folder: Path, has: Callable[[str], bool]) -> Any:
    return read_json(folder / MODELOPT_CONFIG) if has(MODELOPT_CONFIG) else None


def _within_limits(model: ModelSpec, origin: str) -> ModelSpec:
    if (count := parameters(model)) > MAX_PARAMETERS:
        raise InputError(
            f"{origin} describes {count:.1e} parameters, and the limit is {MAX_PARAMETERS:.0e}. "
            "Check its sizes."
        )
    return model
