"""From a site's workloads to the cheapest way to run them, with its rivals and its risks."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from podwright.base.notes import on_method
from podwright.base.words import capitalized, listed
from podwright.buying.account import Account
from podwright.buying.market import PLACES, Place, Supply
from podwright.buying.mix import Mix, Rules
from podwright.buying.needs import Workload
from podwright.buying.no_mix import no_chip, no_mix
from podwright.buying.option import option_of
from podwright.buying.question import Question
from podwright.buying.result import Binding, BuyOption, BuyPlan, Way
from podwright.buying.risk import chances_of, drawn_usd, flips_of, risks_of
from podwright.buying.search import MOST_MIXES, Search
from podwright.buying.workloads.serving import Service

Progress = Callable[[float, str], None]  # the share that is done, and what is at hand

_WORTH_LIFTING = 0.01  # of the total
_MOST_AT_CALL = 512  # chips that are judged to be had by the hour, without a reservation


def buy_plan(question: Question, on_progress: Progress | None = None) -> BuyPlan:
    workloads, rules = question.workloads, question.rules
    supplies = [
        s for key, s in question.market.supplies.items() if any(key in w.chips for w in workloads)
    ]
    tell, tightenings = on_progress or (lambda *_: None), 0

    def on_tighten(workload: Workload, supply: Supply) -> None:
        nonlocal tightenings
        tightenings += 1
        # How many there will be is not known. Usually, it is about one for each pair.
        pairs = sum(len(each.chips) for each in workloads)
        tell(-math.expm1(-2 * tightenings / pairs), f"{workload.name} on {supply.key}")

    search = Search(
        workloads=workloads, supplies=supplies, calendar=question.calendar, on_tighten=on_tighten
    )
    mixes = search.best(rules, question.second_chip_saves, MOST_MIXES)
    if not mixes:
        raise no_mix(question, search)
    pure = {place: _all_in(place, search, mixes[0]) for place in PLACES}
    _check_apis(question, mixes[0], supplies)
    # What an API saves is no merit of a purchase, so that is judged against this.
    unheld = search.cheapest(_sets(search, mixes[0]), Rules(only="hourly"), 1)
    unheld = [mix for mix in unheld if pure["hourly"] or not mix.lots]
    # One that is cheaper has a further kind of chip, which saves too little.
    plain = (m for m in (*pure.values(), *unheld) if m and _may_win(m, rules))
    mixes += [mix for mix in plain if mix.value >= mixes[0].value]
    distinct = {(m.choices, frozenset(m.lots.items())): m for m in reversed(mixes)}.values()
    ranked = sorted(distinct, key=lambda mix: (mix is not mixes[0], mix.value))
    accounts = [Account(question, mix) for mix in ranked]
    tell(1, "the risks")
    drawn, chances = drawn_usd(accounts), chances_of(accounts[0])
    wins = np.bincount(drawn.argmin(axis=0), minlength=len(accounts)) / drawn.shape[1]
    options = [
        option_of(each, drawn[at], float(wins[at]) if accounts[1:] else None, () if at else chances)
        for at, each in enumerate(accounts)
    ]
    by_place = {
        place: option_of(Account(question, mix)) if mix else None for place, mix in pure.items()
    }
    renting, known = by_place["hourly"], [each for each in chances if each is not None]
    is_surveyed = _has_old_price(pure["committed"])
    baseline = option_of(Account(question, unheld[0])) if unheld else None
    return BuyPlan(
        **shared_keys(question, supplies),
        options=tuple(options),
        chance=math.prod(known) if known else None,
        ways=tuple(
            Way(
                place=place,
                option=by_place[place],
                exceeds=_exceeded(mix, rules) if mix else (),
                has_old_price=_has_old_price(mix),
                break_even_month=_break_even(by_place[place], renting),
            )
            for place, mix in pure.items()
        ),
        baseline=baseline,
        break_even_month=_break_even(options[0], baseline),
        flips=tuple(flips_of(accounts)),
        risks=tuple(risks_of(accounts)),
        binding=_binding(search, rules, ranked[0]),
        second_chip_saves=question.second_chip_saves,
        warnings=(
            *_cautions(options[0], by_place["committed"] if is_surveyed else None),
            *dict.fromkeys(_warnings(accounts[0], supplies)),
        ),
        notes=(*question.notes, *on_method(*_METHOD)),
    )


_METHOD = (
    "Hardware is paid in full with interest, and nothing is counted for its resale. A commitment "
    "is paid in full too.",
    "Prices stay as they are today, and a later purchase is of today's chip. Taxes, storage, "
    "traffic between sites, delivery times and porting software are left out.",
    "Serving is sized hour by hour with its headroom and spares, and steps up once a year. "
    "Replicas start and stop at no cost.",
    "A job holds its chips from its start to its deadline. It is sized to be in time at the slow "
    "end of its 80% range.",
)


def shared_keys(question: Question, compared: Sequence[Supply]) -> dict[str, Any]:
    rules, market = question.rules, question.market
    unmeasured = (key for key, supply in market.supplies.items() if supply not in compared)
    return {
        "years": question.years,
        "most_capex_usd": rules.capex_usd if rules.capex_usd < math.inf else None,
        "most_mw": rules.peak_w / 1e6 if rules.peak_w < math.inf else None,
        "chips_compared": tuple(each.key for each in compared),
        "left_out": dict.fromkeys(unmeasured, "no such run was measured on it") | market.left_out,
    }


def _check_apis(question: Question, best: Mix, supplies: Sequence[Supply]) -> None:
    """An API runs on the catalog's chips too, so it meets no target that none of them does."""
    for table, workload, choice in zip(
        question.tables, question.workloads, best.choices, strict=True
    ):
        if choice.chip is None and question.market.whole_catalog and not table.keys.get("on"):
            own = sorted(supplies, key=lambda each: not workload.need(each).is_known)
            if not any(workload.known_need(each).can_run for each in own):
                raise no_chip(table, workload, supplies)


def _all_in(place: Place, search: Search, best: Mix) -> Mix | None:
    """Whatever the limits. Without a current price for a commitment, an old one shows its place."""
    sets = _sets(search, best)
    for old_prices in (False, True) if place == "committed" else (False,):
        rules = Rules(only=place, apis=False, old_prices=old_prices)
        for mix in search.cheapest(sets, rules, 1):
            return mix if any(use.place == place for use in mix.uses) else None
    return None


def _sets(search: Search, best: Mix) -> list[list[Supply]]:
    """Each chip alone, and those of the best mix."""
    own = [each for each in search.supplies if each.key in best.chips]
    return [*([each] for each in search.supplies), *([own] if own[1:] else [])]


def _exceeded(mix: Mix, rules: Rules) -> tuple[Literal["capex", "max_power"], ...]:
    over: dict[Literal["capex", "max_power"], bool] = {
        "capex": mix.total("capex_usd") > rules.capex_usd,
        "max_power": mix.total("peak_w") > rules.peak_w,
    }
    return tuple(name for name, is_over in over.items() if is_over)


def _may_win(mix: Mix, rules: Rules) -> bool:
    return not (_exceeded(mix, rules) or _has_old_price(mix))


def _has_old_price(mix: Mix | None) -> bool:
    return bool(mix and not all(lot.is_current for lot in mix.lots))


def _break_even(option: BuyOption | None, renting: BuyOption | None) -> int | None:
    """0 where it is never the dearer."""
    if not (option and renting and option.total_usd < renting.total_usd * (1 - 1e-4)):
        return None
    dearer = np.flatnonzero(np.greater(option.cumulative_usd, renting.cumulative_usd))
    return int(dearer[-1]) + 1 if len(dearer) else 0


def _binding(search: Search, rules: Rules, best: Mix) -> Binding | None:
    free = replace(rules, capex_usd=math.inf, peak_w=math.inf)
    below = best.value * (1 - _WORTH_LIFTING)
    for mix in search.cheapest(_sets(search, best), free, 1, below) if free != rules else ():
        return Binding(
            limits=_exceeded(mix, rules),
            capex_usd=mix.total("capex_usd"),
            peak_mw=mix.total("peak_w") / 1e6,
            saves_usd=best.value - mix.value,
        )
    return None


def _cautions(best: BuyOption, surveyed: BuyOption | None) -> Iterator[str]:
    """What the cheapest sum would hide from those who sign for it."""
    if surveyed and surveyed.total_usd < best.total_usd * (1 - _WORTH_LIFTING):
        yield (
            f"At an old survey's price, a commitment would cost "
            f"{1 - surveyed.total_usd / best.total_usd:.0%} less. Get a quote for one first."
        )
    for pool in best.pools:
        if pool.terms == "on-demand" and pool.chips > _MOST_AT_CALL:
            yield (
                f"No provider promises {pool.chips:,} {pool.chip} by the hour. Get a quote for "
                "reserving them."
            )
    if "replacements" in best.usd_by_part:
        yield "The plan outlasts the hardware, so its capital also pays for a successor's years."


def _warnings(best: Account, compared: Sequence[Supply]) -> Iterator[str]:
    question, doubts = best.question, defaultdict[str, list[str]](list)
    for table, workload, choice in zip(
        question.tables, question.workloads, best.mix.choices, strict=True
    ):
        if choice.chip and choice.chip not in workload.measured:
            yield f"No run like {table.name} was measured on {choice.chip}."
        if choice.chip:
            for line in workload.warnings(best.supply(choice.chip), choice.run):
                doubts[table.in_keys(line)].append(table.name)
        elif isinstance(workload, Service) and workload.traffic.targets:
            yield (
                "An API promises none of your latency targets. private = true keeps a workload "
                "off it."
            )
    for chip, terms in best.prices():
        if terms != "api" and (chip, terms) in question.market.old_prices:
            price = best.supply(chip).quote(terms)
            yield f"The price of {chip} is no current offer: {price.label}. Get a quote."
    committed = (best.supply(lot.chip) for lot in best.mix.lots if lot.place == "committed")
    unpriced = (each for each in compared if any(not lot.is_current for lot in each.lots))
    if any(each.key not in question.market.quoted for each in committed) and any(unpriced):
        yield (
            "Other chips have no current price for a commitment, and were compared without one. "
            "Get quotes for them first."
        )
    yield from unused_quotes(question, compared)
    yield from (f"{capitalized(listed(names))}: {line}" for line, names in doubts.items())


def unused_quotes(question: Question, compared: Sequence[Supply]) -> Iterator[str]:
    keys = {each.key for each in compared}
    if unused := [key for key in question.market.quoted if key not in keys]:
        yield (
            f"Your price of {listed(unused)} was not used. --on any --on {unused[0]} lets a chip "
            "take part, also without measured runs."
        )
    if misfits := [each.misfit for each in compared if each.misfit]:
        yield f"The site's racks rule out some purchases: {listed(misfits)}."
