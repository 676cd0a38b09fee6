"""Why nothing will do, and the least that would."""

import math
from collections.abc import Sequence
from dataclasses import replace

from podwright.base.errors import NoPlanError
from podwright.base.options import flag, stated
from podwright.base.words import listed
from podwright.buying.market import Supply
from podwright.buying.mix import Rules
from podwright.buying.needs import Calendar
from podwright.buying.question import Question
from podwright.buying.scenario import Table
from podwright.buying.search import MOST_KINDS, Search
from podwright.buying.workloads.planned import Planned
from podwright.campaign.limits import typed_amount


def no_mix(question: Question, search: Search) -> NoPlanError:
    for table, workload in zip(question.tables, question.workloads, strict=True):
        alone = Calendar(question.years, [workload.windows], question.calendar.nights)
        if not replace(search, workloads=[workload], calendar=alone).best(Rules(), 0):
            return no_chip(table, workload, search.supplies)
    rules = question.rules
    needs = {}
    # Each limit is eased alone. If neither will do so, both are.
    for eased in (
        replace(rules, goal="capex_usd", capex_usd=math.inf),
        replace(rules, goal="peak_w", peak_w=math.inf),
    ):
        for mix in search.best(eased, 0)[:1] if getattr(rules, eased.goal) < math.inf else ():
            needs[eased.goal] = mix.value
    joint = " or "
    for mix in () if needs else search.best(Rules(goal="capex_usd"), 0)[:1]:
        needs, joint = {name: mix.total(name) for name in ("capex_usd", "peak_w")}, " with "
    if not needs:
        return NoPlanError(
            f"These workloads need more than {MOST_KINDS} kinds of chip. Let more of them share "
            "one, or ask about them apart.",
            {"options": []},
        )
    return over_limits("What must be owned", needs.get("capex_usd"), needs.get("peak_w"), joint)


def over_limits(what: str, usd: float | None, watts: float | None, joint: str) -> NoPlanError:
    nearest = stated({"capex_usd": usd, "max_power_mw": watts and watts / 1e6})
    binds = [name.rpartition("_")[0] for name in nearest]
    cures = [
        f"{flag(limit)} {typed_amount(value, name.rpartition('_')[2], up=True)}"
        for limit, (name, value) in zip(binds, nearest.items(), strict=True)
    ]
    return NoPlanError(
        f"{what} does not keep to the limits. {listed(list(map(flag, binds)))} "
        f"bind{'' if binds[1:] else 's'}: the least that would do is {joint.join(cures)}.",
        {"options": [], "binds": binds, "nearest": nearest},
    )


def misfit_of(supplies: Sequence[Supply]) -> NoPlanError | None:
    """If the site's racks hold none of these, what the most modest of them needs."""
    if not (misfits := [each for each in supplies if each.misfit]):
        return None
    least = min(misfits, key=lambda each: (len(each.cures), dict(each.cures).get("rack_kw", 0)))
    cures = " with ".join(f"{flag(name)} {value}" for name, value in least.cures)
    return NoPlanError(
        f"The site's racks hold no chip that will do: {least.misfit}. The least is {cures}.",
        {"options": [], "binds": list(dict(least.cures)), "nearest": dict(least.cures)},
    )


def no_chip(table: Table, workload: Planned, supplies: Sequence[Supply]) -> NoPlanError:
    own = [each for each in supplies if each.key in workload.chips]
    own.sort(key=lambda each: -(each.costing.chip.memory_gb_per_s or 0))
    had = [each for each in own if each.is_sold or "hourly" in workload.places]
    able = [each for each in own if each.misfit and workload.known_need(each).can_run]
    if error := misfit_of(able):
        return error
    reasons = (workload.need(each).why_not for each in had)
    if reason := next(filter(None, reasons), None):
        said = f"No chip can run it. {table.in_keys(reason)}"
    elif "hourly" not in workload.places and not any(each.is_sold for each in own):
        said = (
            "It must be owned, and none of its chips can be bought. TPUs can only be rented, and "
            "a GPU needs a purchase price and no other --terms."
        )
    else:
        said = "No chip with such measured runs has a price on its terms. Give --prices, or --on."
    return NoPlanError(f"{table.origin}: {said}", {"options": [], "binds": [table.name]})
