"""A language model's traffic, and a job of so many requests."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np

from podwright.base.columns import Floats, Ints
from podwright.base.ranges import Figure, Range
from podwright.base.units import HOURS_PER_YEAR, SECONDS_PER_DAY, SECONDS_PER_HOUR
from podwright.buying.market import Supply
from podwright.buying.needs import HOURS, Need, Replicas, Run
from podwright.buying.workloads.planned import Live, Plan, Planned
from podwright.economics.token_prices import ApiBill, ApiPrices, api_bill
from podwright.model.counts import active_parameters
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

_LIKE_SIZE, _SOME_REPLICAS = 3, 4
_MANY_CHIPS, _ROUNDING = 2**15, 0.98
_MOST_RATES, _SHORT_OF_FULL = 8, 0.96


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
class Service(Inference, Live):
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
        least, most = trust_in(self.fleets[supply.key, 1].pool).throughput
        return 1 / most, 1 / least

    def chance(self, supply: Supply, idle_chips: Iterable[float]) -> float:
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
