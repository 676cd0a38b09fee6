"""Each kind of workload, as its own planner sizes it on a chip."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import takewhile
from typing import ClassVar, Protocol

import numpy as np

from podwright.base.columns import Floats, Ints
from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.ranges import Figure, Range, factors_of
from podwright.base.units import HOURS_PER_YEAR, SECONDS_PER_DAY, SECONDS_PER_HOUR
from podwright.buying.market import Supply
from podwright.buying.needs import HOURS, Need, Replicas, Run, Workload
from podwright.campaign.assumptions import default
from podwright.campaign.cluster_size import Sizes
from podwright.campaign.limits import typed_amount
from podwright.campaign.phases import Planner
from podwright.campaign.sizing import first_guess, odd_part, try_for_deadline
from podwright.campaign.totals import Conditions
from podwright.economics.token_prices import ApiBill, ApiPrices, api_bill
from podwright.hardware.bare_chip import smallest
from podwright.hardware.build import buildable_counts
from podwright.hardware.load import load_cluster
from podwright.model.counts import active_parameters
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile
from podwright.rl import question as rl
from podwright.rl.bounds import least_chip_s
from podwright.rl.measured.doubts import ranges_for
from podwright.rl.options import RlOptions
from podwright.rl.planning import best_step, rl_plans
from podwright.rl.search import COLOCATED_SHARES
from podwright.serving.answer.planning import fleets_for, layouts_on, serving_plan
from podwright.serving.answer.unmet import unmet_on
from podwright.serving.lengths import lengths_of
from podwright.serving.question.question import Question
from podwright.serving.question.setup import headroom_from
from podwright.serving.question.sites import site_for
from podwright.serving.search.catalog import Layouts, chip_bounds
from podwright.serving.search.chance import chance_of, trust_in
from podwright.serving.search.day import Stairs, first_hour, hourly, hours_of
from podwright.serving.search.fleets import Failure, Fleet, replicas_in_use
from podwright.serving.search.space import Site
from podwright.serving.traffic import BUSIEST_HOUR, Traffic

_MOST_RL_CHIPS = 2**14
_QUICK_SAMPLES = 512  # of a chip. Simulating twice as many takes four times as long
_LIKE_SIZE, _SOME_REPLICAS = 3, 4
_MANY_CHIPS, _ROUNDING = 2**15, 0.98
_MOST_RATES, _SHORT_OF_FULL = 8, 0.96


class Plan(Protocol):
    def save(self, path: Source) -> None: ...


@dataclass(kw_only=True, eq=False)
class Planned(Workload):
    chips: Mapping[str, int | None]  # those that it may take, with any count that is pinned
    nights: Sequence[int] = ()  # the lengths that the site has
    effort: ClassVar[float] = 0.5

    def needs_on(self, supply: Supply) -> Iterator[Need]:
        return self._on(supply) if supply.key in self.chips else iter([Need(is_known=True)])

    @abstractmethod
    def _on(self, supply: Supply) -> Iterator[Need]: ...

    @abstractmethod
    def plans(self, supply: Supply, run: Run | None) -> Sequence[Plan]:
        """Its planner's whole answer: of the first year, or of each phase."""

    def warnings(self, supply: Supply, run: Run | None) -> Sequence[str]:
        """Its planner's."""
        return ()

    def _deadlines(self, supply: Supply) -> list[float]:
        """The days of work that a run may take: by day and night, and at night on held chips."""
        assert self.windows
        days, nights = self.windows.deadline_days, self.nights if supply.can_be_held else ()
        return [days, *(int(days) * hours / HOURS for hours in nights if days >= 1)]

    def _bound(self, supply: Supply, chip_days: float) -> Need:
        """No run has fewer chip-days, and any count may have so few."""
        works = (days * (1 - 1e-9) for days in self._deadlines(supply))
        runs = (Run(chips=chip_days / days, days=days, late_days=days) for days in works)
        return Need(runs=tuple(runs), effort=self.effort)


@dataclass(kw_only=True, eq=False)
class Inference(Planned):
    """What a service and a job of requests share."""

    question: Question
    traffic: Traffic
    api: ApiPrices | None

    @cached_property
    def _layouts(self) -> Layouts:
        return cache(partial(layouts_on, setup=self.question.setup, traffic=self.traffic))

    def plans(self, supply: Supply, run: Run | None) -> Sequence[Plan]:
        site = replace(self._site(supply), chips=int(run.chips) if run else None)
        return [serving_plan(replace(self.question, sites=(site,)))]

    def _site(self, supply: Supply) -> Site:
        return site_for(supply.on, self.question.options)

    def _bounds(self, supply: Supply, traffic: Traffic) -> Iterator[float]:
        headroom = 0 if traffic.load.requests else headroom_from(self.question.options)
        more = traffic.with_headroom(headroom)
        return chip_bounds(self._site(supply), self.question.setup, more, self._layouts)

    def _fleet(self, supply: Supply, traffic: Traffic) -> Fleet | Failure:
        found = fleets_for(self.question, self._site(supply), self._layouts, traffic, 1)
        return found if isinstance(found, Failure) else found[0]

    def _bill(self, requests: float) -> ApiBill | None:
        mix, writes = self.traffic.mix, lengths_of(self.question.setup.model).writes
        each = mix.input, mix.output * writes, mix.input - mix.computed
        return api_bill(self.api, *(requests * n for n in each)) if self.api else None


@dataclass(kw_only=True, eq=False)
class Service(Inference):
    """Live traffic, which steps up once a year."""

    years: int
    busy_hours: float = HOURS
    supplies: Sequence[Supply] = ()  # to learn on how often users ask, who set their own pace
    fleets: dict[tuple[str, float], Fleet] = field(default_factory=dict)  # by chip and growth

    @cached_property
    def shares(self) -> Floats:
        """Each hour's rate over the busiest one's."""
        rates = [each.requests_per_s if each else 0 for each in hourly(self.traffic)] or [1]
        return np.asarray(self._through_the_day(rates) / max(rates))

    @property
    def load(self) -> Floats:
        """In each hour, to weigh it against other services."""
        mix, rate = self.traffic.mix, self.traffic.requests_per_s or self.traffic.load.users or 0
        work = rate * (mix.computed + mix.output) * active_parameters(self.question.setup.model)
        return self.shares * work

    def api_bill(self) -> ApiBill | None:
        return self._yearly_bill if self.api and self.api.offers else None

    @cached_property
    def _yearly_bill(self) -> ApiBill | None:
        load = self.traffic.load
        rate = load.day.requests_per_s if load.day else self.traffic.requests_per_s
        for supply in self.supplies if load.users else ():
            if self.known_need(supply).can_run:
                rate = self.fleets[supply.key, 1].pool.outcome.requests_per_s
                break
        seconds = HOURS_PER_YEAR * SECONDS_PER_HOUR * self.busy_hours / HOURS
        return self._bill(rate * seconds) if rate else None

    def warnings(self, supply: Supply, run: Run | None) -> Sequence[str]:
        return trust_in(self.fleets[supply.key, 1].pool).warnings

    def speed(self, supply: Supply) -> Range:
        """Factors on the chips that it needs."""
        least, most = trust_in(self.fleets[supply.key, 1].pool).throughput
        return 1 / most, 1 / least

    def chance(self, supply: Supply, idle_chips: Iterable[float]) -> float:
        """In its tightest year, with the chips that are idle at each year's peak."""
        chances = []
        for growth, idle in set(zip(self.growths(self.years), idle_chips, strict=True)):
            first, *rest = self.fleets[supply.key, growth].pools
            more = int(idle // first.server.layout.chips)
            chances.append(chance_of([replace(first, replicas=first.replicas + more), *rest]))
        return min((each for each in chances if each is not None), default=1)

    def most_requests_per_s(self, supply: Supply, chips: int) -> Figure | None:
        """Of such traffic: a rate for which its planner asks for no more than so many chips."""
        factor = 1.0
        for attempt in range(_MOST_RATES):
            if isinstance(fleet := self._fleet(supply, self.traffic.times(factor)), Failure):
                break
            if attempt and fleet.chips <= chips:
                return Figure(1, *trust_in(fleet.pool).throughput) * fleet.traffic.requests_per_s
            used = replicas_in_use(fleet.sized[0]) * fleet.pool.server.layout.chips
            factor *= (min(chips / used, 1) if attempt else chips / used) * _SHORT_OF_FULL
        return None

    def _on(self, supply: Supply) -> Iterator[Need]:
        growths = self.growths(self.years).tolist()
        scales, least = sorted(set(growths)), self._least(supply, min(growths))
        for chips, effort in zip(least, (0.1, 1), strict=False):
            found = {scale: Replicas(1, tuple(chips(scale).tolist())) for scale in scales}
            yield Need(years=tuple(found[growth] for growth in growths), effort=effort)
        is_plain = not (self.traffic.log or self.question.prefill_pins)
        left = sorted(scales, key=lambda scale: abs(math.log(scale)))
        while left:
            planned = left[0] if left[0] == 1 else left[-1]
            if isinstance(fleet := self._fleet(supply, self._times(planned)), Failure):
                yield Need(is_known=True, why_not=unmet_on(*fleet).message)
                return
            self.fleets[supply.key, planned] = fleet
            # The first year's layout stays while the fleet is of a like size. Then the last's.
            reach: float = _LIKE_SIZE if fleet.pool.replicas >= _SOME_REPLICAS else 1
            reach = 1 if not is_plain else reach if planned == 1 else math.inf
            near = [scale for scale in left if 1 / reach <= scale / planned <= reach]
            left = [scale for scale in left if scale not in near]
            counts = self._by_stairs(fleet, planned, near) if is_plain else [self._by_hours(fleet)]
            size = fleet.chips if fleet.prefill else fleet.pool.server.layout.chips
            for scale, own in zip(near, counts, strict=True):
                own = np.maximum(own, np.ceil(chips(scale) / size)).astype(int)
                found[scale] = Replicas(size, tuple(own.tolist()))
                replicas = int(own.max()) - self.traffic.load.spare_replicas
                pool = replace(fleet.pool, replicas=replicas, traffic=self._times(scale))
                self.fleets.setdefault((supply.key, scale), Fleet(traffic=pool.traffic, pool=pool))
            yield Need(years=tuple(found[growth] for growth in growths), is_known=not left)

    def _times(self, scale: float) -> Traffic:
        return self.traffic if scale == 1 else self.traffic.times(scale)

    def _least(self, supply: Supply, least_scale: float) -> Iterator[Callable[[float], Ints]]:
        """Chips by hour, at some scale: by the chip's peak rate, and then by the steady state."""

        def bound(each: float, always: float, at_peak: float) -> Callable[[float], Ints]:
            def chips(scale: float) -> Ints:
                # A log's hours differ in their requests too, so only its busiest has a rate.
                by_rate = (self.shares == 1 if self.traffic.log else self.shares) * scale * each
                floor = np.where(self.shares == 1, at_peak, always * (self.shares > 0))
                return np.asarray(np.ceil(np.maximum(by_rate, floor)), int)

            return chips

        smallest_year = self._bounds(supply, self._times(least_scale))
        by_rate = next(smallest_year) / least_scale
        yield bound(by_rate, 1, 1)
        if self.question.prefill_pins or (steady := [*smallest_year])[-1] == math.inf:
            return
        # Among so many, whole replicas hardly round the count up.
        many = _MANY_CHIPS / steady[-1] * least_scale
        unspared = replace(self.traffic, load=replace(self.traffic.load, spare_replicas=0))
        each = max(self._bounds(supply, unspared.times(many))) / many * _ROUNDING
        yield bound(each, steady[0], steady[-1])

    def _by_stairs(self, fleet: Fleet, planned: float, scales: Sequence[float]) -> Floats:
        """Replicas for each scale and hour."""
        stairs, factors = Stairs(fleet.sized[0]), np.outer(scales, self.shares) / planned
        counts = {factor: stairs.replicas(factor) for factor in np.unique(factors).tolist()}
        is_open = self._through_the_day([1])
        spared = np.vectorize(counts.get)(factors) + self.traffic.load.spare_replicas
        return np.asarray(spared * is_open)

    def _by_hours(self, fleet: Fleet) -> Floats:
        """Two pools stay together, as one replica."""
        size = fleet.chips if fleet.prefill else fleet.pool.server.layout.chips
        hours = [] if fleet.prefill else [hour.chips for hour in hours_of(fleet)]
        chips = self._through_the_day(hours or [fleet.chips])
        return np.where(self.shares == 1, fleet.chips, chips) / size

    def _through_the_day(self, values: Sequence[float]) -> Floats:
        """A log of less than a day repeats. A part of a busy hour holds its chips for all of it."""
        hours = np.roll(np.resize(np.array(values, float), HOURS), first_hour(self.traffic))
        busy = math.ceil(self.busy_hours)
        return np.asarray(hours * np.roll(np.arange(HOURS) < busy, BUSIEST_HOUR - busy // 2))


@dataclass(kw_only=True, eq=False)
class Requests(Inference):
    """A job of so many requests."""

    def api_bill(self) -> ApiBill | None:
        return self._bill(self.traffic.load.requests or 0)

    def _on(self, supply: Supply) -> Iterator[Need]:
        deadlines = self._deadlines(supply)
        yield self._bound(supply, next(self._bounds(supply, self.traffic)) * deadlines[0])
        runs, headroom = list[Run](), headroom_from(self.question.options)
        for days in deadlines:
            load = replace(self.traffic.load, deadline_s=days * SECONDS_PER_DAY)
            if isinstance(fleet := self._fleet(supply, replace(self.traffic, load=load)), Failure):
                yield Need(runs=tuple(runs), is_known=True, why_not=unmet_on(*fleet).message)
                return
            took, (least, most) = (
                fleet.pool.job_s / SECONDS_PER_DAY,
                trust_in(fleet.pool).throughput,
            )
            late_days = min(took * (1 + headroom), days)
            runs.append(
                Run(chips=fleet.chips, days=took, late_days=late_days, speed=(1 / most, 1 / least))
            )
        yield Need(runs=tuple(runs), is_known=True)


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
