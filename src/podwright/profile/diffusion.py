"""Software that generates images and clips, as data, and the constants of its cost model."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from podwright.base.columns import Column
from podwright.base.files import packaged_toml
from podwright.base.records import frozen
from podwright.profile.releases import find_release, name_in, settings_of_year

DiffusionAttention = Literal["flash", "flash3", "sage"]
Split = Literal["ulysses", "ring", "cfg_parallel", "tp", "shard_weights"]


@dataclass(frozen=True, kw_only=True)
class DiffusionStack:
    name: str
    vendors: tuple[str, ...]  # of the chips that it runs on; empty for any
    attention: DiffusionAttention  # unless it is told, and where the chip has it
    whole_graph: bool  # it always compiles, and the host launches nothing
    fuses: bool  # element-wise work, with kernels of its own
    is_makers: bool  # the model's own code
    offloads_alone: bool  # on one chip, idle parts wait on the host unasked
    shards_encoders: bool  # with the denoiser
    encodes_on_host: bool  # its text encoders take no memory on the chip
    splits: dict[str, list[Split]]  # that it can launch: for a hub id, or a family, or "any"

    def splits_for(self, *keys: str | None) -> list[Split]:
        return next((self.splits[key] for key in (*keys, "any") if key in self.splits), [])


@dataclass(frozen=True, kw_only=True)
class DiffusionConstants:
    """diffusion.toml says what each means. In a fit, each is a column."""

    matmul_slowdown: Column
    attention_slowdown: Column
    older_instruction_share: Column
    sage_slowdown: Column
    eager_traffic: Column
    fused_traffic: Column
    launch_us: Column
    exchange_launch_us: Column
    fused_launch_share: Column
    exchange_slowdown: Column
    exposed_ring_share: Column
    exposed_gather_share: Column
    convolution_slowdown: Column
    vae_traffic: Column
    swap_slowdown: Column
    call_s: Column
    live_streams: Column
    vae_tensors: Column
    vae_caches: Column
    allocator_share: Column
    runtime_gib: Column


def diffusion_stack_name(text: str) -> str | None:
    return name_in(_tables(), text)


@cache
def find_diffusion_stack(argument: str) -> DiffusionStack:
    name, year = find_release(_tables(), argument)
    own = _tables()[name]["splits"]  # no stack launches what its parent does
    settings = settings_of_year(_tables(), name, year) | {"splits": own}
    return DiffusionStack(name=name, **frozen(settings))


@cache
def _tables() -> dict[str, Any]:
    return packaged_toml("podwright.profile", "diffusion_stacks.toml")
