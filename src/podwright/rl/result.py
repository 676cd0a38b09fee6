"""`RlPlans`: what `plan_rl` returns."""

from dataclasses import dataclass, field
from typing import Any

from podwright.base.files import Source
from podwright.base.ranges import Range, combined, factors_of, scaled
from podwright.base.results import Printed, Result
from podwright.base.units import GIB, SECONDS_PER_HOUR
from podwright.economics.bill import bill
from podwright.economics.quotes import Quote
from podwright.rl.job import RlLayout
from podwright.rl.measured.doubts import LONG_PHASES, ranges_for
from podwright.rl.options import Placement
from podwright.rl.plan_file import SavedRlPlan
from podwright.rl.pricing import Priced, pools_of
from podwright.rl.question import Question
from podwright.rl.rollout import Rollouts
from podwright.rl.step import constants_for, engine_s


@dataclass(frozen=True, kw_only=True)
class RlPlan(Printed):
    placement: Placement
    rollout_chips: int  # colocated, all
    training_chips: int
    layout: dict[str, Any]  # the options that give exactly this plan
    step_time_s: float
    step_time_s_range: Range
    time_s: dict[str, float]  # by phase. Where generation runs ahead, they add up to more
    time_s_range: dict[str, Range | None]
    tail_s: float  # of generation: what the longest answers add
    tail_share: float  # of all chips' time: idle behind those
    waiting_share: float  # and for the other pool
    tokens_per_s: float  # of prompts and answers
    peak_memory_gib: float
    memory_gib: dict[str, float]  # in generation, the transfer of weights, and training
    capacity_gib: float
    host_gib: float  # of one node
    host_capacity_gib: float | None  # where it is given
    fits: bool
    days: float | None  # of all the steps
    days_range: Range | None
    usd_per_step: float | None
    cost_usd: float | None
    cost_usd_range: Range | None  # with the range of prices
    cost_usd_range_at_quoted_price: Range | None
    priced: Priced = field(repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class RlChange:
    """One that is never made unasked."""

    options: dict[str, Any]
    step_time_s: float
    speedup: float
    effect: str | None  # on learning


@dataclass(frozen=True, kw_only=True)
class RlPlans(Result, shown_by="rl.plan"):
    model: str
    cluster: str
    stack: str
    trainer: str
    method: str
    samples: int  # of a step, as the next
    tokens: int
    steps: int | None
    plans: tuple[RlPlan, ...]  # the best of each split of the chips, best first
    changes: tuple[RlChange, ...]  # the largest gain first
    price: Quote | None
    layouts_evaluated: int
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    question: Question = field(repr=False, compare=False)

    @property
    def best(self) -> RlPlan:
        return self.plans[0]

    def as_saved(self) -> SavedRlPlan:
        return SavedRlPlan(
            answer=self.best.to_dict(),
            job=self.question.job,
            layout=self.best.priced.layout,
            steps=self.steps,
            profile=self.question.profile.calibration,
        )

    def save(self, path: Source) -> None:
        """The best plan, for `export`."""
        self.as_saved().write(path)


def plan_of(priced: Priced, question: Question, rollouts: Rollouts) -> RlPlan:
    job, layout, phases, step_s = priced.job, priced.layout, priced.phases, priced.step_s
    chips, (generating, training) = job.cluster.chips, pools_of(job, layout.rollout_chips)
    ranges, staleness = ranges_for(job, question.profile)[0], job.staleness * priced.work.runs_ahead
    tail_s = rollouts.tail_s(layout.rollout, generating, int(staleness))
    tail_s *= float(
        engine_s(priced.work, constants_for(job, question.profile)) / priced.work.generation_s
    )
    busy_s = generating * phases.rollout_s + training * phases.training_s + chips * phases.sync
    hours = step_s * (question.steps or 1) / SECONDS_PER_HOUR
    paid, days = (
        bill(question.costing, question.costing.paid_chips(chips), hours),
        question.steps and hours / 24,
    )
    cost = question.steps and paid.cost_usd
    time_s = {name: float(part_s) for name, part_s in phases._asdict().items() if part_s}
    return RlPlan(
        placement=layout.placement,
        rollout_chips=generating,
        training_chips=training,
        layout=options_of(layout, job.trainer),
        step_time_s=step_s,
        step_time_s_range=combined(step_s, ranges["step"]),
        time_s=time_s,
        time_s_range={
            name: scaled(part_s, ranges["long_phase" if name in LONG_PHASES else "phase"])
            for name, part_s in time_s.items()
        },
        tail_s=float(tail_s),
        tail_share=float(generating * tail_s / (chips * step_s)),
        waiting_share=float(1 - busy_s / (chips * step_s)) if layout.rollout_chips else 0,
        tokens_per_s=job.tokens / step_s,
        peak_memory_gib=priced.peak_bytes / GIB,
        memory_gib={name: float(size / GIB) for name, size in priced.peaks._asdict().items()},
        capacity_gib=priced.server.memory.capacity_bytes / GIB,
        host_gib=priced.node_host_bytes / GIB,
        host_capacity_gib=job.host_memory_gib,
        fits=priced.fits,
        days=days,
        days_range=scaled(days, ranges["step"]),
        usd_per_step=paid.cost_usd and paid.cost_usd / (question.steps or 1),
        cost_usd=cost,
        cost_usd_range=combined(cost, ranges["step"], factors_of(cost, paid.cost_usd_range))
        if cost and paid.cost_usd_range
        else None,
        cost_usd_range_at_quoted_price=scaled(cost, ranges["step"]),
        priced=priced,
    )


def options_of(layout: RlLayout, trainer: str) -> dict[str, Any]:
    own, rollout = layout.trainer, layout.rollout
    degrees = ("tp", "pp", "vpp", "cp", "ep") if trainer == "megatron" else ("cp", "fsdp_group")
    offload = "optimizer" if layout.steps_on_host else "idle" if layout.idle_offload else "none"
    return {
        "placement": layout.placement,
        "rollout_chips": layout.rollout_chips,
        "rollout_tp": rollout.tp,
        "rollout_ep": rollout.ep,
        "rollout_memory": rollout.memory_share,
        "trainer": trainer,
        **{name: getattr(own, name) for name in degrees},
        "recompute": own.recompute,
        "micro_tokens": layout.micro_tokens,
        "offload": offload,
    }
