"""`--on any`: the best chips of the catalog for a run, each at its best size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from podwright.base.errors import InputError, NoPlanError, PodwrightError
from podwright.base.files import Source
from podwright.base.words import listed, plural
from podwright.campaign.cluster_size import Sizes, chosen_among, sized
from podwright.campaign.limits import Limits
from podwright.campaign.phases import Planner
from podwright.campaign.result import Campaign
from podwright.campaign.totals import Conditions
from podwright.economics.contest import ChipOption, outdated_in_catalog
from podwright.hardware.catalog import all_chips
from podwright.hardware.load import load_chip
from podwright.training.measured.nearby import timed_chips

CHIPS_SHOWN = 5
_CLOSE = 1.03  # within this of the best after a few sizes, a chip is searched over all
_MOST_LOOSE_CHIPS = 8  # unasked, no run is strung over more cards than one machine holds


@dataclass(frozen=True)
class Contest:
    found: tuple[tuple[str, Campaign], ...]  # each with its --on, best first
    notes: tuple[str, ...]

    @property
    def options(self) -> tuple[ChipOption, ...]:
        return tuple(
            ChipOption(
                chip=run.holdings[0].chip,
                cluster=f"{run.chips}x{on}",
                chips=run.chips,
                days=run.days,
                days_range=run.days_range,
                cost_usd=run.cost_usd,
                cost_usd_range=run.cost_usd_range,
            )
            for on, run in self.found
        )


def contest_of(
    planner: Planner,
    conditions: Conditions,
    limits: Limits,
    named: Sequence[Source] = (),
    *,
    whole_catalog: bool = True,
) -> Contest:
    """Bare chips that are `named` take part whatever their evidence or the age of their price.

    No run beats its chip's peak, so a chip that would be too dear even then is passed over.
    """
    entrants = {load_chip(on).key: str(on) for on in named}
    unasked, notes = _catalog(planner, conditions) if whole_catalog else ([], ())
    errors: dict[str, PodwrightError] = {}
    bounded = []
    for key, on in ({key: key for key in unasked} | entrants).items():
        costing = conditions.costings[key]
        try:
            tried = Sizes(planner, on, replace(conditions, costings={key: costing}))
        except InputError as error:  # it may lack the precision, or the stack
            errors[on] = error
            continue
        if key not in entrants and costing.chip.fabric in ("pcie", "none"):
            tried.counts = [count for count in tried.counts if count <= _MOST_LOOSE_CHIPS]
        price = costing.usd_per_chip_hour or math.inf
        bounded.append((tried.peak_chip_days * 24 * price, tried))

    def score(entry: tuple[Sizes, Campaign]) -> float:
        run = entry[1]
        return (run.cost_usd or math.inf) if limits.goal == "cheapest" else run.days

    found: list[tuple[Sizes, Campaign]] = []
    for least_usd, tried in sorted(bounded, key=lambda pair: pair[0]):
        last = found[CHIPS_SHOWN - 1 : CHIPS_SHOWN]
        if limits.goal == "cheapest" and last and least_usd >= score(last[0]):
            break
        try:
            found = sorted([*found, (tried, _first_look(tried, limits))], key=score)
        except NoPlanError as error:
            errors[str(tried.on)] = error
    if not found:
        raise _none_will_do(errors, [tried for _, tried in bounded], limits)
    if "deadline" in limits.most:
        close = _CLOSE * score(found[0])
        found = [(t, sized(t, limits) if score((t, run)) <= close else run) for t, run in found]
    best = sorted(found, key=score)[:CHIPS_SHOWN]
    shown = tuple((str(tried.on), run) for tried, run in best)
    losers = (
        f"{on}: {errors[on].message}"
        if on in errors
        else f"{on} is not among the best {len(shown)}."
        for on in entrants.values()
        if on not in dict(shown)
    )
    return Contest(shown, (*notes, *losers))


def _first_look(tried: Sizes, limits: Limits) -> Campaign:
    if limits.goal == "fastest":
        return sized(tried, limits)
    tried.try_for(limits.most.get("deadline", math.inf), limits.percentile)
    return chosen_among(tried, limits)


def _catalog(planner: Planner, conditions: Conditions) -> tuple[list[str], Sequence[str]]:
    """The chips with a measured run and a current price, and a note on the others."""
    measured = timed_chips(planner.site)
    costings = (conditions.costings[chip.key] for chip in all_chips())
    quotes = {each.chip.key: each.quote for each in costings if each.quote}
    old = outdated_in_catalog(quotes)
    keys = [key for key in quotes if key in measured and key not in old]
    own = [key for key, quote in quotes.items() if quote.basis == "yours" and key not in keys]
    return keys, list(_notes(len(keys), own))


def _notes(searched: int, own: Sequence[str]) -> Iterator[str]:
    yield (
        f"It compared the {plural(searched, 'chip')} with both a measured run and a current price. "
        "A further --on adds another."
    )
    if own:
        yield f"Your price of {listed(own)} counts only with --on {own[0]}: no run was measured."


def _none_will_do(
    errors: dict[str, PodwrightError], entrants: Sequence[Sizes], limits: Limits
) -> PodwrightError:
    """With the reason of the chip that comes nearest."""
    if not errors:
        return InputError("No chip of the catalog has a price on these terms. Give --prices.")
    if not entrants:
        return next(iter(errors.values()))

    def excess(tried: Sizes) -> float:
        return min((point.excess(limits) for point in tried.points), default=math.inf)

    nearest = errors[str(min(entrants, key=excess).on)]
    details = nearest.details if isinstance(nearest, NoPlanError) else {}
    return NoPlanError(f"No chip will do. {nearest.message}", details | {"options": []})
