"""The cost model's seconds, shared out among the passes of a step."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from podwright.base.columns import Floats
from podwright.training.cost.breakdown import break_down
from podwright.training.cost.pricing import Pricer
from podwright.training.cost.stages import layers_per_stage
from podwright.training.cost.step_time import price_time
from podwright.training.cost.uneven import even_batches
from podwright.training.layout import Layouts

Parts = dict[str, float]  # seconds, under the names of a breakdown, in the order in which they run
# What follows the last pass. Any other part that is left over comes after these.
_UPDATE_ORDER = ("stragglers", "data_parallel", "offload", "optimizer")


@dataclass(frozen=True, kw_only=True)
class Passes:
    parts: dict[tuple[str, int], Parts]  # of one pass, by its kind and stage
    slowest_rank: int
    waits: Parts  # of that rank, for the others, in the whole step
    update: Parts


def passes_of(pricer: Pricer, row: Layouts) -> Passes:
    """Of samples of uneven lengths, the mean passes with their padding."""
    batches = even_batches(pricer.job, row)
    found = [_of_even_batch(replace(pricer, job=batch.job), row) for batch in batches]

    def mean(each: list[Parts]) -> Parts:
        total: Parts = dict.fromkeys(each[-1], 0)
        for batch, parts in zip(batches, each, strict=True):
            for name, part_s in parts.items():
                total[name] = total.get(name, 0) + float(batch.slowest[0]) * part_s
        return total

    return Passes(
        parts={key: mean([each.parts[key] for each in found]) for key in found[-1].parts},
        slowest_rank=found[-1].slowest_rank,
        waits=mean([each.waits for each in found]),
        update=mean([each.update for each in found]),
    )


def _of_even_batch(pricer: Pricer, row: Layouts) -> Passes:
    job, layout, work = pricer.job, row.row(0), pricer.work(row)
    time, (step,) = price_time(work, pricer.constants), break_down(pricer, row)
    pp, stages, count = layout.pp, layout.pp * layout.vpp, int(work.micro_batches[0])
    slots = np.array(layers_per_stage(job, stages))
    np.add.at(slots, [0, -1], 1)  # the embedding and the head
    cuts = np.split(np.array(job.layer_order), np.cumsum(slots)[:-1])
    held = np.array([np.bincount(cut, minlength=len(job.layers)) for cut in cuts])  # [stage, layer]

    column = work.layer_row[0]
    weight_s = time.weight_s
    # Each pass sends its result on. While the pipeline fills and drains, a rank also waits for the
    # two sends of each other rank.
    trip_s = step.time_s["pipeline_transfers"] / (count * layout.vpp + pp - 1)
    # Without a pipeline, ZeRO-2 reduces gradients in each backward pass, and ZeRO-3 also gathers
    # weights in both passes. Otherwise the replicas meet once, after the last pass.
    zero = int(work.layouts.zero[0]) if pp == 1 else 0
    shares = {2: (0, 1), 3: (1 / 3, 2 / 3)}.get(zero, (0, 0))
    forward_dp_s, backward_dp_s = (
        step.time_s["data_parallel"] * x / count / stages for x in shares
    )

    parts: dict[tuple[str, int], Parts] = {}
    for stage, layers in enumerate(held):
        forward, backward = (
            {name: float(layers @ each[:, column]) for name, each in way._asdict().items()}
            for way in (time.forward, time.backward)
        )
        rerun = {"recompute": float(layers @ time.rerun.total[:, column])}
        sent = {"pipeline_transfers": trip_s / 2}
        put_off_s = min(float(layers @ weight_s[:, column]), backward["matmuls"])
        parts["F", stage] = {"data_parallel": forward_dp_s} | forward | sent
        parts["B", stage] = rerun | backward | {"data_parallel": backward_dp_s} | sent
        parts["I", stage] = parts["B", stage] | {"matmuls": backward["matmuls"] - put_off_s}
        parts["W", stage] = {"matmuls": put_off_s}

    own = _stages_of(pp, layout.vpp, layout.schedule == "dualpipe")
    slowest = int(np.argmin(np.abs(count * own @ held - time.passes[:, 0]).sum(axis=1)))
    waits = {"pipeline_transfers": (pp - 1) * trip_s}
    waits["pipeline_bubble"] = step.time_s["pipeline_bubble"]
    for name in step.time_s.keys() & {"reference", "teacher", "encoders"}:
        # A frozen model reads each micro-batch after the trained one, and fills the pipeline too.
        forward_s = held @ time.forward.total[:, column]
        own_s = own[slowest] @ forward_s
        scale = step.time_s[name] / (count * own_s + (forward_s.sum() - own_s) / layout.vpp)
        for stage in range(stages):
            parts["F", stage][name] = scale * forward_s[stage]
        waits[name] = step.time_s[name] - count * scale * own_s
    spent: Counter[str] = Counter(waits)
    for stage in np.flatnonzero(own[slowest]).tolist():
        for kind in "FB":
            runs = count * own[slowest, stage]
            spent.update({name: runs * part_s for name, part_s in parts[kind, stage].items()})
    left = {name: step.time_s[name] - spent[name] for name in (*_UPDATE_ORDER, *step.time_s)}
    return Passes(
        parts={key: _without_rounding(each, 0) for key, each in parts.items()},
        slowest_rank=slowest,
        waits=waits,
        update=_without_rounding(left, step.step_s),
    )


def _stages_of(pp: int, vpp: int, folded: bool) -> Floats:
    """[rank, stage]: the share of a stage's passes that a rank runs."""
    stages = np.arange(pp * vpp)
    owners = [stages % pp]
    if folded:
        owners = [stages, stages[::-1]] if vpp == 1 else [np.minimum(stages, stages[::-1])]
    shares: Floats = np.mean([owner == np.arange(pp)[:, None] for owner in owners], axis=0)
    return shares


def _without_rounding(parts: Parts, whole_s: float) -> Parts:
    return {name: float(part_s) for name, part_s in parts.items() if part_s > 1e-12 * whole_s}
