"""A steady rate of images or clips."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np

from podwright.base.errors import NoPlanError
from podwright.base.ranges import Range, factors_of
from podwright.buying.market import Supply
from podwright.buying.needs import HOURS, Need, Replicas, Run
from podwright.buying.workloads.planned import Live, Plan
from podwright.diffusion.fleet import response_s
from podwright.diffusion.planning import generation_plan
from podwright.diffusion.question import Question
from podwright.diffusion.result import GenerationPlan
from podwright.serving.options import ServingOptions
from podwright.serving.question.sites import site_for
from podwright.serving.search.chance import chance_below

_SLOWDOWNS = np.geomspace(1, 4, 71)  # two percent apart


@dataclass(kw_only=True, eq=False)
class Pictures(Live):
    question: Question
    where: ServingOptions
    fleets: dict[tuple[str, float], GenerationPlan] = field(default_factory=dict)  # by growth too

    def plans(self, supply: Supply, run: Run | None) -> Sequence[Plan]:
        return [self.fleets[supply.key, 1]]

    def warnings(self, supply: Supply, run: Run | None) -> Sequence[str]:
        return self.fleets[supply.key, 1].best.warnings

    def speed(self, supply: Supply) -> Range:
        best = self.fleets[supply.key, 1].best
        return factors_of(best.latency_s, best.latency_s_range)

    def chance(self, supply: Supply, idle_chips: Iterable[float]) -> float:
        years = set(zip(self.growths(self.years), idle_chips, strict=True))
        slowdown = min(_most_slowdown(self.fleets[supply.key, g], idle) for g, idle in years)
        return chance_below(slowdown, self.speed(supply))

    def _on(self, supply: Supply) -> Iterator[Need]:
        growths, demand = self.growths(self.years).tolist(), self.question.demand
        yield Need(years=(Replicas(1, (1,) * HOURS),) * self.years, effort=1e-3)
        sites = (site_for(supply.on, self.where),)
        for growth in set(growths):
            grown = replace(demand, rate_per_s=(demand.rate_per_s or 0) * growth)
            try:
                plan = generation_plan(replace(self.question, sites=sites, demand=grown))
            except NoPlanError as error:
                yield Need(is_known=True, why_not=error.message)
                return
            self.fleets[supply.key, growth] = plan
        fleets = (self.fleets[supply.key, growth].best for growth in growths)
        years = (Replicas(f.replica_chips, (f.chips // f.replica_chips,) * HOURS) for f in fleets)
        yield Need(years=tuple(years), is_known=True)


def _most_slowdown(plan: GenerationPlan, idle_chips: float) -> float:
    """Under which its replicas, with more on the idle chips, keep up and meet the target."""
    best, demand = plan.best, plan.demand
    replicas = best.replicas + int(idle_chips // best.replica_chips)

    def holds(slowdown: float) -> bool:
        asked = plan.batch, replicas, demand.rate_per_s or 0, demand.percentile
        return response_s(best.latency_s * slowdown, *asked) < (demand.latency_s or math.inf)

    return float(max(takewhile(holds, _SLOWDOWNS), default=1))
