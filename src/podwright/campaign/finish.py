"""A run of a given length: where its time goes on average, and how far luck moves its end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podwright.base.columns import Floats
from podwright.campaign.assumptions import table
from podwright.campaign.goodput import best_interval_steps, goodput, least_interval_steps
from podwright.campaign.recovery import Recovery

_DRAWS = 4000
_MANY_HITS = 30  # from here, a sum of setbacks is as good as normal
_MOST_HITS = 1e12  # NumPy draws no larger Poisson count, and luck has long stopped mattering


@dataclass(frozen=True, kw_only=True)
class CampaignRun:
    """It starts with its first step, and ends when its last checkpoint is durable."""

    recovery: Recovery
    step_s: float
    steps: int
    interval_steps: int

    @property
    def compute_s(self) -> float:
        return self.steps * self.step_s

    @property
    def interval_s(self) -> float:
        return self.interval_steps * self.step_s

    @property
    def unbroken_s(self) -> float:
        saves = math.ceil(self.steps / self.interval_steps)
        return self.compute_s + saves * self.recovery.pause_s + self.recovery.lag_s

    @cached_property
    def mean_s(self) -> float:
        """Each interval takes its work over its goodput, and the last may be shorter."""
        whole, rest = divmod(self.steps, self.interval_steps)
        parts = ((whole, self.interval_s), (1, rest * self.step_s))
        return self.recovery.lag_s + sum(
            count * work_s / goodput(self.recovery, work_s) for count, work_s in parts if work_s
        )

    @property
    def exposed_s(self) -> float:
        """The time in which a stop can come."""
        return self.mean_s / self.recovery.stretch

    def time_s(self) -> dict[str, float]:
        """The mean, by what the chips are doing."""
        recovery, rate = self.recovery, self.recovery.stops_per_s
        restarting_s = self.exposed_s * -math.expm1(-rate * recovery.restart_s)
        return {
            "compute": self.compute_s,
            "saving": self.unbroken_s - self.compute_s,
            "lost_work": max(self.exposed_s - restarting_s - self.unbroken_s, 0.0) if rate else 0.0,
            "detection": self.exposed_s * recovery.failures_per_s * recovery.detection_s,
            "restarts": restarting_s,
            "waiting": self.exposed_s * recovery.preemptions_per_s * recovery.wait_s,
        }

    def interruptions(self) -> dict[str, float]:
        """Expected, by cause."""
        counts, recovery = table()["causes"]["value"], self.recovery
        each = self.exposed_s * recovery.failures_per_s / sum(counts.values())
        return {cause: each * count for cause, count in counts.items()} | {
            "planned": self.exposed_s * recovery.planned_per_s,
            "preemption": self.exposed_s * recovery.preemptions_per_s,
        }


def run_of(recovery: Recovery, step_s: float, steps: int, interval_s: float | None) -> CampaignRun:
    """Saving at the nearest possible interval to `interval_s`, or else at the best."""
    if interval_s is None:
        interval = best_interval_steps(recovery, step_s, steps)
    else:
        least = least_interval_steps(recovery, step_s)
        interval = min(max(round(interval_s / step_s), least), steps)
    return CampaignRun(recovery=recovery, step_s=step_s, steps=steps, interval_steps=interval)


def luck_s(runs: Sequence[CampaignRun]) -> tuple[float, float, float]:
    """The 10th, 50th and 90th percentile of runs in a row, with their rates and steps known.

    A run is its unbroken time plus a Poisson number of setbacks. So one that expects under 0.69
    stops has the unbroken time as its median, which a normal curve around the mean would miss.
    """
    random = np.random.default_rng(0)
    total_s = np.zeros(_DRAWS)
    for run in runs:
        total_s += run.unbroken_s
        hits = min(run.recovery.stops_per_s * run.unbroken_s, _MOST_HITS)
        if hits and run.mean_s > run.unbroken_s:
            setbacks_s = _setbacks_s(run, (run.mean_s - run.unbroken_s) / hits, random)
            counts = random.poisson(hits, _DRAWS)
            if hits < _MANY_HITS:
                draws = np.repeat(np.arange(_DRAWS), counts)
                total_s += np.bincount(draws, random.choice(setbacks_s, len(draws)), _DRAWS)
            else:
                total_s += random.normal(counts * setbacks_s.mean(), counts**0.5 * setbacks_s.std())
    low, median, high = np.quantile(total_s, (0.1, 0.5, 0.9))
    return float(low), float(median), float(high)


def _setbacks_s(run: CampaignRun, mean_s: float, random: np.random.Generator) -> Floats:
    """Draws of what one stop costs. Scaling to the mean adds the stops that hit a recovery."""
    recovery = run.recovery
    rates = np.array([recovery.failures_per_s, recovery.preemptions_per_s, recovery.planned_per_s])
    idle_s = random.choice(
        [recovery.detection_s, recovery.wait_s, 0], _DRAWS, p=rates / rates.sum()
    )
    lost_s = recovery.lag_s + random.uniform(0, run.interval_s + recovery.pause_s, _DRAWS)
    drawn_s = idle_s + recovery.restart_s + lost_s
    scaled_s: Floats = drawn_s * mean_s / drawn_s.mean()
    return scaled_s
