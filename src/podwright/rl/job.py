"""`RlJob`, all about a run that is never searched, and `RlLayout`, which is."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le

from podwright.base.errors import InputError
from podwright.base.records import Count, Record
from podwright.base.units import GIB
from podwright.hardware.cluster import Cluster
from podwright.model.adapters import Lora
from podwright.model.spec import Experts, ModelSpec
from podwright.profile.options import TrainingPrecision
from podwright.profile.rl import RlStack
from podwright.rl.episodes import Episodes
from podwright.rl.options import Method, Trainer
from podwright.training.job import HOST_MARGIN, Job
from podwright.training.layout import Layout

MAX_SAMPLES = 2**20  # of a step
MAX_STALENESS = 16


@dataclass(frozen=True, kw_only=True)
class RlJob(Record):
    model: ModelSpec
    cluster: Cluster
    stack: RlStack
    trainer: Trainer
    engine: str = "vllm"  # a stack of serving
    method: Method = "grpo"
    prompts: Count
    group: Count  # samples of each prompt
    minibatch: Count  # samples of each update
    episodes: Episodes
    reference: bool
    critic: ModelSpec | None = None
    reward_model: ModelSpec | None = None
    reward_s: Annotated[float, Ge(0)] = 0  # of a step, beyond a quick rule's
    staleness: Annotated[int, Ge(0), Le(MAX_STALENESS)] = 0
    precision: TrainingPrecision = "bf16"
    rollout_precision: str = "bf16"
    lora: Lora | None = None
    cuda_graphs: bool = True
    host_memory_gib: Annotated[float, Gt(0)] | None = None  # of one node
    shares_evenly: bool = True  # the ranks need equally many samples of a mini-batch
    # What only a launch file sets.
    epochs: Count = 1  # of updates, over a step's samples
    engine_sleeps: bool = True  # or, colocated, it keeps its share through training
    max_batch: Count | None = None  # of a replica
    loop: Job | None = None  # the trainer's settings, in place of its stack's. Its sizes are unused

    def __post_init__(self) -> None:
        if self.samples > MAX_SAMPLES:
            raise InputError(
                f"A step has {self.samples:,} samples, and the limit is {MAX_SAMPLES:,}. "
                "Lower --prompts or --group."
            )
        if self.samples % self.minibatch:
            raise InputError(
                f"--minibatch {self.minibatch:,} does not divide a step's {self.samples:,} "
                f"samples. Give one that does, like {math.gcd(self.samples, self.minibatch):,}."
            )

    @property
    def samples(self) -> int:
        return self.prompts * self.group

    @property
    def updates(self) -> int:
        return self.samples // self.minibatch

    @property
    def needs_logprobs(self) -> bool:
        return not self.stack.reuses_logprobs or self.updates * self.epochs > 1

    @property
    def keeps_reference_on_host(self) -> bool:
        return self.trainer in self.stack.reference_on_host

    @property
    def serves_adapter(self) -> bool:
        return self.lora is not None and not self.stack.merges_adapters

    @property
    def has_experts(self) -> bool:
        return any(isinstance(mixer, Experts) for mixer in self.model.mixers)

    @property
    def host_capacity_bytes(self) -> float:
        """Of one node, less the margin."""
        return (self.host_memory_gib or math.inf) * (1 - HOST_MARGIN) * GIB

    @cached_property
    def tokens(self) -> float:
        """Of a step's prompts and answers."""
        return self.samples * self.episodes.mean_tokens


@dataclass(frozen=True, kw_only=True)
class RolloutLayout(Record):
    tp: Count
    ep: Count = 1
    memory_share: Annotated[float, Gt(0), Le(1)]  # of each chip, for the engine


@dataclass(frozen=True, kw_only=True)
class RlLayout(Record):
    rollout_chips: Count | None  # None: all chips generate, and then all train
    rollout: RolloutLayout
    trainer: Layout
    micro_tokens: Count  # of a micro-batch, over all its ranks
    idle_offload: bool  # what does not run waits on the host
    steps_on_host: bool = False  # and the optimizer stays there

    @property
    def placement(self) -> Literal["colocated", "separate"]:
        return "separate" if self.rollout_chips else "colocated"


def adapters_of(rank: int | None, stack: RlStack) -> Lora | None:
    """On all matrices."""
    return Lora(rank=rank, base_precision=stack.adapter_base) if rank else None
