"""What `buy` returns: a `BuyPlan` for some workloads, and without any, the `BuyingPower`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.paths import expanded
from podwright.base.ranges import Figure, Range, keyed
from podwright.base.results import Printed, Result, shown_fields
from podwright.buying.market import Place
from podwright.buying.risk import Turn
from podwright.buying.scenario import Kind
from podwright.buying.workloads.planned import Plan
from podwright.economics.footprint import Racks
from podwright.economics.options import Terms
from podwright.economics.quotes import Quote


@dataclass(frozen=True, kw_only=True)
class Pool(Printed):
    """Chips of one kind, on one kind of terms. Counts are the most at any time."""

    chip: str
    terms: Terms
    chips: int
    servers: int
    chips_by_year: tuple[int, ...]
    total_usd: float
    usd_per_chip_hour: float  # of those that are paid for
    utilization: float | None  # the share of those in which the chips work
    energy_mwh: float | None
    co2e_tonnes: float | None
    price: Quote
    # Only of a purchase:
    capex_usd: float = 0
    network_usd: float = 0  # a part of it
    price_basis: str | None = None
    peak_mw: float = 0
    racks: Racks | None = None


@dataclass(frozen=True, kw_only=True)
class Placement(Printed):
    """Where one workload runs."""

    name: str
    kind: Kind
    model: str
    chip: str | None  # None: an API
    places: tuple[Place, ...]
    chips: int | None  # of a run, or of the largest fleet
    chips_by_year: tuple[int, ...] = ()  # of a service, at each year's peak
    runs: int | None = None
    days: float | None = None  # of a run on the calendar, without a wait in the queue
    deadline_days: float | None = None
    hours_a_day: int | None = None
    is_queued: bool = False
    api_provider: str | None = None
    total_usd: float  # with its share of what is held
    chance: float | None  # that it meets its targets. Known only in the best option
    command: str | None  # that plans it alone on this chip
    # Its planner's own answer, to save or export: one for each phase. An API has none.
    plans: Callable[[], Sequence[Plan]] = field(repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class BuyOption(Printed):
    capex_usd: float
    peak_mw: float  # of the owned chips, rated, at the building's meter
    total_usd: float  # over all the years
    total_usd_range: Range | None  # 80%, over the errors of speed and price
    chance_cheapest: float | None  # among the options
    usd_by_year: tuple[float, ...]
    usd_by_part: dict[str, float]
    energy_mwh: float | None  # of all chips, rented too. An API's is not known
    co2e_tonnes: float | None
    pools: tuple[Pool, ...]
    workloads: tuple[Placement, ...]
    cumulative_usd: tuple[float, ...] = field(repr=False)  # on day one, and after each month


@dataclass(frozen=True, kw_only=True)
class Way(Printed):
    """Everything paid for in one way, on the chips that make that cheapest."""

    place: Place
    option: BuyOption | None  # None: no chip that can be had this way runs it all
    exceeds: tuple[str, ...] = ()  # the limits
    has_old_price: bool = False  # then it cannot win
    break_even_month: int | None = None  # from which it has cost less than renting


@dataclass(frozen=True, kw_only=True)
class Binding:
    """What lifting the limits would save."""

    limits: tuple[Literal["capex", "max_power"], ...]
    capex_usd: float
    peak_mw: float
    saves_usd: float


@dataclass(frozen=True, kw_only=True)
class _Answer:
    years: int
    most_capex_usd: float | None
    most_mw: float | None
    chips_compared: tuple[str, ...]
    left_out: dict[str, str]  # by chip, why
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class BuyPlan(_Answer, Result, shown_by="buying.plan"):
    options: tuple[BuyOption, ...]  # best first, and all within the limits
    chance: float | None  # that the best meets all targets, without further chips
    ways: tuple[Way, ...]  # owning, committing and renting
    baseline: BuyOption | None  # renting by the hour, with an API wherever that is cheaper
    break_even_month: int | None  # of the best, against that
    flips: tuple[Turn, ...]
    risks: tuple[Turn, ...]  # the dearest first
    binding: Binding | None
    second_chip_saves: float

    @property
    def best(self) -> BuyOption:
        return self.options[0]

    def save(self, folder: Source) -> list[Path]:
        """Each workload's plan in the best option, as a file in `folder`, for `export`."""
        plans = {}
        for number, workload in enumerate(self.best.workloads, 1):
            stem = "-".join([str(number), *re.findall(r"[\w.]+", workload.name.lower())])
            for phase, plan in enumerate(own := workload.plans(), 1):
                plans[expanded(folder) / f"{stem}{f'-{phase}' if own[1:] else ''}.json"] = plan
        if not plans:
            raise InputError("Every workload goes to an API, so there is no plan to save.")
        try:
            expanded(folder).mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
        for path, plan in plans.items():
            plan.save(path)
        return list(plans)


@dataclass(frozen=True, kw_only=True)
class Haul(Printed):
    """As many of one chip as the limits allow."""

    capex_usd: float
    peak_mw: float
    total_usd: float  # over all the years, always at work
    binds: Literal["capex", "max_power"]
    pools: tuple[Pool, ...]
    # By a job's kind and model: requests a second or tokens a day, with all the chips, if they can.
    work: dict[tuple[Kind, str], Figure | None] = field(repr=False)
    score: float  # the mean over those, as shares of the best
    can_win: bool  # it was asked for, or has measured runs of both kinds

    def _printed(self) -> dict[str, Any]:
        units = {"serve": "requests_per_s", "train": "tokens_per_day"}
        jobs = [
            {"kind": kind, "model": model, **keyed(**{units[kind]: work})}
            for (kind, model), work in self.work.items()
        ]
        return shown_fields(self) | {"jobs": jobs}


@dataclass(frozen=True, kw_only=True)
class BuyingPower(_Answer, Result, shown_by="buying.power"):
    options: tuple[Haul, ...]  # best first
