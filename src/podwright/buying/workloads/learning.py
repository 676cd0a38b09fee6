"""Runs of training and of reinforcement learning."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile
from typing import ClassVar

from podwright.base.errors import InputError
from podwright.base.ranges import factors_of
from podwright.base.units import SECONDS_PER_DAY, SECONDS_PER_HOUR
from podwright.buying.market import Supply
from podwright.buying.needs import Need, Run
from podwright.buying.workloads.planned import Plan, Planned
from podwright.campaign.assumptions import default
from podwright.campaign.cluster_size import Sizes
from podwright.campaign.limits import typed_amount
from podwright.campaign.phases import Planner
from podwright.campaign.sizing import first_guess, odd_part, try_for_deadline
from podwright.campaign.totals import Conditions
from podwright.hardware.bare_chip import smallest
from podwright.hardware.build import buildable_counts
from podwright.hardware.load import load_cluster
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile
from podwright.rl import question as rl
from podwright.rl.bounds import least_chip_s
from podwright.rl.measured.doubts import ranges_for
from podwright.rl.options import RlOptions
from podwright.rl.planning import best_step, rl_plans
from podwright.rl.search import COLOCATED_SHARES

_MOST_RL_CHIPS = 2**14
_QUICK_SAMPLES = 512  # of a chip. Simulating twice as many takes four times as long


@dataclass(kw_only=True, eq=False)
class Learning(Planned):
    """What training and reinforcement learning share: a few sizes are tried for each deadline."""

    def _sized(
        self,
        supply: Supply,
        peak_chip_days: float,
        counts: Callable[[], Sequence[int]],
        run_on: Callable[[int], Run | None],
        quick_chips: float = 0,
    ) -> Iterator[Need]:
        """Fewer chips than `quick_chips` take long to plan, so that size says where to look."""
        yield self._bound(supply, peak_chip_days)
        run_on, pinned, runs = cache(run_on), self.chips[supply.key], list[Run]()

        def days_on(chips: int) -> float:
            if (run := run_on(chips)) and run not in runs:
                runs.append(run)
            return run.late_days if run else math.inf

        deadline, *at_night = self._deadlines(supply)
        sizes = [pinned] if pinned else counts()
        guess = first_guess(peak_chip_days, deadline)
        quick = next((n for n in sizes if guess < quick_chips <= n), None)
        if quick and days_on(quick) < math.inf:
            guess = quick * days_on(quick) / deadline
        try_for_deadline(sizes, guess, deadline, days_on)
        if not any(run.is_in_time(deadline) for run in runs):
            yield Need(is_known=True, why_not=_too_slow(supply.key, runs, pinned))
            return
        least = min(run.chips * run.late_days for run in runs)
        for days in at_night:
            try_for_deadline(sizes, least / days * math.sqrt(2), days, days_on)
        yield Need(runs=tuple(run for run in runs if run.is_in_time(deadline)), is_known=True)


@dataclass(kw_only=True, eq=False)
class Training(Learning):
    planner: Planner
    conditions: Conditions
    percentile: int
    sizes: dict[str, Sizes] = field(default_factory=dict)

    def plans(self, supply: Supply, run: Run | None) -> Sequence[Plan]:
        assert run
        phases = self.sizes[supply.key].found[int(run.chips)].phases
        return [phase.plan for phase in phases if phase.plan]

    def warnings(self, supply: Supply, run: Run | None) -> Sequence[str]:
        return self.sizes[supply.key].found[int(run.chips)].warnings if run else ()

    def sizes_on(self, supply: Supply) -> Sizes:
        conditions = replace(self.conditions, costings={supply.key: supply.costing})
        return Sizes(self.planner, supply.on, conditions)

    def _on(self, supply: Supply) -> Iterator[Need]:
        self.sizes[supply.key] = sizes = self.sizes_on(supply)

        def run_on(chips: int) -> Run | None:
            if (found := sizes.at(chips)) is None:
                return None
            spares, phase = found.holdings[0].spares, found.phases[0]
            node_chips = min(chips, sizes.jobs[0].cluster.chip.chips_per_node or chips)
            return Run(
                chips=chips,
                days=found.days,
                late_days=found.days_p90 if self.percentile == 90 else found.days,
                spare_chips=spares.held * node_chips,
                pause_hours=(phase.restart_s + phase.checkpoint_pause_s) / SECONDS_PER_HOUR,
                speed=factors_of(found.days, found.days_range),
            )

        yield from self._sized(supply, sizes.peak_chip_days, lambda: sizes.counts, run_on)


@dataclass(kw_only=True, eq=False)
class Reinforcement(Learning):
    model: ModelSpec
    options: RlOptions
    profile: Profile
    effort: ClassVar[float] = 2

    def question_on(self, on: str) -> rl.Question:
        cluster = load_cluster(on, network_gbps=self.options.get("network"))
        return rl.question_from(self.model, cluster, self.options, self.profile)

    def plans(self, supply: Supply, run: Run | None) -> Sequence[Plan]:
        assert run
        return [rl_plans(self.question_on(f"{int(run.chips)}x{supply.on}"))]

    def warnings(self, supply: Supply, run: Run | None) -> Sequence[str]:
        job = rl.job_from(self.model, load_cluster(smallest(supply.on)), self.options, self.profile)
        return ranges_for(job, self.profile)[1]

    def _on(self, supply: Supply) -> Iterator[Need]:
        one = load_cluster(smallest(supply.on))
        job = rl.job_from(self.model, one, self.options, self.profile)
        steps, engines = rl.steps_from(self.options) or 1, list[int]()
        quick_chips = 1 << (job.samples // _QUICK_SAMPLES // 2).bit_length()

        def counts() -> list[int]:
            all_counts = takewhile(lambda n: n <= _MOST_RL_CHIPS, buildable_counts(one))
            # A rented chip gains little from yet more samples. Only held ones may be scarce.
            least = 1 if supply.can_be_held else quick_chips // 2
            return [n for n in all_counts if odd_part(n) in (1, 3) and n >= least]

        def run_on(chips: int) -> Run | None:
            try:
                question = self.question_on(f"{chips}x{supply.on}")
            except InputError:  # a pinned degree, or the batch, does not suit this count
                return None
            tries = _likeliest_first(question, engines, is_long=chips < quick_chips)
            step = next(filter(None, map(best_step, tries)), None)
            if step is None:
                return None
            engines.append(step.layout.rollout.tp)
            days = step.step_time_s * steps / SECONDS_PER_DAY
            speed = factors_of(step.step_time_s, step.step_time_s_range)
            pause_hours = default("relaunch_s") / SECONDS_PER_HOUR
            return Run(
                chips=chips,
                days=days,
                late_days=days * speed[1],
                pause_hours=pause_hours,
                speed=speed,
            )

        peak_chip_days = least_chip_s(job) * steps / SECONDS_PER_DAY
        yield from self._sized(supply, peak_chip_days, counts, run_on, quick_chips)


def _likeliest_first(
    question: rl.Question, engines: Sequence[int], *, is_long: bool
) -> Iterator[rl.Question]:
    """Each degree, split and share of memory takes simulations. The whole search may do better.

    A degree that won at another size is kept, and chips are shared unless generation may run ahead.
    In a step that `is_long`, moving the trainer out hardly counts, so the engine gets all it can.
    """
    pins = own = question.pins
    if not (question.job.staleness or pins.placement or pins.rollout_chips):
        own = replace(own, placement="colocated")
    if engines and not pins.rollout_tp:
        kept = replace(own, rollout_tp=engines[0])
        may_move = question.job.stack.idle_offload != "never" and pins.idle_offload is None
        if is_long and may_move and own.placement == "colocated" and not pins.memory_share:
            roomy = replace(kept, idle_offload=True, memory_share=COLOCATED_SHARES[0])
            yield replace(question, pins=roomy)
        yield replace(question, pins=kept)
    yield from (replace(question, pins=each) for each in ([own, pins] if own != pins else [pins]))


def _too_slow(chip: str, runs: Sequence[Run], pinned: int | None) -> str:
    cure = "Pin more chips, or leave the count out."
    if not runs and pinned:
        return f"No layout fits on {pinned}x{chip}. {cure}"
    if not runs:
        return f"No layout fits on any count of {chip} that was tried."
    best = min(runs, key=lambda run: run.late_days)
    eased = f"--deadline {typed_amount(best.late_days, 'days', up=True)}"
    if pinned:
        return f"{pinned}x{chip} is in time only with {eased}. {cure}"
    return (
        f"No size of {chip} is in time. The nearest is {best.chips:,.0f} chips, with {eased}. To "
        "be faster, more chips need a larger batch."
    )
