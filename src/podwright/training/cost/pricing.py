"""`Pricer`: the cost model, bound to one job and one profile."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Floats
from podwright.kernels.device import Device, device_for
from podwright.network.fabric import Fabric, fabric_for
from podwright.network.placement import Placement
from podwright.profile.constants import resolve
from podwright.profile.profile import FINETUNING, Profile
from podwright.profile.training import TrainingConstants
from podwright.training.cost.frozen import ForwardPass, beside_frozen, forward_pass
from podwright.training.cost.memory import price_memory
from podwright.training.cost.step_time import Shares, price_time, shares_of
from podwright.training.cost.uneven import even_batches
from podwright.training.cost.work import Work, derive
from podwright.training.job import Job
from podwright.training.layout import Layouts

# Enough rows to amortize deriving the layers, and few enough to bound the memory.
_DERIVED_ROWS = 2**17
# Few enough that the arrays of pricing stay in a core's cache, and the next part reuses them.
_PRICED_ROWS = 2**13


class Prices(NamedTuple):
    step_s: Floats
    peak_bytes: Floats  # where the host overflows, at least the same share of the chip's memory
    shares: Floats  # [share, layout], as `Shares` has them


@dataclass(frozen=True)
class Pricer:
    job: Job
    device: Device
    fabric: Fabric
    constants: TrainingConstants

    def work(self, layouts: Layouts) -> Work:
        return derive(self.job, layouts, self.device, self.fabric)

    def forward_pass(self, layouts: Layouts) -> ForwardPass:
        """Of a job that `Job.frozen` made."""
        return forward_pass(self.job, layouts, self.device, self.fabric, self.constants)

    def work_and_frozen(self, layouts: Layouts) -> tuple[Work, ForwardPass]:
        return beside_frozen(self.job, layouts, self.device, self.fabric, self.constants)

    def prices(self, layouts: Layouts) -> Prices:
        """The mean step's time, and the worst batch's memory."""
        *others, worst = even_batches(self.job, layouts)
        prices = replace(self, job=worst.job)._even_prices(layouts)
        step_s = worst.slowest * prices.step_s
        for batch in (batch for batch in others if batch.slowest.any()):
            step_s += batch.slowest * replace(self, job=batch.job)._even_prices(layouts).step_s
        return prices._replace(step_s=step_s)

    def _even_prices(self, layouts: Layouts) -> Prices:
        step_s, peak_bytes = np.empty((2, len(layouts)))
        shares = np.empty((len(Shares._fields), len(layouts)))
        for rows, work, frozen in self._parts(layouts):
            time = price_time(work, self.constants)
            step_s[rows], shares[:, rows] = time.total_s + frozen.time_s, shares_of(work, time)
            memory = price_memory(work, self.constants)
            host_fill = (memory.host_bytes + frozen.host_bytes) / self.job.host_capacity_bytes
            least_bytes = (host_fill > 1) * host_fill * self.job.capacity_bytes
            peak_bytes[rows] = np.maximum(memory.parts.total + frozen.weight_bytes, least_bytes)
        return Prices(step_s, peak_bytes, shares)

    def _parts(self, layouts: Layouts) -> Iterator[tuple[slice, Work, ForwardPass]]:
        for chunk in _slices(len(layouts), _DERIVED_ROWS):
            work, frozen = self.work_and_frozen(layouts.take(chunk))
            for part in _slices(len(work.layouts), _PRICED_ROWS):
                rows = slice(chunk.start + part.start, chunk.start + part.stop)
                yield rows, work.part(part), ForwardPass(*(column[part] for column in frozen))


def _slices(rows: int, most: int) -> list[slice]:
    """The fewest, of about one length."""
    count = math.ceil(rows / most)
    return [slice(rows * each // count, rows * (each + 1) // count) for each in range(count)]


def constant_keys(job: Job) -> tuple[str, ...]:
    """Under which names a training constant may have its own value, the first match winning."""
    chip = job.cluster.chip
    keys = chip.key, chip.architecture, job.stack.front_end_of or job.stack.name, chip.kind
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
