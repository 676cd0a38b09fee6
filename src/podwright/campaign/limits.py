"""A deadline, a budget and a power limit, and how a campaign stands against them."""

from dataclasses import dataclass
from typing import Literal

from podwright.base.errors import InputError, one_of
from podwright.base.units import (
    MAX_DAYS,
    SECONDS_PER_DAY,
    parse_duration_s,
    parse_power_w,
    parse_usd,
)
from podwright.base.words import rounded_up

Limit = Literal["deadline", "budget", "max_power"]
UNITS: dict[Limit, str] = {"deadline": "days", "budget": "usd", "max_power": "mw"}


@dataclass(frozen=True, kw_only=True)
class Limits:
    most: dict[Limit, float]  # in `UNITS`
    percentile: int  # of the days and the cost, which must stay within them: 50 or 90

    @property
    def goal(self) -> Literal["cheapest", "fastest"]:
        """Of a size that is chosen."""
        return "fastest" if self.most and "deadline" not in self.most else "cheapest"


@dataclass(frozen=True, kw_only=True)
class Check:
    limit: Limit
    unit: str
    most: float
    needed: float | None  # None: it is not known, as a cost without a price
    percentile: int | None  # None for the peak power
    met: bool | None


def limits_from(
    deadline: str | None, budget: float | str | None, max_power: str | None, percentile: int | None
) -> Limits:
    most: dict[Limit, float] = {}
    if deadline is not None:
        seconds = parse_duration_s(deadline, "--deadline", least_s=1, most_days=MAX_DAYS)
        most["deadline"] = seconds / SECONDS_PER_DAY
    if budget is not None:
        most["budget"] = parse_usd(budget, "--budget")
    if max_power is not None:
        most["max_power"] = parse_power_w(max_power, "--max-power") / 1e6
    if percentile is None:
        return Limits(most=most, percentile=90)
    if not most:
        raise InputError(
            "--percentile is for a limit such as --deadline. Add one, or leave it out."
        )
    return Limits(most=most, percentile=int(one_of("--percentile", percentile, ("50", "90"))))


def typed_amount(value: float, unit: str, *, up: bool = False) -> str:
    """So many of one of the `UNITS`, as a user would write them."""
    sizes = {
        "days": ((1, "d"), (1 / 24, "h"), (1 / SECONDS_PER_DAY, "s")),
        "usd": ((1e9, "B"), (1e6, "M"), (1e3, "k"), (1, "")),
        "mw": ((1, "MW"), (1e-3, "kW")),
    }[unit]
    size, suffix = next((pair for pair in sizes if value >= pair[0]), sizes[-1])
    return f"{rounded_up(value / size) if up else value / size:g}{suffix}"
