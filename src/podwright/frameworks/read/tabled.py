"""A recipe, read by its tool's table of keys."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from podwright.base.errors import quoted
from podwright.frameworks.read.key_table import Finder, KeyTable
from podwright.frameworks.read.names import (
    modules_under,
    optimizer_doubts,
    optimizer_named,
    targets_named,
    trained_named,
)
from podwright.frameworks.read.nearby import named_model, original_of
from podwright.frameworks.read.recipe import Recipe
from podwright.frameworks.read.setup import Doubt, Setup
from podwright.frameworks.read.values import FACT, Assumed, NotKnownError, Values
from podwright.frameworks.shell.unknown import mark
from podwright.hardware.cluster import Cluster
from podwright.model.spec import ModelSpec

_DEVICES = re.compile(r"\d+(,\d+)*")
_KEY = re.compile(r"(?:^|(?<=; ))([a-z_]+): ")


def with_facts(recipe: Recipe, cluster: Cluster | None) -> Recipe:
    """What follows from the keys and the cluster, as keys that the table's rules can ask for."""
    values = recipe.values
    visible = values.peek("CUDA_VISIBLE_DEVICES").count(",") + 1
    ranks = values.peek("NPROC_PER_NODE") or values.peek("nproc_per_node")
    ranks = "1" if recipe.one_process else ranks
    content = {
        **values.content,
        "@chips": cluster.chips if cluster else mark("the number of chips"),
        "@visible": visible if _DEVICES.fullmatch(values.peek("CUDA_VISIBLE_DEVICES")) else None,
        "@kind": cluster.chip.kind if cluster else None,
        "@one_process": recipe.one_process,
        "@shares_chips": ranks in map(str, range(1, visible)),
    }
    values = replace(values, content=content)
    for name, read in recipe.tool.readers(_finders(recipe.tool)).items():
        if name.startswith(FACT):
            try:
                content[name] = read(replace(values, consulted={}))
            except NotKnownError as error:
                content[name] = mark(str(error).rpartition("depends on ")[2])
    return replace(recipe, values=values)


def setup_by_table(recipe: Recipe) -> Setup:
    """Of a recipe that has its facts."""
    tool, values = recipe.tool, recipe.values
    readers = tool.readers(_finders(tool))
    readers = {name: read for name, read in readers.items() if not name.startswith(FACT)}
    doubts = list(tool.doubts(values))
    for rule in tool.settings.get("optimizer", ()):
        doubts += optimizer_doubts(values, rule["optimizer"]) if "optimizer" in rule else ()
    if recipe.hidden:
        unseen = ", ".join(dict.fromkeys(recipe.hidden))
        doubts.append(Doubt(f"Any settings in {unseen} are not seen: write them out", "unknown"))
    words = tool.words_for(values)
    if recipe.by_flags:
        words = {name: _KEY.sub(r"--\1 ", text) for name, text in words.items()}
    return Setup(
        framework=tool.title,
        settings=tuple(values.settings(readers)),
        words=words,
        cautions=(*tool.refusals(values), *recipe.cautions),
        unmodelled=tuple(doubts),
        notes=recipe.notes,
        longest_only=values.peek("@full_rows") != "true",
    )


def _finders(tool: KeyTable) -> dict[str, Finder]:
    return {
        "model": partial(_model, tool),
        "optimizer": _optimizer,
        "modules": _targets,
        "whole": lambda values, *keys: trained_named(modules_under(values, *keys)),
    }


def _model(tool: KeyTable, values: Values, key: str) -> ModelSpec | None:
    if not (text := values.text(key)):
        return None
    name = values.raw(key)
    if tool.models:
        name = next((hub for each, hub in tool.models.items() if fnmatchcase(text, each)), "")
        if not name:
            raise NotKnownError(f"the shape of {quoted(values.raw(key))} is not known here")
    elif "base_precision" in tool.settings and values.on("@lora"):  # which reads the name's format
        name = original_of(name)
    return named_model(values.path, name, values.text("model_revision", "revision_of_model"))


def _optimizer(values: Values, key: str) -> str | Assumed | None:
    name = values.text(key)
    return optimizer_named(name, fp32_weights=values.on("@wide")) if name else None


def _targets(values: Values, *keys: str, more: str = "") -> str | Assumed:
    return targets_named([*modules_under(values, *keys), *filter(None, more.split("+"))])
