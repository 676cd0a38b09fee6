"""A torchtitan configuration: TOML up to 0.2.2, a Python function since, and flags over either.

Names and defaults: config_manager.py at commit d7cabfb6 (2024) and in 0.1.0, config/job_config.py
in 0.2.2, and config/configs.py and trainer.py at commit b5bcd76c.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from podwright.base.files import read_toml
from podwright.frameworks.read.command_line import Launch, chips_asked
from podwright.frameworks.read.nearby import file_near, named_model, preset_for
from podwright.frameworks.read.python_config import CALLED, FIRST, module_near, read_config_function
from podwright.frameworks.read.setup import Setup, remarks, words_of
from podwright.frameworks.read.shell import Script
from podwright.frameworks.read.values import (
    Assumed,
    NotKnownError,
    Reader,
    Setting,
    Values,
    flattened,
)
from podwright.model.load import load_model
from podwright.model.spec import ModelSpec

_SCHEDULES = {
    **{name: name for name in ("1f1b", "gpipe")},
    **dict.fromkeys(("interleaved1f1b", "flexibleinterleaved1f1b"), "interleaved"),
    **dict.fromkeys(("interleavedzerobubble", "zbvzerobubble"), "zero-bubble"),
    "loopedbfs": "gpipe",
    "dualpipev": "dualpipe",
}
_POLICIES = {
    **{"none": "none", "full": "full", "selective": "per-op", "memory_budget": "per-op"},
    **{"fullac": "full", "selectiveac": "per-op", "memorybudgetac": "per-op"},
}
_PRESETS = {
    "llama3-1b": "llama-3.2-1b",
    "llama3-3b": "llama-3.2-3b",
    "deepseek-v3-671b": "deepseek-v3",
}
_MICRO_TOKENS = "training.num_tokens_per_microbatch_per_dp_rank"
_STEP_TOKENS = "training.num_tokens_per_train_step"
_LENGTH = ("training.max_context_length", "training.seq_len")
_LOCAL_BATCH = ("training.local_batch_size", "training.batch_size")
_CHECKPOINTS = (f"activation_checkpoint.{CALLED}", "activation_checkpoint.mode")
_EVERY = "activation_checkpoint.selective_ac_option"
_BASE = "base"  # under this key stands a config that the file starts from, and that is not here
# What differs most between the configs that torchtitan ships, and so has no default behind one.
_ASKED = ("seq_len", "micro_batch", "tp", "recompute")


def from_toml(path: Path, table: Mapping[str, Any], model: ModelSpec | None) -> Setup:
    return _setup(Values(path=path, content=flattened(table), joint=" = "), model, "toml")


def from_python(path: Path, content: dict[str, Any], model: ModelSpec | None) -> Setup:
    if not content.get(CALLED, "").endswith("Trainer"):
        content = {_BASE: content.get(CALLED, "its base"), **content}
    return _setup(Values(path=path, content=content, joint=" = "), model, "python")


def from_script(path: Path, script: Script, launch: Launch, model: ModelSpec | None) -> Setup:
    flags, variables = dict(_dotted(launch)), script.scope.variables
    toml = str(flags.get("job.config_file") or variables.get("CONFIG_FILE", ""))
    module = str(flags.get("module") or variables.get("MODULE", "llama3"))
    function = str(flags.get("config") or variables.get("CONFIG", ""))
    file = file_near(path, toml) if toml else module_near(path, module)
    base: dict[str, Any] = {_BASE: toml or function} if toml or function else {}
    if file and (toml or function):
        base = flattened(read_toml(file)) if toml else read_config_function(file, function)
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
        yield _CHECKPOINTS[0], policy[1].replace("-", "_")


def _setup(values: Values, model: ModelSpec | None, kind: str) -> Setup:
    own = list(values.settings({"model": _model}))
    readers = _READERS | {"vpp": partial(_vpp, model=model or own[0].value)}
    if kind == "python":
        readers["loss"] = lambda v: "chunked" if "chunked" in v.text(f"loss.{CALLED}") else "full"
    settings = [*own, *values.settings(readers)]
    if values.has(_BASE):
        settings = [_behind(setting, values.peek(_BASE)) for setting in settings]
    old = values.has("training.tensor_parallel_degree", "training.data_parallel_degree")
    year = "" if kind == "python" else ":2024" if old else ":2025"
    tables = ["torchtitan", f"torchtitan-{kind}", *["torchtitan-tokens"] * _counts_tokens(values)]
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
        unmodelled=(*remarks(values, "torchtitan"), *_partly_modelled(values)),
    )


def _behind(setting: Setting, base: str) -> Setting:
    if setting.origin != "default":
        return setting
    if setting.name in _ASKED:
        return Setting(setting.name, None, "unknown", f"it is set in {base}, which is not here")
    return Setting(setting.name, setting.value, "assumed", f"the default, as {base} is not here")


def _model(values: Values) -> ModelSpec:
    flavor = values.text(f"model_spec.{FIRST}", "model.flavor")
    assets = values.peek("hf_assets_path") or values.peek("model.hf_assets_path")
    family = values.text("model.name", "module") or values.path.absolute().parent.name
    names = (f"{family}-{flavor}", values.peek(_BASE).rpartition("/")[2].removesuffix(".toml"))
    for name in (name.replace("_", "-") for name in names):
        if preset := _PRESETS.get(name) or preset_for(re.sub(r"^llama(?=\d)", "llama-", name)):
            return load_model(preset)
    if flavor and flavor in assets.rpartition("/")[2] and "debug" not in flavor:
        return named_model(values.path, str(values.get("hf_assets_path", "model.hf_assets_path")))
    raise NotKnownError(f"no preset has the shape of its model{f' ({flavor})' * bool(flavor)}")


def _parallel(name: str) -> tuple[str, ...]:
    """These moved between tables in 2025."""
    return tuple(f"{table}.{name}" for table in ("parallelism", "training", "experimental"))


def _degree(kind: str, values: Values) -> int:
    return values.whole(*_parallel(f"{kind}_parallel_degree")) or 1


def _pipelined(values: Values) -> bool:
    return _degree("pipeline", replace(values, consulted={})) > 1


def _counts_tokens(values: Values) -> bool:
    return values.has(_MICRO_TOKENS, _STEP_TOKENS, _LENGTH[0], "parallelism.num_pp_microbatches")


def _sequences(values: Values, key: str, tokens: int) -> int:
    length = replace(values, consulted={}).whole(*_LENGTH) or 2048
    if tokens % length:
        raise NotKnownError(f"{key} ({tokens}) is no whole number of sequences of {length}")
    return tokens // length


def _micro_batch(values: Values) -> int:
    if _counts_tokens(values):
        return _sequences(values, _MICRO_TOKENS, values.whole(_MICRO_TOKENS) or 16384)
    if not _pipelined(values):
        return values.whole(*_LOCAL_BATCH) or 8
    if values.has("experimental.pipeline_parallel_degree"):
        count = values.whole("experimental.pipeline_parallel_microbatches")
        return max((values.whole(*_LOCAL_BATCH) or 8) // (count or _degree("pipeline", values)), 1)
    return values.whole("parallelism.pipeline_parallel_microbatch_size") or 1


def _batch(values: Values) -> int | None:
    size = values.whole(_STEP_TOKENS, "training.global_batch_size", least=-1) or -1
    if size < 0:
        return None
    return _sequences(values, _STEP_TOKENS, size) if values.has(_STEP_TOKENS) else size


def _round(values: Values) -> int:
    """The micro-batches that a rank runs before it next accumulates."""
    if not _pipelined(values):
        return 1
    if _counts_tokens(values):
        return values.whole("parallelism.num_pp_microbatches") or 1
    return max((values.whole(*_LOCAL_BATCH) or 8) // _micro_batch(values), 1)


def _schedule(values: Values) -> str:
    keys = _parallel("pipeline_parallel_schedule")
    name = re.sub("[_-]", "", values.text(*keys)) if _pipelined(values) else ""
    if name and name not in _SCHEDULES:
        raise NotKnownError(f"the schedule {name} is not known here")
    return _SCHEDULES[name or "1f1b"]


def _vpp(values: Values, model: ModelSpec | None) -> int:
    name = values.text(*_parallel("pipeline_parallel_schedule")) if _pipelined(values) else ""
    if name in ("", "1f1b", "gpipe"):
        return 1
    stages = len(values.get(*_parallel("pipeline_parallel_split_points")) or []) + 1
    cuts = values.content.get("parallelism.module_fqns_per_model_part")
    listed = [key for key in values.content if re.fullmatch(r".*per_model_part\.\d+", key)]
    if (each := values.whole("parallelism.pipeline_parallel_layers_per_stage")) and model:
        ends = (
            f"parallelism.pipeline_parallel_{end}_stage_less_layers" for end in ("first", "last")
        )
        extra = sum(values.whole(key, least=0) or 0 if values.has(key) else 1 for key in ends)
        stages = math.ceil((len(model.decoder.blocks) + extra) / each)
    stages = len(cuts) if isinstance(cuts, list) else len(listed) or stages
    return max(stages // _degree("pipeline", replace(values, consulted={})), 2)


def _zero(values: Values) -> int:
    shards = values.whole(*_parallel("data_parallel_shard_degree"), least=-1)
    if shards == 1 and _degree("context", values) == 1:
        return 0
    policies = {"default": 3, "always": 3, "never": 3 if _pipelined(values) else 2}
    return values.pick(policies, *_parallel("fsdp_reshard_after_forward"), default="default")


def _recompute(values: Values) -> str:
    if values.peek("activation_checkpoint") == "none" and not values.has(_CHECKPOINTS[0]):
        return values.text("activation_checkpoint")
    policy = values.pick(_POLICIES, *_CHECKPOINTS, default="selective")
    return "full" if policy == "per-op" and values.text(_EVERY) == "1" else policy


def _precision(values: Values) -> str:
    converters = [
        key for key in values.content if re.search(rf"converters(\.\d+\.{CALLED})?$", key)
    ]
    narrow = [key for key in converters if re.search("float8|mx", values.peek(key))]
    if (narrow and values.get(*narrow)) or values.on("float8.enable_float8_linear"):
        return "fp8"
    names = {"bfloat16": "bf16", "float32": "fp32"}
    return values.pick(names, "training.mixed_precision_param", default="bfloat16")


def _optimizer(values: Values) -> str | Assumed:
    return "adamw-bf16" if values.text("training.dtype") == "bfloat16" else "adamw"


def _offload(values: Values) -> str:
    if not values.on("training.enable_cpu_offload"):
        return "none"
    return "optimizer+parameters" if _zero(values) == 3 else "optimizer"


def _partly_modelled(values: Values) -> Iterator[str]:
    mode = next(filter(None, map(values.peek, _CHECKPOINTS)), "")
    by_layers = mode == "selective" and values.peek(_EVERY) not in ("op", "1")
    if (by_layers and not values.has(_CHECKPOINTS[0])) or "budget" in mode:
        yield "checkpointing every n-th layer, or to a budget: priced as per-op, which keeps half"
    pipelined = any(values.peek(k) not in ("", "1") for k in _parallel("pipeline_parallel_degree"))
    if pipelined and {values.peek(_STEP_TOKENS), values.peek("training.global_batch_size")} - {
        "",
        "-1",
    }:
        yield "accumulating over several pipeline rounds: priced as one round, with one bubble"


_READERS: dict[str, Reader] = {
    "seq_len": lambda v: v.whole(*_LENGTH) or 2048,
    "batch": _batch,
    "micro_batch": _micro_batch,
    "accumulation": lambda v: None if _batch(replace(v, consulted={})) else _round(v),
    "precision": _precision,
    "optimizer": _optimizer,
    "tp": partial(_degree, "tensor"),
    "sequence_parallel": lambda v: v.on("parallelism.enable_sequence_parallel", default=True),
    "cp": partial(_degree, "context"),
    "pp": partial(_degree, "pipeline"),
    "schedule": _schedule,
    "ep": partial(_degree, "expert"),
    "zero": _zero,
    "replicas": lambda v: v.whole(*_parallel("data_parallel_replicate_degree")),
    "recompute": _recompute,
    "offload": _offload,
    "compile": lambda v: v.on("compile.enable", "training.compile"),
    "tp_overlap": lambda v: v.on(
        "compile.enable_async_tensor_parallel", *_parallel("enable_async_tensor_parallel")
    ),
}
