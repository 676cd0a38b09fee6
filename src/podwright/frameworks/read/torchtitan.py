"""A torchtitan configuration: TOML up to 0.2.2, a Python function since, and flags over either.

Names and defaults: config_manager.py at commit d7cabfb6 (2024) and in 0.1.0, config/job_config.py
in 0.2.2, and config/configs.py and trainer.py at commit b5bcd76c.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from podwright.base.files import read_toml
from podwright.frameworks.read.command_line import Launch, chips_asked
from podwright.frameworks.read.nearby import file_near, named_model, preset_for
from podwright.frameworks.read.python_config import (
    CALLED,
    FAMILY,
    FIRST,
    module_near,
    read_config_function,
)
from podwright.frameworks.read.setup import Setup, remarks, words_of
from podwright.frameworks.read.shell import Script
from podwright.frameworks.read.torchtitan_keys import (
    READERS,
    counts_tokens,
    partly_modelled,
    vpp_of,
)
from podwright.frameworks.read.unknown import mark
from podwright.frameworks.read.values import (
    NotKnownError,
    Setting,
    Values,
    flattened,
)
from podwright.model.load import load_model
from podwright.model.spec import ModelSpec

_PRESETS = {
    "llama3-1b": "llama-3.2-1b",
    "llama3-3b": "llama-3.2-3b",
    "deepseek-v3-671b": "deepseek-v3",
}
_BASE = "base"  # under this key stands a config that the file starts from, and that is not here
# What differs most between the configs that torchtitan ships, and so has no default behind one.
_ASKED = ("seq_len", "micro_batch", "tp", "recompute")


def from_toml(path: Path, table: Mapping[str, Any], model: ModelSpec | None) -> Setup:
    return _setup(Values(path=path, content=flattened(table), joint=" = "), model, "toml")


def from_python(path: Path, content: dict[str, Any], model: ModelSpec | None) -> Setup:
    return _setup(Values(path=path, content=_with_gaps(content), joint=" = "), model, "python")


def _with_gaps(content: dict[str, Any]) -> dict[str, Any]:
    """Mark what comes from functions that are not here."""
    gaps = {}
    if "Trainer" not in str(content.get(CALLED)):
        gaps[_BASE] = content.get(CALLED, "its base")
    for key, maker in content.items():
        table, _, name = key.rpartition(".")
        priced = table.startswith(("training", "parallelism", "compile"))
        if priced and name == CALLED and "Config" not in str(maker):
            gaps[table] = mark(f"{maker}()")
    return content | gaps


def from_script(path: Path, script: Script, launch: Launch, model: ModelSpec | None) -> Setup:
    flags, variables = dict(_dotted(launch)), script.scope.variables
    toml = str(flags.get("job.config_file") or variables.get("CONFIG_FILE", ""))
    module = str(flags.get("module") or variables.get("MODULE", "llama3"))
    function = str(flags.get("config") or variables.get("CONFIG", ""))
    file = file_near(path, toml) if toml else module_near(path, module)
    base: dict[str, Any] = {_BASE: toml or function} if toml or function else {}
    written = (text for name, text in script.written.items() if Path(name).name == f"{module}.py")
    if function and (text := next(written, None)):
        base = _with_gaps(read_config_function(path, function, text))
    elif file and toml:
        base = flattened(read_toml(file))
    elif file and function:
        base = _with_gaps(read_config_function(file, function))
    values = Values(path=path, content=base | flags, joint=" = ")
    setup = _setup(values, model, "toml" if toml or not function else "python")
    gpus = replace(values, content={"nproc_per_node": variables.get("NGPU"), **flags})
    chips = gpus.settings({"chips": partial(chips_asked, script=script)})
    return replace(
        setup,
        settings=(*setup.settings, *chips),
        cautions=(*launch.cautions, *setup.cautions),
        notes=(*setup.notes, *launch.notes),
    )


def _dotted(launch: Launch) -> Iterator[tuple[str, Any]]:
    for key, value in launch.flags.items():
        table, found, name = key.partition(".no_")
        yield (f"{table}.{name}", False) if found and value is True else (key, value)
    if policy := re.search(r"activation[-_]checkpoint:([\w-]+)", launch.text):
        yield "activation_checkpoint.mode", policy[1].replace("-", "_")


def _setup(values: Values, model: ModelSpec | None, kind: str) -> Setup:
    own = list(values.settings({"model": _model}))
    readers = READERS | {"vpp": partial(vpp_of, model=model or own[0].value)}
    if kind == "python":
        readers["loss"] = lambda v: "chunked" if "chunked" in v.text(f"loss.{CALLED}") else "full"
    settings = [*own, *values.settings(readers)]
    if values.has(_BASE):
        settings = [_behind(setting, values.peek(_BASE)) for setting in settings]
    old = values.has("training.tensor_parallel_degree", "training.data_parallel_degree")
    year = "" if kind == "python" else ":2024" if old else ":2025"
    tables = ["torchtitan", f"torchtitan-{kind}", *["torchtitan-tokens"] * counts_tokens(values)]
    words = words_of(*["torchtitan-2024"] if old else tables)
    if kind == "python":
        words = {key: text.replace("= true", "= True") for key, text in words.items()}
    if values.has("training.compile"):
        words["compile=true"] = "training.compile = true"
    return Setup(
        framework="torchtitan",
        settings=(
            Setting("stack", f"torchtitan{year}", "file", "the keys of that year"),
            *settings,
        ),
        words=words,
        unmodelled=(*remarks(values, "torchtitan"), *partly_modelled(values)),
    )


def _behind(setting: Setting, base: str) -> Setting:
    if setting.origin != "default":
        return setting
    if setting.name in _ASKED:
        return Setting(setting.name, None, "unknown", f"it is set in {base}, which is not here")
    return Setting(setting.name, setting.value, "assumed", f"the default, as {base} is not here")


def _model(values: Values) -> ModelSpec:
    if values.has("model_spec.model"):
        raise NotKnownError("its code changes the model's shape")
    flavor = values.text(f"model_spec.{FIRST}", "model.flavor")
    assets = values.peek("hf_assets_path") or values.peek("model.hf_assets_path")
    family = values.text("model.name", FAMILY, "module") or values.path.absolute().parent.name
    names = (f"{family}-{flavor}", values.peek(_BASE).rpartition("/")[2].removesuffix(".toml"))
    for name in (name.replace("_", "-") for name in names):
        if preset := _PRESETS.get(name) or preset_for(re.sub(r"^llama(?=\d)", "llama-", name)):
            return load_model(preset)
    if family == "qwen3" and re.fullmatch(r"[\d.]+b", flavor):
        return named_model(values.path, f"Qwen/Qwen3-{flavor.upper()}")
    if flavor and flavor in assets.rpartition("/")[2] and "debug" not in flavor:
        return named_model(values.path, str(values.get("hf_assets_path", "model.hf_assets_path")))
    raise NotKnownError(f"no preset has the shape of its model{f' ({flavor})' * bool(flavor)}")
