"""The `Setup` of a file that starts reinforcement learning."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError
from podwright.base.files import read_text
from podwright.base.units import MIB
from podwright.frameworks.read.key_table import KeyTable, key_tables
from podwright.frameworks.read.recipe import Recipe, recipe_in_table, recipes_in_script, table_at
from podwright.frameworks.read.setup import Setup
from podwright.frameworks.read.tabled import setup_by_table, with_facts
from podwright.frameworks.read.values import Setting, Values
from podwright.frameworks.rl.nemo_config import BASE, nemo_keys
from podwright.frameworks.shell.follow import Script, read_script
from podwright.frameworks.transformers.read import read_recipe
from podwright.hardware.cluster import Cluster

_SIGNS = re.compile(r"(?i)grpo|gdpo|dapo|verl\.|actor_rollout_ref|num_generations")
_PREFIXES = {"verl": "actor_rollout_ref.", "nemo-rl": "policy."}  # which their tables leave out
_SERVER = re.compile(r"\b(trl vllm-serve|swift rollout|vllm serve) ")
_OF_SERVER = {"rollout_tp": "tensor.parallel.size", "rollout_memory": "gpu.memory.utilization"}


def rl_recipe(path: Path) -> Recipe | None:
    """None for any other file, and for one that its own reader will find fault with."""
    try:
        if not _SIGNS.search(f"{path.name} {read_text(path, MIB)}"):
            return None
    except InputError:
        return None
    if _is_table(path):
        table_at(path)  # broken syntax is the cause, whatever the file was meant to start
    try:
        found = list(filter(None, map(_as_rl, _recipes(path))))
    except InputError:
        return None
    if any(each.values.content != found[0].values.content for each in found):
        raise InputError(f"{path} starts runs that differ. Put one in a file of its own.")
    return next(iter(found), None)


def rl_setup(recipe: Recipe, cluster: Cluster | None, accelerate: Path | None = None) -> Setup:
    tool, values = recipe.tool, recipe.values
    if tool.reader == "trainer":
        setup = read_recipe(recipe, accelerate, cluster)
        is_apart = any((s.name, s.value) == ("placement", "separate") for s in setup.settings)
        served = (
            _served(read_script(values.path)) if is_apart and not _is_table(values.path) else ()
        )
        return replace(setup, settings=(*setup.settings, *served))
    if accelerate:
        raise InputError(f"accelerate does not launch {values.path}. Leave --accelerate out.")
    content = dict(values.content)
    if tool.name == "nemo-rl" and _is_table(values.path):
        content = nemo_keys(tool, values.path, str(values.path.absolute()), {})
    elif tool.name == "nemo-rl":
        content = nemo_keys(tool, values.path, values.raw("config") or BASE, content)
    shortened = replace(recipe, values=_shortened(tool, values, content))
    return setup_by_table(with_facts(shortened, cluster))


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml", ".json")


def _recipes(path: Path) -> list[Recipe]:
    if _is_table(path):
        return list(filter(None, [recipe_in_table(path, table_at(path))]))
    if path.suffix.lower() in (".py", ".ipynb"):
        return []
    return [recipe for _, recipe in recipes_in_script(path, read_script(path))]


def _as_rl(recipe: Recipe) -> Recipe | None:
    if recipe.tool.reader == "rl":
        return recipe
    tool = key_tables().get(f"{recipe.tool.name.removesuffix('-grpo')}-grpo")
    return replace(recipe, tool=tool) if tool and tool.recognizes(recipe.values) else None


def _shortened(tool: KeyTable, values: Values, content: dict[str, Any]) -> Values:
    prefix = _PREFIXES[tool.name]
    names = {key.removeprefix(prefix): key for key in content if f"{key}." != prefix}
    return replace(
        values,
        content={short: content[key] for short, key in names.items()},
        typed={short: values.named(key) for short, key in names.items()},
        joint=values.joint if _is_table(values.path) else "=",
    )


def _served(script: Script) -> Iterator[Setting]:
    """Of an engine that the same script starts."""
    for command in (each.text for each in script.commands if _SERVER.search(each.text)):
        for name, flag in _OF_SERVER.items():
            if found := re.search(rf"--(?:vllm_)?{flag}[ =]+([\d.]+)", command):
                yield Setting(name, found[1], "file", found[0])
        if found := re.search(r"--(?:vllm_)?enforce.eager(?![ =]+[Ff]alse)", command):
            yield Setting("eager", True, "file", found[0])
