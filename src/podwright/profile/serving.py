"""Inference engines as data, and the constants of their steps (`data/serving.toml`)."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le

from podwright.base.columns import Column
from podwright.base.errors import InputError, quoted
from podwright.base.files import packaged_toml
from podwright.base.records import Count, Record, frozen
from podwright.profile.releases import date_of_version, find_release, name_in, settings_of_year

Metric = Literal["throughput", "ttft", "tpot"]
_SIZES_GIB = {"tiny": (0, 20), "small": (0, 70), "large": (160, math.inf)}


@dataclass(frozen=True, kw_only=True)
class ServingStack(Record):
    name: str
    year: Count
    month: Annotated[int, Ge(1), Le(12)] = 12
    version: str | None = None  # if one was named
    only_for: str = ""  # the maker whose chips alone it runs on
    runs_on_tpu: bool
    # How its scheduler is written, which picks the host's constants.
    runtime: Literal["native", "lean-python", "python", "desktop"]
    schedules_ahead: bool  # the host prepares the next step while this one runs
    graphs_prefill: bool  # steps with prompts run a graph or compiled code, and not eager Python
    graphs_decode: bool = True
    mixes_prefill: bool  # running requests get a token from a step that prefills, and do not wait
    reserves_cache: bool  # a request is admitted only with room for its end, and never preempted
    cache_follows_weights: bool  # unless told otherwise, narrow weights come with an 8-bit cache
    frees_windows: bool  # windowed layers give back their old blocks, also beside other layers
    # On a TPU, ranks that would hold copies of a key-value head divide the requests instead.
    splits_cache_by_batch: bool
    untuned: tuple[str, ...]  # the architectures that it runs on with borrowed kernels
    max_batch: Count  # requests that run at once
    max_batch_tokens: Count  # in one step
    # Those two on an architecture, or on one of `_SIZES_GIB`. The first that applies counts.
    other_limits: tuple[tuple[str, Count, Count], ...]
    memory_utilization: Annotated[float, Gt(0), Le(1)]
    # On a GPU it may take all memory in place of that share, but for a margin beyond what it has
    # measured, or a reserve that it has reckoned.
    gpu_sizing: Literal["share", "measured", "reckoned"] = "share"
    block_tokens: Annotated[int, Ge(1), Le(256)] = 16  # of its paged cache
    checks_states: bool = False  # it stops if its batch limit is more than the states that fit
    logit_copies: Annotated[float, Ge(0)]  # in fp32, that it sets aside for sampling
    splits_tensors: bool = True  # or several chips only take turns, layer by layer
    offloads: bool = False  # layers that do not fit stay on the host
    formats: tuple[tuple[str, str], ...] = ()  # its own for some names of precisions
    also_serves: tuple[str, ...] = ()  # the families that it is known to serve, beside decoders

    def __str__(self) -> str:
        return f"{self.name}:{self.version or self.year}"

    @property
    def date(self) -> float:
        return self.year + (self.month - 0.5) / 12

    def utilization_on(self, chip_kind: str) -> float:
        takes_all = chip_kind == "gpu" and self.gpu_sizing != "share"
        return 1.0 if takes_all else self.memory_utilization

    def limits_on(self, architecture: str, memory_gib: float | None) -> tuple[int, int]:
        """Its own `max_batch` and `max_batch_tokens` on such a chip."""
        sizes = (
            name for name, (low, high) in _SIZES_GIB.items() if low <= (memory_gib or 0) < high
        )
        keys = (architecture, *sizes)
        own = ((batch, tokens) for key, batch, tokens in self.other_limits if key in keys)
        return next(own, (self.max_batch, self.max_batch_tokens))


@dataclass(frozen=True, kw_only=True)
class ServingConstants:
    """One number each for a replica, or a column where a fit prices many steps at once."""

    compute_slowdown: Column
    narrow_compute_slowdown: Column
    weight_read_slowdown: Column
    expert_compute_slowdown: Column
    expert_read_slowdown: Column
    even_routing: Column
    expert_imbalance: Column
    decode_attention_slowdown: Column
    decode_compute_slowdown: Column
    prefill_attention_slowdown: Column
    stream_slowdown: Column
    small_kernel_slowdown: Column
    routing_s: Column
    network_latency_slowdown: Column
    network_slowdown: Column
    all_to_all_slowdown: Column
    pcie_contention_share: Column
    untuned_slowdown: Column
    step_host_s: Column
    sequence_host_s: Column
    host_hidden: Column
    dispatch_s: Column
    request_s: Column
    prompt_token_s: Column
    chip_slowdown: Column
    unpack_flops: Column
    unpack_compute_share: Column
    fp4_compute_share: Column
    matvec_slowdown: Column
    sparse_attention_slowdown: Column
    scan_read_slowdown: Column
    scan_slowdown: Column
    offload_slowdown: Column
    scan_s: Column
    indexer_s: Column
    key_walk_s: Column
    acceptance: Column
    stream_s: Column
    compiled_dispatch: Column
    layer_dispatch_s: Column
    engine_slowdown: Column
    yearly_slowdown: Column
    vector_attention_slowdown: Column


def serving_stack_names() -> list[str]:
    return list(_tables())


def serving_stack_name(text: str) -> str | None:
    return name_in(_tables(), text)


def find_serving_stack(argument: str) -> ServingStack:
    """NAME, NAME:YEAR or NAME:VERSION. Without either, the newest release that is described."""
    given, _, release = (part.strip() for part in argument.partition(":"))
    if "." not in release:
        return serving_stack_of_year(*find_release(_tables(), argument))
    name, _ = find_release(_tables(), given)
    if stack := serving_stack_of_version(name, release):
        return stack
    newest = _tables()[name]["years"][1]
    raise InputError(
        f"The release {quoted(release)} of {name} has no known date. Give its year, as in "
        f"{name}:{newest}."
    )


def serving_stack_of_version(name: str, version: str) -> ServingStack | None:
    """As of the last dated release that is not newer."""
    if not (date := date_of_version(_tables(), name, version)):
        return None
    return replace(serving_stack_of_year(name, *date), version=version[:40].lstrip("v"))


@cache
def serving_stack_of_year(name: str, year: int, month: int = 12) -> ServingStack:
    settings = frozen(settings_of_year(_tables(), name, year + (month - 0.5) / 12))
    settings["other_limits"] = tuple(map(tuple, settings["other_limits"]))
    settings["formats"] = tuple(settings.get("formats", {}).items())
    return ServingStack(name=name, year=year, month=month, **settings)


@cache
def _tables() -> dict[str, Any]:
    return packaged_toml("podwright.profile", "serving_stacks.toml")
