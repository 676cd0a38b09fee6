"""A model that has weights, and its tokenizer. Opening them does not import torch."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from podwright.base.errors import InputError
from podwright.base.paths import existing_path
from podwright.base.plans import read_plan
from podwright.engine.adapter_config import ADAPTER_CONFIG, BASE_KEY, SavedAdapter, read_adapter
from podwright.engine.options import EnginePrecision
from podwright.model.load import is_preset
from podwright.model.read.weight_files import WEIGHTS, refuse_unread_weights, weight_files
from podwright.model.spec import ModelSpec

if TYPE_CHECKING:
    from podwright.engine.origin import Origin
    from podwright.engine.run.folder import RunManifest
    from podwright.engine.text.tokenizer import Tokenizer


def open_pretrained(model: str | os.PathLike[str]) -> "tuple[Origin, Path]":
    """A run, a folder with weights or a hub id, and the folder of those weights."""
    from podwright.engine.origin import open_model, refuse_adapter

    path = None if is_preset(model) else existing_path(model)
    if path and path.is_dir() and not weight_files(path):
        refuse_adapter(path)
        refuse_unread_weights(path)
        raise InputError(
            f"{path} has no weights ({WEIGHTS}). If it is a run, let `podwright train` finish it."
        )
    origin = open_model(model)
    if origin.weights is None:
        raise InputError(
            f"{origin.model.name} describes a model and has no weights. Give a folder that "
            "`podwright train` wrote (as ./NAME if a preset has its name) or a hub id (org/name)."
        )
    return origin, origin.weights


def open_adapted(model: str | os.PathLike[str]) -> "tuple[Origin, Path, SavedAdapter | None]":
    """As `open_pretrained`, but an adapter's folder gives its base, and the adapter."""
    from podwright.engine.run.folder import base_digest

    path = None if is_preset(model) else existing_path(model)
    if not (path and (path / ADAPTER_CONFIG).exists()):
        return *open_pretrained(model), None
    adapter, cure = read_adapter(path), f"set {BASE_KEY} in {path / ADAPTER_CONFIG}"
    try:
        origin, folder = open_pretrained(adapter.base)
    except InputError as error:
        raise InputError(f"The base of {path}: {error} If it has moved, {cure}.") from None
    run = _run_in(_run_folder(path))
    if run and run.starting_weights and run.starting_weights != base_digest(folder):
        raise InputError(
            f"The weights of {adapter.base} have changed since {path} was trained on them. "
            f"Find the earlier ones, and {cure} to their folder."
        )
    return origin, folder, adapter


def home_of(adapter: SavedAdapter, base: Path) -> Path:
    """The folder of the tokenizer that it was trained with."""
    own = _run_folder(adapter.folder)
    return own if (own / "tokenizer.json").exists() else base


def _run_folder(adapter: Path) -> Path:
    """A merged run keeps its adapter a level down."""
    from podwright.engine.run.names import ADAPTER, RUN

    folder = adapter.resolve()
    above = _run_in(folder.parent) if folder.name == ADAPTER else None
    return folder.parent if above and above.recipe.lora and not (folder / RUN).exists() else adapter


def trained_on_chats(folder: Path) -> bool:
    run = _run_in(folder)
    return bool(run and run.corpus and run.corpus.reply_tokens)


def precision_for(folder: Path) -> EnginePrecision:
    """That of the run in `folder`, on a GPU that has it. CPUs are slow at bf16."""
    from podwright.engine.run.names import PREDICTED
    from podwright.training.plan_file import SavedPlan

    if not (_run_in(folder) and (folder / PREDICTED).exists() and _has_bf16()):
        return "fp32"
    return "bf16" if read_plan(folder / PREDICTED, SavedPlan).precision == "bf16" else "fp32"


def _has_bf16() -> bool:
    import torch

    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def _run_in(folder: Path) -> "RunManifest | None":
    from podwright.engine.run.folder import read_run

    with suppress(InputError):  # other programs write a run.json too
        return read_run(folder)
    return None


def tokenizer_for(model: ModelSpec, folder: Path, given: "Tokenizer | None") -> "Tokenizer":
    """The given one, or else the model's own."""
    from podwright.engine.text.tokenizer import byte_tokenizer, read_tokenizer

    rows = model.decoder.embedding.vocabulary
    tokenizer = given or read_tokenizer(folder, model.name)
    if tokenizer is None and rows != byte_tokenizer().size:
        raise InputError(
            f"{model.name} has no tokenizer.json. Give --tokenizer: the one that it was trained "
            "with, as a file, a folder, a hub id or the word bytes."
        )
    tokenizer = tokenizer or byte_tokenizer()
    if tokenizer.size > rows:
        raise InputError(
            f"The tokenizer {tokenizer.name} has {tokenizer.size:,} tokens, and {model.name} only "
            f"{rows:,}. Give the tokenizer that it was trained with."
        )
    return tokenizer
