"""A bare chip and some limits: the cluster's size. A sized cluster: how it meets them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from podwright.base.errors import InputError, NoPlanError
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.base.results import plain
from podwright.base.units import SECONDS_PER_DAY
from podwright.campaign.limits import UNITS, Check, Limit, Limits, typed_amount
from podwright.campaign.phases import Planner, Stepped, named, step
from podwright.campaign.result import Campaign, Size, Sizing
from podwright.campaign.sizing import (
    Point,
    choose,
    first_guess,
    nearest_feasible,
    search_sizes,
    suitable_counts,
    try_for_deadline,
)
from podwright.campaign.totals import Conditions, campaign_of
from podwright.economics.bill import Bill
from podwright.hardware.bare_chip import smallest
from podwright.model.inputs import ways_to_shrink
from podwright.training.job import Job
from podwright.training.search.best_plan import compact
from podwright.training.search.sizing import MOST_CHIPS

_USUAL_DAYS = 30  # without a deadline, only for where to look first


def checked(campaign: Campaign, limits: Limits, *, chosen: bool = False) -> Campaign:
    point, checks = _point(campaign, campaign.chips, chosen=chosen), []
    for limit, most in limits.most.items():
        needed = point.needs(limit, limits.percentile)
        check = Check(
            limit=limit,
            unit=UNITS[limit],
            most=most,
            needed=needed,
            percentile=None if limit == "max_power" else limits.percentile,
            met=None if needed is None else needed <= most,
        )
        checks.append(check)
    return replace(campaign, limits=tuple(checks))


class Sizes:
    """A campaign on a bare chip, planned for each count when that is first asked for."""

    def __init__(self, planner: Planner, on: Source, conditions: Conditions) -> None:
        self.planner, self.on, self.conditions = planner, on, conditions
        phases = [phase for phase in planner.question.phases if phase.on is None]
        if any(phase.step_time for phase in phases):
            raise InputError(f"--step-time holds for one size. Give it, like --on 512x{on}.")
        self.jobs: list[Job] = []
        self.peak_chip_days = 0.0  # at 100% MFU, which no size beats
        for phase in phases:
            with named(phase):
                self.jobs.append(job := planner.job(phase, smallest(on))[0])
            chip_s = job.peak_step_s * job.cluster.chips * -(-phase.tokens // job.tokens)
            self.peak_chip_days += chip_s / SECONDS_PER_DAY
        self.found: dict[int, Campaign] = {}
        self.layouts: dict[int, int] = {}  # priced, for each count that was tried
        self.endless: list[NoPlanError] = []

    @cached_property
    def counts(self) -> list[int]:
        return suitable_counts(self.jobs)

    def at(self, chips: int) -> Campaign | None:
        if chips not in self.layouts:
            stepped, self.layouts[chips] = _step_at(self.planner, f"{chips}x{self.on}")
            try:
                if stepped:
                    self.found[chips] = campaign_of(stepped, self.conditions)
            except NoPlanError as error:
                self.endless.append(error)
        return self.found.get(chips)

    def try_for(self, deadline_days: float, percentile: int) -> None:
        def days_on(chips: int) -> float:
            run = self.at(chips)
            return math.inf if run is None else run.days_p90 if percentile == 90 else run.days

        guess = first_guess(self.peak_chip_days, deadline_days)
        try_for_deadline(self.counts, guess, deadline_days, days_on)

    @property
    def points(self) -> list[Point]:
        return [_point(run, chips, chosen=True) for chips, run in sorted(self.found.items())]


def sized(tried: Sizes, limits: Limits) -> Campaign:
    """Raises `NoPlanError`, naming the limit that binds, if no size that was tried will do."""
    _check_known(limits, tried.conditions)

    def attempt(chips: int) -> tuple[Point | None, int]:
        run = tried.at(chips)
        return _point(run, chips, chosen=True) if run else None, tried.layouts[chips]

    guess = first_guess(tried.peak_chip_days, limits.most.get("deadline", _USUAL_DAYS))
    search_sizes(tried.counts, guess, limits, attempt)
    if "deadline" in limits.most:
        tried.try_for(limits.most["deadline"], limits.percentile)
    return chosen_among(tried, limits)


def chosen_among(tried: Sizes, limits: Limits) -> Campaign:
    on, points = tried.on, tried.points
    found = {chips: checked(run, limits, chosen=True) for chips, run in tried.found.items()}
    if not points:
        shrink = ways_to_shrink(tried.planner.model)
        raise next(iter(tried.endless), None) or NoPlanError(
            f"No layout fits on any count of {on} that was tried, up to {MOST_CHIPS:,}. Free a "
            f"pinned flag, raise the batch, {shrink}, or choose another chip. "
            "With a count in --on, the message says more.",
            {"days": None, "sizes": []},
        )
    sizes = tuple(_size(found[point.chips], point, on) for point in points)
    chosen, at_median = choose(points, limits), choose(points, replace(limits, percentile=50))
    if problems := found[chosen.chips].rack_problems:
        least_kw = max(held.footprint.least_rack_kw or 0 for held in found[chosen.chips].holdings)
        details = {"days": None, "binds": ["rack_kw"], "nearest": {"rack_kw": least_kw}}
        raise NoPlanError(" ".join(problems), {**details, "sizes": [plain(s) for s in sizes]})
    if chosen.excess(limits) > 1:
        raise _impossible(on, points, limits, sizes, found[chosen.chips].holdings[0].bill)
    sizing = Sizing(
        goal=limits.goal,
        percentile=limits.percentile,
        chips=chosen.chips,
        chips_at_median=at_median.chips,
        sizes=sizes,
    )
    return replace(found[chosen.chips], sizing=sizing)


def _step_at(planner: Planner, on: str) -> tuple[list[Stepped] | None, int]:
    stepped, layouts = [], 0
    for phase in planner.question.phases:
        with named(phase):
            job, profile = planner.job(phase, on)
            job = job if phase.on else compact(job)
            one, priced = step(phase, job, profile, planner.memory_margin)
            if one is None and phase.on:
                raise NoPlanError(f"No layout fits on {phase.on}. Change its cluster.")
        layouts += priced
        if one is None:
            return None, layouts
        stepped.append(one)
    return stepped, layouts


def _check_known(limits: Limits, conditions: Conditions) -> None:
    for costing in conditions.costings.values():
        if "budget" in limits.most and costing.price_missing:
            raise InputError(f"--budget needs a price. {costing.price_missing}")
        if "max_power" in limits.most and costing.power_missing:
            raise InputError(f"--max-power needs the chips' draw. {costing.power_missing}")


def _point(campaign: Campaign, chips: int, *, chosen: bool) -> Point:
    """A count that is `chosen` has yet to be bought or signed for. A given one may be at hand."""
    cost, quoted = campaign.cost_usd, campaign.cost_usd_range_at_quoted_price
    paid = (cost, quoted[1]) if cost and quoted else None
    if paid and chosen and campaign.bound_usd:
        median, unlucky = (
            sum(held.bill.payable_usd(each / paid[0]) or 0 for held in campaign.holdings)
            for each in paid
        )
        paid = median, unlucky
    return Point(
        chips=chips,
        days=(campaign.days, campaign.days_p90),
        cost_usd=paid,
        peak_mw=campaign.peak_mw,
    )


def _size(campaign: Campaign, point: Point, on: Source) -> Size:
    quoted = campaign.cost_usd_range_at_quoted_price
    return Size(
        cluster=f"{point.chips}x{on}",
        chips=point.chips,
        days=campaign.days,
        days_p90=campaign.days_p90,
        cost_usd=campaign.cost_usd,
        cost_usd_at_p90_days=quoted[1] if quoted else None,
        bound_usd=campaign.bound_usd,
        peak_mw=campaign.peak_mw,
        goodput=campaign.goodput,
        misses=tuple(check.limit for check in campaign.limits if not check.met),
    )


def _impossible(
    on: Source, points: Sequence[Point], limits: Limits, sizes: Sequence[Size], bill: Bill
) -> NoPlanError:
    binding = nearest_feasible(points, limits)
    needs = {limit: point.needs(limit, limits.percentile) or 0 for limit, point in binding.items()}
    each_alone = all(
        point.excess(replace(limits, most=limits.most | {limit: needs[limit]})) <= 1
        for limit, point in binding.items()
    )
    eased = {limit: _typed(limit, need, up=True) for limit, need in needs.items()}
    if each_alone:
        cure = ", or ".join(f"{eased[limit]} on {binding[limit].chips}x{on}" for limit in binding)
    else:
        cure = f"{' with '.join(eased.values())} on {choose(points, limits).chips}x{on}"
    asked = " and ".join(_typed(limit, most) for limit, most in limits.most.items())
    late = limits.percentile == 90 and limits.most.keys() != {"max_power"}
    message = (
        f"No size of {on} meets {asked}{' at the 90th percentile' * late}. "
        f"{' and '.join(map(flag, binding))} bind{'s' if len(binding) == 1 else ''}: "
        f"the nearest found that can be met is {cure}."
    )
    if "budget" in binding and bill.bound_usd:
        message += (
            f" The budget must cover the {bill.bound_name}; --terms on-demand pays only for the "
            "hours."
        )
    median = replace(limits, percentile=50)
    if (at_median := choose(points, median)).excess(median) <= 1:
        message += f" With --percentile 50, {at_median.chips}x{on} will do."
    elif "deadline" in binding and binding["deadline"].days == min(p.days for p in points):
        message += " More chips are no faster, unless the batch grows too."
    nearest = {f"{limit}_{UNITS[limit]}": need for limit, need in needs.items()}
    tried = [plain(size) for size in sizes]
    return NoPlanError(
        message, {"days": None, "binds": list(binding), "nearest": nearest, "sizes": tried}
    )


def _typed(limit: Limit, value: float, *, up: bool = False) -> str:
    return f"{flag(limit)} {typed_amount(value, UNITS[limit], up=up)}"
