"""The layouts of one replica, and the best of them."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, get_args

import numpy as np

from podwright.diffusion.job import DEGREES, GenerationJob, GenerationLayout, GenerationOffload
from podwright.diffusion.pricing import Memory, Time, constants_for, price_memory, price_time
from podwright.diffusion.work import Work, derive
from podwright.hardware.accelerator import Accelerator
from podwright.model.towers import common_heads
from podwright.profile.diffusion import Split
from podwright.profile.profile import Profile

MARGIN = 0.03  # of a chip's memory, that a layout leaves free if any can

Pins = Mapping[str, Any]  # some fields of a `GenerationLayout`


@dataclass(frozen=True)
class Replica:
    """A priced layout. Its columns have one row."""

    job: GenerationJob
    layout: GenerationLayout
    work: Work
    time: Time
    memory: Memory
    layouts_priced: int

    @property
    def latency_s(self) -> float:
        return float(self.time.total[0])

    @property
    def peak_bytes(self) -> float:
        return float(self.memory.total[0])

    @property
    def fits(self) -> bool:
        return self.peak_bytes <= self.job.capacity_bytes


def divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


def can_offload(chip: Accelerator) -> bool:
    """XLA's pipelines keep everything on the chip."""
    return bool(chip.host_gb_per_s) and not chip.shared_memory_gib and chip.kind == "gpu"


def layouts_of(
    job: GenerationJob, chips: int, splits: Collection[Split], pins: Pins
) -> Iterator[GenerationLayout]:
    """In which `chips` work on one output. What is pinned is taken as it is."""

    def choices(name: str, *values: Any) -> tuple[Any, ...]:
        if name in pins:
            return (pins[name],)
        return values if name in splits or name not in get_args(Split) else values[:1]

    heads, vae = common_heads(job.model), job.pipeline.vae
    sizes = {name: choices(name, *divisors(chips)) for name in DEGREES}
    sizes["cfg_parallel"] = choices("cfg_parallel", *divisors(job.passes))
    offloads = get_args(GenerationOffload) if can_offload(job.cluster.chip) else ("none",)
    rest = {
        "shard_weights": choices("shard_weights", False, True),
        "offload": choices("offload", *offloads),
        "tiled_vae": choices("tiled_vae", *([True] if vae.is_tiled else [False, True])),
    }
    for degrees in (each for each in product(*sizes.values()) if math.prod(each) == chips):
        for others in product(*rest.values()):
            layout = GenerationLayout(**dict(zip(sizes | rest, degrees + others, strict=True)))
            by_heads = layout.ulysses * layout.tp
            if heads % by_heads and by_heads != pins.get("ulysses", 1) * pins.get("tp", 1):
                continue
            # Sharded weights stay where they are.
            is_idle = job.cluster.chips == layout.tp or layout.offload != "none"
            if not (layout.shard_weights and is_idle) or "shard_weights" in pins:
                yield layout


def best_replica(job: GenerationJob, layouts: list[GenerationLayout], profile: Profile) -> Replica:
    """The fastest that leaves the margin, or else that fits, or else the smallest."""
    work, constants = derive(job, layouts, profile), constants_for(job, profile.diffusion)
    time, memory = price_time(work, constants), price_memory(work, constants)
    fill = memory.total / job.capacity_bytes
    # Tiles can only repeat work, though their attention is cheaper.
    is_tiled = np.array([layout.tiled_vae for layout in layouts])
    tiles_s = np.maximum(time.vae, time.vae[~is_tiled].max(initial=0)) * 1.01 - time.vae
    best = np.lexsort((time.total + is_tiled * tiles_s, fill > 1 - MARGIN, np.maximum(fill, 1)))[:1]
    return Replica(
        job,
        layouts[best[0]],
        work.take(best),
        Time(*(part[best] for part in time)),
        Memory(*(part[best] for part in memory)),
        len(layouts),
    )
