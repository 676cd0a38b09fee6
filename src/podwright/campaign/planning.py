"""A campaign's question, planned on one cluster."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import cast

from podwright.base.errors import InputError, quoted
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.base.times import read_date
from podwright.campaign.assumptions import assumptions_from
from podwright.campaign.catalog import Contest, contest_of
from podwright.campaign.cluster_size import Sizes, checked, sized
from podwright.campaign.limits import Limits, limits_from
from podwright.campaign.options import FailureOptions
from podwright.campaign.phases import Planner, named, planner_for, step_all
from podwright.campaign.result import Campaign
from podwright.campaign.scenario import Question
from podwright.campaign.totals import Conditions, campaign_of
from podwright.economics.from_options import costing_for, split_cost_options
from podwright.economics.power import rated_alike
from podwright.hardware.accelerator import Accelerator
from podwright.hardware.bare_chip import is_any, is_bare, smallest
from podwright.hardware.catalog import all_chips
from podwright.hardware.load import load_chip


def campaign_for(question: Question) -> Campaign:
    if any(map(is_any, question.on)):
        check_limited(question)
        contest, notes = contest_for(planner_for(question))
        best = contest.found[0][1]
        return replace(best, options=contest.options, notes=(*notes, *best.notes))
    if len(question.on) > 1:
        raise InputError(
            f"There are {len(question.on)} clusters. Run `podwright compare` on them, or choose "
            f"one like --on {question.on[0]}."
        )
    # If every phase has its own cluster, the question's has no effect, and a note says so.
    cluster = question.on[0] if question.on and not all(p.on for p in question.phases) else None
    limits, planner = limits_of(question), planner_for(question)
    conditions = conditions_for(question, chips_of(planner, cluster, limits))
    campaign = campaign_on(planner, cluster, conditions, limits)
    return replace(campaign, notes=(*shared_notes(question, conditions), *campaign.notes))


def contest_for(planner: Planner) -> tuple[Contest, tuple[str, ...]]:
    """Among the question's bare chips, and with `any` the catalog's. The notes come beside it."""
    question = planner.question
    named = [on for on in question.on if not is_any(on)]
    for on in named:
        if not is_bare(on):
            raise InputError(
                f"--on any chooses each chip's count, and {on} has one. Name a bare chip beside "
                "it, or run `podwright compare`."
            )
    whole_catalog = len(named) < len(question.on)
    for phase in question.phases:
        if phase.on or phase.step_time or (whole_catalog and "chips_per_node" in phase.options):
            name = "on" if phase.on else "step_time" if phase.step_time else "chips_per_node"
            raise InputError(f"{flag(name)} holds for one chip. Leave it out, or name that chip.")
    chips = {chip.key: chip for chip in (*all_chips() * whole_catalog, *map(load_chip, named))}
    conditions = conditions_for(question, list(chips.values()))
    contest = contest_of(
        planner, conditions, limits_of(question), named, whole_catalog=whole_catalog
    )
    return contest, (*shared_notes(question, conditions), *contest.notes)


def check_limited(question: Question) -> None:
    if not limits_of(question).most:
        raise InputError(
            "--on any chooses the number of chips, which takes a limit. Give --deadline, --budget "
            "or --max-power."
        )


def campaign_on(
    planner: Planner, on: Source | None, conditions: Conditions, limits: Limits
) -> Campaign:
    if on is not None and is_bare(on):
        return sized(Sizes(planner, on, conditions), limits)
    return checked(campaign_of(step_all(planner, on), conditions), limits)


def limits_of(question: Question) -> Limits:
    given = question.options.get
    return limits_from(given("deadline"), given("budget"), given("max_power"), given("percentile"))


def chips_of(planner: Planner, on: Source | None, limits: Limits) -> list[Accelerator]:
    """Each phase's chip. A cluster that makes no sense is refused here, before any search."""
    if on is not None and is_bare(on):
        if not limits.most:
            raise InputError(
                f"{on} does not say how many chips. Write it like 512x{on}, or give --deadline, "
                "--budget or --max-power to have the count chosen."
            )
        on = smallest(on)
    chips = []
    for phase in planner.question.phases:
        with named(phase):
            chips.append(planner.setting(phase, on)[0].chip)
    return chips


def conditions_for(question: Question, chips: Sequence[Accelerator]) -> Conditions:
    by_key = {chip.key: chip for chip in chips}
    for chip in chips:
        if not rated_alike(chip, by_key[chip.key]):
            raise InputError(
                f"Two different chips are called {chip.key}, and would share a price and a draw. "
                "Give one another key in its file."
            )
    cost_options, others = split_cost_options(question.options)
    costings = costing_for(list(by_key.values()), cost_options)
    failures = {name: others.get(name) for name in FailureOptions.__annotations__}
    return Conditions(
        assumed=assumptions_from(cast(FailureOptions, failures), spot=costings[0].terms == "spot"),
        costings=dict(zip(by_key, costings, strict=True)),
        start=start_from(others.get("start", date.today())),
    )


def shared_notes(question: Question, conditions: Conditions) -> tuple[str, ...]:
    on_costs = (note for costing in conditions.costings.values() for note in costing.notes)
    return (*question.notes, *dict.fromkeys(on_costs))


def start_from(value: object) -> date:
    try:
        day = read_date(str(value))
    except InputError as error:
        raise InputError(f"--start {error}") from None
    if day.count("-") < 2:
        raise InputError(
            f"--start {quoted(value)} is not a date with a day. Write it like 2027-03-01."
        )
    return date.fromisoformat(day)
