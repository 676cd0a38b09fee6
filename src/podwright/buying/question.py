"""`Question`: a scenario and its options, read and checked before anything is planned."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, cast

import numpy as np

from podwright.base.errors import InputError, quoted
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.base.units import (
    MAX_DAYS,
    SECONDS_PER_DAY,
    number_in,
    parse_duration_s,
    parse_power_w,
    parse_share,
    parse_size,
    parse_usd,
)
from podwright.base.words import capitalized, listed, plural
from podwright.buying.market import PLACES, Market, Place, market_of
from podwright.buying.mix import Rules
from podwright.buying.needs import DAYS_PER_YEAR, HOURS, Calendar, Windows, nights_of
from podwright.buying.scenario import Scenario, Table
from podwright.buying.workloads.learning import Reinforcement, Training
from podwright.buying.workloads.pictures import Pictures
from podwright.buying.workloads.planned import Planned
from podwright.buying.workloads.serving import Requests, Service
from podwright.campaign import scenario as campaign
from podwright.campaign.limits import limits_from
from podwright.campaign.phases import planner_for
from podwright.campaign.planning import conditions_for, start_from
from podwright.diffusion import question as diffusion
from podwright.diffusion.measured import doubts as generation
from podwright.diffusion.options import DiffusionOptions
from podwright.economics.from_options import finance_from, split_cost_options
from podwright.economics.offers import read_terms
from podwright.economics.options import CostOptions
from podwright.hardware.bare_chip import is_any, is_bare
from podwright.hardware.load import load_chip, load_cluster
from podwright.model.load import load_model
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile, load_profile
from podwright.rl.options import RlOptions
from podwright.rl.question import job_from
from podwright.serving.answer.hosting import read_api_prices, read_busy_hours
from podwright.serving.measured import doubts as serving
from podwright.serving.options import ServingOptions
from podwright.serving.question.demand import within_context
from podwright.serving.question.question import question_from
from podwright.training.measured import nearby as training

MAX_YEARS = 10
USUAL_DEADLINE_DAYS = 30
_MOST_GROWTH = 10
_ANY_CHIP = "b200"  # on which a table is checked. It has every format
_OF_THE_SITE = (*CostOptions.__annotations__, "budget", "max_power", "profile")
_COUNT = re.compile(r"^\s*[\d,_.]+k?\s*[x×]\s*", re.IGNORECASE)
_PERIOD_DAYS = {"day": 1, "dai": 1, "week": 7, "month": 30, "quarter": 91, "year": 365}
_PERIOD = re.compile(rf"([1-9]\d{{0,3}})? ?({'|'.join(_PERIOD_DAYS)})(?:s|ly)?")


@dataclass(frozen=True, kw_only=True)
class Question:
    tables: tuple[Table, ...]
    workloads: tuple[Planned, ...]  # one for each table
    market: Market
    rules: Rules
    calendar: Calendar
    second_chip_saves: float
    profile: Profile
    files: dict[str, Source]  # of the site's, those that each planner takes too
    site_notes: tuple[str, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        pairs = zip(self.tables, self.workloads, strict=True)
        own = (f"{capitalized(t.name)}: {t.in_keys(n)}" for t, each in pairs for n in each.notes)
        return (*self.site_notes, *own)

    @property
    def years(self) -> int:
        return self.calendar.years


def question_of(scenario: Scenario) -> Question:
    options = scenario.options
    money = split_cost_options(options)[0]
    life_years = finance_from(money).lifetime_years
    usual_years = min(max(round(life_years), 1), MAX_YEARS)
    years = parse_size(options.get("years", usual_years), "--years", most=MAX_YEARS)
    rules = Rules(
        capex_usd=parse_usd(options["capex"], "--capex", free=True)
        if "capex" in options
        else math.inf,
        peak_w=parse_power_w(options["max_power"], "--max-power")
        if "max_power" in options
        else math.inf,
    )
    second_saves = parse_share(options.get("second_chip_saves", 0.1), "--second-chip-saves")
    own_chips = [_chips_of(table) for table in scenario.tables]
    also = [name for chips in own_chips for name in chips]
    market = market_of(scenario.on, also, money, years, options.get("cooling"))
    profile, workloads = load_profile(options.get("profile")), list[Planned]()
    for table, chips in zip(scenario.tables, own_chips, strict=True):
        with table.named():
            workloads.append(_workload(table, chips, scenario, market, years, profile))
    loads = (each.load for each in workloads if isinstance(each, Service))
    nights = nights_of(sum(loads, np.zeros(HOURS)))
    for workload in workloads:
        workload.nights = [hours for hours in nights if hours < HOURS]
    notes = [*market.notes]
    if "lifetime" in options and life_years > years:
        notes.append(
            f"--lifetime has no effect beyond --years {years}: nothing is counted for the life "
            "that is left."
        )
    if "second_chip_saves" in options and len(workloads) < 2:
        notes.append("--second-chip-saves has no effect with fewer than two workloads.")
    calendar = Calendar(years, [each.windows for each in workloads], nights)
    if joined := [scenario.tables[index].name for index in calendar.joined]:
        notes.append(
            f"So many schedules take too long to mesh. So on held chips, {listed(joined)} would "
            "also keep them between runs."
        )
    return Question(
        tables=scenario.tables,
        workloads=tuple(workloads),
        market=market,
        rules=rules,
        calendar=calendar,
        second_chip_saves=second_saves,
        profile=profile,
        files=_only(options, "profile", "prices"),
        site_notes=tuple(notes),
    )


def _measured_for(kind: str, profile: Profile) -> Collection[str]:
    """The chips with a published run of that kind of work, or one of the user's."""
    trained = training.timed_chips(profile.calibration)
    served, drawn = serving.measured_chips(), generation.measured_chips()
    return {"serve": served, "train": trained, "pictures": drawn}.get(kind, trained & served)


def _allowed(
    own: Mapping[str, int | None], on: Sequence[Source], market: Market, measured: Collection[str]
) -> dict[str, int | None]:
    """Its table's chips. Without any, the site's, or those of the catalog that were measured."""
    named = {load_chip(name).key: count for name, count in own.items() if not is_any(name)}
    if own and not any(map(is_any, own)):
        return named
    asked = {load_chip(name).key for name in on if not is_any(name)}
    usual = {*asked, *(measured if market.whole_catalog else ())}
    return {key: None for key in market.supplies if key in usual} | named


def _chips_of(table: Table) -> dict[str, int | None]:
    """Those that it names, each with its count if that is given."""
    given = table.keys.get("on", [])
    found: dict[str, int | None] = {}
    with table.named():
        for name in given if isinstance(given, list) else [given]:
            bare, count = (name, None) if is_any(name) or is_bare(name) else _counted(name)
            if count and table.kind == "serve":
                raise InputError(f"A fleet's size follows from its traffic. Give --on {bare}.")
            named = (load_chip(each).key for each in found if not is_any(each))
            if not is_any(bare) and (key := load_chip(bare).key) in named:
                raise InputError(f"on names {key} twice. Keep one, or leave its count out.")
            found[bare] = count
    return found


def _counted(name: str) -> tuple[str, int]:
    cluster, bare = load_cluster(name), _COUNT.sub("", name)
    if not is_bare(bare):
        chip = "CHIP, with a file that gives no size" if ".toml" in name else cluster.chip.key
        raise InputError(
            f"{name} fixes more than a count, which is all that can be pinned. Give "
            f"{cluster.chips}x{chip}."
        )
    return bare, cluster.chips


def _workload(
    table: Table,
    chips: Mapping[str, int | None],
    scenario: Scenario,
    market: Market,
    years: int,
    profile: Profile,
) -> Planned:
    keys = {name: value for name, value in table.keys.items() if name != "on"}
    model, places = keys.pop("model"), _places(keys.pop("terms", None))
    draws = table.kind == "serve" and (spec := load_model(model)).pipeline
    measured = _measured_for("pictures" if draws else table.kind, profile)
    shared: dict[str, Any] = {"name": table.name, "places": places, "measured": measured}
    shared["chips"] = _allowed(chips, scenario.on, market, measured)
    if draws:
        return _pictures(spec, keys, shared, scenario, years)
    if table.kind == "serve":
        return _inference(spec, keys, shared, scenario, market, years)
    notes = []
    if keys.pop("private", False):
        notes.append(
            "--private has no effect, since no API trains it. --terms 'owned' keeps it on your "
            "own hardware."
        )
    if table.kind == "rl":
        if "steps" not in keys:
            raise InputError("The length of a run is missing. Give it like --steps 500.")
        windows, spec = _windows(keys, years, notes), load_model(model)
        options = cast(RlOptions, keys)
        job_from(spec, load_cluster(f"8x{_ANY_CHIP}"), options, profile)
        return Reinforcement(
            **shared,
            windows=windows,
            notes=tuple(notes),
            model=spec,
            options=options,
            profile=profile,
        )
    schedule = {name: keys.pop(name) for name in ("every", "start") if name in keys}
    asked = campaign.question_from(model, [], keys)
    windows = _windows(schedule | _only(asked.options, "deadline", "start"), years, notes)
    if aside := [flag(name) for name in _set_aside(asked, scenario)]:
        notes.append(f"`buy` sets aside its scenario's {listed(aside)}.")
    phases = tuple(replace(phase, on=None, step_time=None) for phase in asked.phases)
    own = {name: value for name, value in asked.options.items() if name not in _OF_THE_SITE}
    asked = replace(asked, on=(), phases=phases, options=own)
    planner = replace(planner_for(asked), site=profile.calibration)
    for phase in phases:
        planner.job(phase, f"8x{_ANY_CHIP}")
    return Training(
        **shared,
        windows=windows,
        notes=(*notes, *asked.notes),
        planner=planner,
        conditions=conditions_for(asked, [load_chip(_ANY_CHIP)]),
        percentile=limits_from("1d", None, None, own.get("percentile")).percentile,
    )


def _only(options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def _set_aside(asked: campaign.Question, scenario: Scenario) -> Iterator[str]:
    """Of a campaign's own file: what the site decides."""
    yield from (n for n in _OF_THE_SITE if n in asked.options and n not in scenario.options)
    if not scenario.on and (asked.on or any(phase.on for phase in asked.phases)):
        yield "on"
    if any(phase.step_time for phase in asked.phases):
        yield "step_time"


def _pictures(
    model: ModelSpec,
    keys: dict[str, Any],
    shared: Mapping[str, Any],
    scenario: Scenario,
    years: int,
) -> Pictures:
    for name in keys.keys() & {"every", "start", "deadline"}:
        raise InputError(f"{name} is for a job, and images are planned at a rate. Remove it.")
    growth, is_private = _growth(keys.pop("growth", 0)), keys.pop("private", False)
    question = diffusion.question_from(
        model, [_ANY_CHIP], None, scenario.options.get("profile"), keys
    )
    if not question.demand.rate_per_s:
        raise InputError("The traffic is missing. Give it like --rate 2.")
    return Pictures(
        **shared,
        growth=growth,
        years=years,
        question=question,
        where=cast(ServingOptions, _only(keys, "network")),
        notes=("--private has no effect, since no API for images is priced.",) * is_private,
    )


def _inference(
    model: ModelSpec,
    keys: dict[str, Any],
    shared: Mapping[str, Any],
    scenario: Scenario,
    market: Market,
    years: int,
) -> Planned:
    money, profile = split_cost_options(scenario.options)[0], scenario.options.get("profile")
    may_leave = shared["places"] == PLACES and "terms" not in money
    for name in keys.keys() & DiffusionOptions.__annotations__:
        raise InputError(f"{flag(name)} is for diffusion models, and this is none. Remove it.")
    is_job = "requests" in keys and not keys.keys() & {"rate", "concurrency", "sessions"}
    for name in keys.keys() & ({"growth"} if is_job else {"every", "start", "requests"}):
        cure = "a job of so many requests" if name != "growth" else "live traffic"
        raise InputError(f"{name} is for {cure}. Remove it.")
    growth, notes = _growth(keys.pop("growth", 0)), list[str]()
    windows = _windows(keys, years, notes) if is_job else None
    if windows:
        keys["deadline"] = f"{windows.deadline_days * SECONDS_PER_DAY:.0f}s"
    prices = tuple(keys.pop(f"api_{part}_price", None) for part in ("input", "output", "cached"))
    usd_in, usd_out, usd_cached = prices
    is_private, busy_hours = keys.pop("private", False), read_busy_hours(keys.get("busy_hours", 24))
    question = question_from(model, [_ANY_CHIP], None, profile, cast(ServingOptions, keys))
    if question.demand is None:
        raise InputError(
            "The traffic is missing. Give it like --rate 20, or as --users with --requests-per-day."
        )
    demand = within_context(question.demand, question.setup.model)
    api = (
        read_api_prices(question.setup.model, usd_in, usd_out, usd_cached, money)
        if may_leave
        else None
    )
    notes += [*question.notes, *demand.notes, *(api.notes if api and not is_private else ())]
    if any(price is not None for price in prices) and (is_private or not may_leave):
        notes.append("The API's prices have no effect, since no API may take it.")
    if not (demand.traffic.targets or is_job):
        notes.append("Without --ttft or --tpot, its fleet only keeps up, and may be slow.")
    own: dict[str, Any] = {
        "question": question,
        "traffic": demand.traffic,
        "api": None if is_private else api,
        "notes": tuple(notes),
    }
    if is_job:
        return Requests(**shared, **own, windows=windows)
    supplies = [market.supplies[key] for key in shared["chips"]]
    supplies.sort(key=lambda each: -(each.costing.chip.memory_gb_per_s or 0))
    return Service(
        **shared, **own, growth=growth, years=years, busy_hours=busy_hours, supplies=supplies
    )


def _places(terms: object) -> Sequence[Place]:
    if terms is not None and read_terms(terms, "terms") != "owned":
        raise InputError(
            f'terms is {quoted(terms)}. One workload can only be kept to terms = "owned"; move '
            "any other above the tables."
        )
    return ("owned",) if terms else PLACES


def _growth(value: float | str) -> float:
    text = str(value).strip().lower().removesuffix("a year").removesuffix("/year").strip()
    if not text.endswith("%") and number_in(text) >= 1:
        raise InputError(f'growth is {text}, which may be a factor. Write it like growth = "50%".')
    if text.startswith("-"):
        return -parse_share(text[1:], "growth", "50%, or -20% for a fall")
    return parse_share(text.removeprefix("+"), "growth", "50%", most=_MOST_GROWTH)


def _windows(keys: dict[str, Any], years: int, notes: list[str]) -> Windows:
    """Takes the keys of the schedule out of `keys`."""
    every, deadline = (_days(keys.pop(name, None), name) for name in ("every", "deadline"))
    first = (start_from(keys.pop("start", date.today())) - date.today()).days
    if first < 0:
        notes.append("Its start has passed, so it starts today.")
    if every is not None and every % 1:
        raise InputError(
            f'Runs are planned by the day. Give whole days, like every = "{math.ceil(every)}d".'
        )
    if deadline is None:
        deadline = int(every or USUAL_DEADLINE_DAYS)
        notes += [] if every else [f"Without --deadline, it has {deadline} days."]
    if every and deadline > every:
        raise InputError(
            f"A run may take {deadline:g} days, and the next starts after {int(every)}. Give a "
            "--deadline no longer than every, or two tables for runs that overlap."
        )
    last = years * DAYS_PER_YEAR - math.ceil(deadline)
    first_days = range(max(first, 0), last + 1, int(every or MAX_DAYS + 1))
    if not first_days:
        raise InputError(
            f"Its deadline lies past the plan's {plural(years, 'year')}. Give more years, an "
            "earlier start or a shorter --deadline."
        )
    return Windows(first_days, deadline)


def _days(value: str | None, name: str) -> float | None:
    if value is None:
        return None
    if name == "every" and (period := _PERIOD.fullmatch(str(value).strip().lower())):
        return int(period[1] or 1) * _PERIOD_DAYS[period[2]]
    try:
        return parse_duration_s(value, flag(name), least_s=60, most_days=MAX_DAYS) / SECONDS_PER_DAY
    except InputError:
        if name != "every":
            raise
    raise InputError(f'every is {quoted(value)}. Write it like "7d", "month" or "6 months".')
