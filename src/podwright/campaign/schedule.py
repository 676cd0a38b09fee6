"""The wall time of some phases in a row, with every uncertainty that it has."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from podwright.base.ranges import Range, combined, factors_of
from podwright.campaign.assumptions import Assumptions
from podwright.campaign.finish import CampaignRun, luck_s, run_of
from podwright.campaign.recovery import recovery_for
from podwright.hardware.cluster import Cluster


@dataclass(frozen=True, kw_only=True)
class Work:
    """One phase."""

    cluster: Cluster
    steps: int
    step_s: float
    step_s_range: Range


@dataclass(frozen=True, kw_only=True)
class Schedule:
    clusters: tuple[Cluster, ...]  # of each run
    runs: tuple[CampaignRun, ...]
    mean_s: float
    median_s: float
    range_s: Range
    failures_range_s: Range  # if the steps' times were certain
    goodput: float
    goodput_range: Range
    stops: float
    stops_range: Range

    def runs_on(self, cluster: Cluster) -> list[CampaignRun]:
        return [run for run, on in zip(self.runs, self.clusters, strict=True) if on == cluster]


def schedule_of(parameters: float, phases: Sequence[Work], assumed: Assumptions) -> Schedule:
    """The steps' error, the fleet's failure rate and luck are independent of each other.

    The first two are the same in every phase. Whoever meets another rate adapts the interval.
    """

    def runs(fleet: Assumptions, end: int | None = None) -> list[CampaignRun]:
        return [
            run_of(
                recovery_for(parameters, work.cluster, fleet),
                work.step_s if end is None else work.step_s_range[end],
                work.steps,
                fleet.interval_s,
            )
            for work in phases
        ]

    usual, fast, slow = runs(assumed), runs(assumed, 0), runs(assumed, 1)
    best, worst = map(runs, assumed.at_both_ends())
    mean_s, compute_s = _mean_s(usual), sum(run.compute_s for run in usual)
    lucky_s, median_s, unlucky_s = luck_s(usual)
    luck = factors_of(median_s, (lucky_s, unlucky_s))
    rate = factors_of(mean_s, (_mean_s(best), _mean_s(worst)))
    step = factors_of(mean_s, (_mean_s(fast), _mean_s(slow)))
    low_s, high_s = combined(median_s, step, rate, luck)
    return Schedule(
        clusters=tuple(work.cluster for work in phases),
        runs=tuple(usual),
        mean_s=mean_s,
        median_s=median_s,
        range_s=(max(low_s, sum(run.compute_s for run in fast)), high_s),
        failures_range_s=combined(median_s, rate, luck),
        goodput=compute_s / mean_s,
        goodput_range=(compute_s / _mean_s(worst), compute_s / _mean_s(best)),
        stops=_stops(usual),
        stops_range=(_stops(best), _stops(worst)),
    )


def added(tables: Iterable[Mapping[str, float]]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for table in tables:
        total.update(table)
    return dict(total)


def _mean_s(runs: Sequence[CampaignRun]) -> float:
    return sum(run.mean_s for run in runs)


def _stops(runs: Sequence[CampaignRun]) -> float:
    return sum(run.exposed_s * run.recovery.stops_per_s for run in runs)
