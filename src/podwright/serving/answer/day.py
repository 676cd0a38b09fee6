"""`DayPlan`: the best fleet hour by hour, and what autoscaling saves."""

from dataclasses import dataclass

from podwright.base.units import HOURS_PER_MONTH
from podwright.economics.costing import Costing
from podwright.serving.answer.fleet import FleetOption
from podwright.serving.search.day import first_hour, hours_of
from podwright.serving.traffic import HOURS


@dataclass(frozen=True, kw_only=True)
class HourPlan:
    hour: int  # of the day, or from the start of a log that has no clock
    requests_per_s: float
    chips: int
    meets_targets: bool


@dataclass(frozen=True, kw_only=True)
class DayPlan:
    """Each hour is sized with the headroom and the spares. Replicas start and stop at no cost."""

    hours: tuple[HourPlan, ...]
    mean_chips: float
    usd_per_month: float | None  # with all chips, always
    usd_per_month_autoscaled: float | None  # at the hourly rent


def day_plan(option: FleetOption, costing: Costing) -> DayPlan | None:
    if not (hours := hours_of(option.fleet)):
        return None
    mean_chips, rent = sum(hour.chips for hour in hours) / len(hours), costing.hourly_rent
    return DayPlan(
        hours=tuple(
            HourPlan(hour=place % HOURS, requests_per_s=rate, chips=chips, meets_targets=holds)
            for place, (rate, chips, holds) in enumerate(hours, first_hour(option.fleet.traffic))
        ),
        mean_chips=mean_chips,
        usd_per_month=option.usd_per_hour and option.usd_per_hour * HOURS_PER_MONTH,
        usd_per_month_autoscaled=rent.usd_per_chip_hour * mean_chips * HOURS_PER_MONTH
        if rent
        else None,
    )
