"""What `--lora` adds to a run: its recipe, and where its adapter goes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError
from podwright.engine.adapter_config import SavedAdapter
from podwright.engine.origin import Origin
from podwright.engine.run.names import ADAPTER, BASE
from podwright.engine.run.recipe import ALPHA_A_RANK, LORA_RATE, Recipe
from podwright.model.adapters import Lora
from podwright.model.load import CONFIG


def as_published(origin: Origin) -> Origin:
    """A TOML spec is saved as some family, whose modules then decide what shares an adapter."""
    return replace(origin, model=replace(origin.model, family=origin.config["model_type"]))


def lora_recipe(lora: Lora | None, *, alpha: float | None, merge: bool) -> dict[str, Any]:
    """The defaults that change."""
    if lora:
        own = {"lora": lora.rank, "lora_targets": "+".join(lora.targets)}
        return own | {"lora_alpha": ALPHA_A_RANK * lora.rank, "lr": LORA_RATE}
    if merge or alpha is not None:
        flag = "--merge" if merge else "--lora-alpha"
        raise InputError(f"{flag} needs LoRA. Add --lora RANK, as in --lora 16.")
    return {}


def adapter_to_save(
    origin: Origin, recipe: Recipe, out: Path, *, merge: bool
) -> SavedAdapter | None:
    """A run that was merged once stays so, or its weights would fall behind its adapter."""
    if recipe.lora is None or recipe.lora_alpha is None:
        return None
    return SavedAdapter(
        folder=out / ADAPTER if merge or (out / CONFIG).exists() else out,
        base=origin.repository or str((origin.weights or out / BASE).resolve()),
        rank=recipe.lora,
        alpha=recipe.lora_alpha,
    )
