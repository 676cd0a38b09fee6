"""One layout of a run, priced: its step by phase, and its memory in each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Column
from podwright.profile.profile import Profile
from podwright.rl.job import RlJob, RlLayout
from podwright.rl.passes import Passes, price_passes, trainer_job
from podwright.rl.rollout import Rollouts
from podwright.rl.step import Memory, Phases, Work, constants_for, memory_of, phases_of, work_of
from podwright.serving.simulation.server import Server
from podwright.training.search.space import enumerate_layouts


class Peaks(NamedTuple):
    """Bytes of the fullest chip."""

    generation: Column
    sync: Column
    training: Column


@dataclass(frozen=True, kw_only=True)
class Priced:
    job: RlJob
    layout: RlLayout
    server: Server
    work: Work
    phases: Phases
    peaks: Peaks
    host_bytes: float  # for one of the trainer's chips
    holds: bool  # the engine's cache has room for the longest sample

    @property
    def step_s(self) -> float:
        return float(self.phases.step_s(self.work.runs_ahead))

    @property
    def peak_bytes(self) -> float:
        return float(max(self.peaks))

    @property
    def node_host_bytes(self) -> float:
        return self.host_bytes * node_chips_of(self.job, self.layout.rollout_chips)

    @property
    def fits_host(self) -> bool:
        return self.node_host_bytes <= self.job.host_capacity_bytes

    @property
    def fits(self) -> bool:
        fits_chip = self.peak_bytes <= self.server.memory.capacity_bytes
        return self.holds and fits_chip and self.fits_host


def pools_of(job: RlJob, rollout_chips: int | None) -> tuple[int, int]:
    """The chips that generate, and those that train."""
    chips = job.cluster.chips
    return (rollout_chips, chips - rollout_chips) if rollout_chips else (chips, chips)


def node_chips_of(job: RlJob, rollout_chips: int | None) -> int:
    """Of the trainer, on one node."""
    return min(pools_of(job, rollout_chips)[1], job.cluster.chips_per_node)


def host_bytes_of(memory: Memory, server: Server) -> Column:
    """For one chip. The trainer's state and the engine's weights are both there as they swap."""
    return memory.host + memory.engine_on_host * server.memory.weight_bytes


def peaks_of(memory: Memory, server: Server, *, is_colocated: bool) -> Peaks:
    engine = server.memory
    kept, waking = (
        memory.engine_stays * engine.usable_bytes,
        engine.weight_bytes + engine.runtime_bytes,
    )
    return Peaks(
        generation=engine.usable_bytes + memory.beside_engine,
        sync=memory.sync + np.maximum(is_colocated * waking, kept),
        training=memory.training + kept,
    )


def price(
    job: RlJob, layout: RlLayout, profile: Profile, rollouts: Rollouts | None = None
) -> Priced:
    rollouts, is_colocated = rollouts or Rollouts(job, profile), layout.rollout_chips is None
    generating, training = pools_of(job, layout.rollout_chips)
    policy = trainer_job(job, training, layout.micro_tokens, steps_on_host=layout.steps_on_host)
    row = enumerate_layouts(policy, layout.trainer.pins(), (), must_launch=False)
    passes: Passes = price_passes(job, policy, row, profile)
    staleness, constants = 0 if is_colocated else job.staleness, constants_for(job, profile)
    where = {"idle_offload": layout.idle_offload, "is_colocated": is_colocated}
    generation = rollouts.generation(layout.rollout, generating, staleness)
    work = Work(*map(_number, work_of(job, passes, generation, **where)))
    memory = Memory(*map(_number, memory_of(job, passes, constants, **where)))
    server = rollouts.server(layout.rollout, generating, staleness)
    return Priced(
        job=job,
        layout=layout,
        server=server,
        work=work,
        phases=Phases(*map(_number, phases_of(work, constants))),
        peaks=peaks_of(memory, server, is_colocated=is_colocated),
        host_bytes=float(host_bytes_of(memory, server)),
        holds=rollouts.holds(layout.rollout, generating),
    )


def _number(value: Column) -> float:
    return float(np.asarray(value, float).item())
