"""`Comparison`: one campaign on several clusters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

from podwright.base.errors import InputError, NoPlanError, PodwrightError
from podwright.base.files import Source, packaged_toml, unversioned
from podwright.base.results import Printed, Result, shown_fields
from podwright.campaign.catalog import contest_of
from podwright.campaign.phases import planner_for
from podwright.campaign.planning import (
    campaign_on,
    check_limited,
    chips_of,
    conditions_for,
    limits_of,
    shared_notes,
)
from podwright.campaign.result import Campaign, Holding
from podwright.campaign.scenario import Question
from podwright.campaign.verdict import Entry, Price, Verdict, verdict_on
from podwright.economics.costing import Costing
from podwright.economics.from_options import for_other_terms
from podwright.economics.offers import FROM_A_FILE, FROM_A_FLAG
from podwright.economics.price_table import packaged_offers
from podwright.economics.quotes import unlike
from podwright.hardware.accelerator import Accelerator
from podwright.hardware.bare_chip import is_any, is_bare
from podwright.hardware.catalog import all_chips

MAX_CLUSTERS = 12


@dataclass(frozen=True, kw_only=True)
class ClusterOption(Printed):
    name: str  # as it was asked, with the count that was chosen for a bare chip
    chip: str
    campaign: Campaign | None
    skipped: str | None  # why there is none
    frameworks: str | None
    lock_in: str | None
    rented_from: tuple[str, ...]  # the providers in the price list, on any terms

    def _printed(self) -> dict[str, Any]:
        """The campaign's keys stand beside its own, and are null where it was skipped."""
        own = {name: value for name, value in vars(self).items() if name != "campaign"}
        empty = dict.fromkeys(field.name for field in fields(Campaign))
        return own | (shown_fields(self.campaign) if self.campaign else empty)


@dataclass(frozen=True, kw_only=True)
class Comparison(Result, shown_by="campaign.comparison"):
    options: tuple[ClusterOption, ...]  # in the order given
    verdict: Verdict  # among those that miss no limit
    warnings: tuple[str, ...]  # where prices or draws are not of a kind
    notes: tuple[str, ...]


def comparison_for(question: Question) -> Comparison:
    _check_comparable(question)
    limits, planner = limits_of(question), planner_for(question)
    named = [cluster for cluster in question.on if not is_any(cluster)]
    chips = [chips_of(planner, cluster, limits)[0] for cluster in named]
    is_open = len(named) < len(question.on)
    others = [chip for chip in all_chips() if is_open and chip.key not in {c.key for c in chips}]
    conditions = conditions_for(question, [*chips, *others])
    found, errors, no_size, notes = [], [], [], shared_notes(question, conditions)
    for cluster, chip in zip(named, chips, strict=True):
        costing = conditions.costings[chip.key]
        try:
            own = replace(conditions, costings={chip.key: costing})
            found.append(
                _option(cluster, costing, campaign_on(planner, cluster, own, limits), None)
            )
        except PodwrightError as error:  # one chip may lack the precision, or the stack
            errors.append(error)
            if isinstance(error, NoPlanError) and "binds" in error.details:
                no_size.append(str(cluster))
            found.append(_option(cluster, costing, None, str(error)))
    if is_open:
        check_limited(question)
        contest = contest_of(planner, conditions, limits)
        listed = {option.chip for option, on in zip(found, named, strict=True) if is_bare(on)}
        best = [(on, run) for on, run in contest.found if on not in listed]
        found += [_option(on, conditions.costings[on], run, None) for on, run in best]
        notes += contest.notes
    if len(errors) == len(found):
        if all(isinstance(error, InputError) for error in errors):
            raise errors[0]
        reasons = " ".join(f"{option.name}: {option.skipped}" for option in found)
        details: dict[str, object] = {"options": [option.to_dict() for option in found]}
        raise NoPlanError(f"No cluster can run this. {reasons}", details)
    ran = [(option, option.campaign) for option in found if option.campaign]
    within = [two for two in ran if not two[1].misses_a_limit]
    ruled_out = [option.name for option, campaign in ran if campaign.misses_a_limit] + no_size
    return Comparison(
        options=tuple(found),
        verdict=verdict_on([_entry(option, campaign) for option, campaign in within], ruled_out),
        warnings=tuple(_unlike({option.chip: run.holdings[0] for option, run in ran})),
        notes=(*notes, *for_other_terms(question.options)),
    )


def _unlike(holdings: Mapping[str, Holding]) -> Iterator[str]:
    yield from unlike({chip: holding.bill.quote for chip, holding in holdings.items()})
    if guessed := [chip for chip, held in holdings.items() if held.footprint.mark == "estimated"]:
        yield f"The draw of {', '.join(guessed)} is estimated, and so is the energy. See --watts."


def _check_comparable(question: Question) -> None:
    names = [str(cluster).strip().lower() for cluster in question.on]
    if not 2 - ("any" in names) <= len(names) <= MAX_CLUSTERS:
        raise InputError(
            f"compare takes 2 to {MAX_CLUSTERS} clusters, and has {len(names)}. Give --on once "
            "for each, like --on 2048xh100 --on 2048xtpu-v5p, or give --on any. For one, run "
            "`podwright campaign`."
        )
    for name in {name for name in names if names.count(name) > 1}:
        raise InputError(f"--on {name} is given twice. Keep one.")
    for phase in question.phases:
        if phase.on:
            raise InputError(
                f"Phase {phase.name} has a cluster of its own, so the run would not be on those "
                "compared. Remove its on, or give the clusters with --on."
            )
        if phase.step_time:
            raise InputError(
                "--step-time holds for one cluster. Leave it out; --profile from `podwright "
                "calibrate` brings measured runs to a comparison."
            )


def _option(
    on: Source, costing: Costing, campaign: Campaign | None, skipped: str | None
) -> ClusterOption:
    platform = platform_of(costing.chip)
    count = f"{campaign.sizing.chips}x" if campaign and campaign.sizing else ""
    return ClusterOption(
        name=f"{count}{on}",
        chip=costing.chip.key,
        campaign=campaign,
        skipped=skipped,
        frameworks=platform.frameworks,
        lock_in=platform.lock_in,
        rented_from=_rented_from(costing),
    )


def _rented_from(costing: Costing) -> tuple[str, ...]:
    """A user's price or provider hides the other offers, and the chip can still be rented there."""
    offers = (*packaged_offers(), *(offer for rent in costing.rents for offer in rent.offers))
    names = {
        offer.provider
        for offer in offers
        if (offer.kind, offer.item) == ("rent", costing.chip.key) and offer.basis != "survey"
    }
    return tuple(sorted(names - {FROM_A_FLAG, FROM_A_FILE}, key=str.lower))


def _entry(option: ClusterOption, campaign: Campaign) -> Entry:
    cost, ends = campaign.cost_usd, campaign.cost_usd_range
    quoted, price = campaign.cost_usd_range_at_quoted_price, None
    if cost and ends and quoted and (quote := campaign.holdings[0].bill.quote):
        price = Price(
            usd_per_chip_hour=cost / campaign.chip_hours,
            cost_usd=cost,
            cost_usd_range=ends,
            quoted_range=quoted,
            basis=quote.basis,
            date=quote.date,
        )
    return Entry(
        name=option.name,
        chip=option.chip,
        days=campaign.days,
        days_range=campaign.days_range,
        price=price,
        chip_is_measured=all(not p.plan or p.plan.chip_is_measured for p in campaign.phases),
    )


@dataclass(frozen=True, kw_only=True)
class Platform:
    """None: the vendor is not in the table."""

    frameworks: str | None = None
    lock_in: str | None = None


def platform_of(chip: Accelerator) -> Platform:
    return Platform(**_platforms().get(chip.vendor, {}))


@cache
def _platforms() -> dict[str, Any]:
    content = packaged_toml("podwright.campaign", "platforms.toml")
    return unversioned("platforms", 1, content, "platforms.toml")
