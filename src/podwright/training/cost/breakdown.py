"""Where the time and the memory of one layout go."""

from dataclasses import dataclass, replace

import numpy as np

from podwright.base.columns import Floats
from podwright.training.cost.memory import Memory, price_memory
from podwright.training.cost.pricing import Pricer
from podwright.training.cost.step_time import PassTime, price_time, shares_of
from podwright.training.cost.uneven import EvenBatch, even_batches
from podwright.training.job import Job
from podwright.training.layout import Layouts


@dataclass(frozen=True, kw_only=True)
class Breakdown:
    step_s: float
    time_s: dict[str, float]  # adds up to the step; exchanges count for what stays exposed
    overlapped_s: float  # how much longer the step would take without any overlap
    shares: tuple[float, ...]  # as `Shares` has them
    peak_bytes: float
    memory_bytes: dict[str, float]  # adds up to the peak
    fullest_pipeline_rank: int
    host_bytes: float  # offloaded from one chip

    def fits(self, job: Job) -> bool:
        return self.peak_bytes <= job.capacity_bytes and self.host_bytes <= job.host_capacity_bytes


def break_down(pricer: Pricer, rows: Layouts) -> list[Breakdown]:
    """The mean step's time, and the worst batch's memory."""
    if pricer.job.rows is None:
        return _of_even_batch(pricer, rows)
    batches = even_batches(pricer.job, rows)
    priced = [_of_even_batch(replace(pricer, job=batch.job), rows) for batch in batches]
    return [_mean(batches, steps, row) for row, steps in enumerate(zip(*priced, strict=True))]


def _mean(batches: list[EvenBatch], steps: tuple[Breakdown, ...], row: int) -> Breakdown:
    unpadded, padded, slowest = np.array([batch[1:] for batch in batches])[..., row].T
    step_s = np.array([step.step_s for step in steps])
    time_s = {name: float(unpadded @ [s.time_s[name] for s in steps]) for name in steps[0].time_s}
    time_s["padding"] = float((padded - unpadded) @ step_s)
    time_s["uneven_ranks"] = float((slowest - padded) @ step_s)
    return replace(
        steps[-1],
        step_s=float(slowest @ step_s),
        time_s=time_s,
        overlapped_s=float(slowest @ [step.overlapped_s for step in steps]),
    )


def _of_even_batch(pricer: Pricer, rows: Layouts) -> list[Breakdown]:
    (work, frozen), constants = pricer.work_and_frozen(rows), pricer.constants
    time, memory = price_time(work, constants), price_memory(work, constants)
    unhidden = replace(
        constants, tp_hidden=0, cp_hidden=0, ep_hidden=0, dp_hidden=0, sync_hidden=0, pp_hidden=0
    )
    # Where the slowest rank changes, the closed form of its wait can undercut a tiny gain.
    overlapped_s = np.maximum(price_time(work, unhidden).total_s - time.total_s, 0)

    def in_step(per_layer_s: Floats) -> Floats:
        total_s: Floats = np.sum(time.passes * per_layer_s[:, work.layer_row], axis=0)
        return total_s

    parts_s = {
        name: in_step(forward + backward)
        for name, forward, backward in zip(
            PassTime._fields, time.forward, time.backward, strict=True
        )
    } | {
        "recompute": in_step(time.rerun.total),
        "data_parallel": time.data_parallel_s,
        "pipeline_bubble": time.bubble_s,
        "pipeline_transfers": time.transfers_s,
        "optimizer": time.optimizer_s,
        "overhead": time.overhead_s,
        "stragglers": time.stragglers_s,
    }
    parts_s["offload"] += time.swap_s
    shares = np.stack(shares_of(work, time), axis=-1)
    parts_bytes = dict(zip(Memory._fields, memory.parts, strict=True))
    if (job := pricer.job).frozen_passes or job.encodes:
        name = "encoders" if job.encodes else "teacher" if job.teacher else "reference"
        parts_s[name], parts_bytes[name] = frozen.time_s, frozen.weight_bytes
    return [
        Breakdown(
            step_s=float(time.total_s[row] + frozen.time_s[row]),
            time_s={name: float(part[row]) for name, part in parts_s.items()},
            overlapped_s=float(overlapped_s[row]),
            shares=tuple(shares[row].tolist()),
            peak_bytes=float(memory.parts.total[row] + frozen.weight_bytes[row]),
            memory_bytes={name: float(part[row]) for name, part in parts_bytes.items()},
            fullest_pipeline_rank=int(memory.pipeline_rank[row]),
            host_bytes=float(memory.host_bytes[row] + frozen.host_bytes[row]),
        )
        for row in range(len(rows))
    ]
