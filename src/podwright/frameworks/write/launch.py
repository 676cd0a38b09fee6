"""`Launch`: a program, its arguments and what it needs, before any of it is a script."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from podwright.model.spec import ModelSpec
from podwright.training.job import Job
from podwright.training.layout import Layout, Layouts

_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(?<!-FP8)", re.ASCII)

DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
# Freed blocks of any size can then serve any other, as the price of memory assumes.
EXPANDABLE_SEGMENTS = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


class Need(NamedTuple):
    """An environment variable for what a plan does not hold. Its texts are safe in a shell."""

    name: str
    meaning: str
    default: str | None = None


@dataclass(frozen=True, kw_only=True)
class PlannedRun:
    job: Job
    layout: Layout
    expert_tp: int  # over how many ranks each routed expert is split
    steps: int | None  # where the plan has a number of tokens

    @property
    def row(self) -> Layouts:
        return Layouts.of(self.layout)

    @property
    def micro_batches(self) -> int:
        return self.job.batch // (self.layout.dp * self.layout.micro_batch)

    @property
    def replicas(self) -> int:
        return self.layout.dp * self.layout.cp

    @property
    def shards(self) -> int:
        """The replicas that share one copy of the optimizer's state."""
        return self.layout.fsdp_group if self.layout.zero else 1

    @property
    def overlaps_tp(self) -> bool:
        """It hides the exchanges of sequence parallelism, and so needs those."""
        return self.job.overlaps("tp") and self.layout.tp > 1 and self.layout.sequence_parallel

    @property
    def schedule_needs(self) -> tuple[Need, Need]:
        return (
            Need("LR", "the peak learning rate"),
            Need("STEPS", "the number of steps", str(self.steps) if self.steps else None),
        )


@dataclass(frozen=True, kw_only=True)
class File:
    name: str
    content: str | dict[str, Any]  # Python or YAML, or JSON
    is_the_export: bool = True  # or only the script's own


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The program and its arguments are shell text, in which `$files` is the file's folder."""

    program: str  # empty where the file is for a program of the user's
    arguments: tuple[str, ...] = ()  # a line each
    before: tuple[str, ...] = ()  # lines that start what the program talks to
    torchrun: bool = True
    replaces_shell: bool = False  # so that a signal to the script stops a server
    needs: tuple[Need, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    file: File | None = None
    planned: Mapping[str, object] = field(default_factory=dict)  # for a program of the user's
    notes: tuple[str, ...] = ()


def options(settings: Mapping[str, object]) -> list[str]:
    """Each as `--name value`, quoted. True gives a bare switch, and False or None nothing."""
    lines = []
    for name, value in settings.items():
        if value is not None and value is not False:
            values = () if value is True else value if isinstance(value, list) else (value,)
            lines.append(shlex.join([f"--{name}", *map(str, values)]))
    return lines


def hub_id(model: ModelSpec) -> str | None:
    """Where the model's weights are, if it was named by a hub id or is a preset read from one."""
    from podwright.model.read.toml_spec import preset_names, preset_sources, read_preset

    name = model.name
    if name in preset_names() and read_preset(name).decoder.blocks == model.decoder.blocks:
        # The one preset that was read from a quantized copy stands for the original.
        name = preset_sources()[name].removesuffix("-FP8")
    return name if _HUB_ID.fullmatch(name) else None
