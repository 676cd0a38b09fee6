"""`GenerationJob`, which is never searched, and `GenerationLayout`, which is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from podwright.base.errors import InputError
from podwright.base.records import Record
from podwright.base.units import ELEMENT_BYTES, GIB
from podwright.hardware.accelerator import Accelerator
from podwright.hardware.cluster import Cluster
from podwright.model.pipeline import pipeline_of
from podwright.model.spec import ModelSpec, Pipeline
from podwright.profile.diffusion import (
    DiffusionAttention,
    DiffusionStack,
    Split,
    find_diffusion_stack,
)

MAX_STEPS = 1000
MAX_BATCH = 4096
MAX_REPLICA_CHIPS = 256
DEGREES: tuple[Split, ...] = ("ulysses", "ring", "cfg_parallel", "tp")

GenerationPrecision = Literal["bf16", "fp16", "fp32", "fp8", "int8", "fp4"]
# What waits on the host: the parts that are not in use, or also all blocks but those that are.
GenerationOffload = Literal["none", "idle", "parameters"]

Degree = Annotated[int, Ge(1), Le(MAX_REPLICA_CHIPS)]


@dataclass(frozen=True, kw_only=True)
class GenerationLayout(Record):
    ulysses: Degree = 1
    ring: Degree = 1
    cfg_parallel: Annotated[int, Ge(1), Le(2)] = 1
    tp: Degree = 1
    shard_weights: bool = False
    offload: GenerationOffload = "none"
    tiled_vae: bool = False

    @property
    def chips(self) -> int:
        """That work on one output."""
        return self.ulysses * self.ring * self.cfg_parallel * self.tp


@dataclass(frozen=True, kw_only=True)
class GenerationJob(Record):
    """One replica. Its model holds the output's size, the steps and the guidance."""

    model: ModelSpec
    cluster: Cluster
    stack_name: str
    precision: GenerationPrecision  # of the denoiser's matrices
    attention: DiffusionAttention
    compile: bool = False
    batch: Annotated[int, Ge(1), Le(MAX_BATCH)] = 1

    def __post_init__(self) -> None:
        chip = self.cluster.chip
        if not self.model.pipeline:
            raise InputError(f"{self.model.name} is no diffusion model. Plan again.")
        if not runs_on(self.stack, chip):
            raise InputError(f"{self.stack_name} does not run on {chip.key}. Leave --stack out.")
        if not self.is_narrow and not chip.peak_flops_per_s(self.precision):
            raise InputError(
                f"{chip.key} has no {self.precision} arithmetic. Leave --precision out."
            )
        if not has_attention(chip, self.attention):
            raise InputError(
                f"{chip.key} has no kernel for --attention {self.attention}. Give flash."
            )

    @property
    def pipeline(self) -> Pipeline:
        return pipeline_of(self.model)

    @property
    def stack(self) -> DiffusionStack:
        return find_diffusion_stack(self.stack_name)

    @property
    def splits(self) -> list[Split]:
        """That its stack can launch."""
        return self.stack.splits_for(*launch_keys(self.model))

    @property
    def passes(self) -> int:
        """In a step."""
        return 1 + self.pipeline.guided

    @property
    def is_narrow(self) -> bool:
        return ELEMENT_BYTES[self.precision] < 2

    @property
    def is_eager(self) -> bool:
        return not (self.compile or self.stack.fuses or self.stack.whole_graph)

    @property
    def weight_bytes(self) -> float:
        """Of one of the denoiser's."""
        keeps_fp32 = self.stack.is_makers and self.pipeline.makers_keep_fp32
        return 4 if keeps_fp32 and not self.is_narrow else ELEMENT_BYTES[self.precision]

    @property
    def capacity_bytes(self) -> float:
        return (self.cluster.chip.memory_gib or 0) * GIB


def launch_keys(model: ModelSpec) -> tuple[str | None, ...]:
    """Under which a stack may list its splits, the first match winning."""
    return pipeline_of(model).source, pipeline_of(model).name, model.family


def splits_in(layout: Mapping[str, Any]) -> list[Split]:
    """That some fields of a layout use."""
    sharded: list[Split] = ["shard_weights"] if layout.get("shard_weights") else []
    return [*(name for name in DEGREES if layout.get(name, 1) > 1), *sharded]


def runs_on(stack: DiffusionStack, chip: Accelerator) -> bool:
    return not stack.vendors or (chip.vendor in stack.vendors and chip.kind != "cpu")


def has_attention(chip: Accelerator, attention: DiffusionAttention) -> bool:
    if attention == "sage":
        is_recent = chip.architecture.startswith(("ampere", "ada", "hopper", "blackwell", "rubin"))
        return is_recent and bool(chip.int8_tops or chip.fp8_tflops)
    return attention == "flash" or chip.architecture.startswith(("hopper", "blackwell", "rubin"))


def usual_precision(chip: Accelerator) -> GenerationPrecision:
    return "bf16" if chip.bf16_tflops else "fp16" if chip.fp16_tflops else "fp32"


def usual_attention(stack: DiffusionStack, chip: Accelerator) -> DiffusionAttention:
    return stack.attention if has_attention(chip, stack.attention) else "flash"
