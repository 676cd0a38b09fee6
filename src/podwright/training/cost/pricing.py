"""`Pricer`: the cost model, bound to one job and one profile."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Floats
from podwright.kernels.device import Device, device_for
from podwright.network.fabric import Fabric, fabric_for
from podwright.network.placement import Placement
from podwright.profile.constants import resolve
from podwright.profile.profile import FINETUNING, Profile
from podwright.profile.training import TrainingConstants
from podwright.training.cost.memory import price_memory
from podwright.training.cost.step_time import price_time
from podwright.training.cost.work import Work, derive
from podwright.training.job import Job
from podwright.training.layout import Layouts

# Enough rows to amortize deriving the layers, and few enough to bound the memory.
_CHUNK_ROWS = 2**15


class Prices(NamedTuple):
    step_s: Floats
    peak_bytes: Floats  # where the host overflows, at least the same share of the chip's memory


@dataclass(frozen=True)
class Pricer:
    job: Job
    device: Device
    fabric: Fabric
    constants: TrainingConstants

    def work(self, layouts: Layouts) -> Work:
        return derive(self.job, layouts, self.device, self.fabric)

    def prices(self, layouts: Layouts) -> Prices:
        step_s, peak_bytes = np.empty((2, len(layouts)))
        for start in range(0, len(layouts), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            work = self.work(layouts.take(rows))
            step_s[rows] = price_time(work, self.constants).total_s
            memory = price_memory(work, self.constants)
            host_fill = memory.host_bytes / self.job.host_capacity_bytes
            least_bytes = (host_fill > 1) * host_fill * self.job.capacity_bytes
            peak_bytes[rows] = np.maximum(memory.parts.total, least_bytes)
        return Prices(step_s, peak_bytes)


def constant_keys(job: Job) -> tuple[str, ...]:
    """Under which names a training constant may have its own value, the first match winning."""
    chip = job.cluster.chip
    keys = chip.key, chip.architecture, chip.kind
    if job.stack.plain_loop:
        return *(key and f"{key}-{FINETUNING}" for key in keys[:2]), FINETUNING, *keys
    return keys


def pricer_for(job: Job, profile: Profile, placements: tuple[Placement, ...]) -> Pricer:
    chip = job.cluster.chip
    return Pricer(
        job,
        device_for(chip, profile.kernels),
        fabric_for(job.cluster, profile.network, placements),
        resolve(TrainingConstants, profile.training, *constant_keys(job)),
    )
