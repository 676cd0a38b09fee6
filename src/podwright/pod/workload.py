"""The jobs of a simulation: the published mix or a user's table, made fair to the static pod."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from podwright.base.errors import InputError, one_of
from podwright.base.units import MAX_DAYS, parse_share
from podwright.hardware.slices import Shape, Slice
from podwright.pod.job_table import read_jobs
from podwright.pod.jobs import SHARES, Demand, Job, draw_jobs, published_mix, published_percent
from podwright.pod.limits import checked_horizon_ms
from podwright.pod.pod import Pod
from podwright.pod.settings import MS_PER_DAY, default, duration_or
from podwright.pod.shapes import static_block

USUAL_DAYS = 30
MAX_LOAD = 10


@dataclass(frozen=True, kw_only=True)
class Workload:
    source: Demand | list[Job]
    horizon_ms: int
    reshaped: dict[str, str]  # what the static pod runs for each shape that it cannot hold
    notes: list[str]

    def expected_jobs(self, pod: Pod) -> float:
        if isinstance(self.source, Demand):
            return self.source.expected_jobs(pod, self.horizon_ms)
        return len(self.source)

    def jobs(self, pod: Pod, rng: np.random.Generator) -> list[Job]:
        if isinstance(self.source, Demand):
            return draw_jobs(pod, self.source, self.horizon_ms, rng)
        return self.source


def published_workload(
    pod: Pod,
    days: float | None,
    shares: str | None,
    load: float | str | None,
    mean_duration: str | None,
) -> Workload:
    counted = "slices" if shares is None else one_of("--shares", shares, SHARES)
    demand = Demand(
        mix=published_mix(pod, counted),
        shares=counted,
        load=default("load") if load is None else parse_share(load, "--load", "70%", most=MAX_LOAD),
        mean_duration_s=duration_or(
            f"mean_duration_by_{counted}_s", mean_duration, "--mean-duration", least_s=1
        ),
    )
    notes = []
    if missing := published_percent().keys() - demand.mix.keys():
        notes.append(f"Left out of the mix, as this pod cannot hold them: {_names(missing)}.")
    return Workload(
        source=demand,
        horizon_ms=checked_horizon_ms(USUAL_DAYS if days is None else days),
        reshaped=_reshaped(pod, demand.mix),
        notes=notes,
    )


def table_workload(pod: Pod, days: float | None, path: Path) -> Workload:
    listed, notes = read_jobs(pod, path)
    unheld = {shape for shape in {job.shape for job in listed} if not static_block(pod, shape)}
    jobs = [job for job in listed if job.shape not in unheld]
    if not jobs:
        raise InputError(
            f"A static pod has no block with the chips of {_names(unheld)}, so nothing in {path} "
            "can be compared. Add jobs of other sizes, or use `pod goodput`."
        )
    if unheld:
        notes.append(
            f"Left out on both pods, as a static one has no block of their size: "
            f"{len(listed) - len(jobs):,} of {len(listed):,} jobs ({_names(unheld)})."
        )
    horizon_ms = checked_horizon_ms(_days_needed(pod, jobs) if days is None else days)
    in_time = [job for job in jobs if job.arrival_ms < horizon_ms]
    if late := len(jobs) - len(in_time):
        notes.append(f"Left out, as they arrive after the last day: {late:,} of the jobs.")
    reshaped = _reshaped(pod, {job.shape for job in in_time})
    return Workload(source=in_time, horizon_ms=horizon_ms, reshaped=reshaped, notes=notes)


def _days_needed(pod: Pod, jobs: list[Job]) -> int:
    """The next whole day after even a perfect pod could have ended the last job, and all work."""
    last_ms = max(job.arrival_ms + job.work_ms for job in jobs)
    packed_ms = sum(job.chips * job.work_ms for job in jobs) / pod.chips
    return min(int(max(last_ms, packed_ms) // MS_PER_DAY) + 1, MAX_DAYS)


def _reshaped(pod: Pod, shapes: Collection[Shape]) -> dict[str, str]:
    return {
        str(Slice(shape=shape)): str(Slice(shape=block))
        for shape in sorted(shapes, key=lambda shape: (math.prod(shape), shape))
        if (block := static_block(pod, shape)) and block != shape
    }


def _names(shapes: Collection[Shape]) -> str:
    return ", ".join(str(Slice(shape=shape)) for shape in sorted(shapes))
