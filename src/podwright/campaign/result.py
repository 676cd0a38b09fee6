"""`Campaign`: the answer for a whole run."""

from dataclasses import dataclass, field
from datetime import date

from podwright.base.ranges import Range
from podwright.base.results import Result
from podwright.campaign.limits import Check
from podwright.campaign.spares import Spares
from podwright.economics.bill import Bill
from podwright.economics.contest import ChipOption
from podwright.economics.footprint import Footprint
from podwright.training.estimate import Estimate


@dataclass(frozen=True, kw_only=True)
class Phase:
    name: str
    cluster: str
    tokens: int
    seq_len: int
    batch: int
    inputs: str  # the batch in words, with any target or images
    steps: int
    step_time_s: float
    step_time_s_range: Range
    mfu: float
    mean_days: float
    goodput: float
    failures_per_node_day: float
    hours_between_stops: float | None  # while it runs; None if it is never stopped
    checkpoint_interval_steps: int
    checkpoint_interval_s: float
    checkpoint_pause_s: float
    checkpoint_lag_s: float  # from the end of the pause until the checkpoint is durable
    detection_s: float
    restart_s: float
    plan: Estimate | None  # None where the user measured the step


@dataclass(frozen=True, kw_only=True)
class Holding:
    """One cluster, for all the phases that run on it. Its ranges take the hours as certain."""

    cluster: str
    chip: str
    chips: int
    spares: Spares
    bill: Bill
    cost_usd_by_part: dict[str, float] | None  # by what the chips are doing, and spares
    footprint: Footprint


@dataclass(frozen=True, kw_only=True)
class Size:
    """One size that was tried."""

    cluster: str
    chips: int
    days: float
    days_p90: float
    cost_usd: float | None
    cost_usd_at_p90_days: float | None
    bound_usd: float | None
    peak_mw: float | None
    goodput: float
    misses: tuple[str, ...]  # the limits


@dataclass(frozen=True, kw_only=True)
class Sizing:
    goal: str  # cheapest or fastest
    percentile: int
    chips: int
    chips_at_median: int  # the choice, if the median need only meet the limits
    sizes: tuple[Size, ...]  # smallest first


@dataclass(frozen=True, kw_only=True)
class Campaign(Result, shown_by="campaign.run"):
    """Plain figures are medians. None is unknown, never zero.

    The ranges of time, and of the cost at the quoted price, are meant to hold 80%. The others also
    span what is published: providers' prices, fleets' failure rates and the chips' draw.
    """

    model: str
    parameters: int
    cluster: str  # of the longest phase
    chips: int
    tokens: int
    images: int | None  # that a vision model sees, or a diffusion model's images or clips
    images_name: str = field(default="images", repr=False)
    flops: float  # the model's: causal attention, no recomputation

    days: float
    days_range: Range
    days_p90: float
    days_p90_failures_only: float  # if the step's time were certain
    compute_days: float
    start: date
    finish: date | None  # None past the year 9999
    finish_p90: date | None

    goodput: float  # compute over the mean wall time
    goodput_range: Range
    mean_days: dict[str, float]  # by what the chips are doing
    interruptions: float
    interruptions_range: Range
    interruptions_by_cause: dict[str, float]
    checkpoint_gib: float
    checkpoint: str  # blocking or async

    chip_hours: float  # billed
    cost_usd: float | None
    cost_usd_range: Range | None
    cost_usd_range_at_quoted_price: Range | None
    cost_usd_by_part: dict[str, float] | None
    bound_usd: float | None  # the whole commitment or the purchase, of which the cost is a part
    tokens_per_usd: float | None
    tokens_per_usd_range: Range | None
    energy_mwh: float | None
    energy_mwh_range: Range | None
    tokens_per_joule: float | None
    tokens_per_joule_range: Range | None
    co2e_tonnes: float | None
    co2e_tonnes_range: Range | None
    peak_mw: float | None  # of the largest cluster
    peak_mw_range: Range | None

    phases: tuple[Phase, ...]
    holdings: tuple[Holding, ...]
    limits: tuple[Check, ...] = ()
    sizing: Sizing | None = None
    options: tuple[ChipOption, ...] = ()  # with --on any: the best chips, this one first
    warnings: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def rack_problems(self) -> tuple[str, ...]:
        """Why the site's racks cannot hold these chips."""
        return tuple(dict.fromkeys(filter(None, (h.footprint.rack_problem for h in self.holdings))))

    @property
    def misses_a_limit(self) -> bool:
        return bool(self.rack_problems) or any(check.met is False for check in self.limits)
