"""Frameworks for reinforcement learning as data, and what they add to the two cost models."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from podwright.base.columns import Column
from podwright.base.files import packaged_toml
from podwright.base.records import Count, Record, Share, frozen
from podwright.profile.releases import find_release, name_in, settings_of_year
from podwright.profile.stack import Stack, stack_of_year


@dataclass(frozen=True, kw_only=True)
class RlStack(Record):
    name: str
    year: Count
    methods: tuple[str, ...]
    engines: tuple[str, ...]
    trainers: tuple[str, ...]
    runs_ahead: bool  # generation can work on later steps while the trainer updates
    packs: bool  # or each sample is padded to the longest
    budget_is_per_chip: bool  # its limit on a micro-batch's tokens is that of one rank of cp
    ships_padded: bool  # its driver sends every phase the whole batch, padded to the limits
    # Whether a colocated trainer's state waits on the host during generation.
    idle_offload: Literal["never", "optional", "always"]
    reference_on_host: tuple[str, ...]  # under these trainers, but for its own pass
    reuses_logprobs: bool  # a step of one update takes them from that update
    merges_adapters: bool  # so that the engine gets whole weights, and runs no adapter
    adapter_base: Literal["bf16", "fp32"]  # as the trainer holds it
    sleeps_on_host: bool = (
        False  # a sleeping engine keeps its weights there, and does not drop them
    )
    # Its defaults, for a run that does not say.
    cuda_graphs: bool
    rollout_tp: Count
    memory_share: Share
    micro_tokens: int  # or the longest sample, if that is more

    def __str__(self) -> str:
        return f"{self.name}:{self.year}"


@dataclass(frozen=True, kw_only=True)
class RlConstants:
    """rl.toml says what each means. In a fit, each is a column."""

    generation_slowdown: Column
    output_token_s: Column
    sleep_s: Column
    eager_slowdown: Column
    adapter_slowdown: Column
    eager_adapter_slowdown: Column
    forward_slowdown: Column
    update_slowdown: Column
    expert_slowdown: Column
    adapter_pass_slowdown: Column
    micro_batch_s: Column
    phase_s: Column
    padded_token_s: Column
    sample_s: Column
    sync_s: Column
    sync_gb_s: Column
    swap_slowdown: Column
    asleep_gib: Column
    sync_buffer_gib: Column
    length_spread: Column


def rl_stack_names() -> list[str]:
    return list(_tables())


def rl_stack_name(text: str) -> str | None:
    return name_in(_tables(), text)


def find_rl_stack(argument: str) -> RlStack:
    """NAME or NAME:YEAR."""
    return rl_stack_of_year(*find_release(_tables(), argument))


def rl_stack_of_year(name: str, year: int) -> RlStack:
    settings = settings_of_year(_tables(), name, year)
    del settings["limits"]
    trainers = tuple(key for key, table in settings.pop("trainers").items() if table)
    return RlStack(name=name, year=year, trainers=trainers, **frozen(settings))


@cache
def trainer_stack(stack: RlStack, trainer: str) -> Stack:
    settings = settings_of_year(_tables(), stack.name, stack.year)
    own = frozen(settings["trainers"][trainer])
    base, launch = stack_of_year(own.pop("like"), stack.year), frozen(own.pop("launch"))
    launch |= frozen(settings["limits"].get(trainer, {}))
    return replace(base, launch=replace(base.launch, **launch), **own)


@cache
def _tables() -> dict[str, Any]:
    return packaged_toml("podwright.profile", "rl_stacks.toml")
