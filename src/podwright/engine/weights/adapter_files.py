"""Adapters under PEFT's names: written from a checkpoint, read into a model, or merged."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from podwright.base.errors import InputError, quoted
from podwright.base.paths import draft_beside
from podwright.engine.adapter_config import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    BASE_KEY,
    SavedAdapter,
    adapter_config,
    not_plain,
)
from podwright.engine.transformer.adapters import Adapter, adapt
from podwright.engine.transformer.model import Transformer, transformer_of
from podwright.engine.weights.boxes import Piece, whole_box
from podwright.engine.weights.names import slots
from podwright.engine.weights.storage import read_pieces
from podwright.model.adapters import Lora, Target
from podwright.model.spec import ModelSpec

_FACTORS = ("lora_A", "lora_B")
_ATTENTION: tuple[Target, ...] = ("q", "k", "v", "o")


class Site(NamedTuple):
    """One adapter of a model."""

    path: str  # in our model
    adapter: Adapter
    rows: dict[str, int]  # of each of our tensors that it changes
    module: str  # in transformers' model
    transposed: bool  # their matrix is

    def their_name(self, factor: str) -> str:
        return f"base_model.model.{self.module}.{factor}.weight"


def read_checkpoint(checkpoint: Path, model: ModelSpec, lora: Lora) -> list[Site]:
    sites, pieces = sites_of(_adapted(model, lora), model), []
    for site in sites:
        for factor, values in site.adapter.to_empty(device="cpu").named_parameters():
            pieces.append(Piece(whole_box(f"{site.path}.{factor}", values.shape), values.detach()))
    read_pieces(checkpoint, pieces)
    return sites


def write_adapter(sites: Sequence[Site], saved: SavedAdapter) -> None:
    tensors = {
        site.their_name(factor): values.detach()
        for site in sites
        for factor, values in site.adapter.named_parameters()
    }
    names = {site.module.rpartition(".")[2] for site in sites}
    if transposed := sites[0].transposed:  # GPT-2 has a c_proj in both branches
        names = {".".join(site.module.split(".")[-2:]) for site in sites}
    contents = {
        ADAPTER_WEIGHTS: save(tensors, metadata={"format": "pt"}),
        ADAPTER_CONFIG: adapter_config(saved, sorted(names), transposed=transposed).encode(),
    }
    saved.folder.mkdir(exist_ok=True)
    for name, content in contents.items():
        with (draft := draft_beside(saved.folder / name)).open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(saved.folder / name)


def merge(pieces: Sequence[Piece], sites: Sequence[Site], scale: float) -> None:
    """Add scale · B·A to those of these whole tensors that have an adapter."""
    wholes = {box.name: values for box, values in pieces}
    for site in sites:
        parts = site.adapter.lora_B.detach().split_with_sizes(list(site.rows.values()))
        for name, part in zip(site.rows, parts, strict=True):
            if name in wholes:
                wholes[name].add_(part @ site.adapter.lora_A.detach(), alpha=scale)


def attach(transformer: Transformer, model: ModelSpec, saved: SavedAdapter) -> None:
    """Which matrices have an adapter shows in the file's names, however the config spells it."""
    file = saved.folder / ADAPTER_WEIGHTS
    tensors, targets = _tensors(file), list[Target]()
    for target in (*_ATTENTION, "gate", "up", "down"):
        own = sites_of(_adapted(model, Lora(rank=1, targets=(target,))), model)
        if any(site.their_name(_FACTORS[0]) in tensors for site in own):
            targets.append(target)
    device = next(transformer.parameters()).device
    with torch.device(device):
        adapt(transformer, model, Lora(rank=saved.rank, targets=tuple(targets)), saved.alpha)
    wanted = {
        site.their_name(factor): site.adapter.get_parameter(factor)
        for site in sites_of(transformer, model)
        for factor in _FACTORS
    }
    for name in sorted(tensors.keys() ^ wanted.keys()):
        raise not_plain(f"{file} {'lacks' if name in wanted else 'holds'} {quoted(name)}")
    for name, values in wanted.items():
        if tensors[name].shape != values.shape:
            raise InputError(
                f"{file}: {name} has the shape {list(tensors[name].shape)}, not "
                f"{list(values.shape)}. Check r and {BASE_KEY} in {ADAPTER_CONFIG}."
            )
        values.requires_grad_(False).copy_(tensors[name])


def _tensors(file: Path) -> dict[str, Tensor]:
    try:
        tensors = load_file(file)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {file}: {error}. Check that it is complete.") from None
    if not tensors:
        raise InputError(f"{file} holds no tensors. Save the adapter again.")
    return tensors


def _adapted(model: ModelSpec, lora: Lora) -> Transformer:
    with torch.device("meta"):
        adapt(transformer := transformer_of(model), model, lora, alpha=lora.rank)
    return transformer


def sites_of(transformer: Transformer, model: ModelSpec) -> list[Site]:
    slot_of, sites = slots(model), []
    for path, adapter in transformer.named_modules():
        if isinstance(adapter, Adapter):
            mixer = path.rsplit(".", 2)[0]
            rows = {f"{mixer}.{part}.weight": count for part, count in adapter.parts.items()}
            slot = slot_of[next(iter(rows))]
            module = slot.name.removesuffix(".weight")
            sites.append(Site(path, adapter, rows, module, slot.transposed))
    return sites
