"""Clusters side by side, as a page."""

from collections.abc import Iterator

from podwright.api.comparison import Comparison
from podwright.report.campaign import run_in_words
from podwright.report.campaign_parts import figure, time_unit
from podwright.report.comparison import NO_CHEAPEST, Ran, facts_of, verdict_rows
from podwright.report.costing import usd
from podwright.report.pages.campaign_basis import (
    PART_COLOURS,
    PART_NAMES,
    deadline_and_budget,
    offering,
    run_cells,
    run_sources,
)
from podwright.report.pages.columns import table_of
from podwright.report.pages.page import Chart, KeyFigure, Page
from podwright.report.pages.plots import Bar, Series, bars, stacks
from podwright.report.pages.screen_rows import by_label, details_without, joined
from podwright.report.pages.time_and_cost import time_and_cost
from podwright.report.text import count, under

_RANGES = (
    "Whiskers are ranges: 80% for time. Those of cost also span the cheapest to the dearest "
    "provider."
)


def comparison_page(comparison: Comparison) -> Page:
    ran = [(option, option.campaign) for option in comparison.options if option.campaign]
    facts = facts_of(comparison, ran)
    doubts = [*(f"Skipped {line}" for line in facts.pop("Skipped")), *facts.pop("Beware")]
    limits, notes = facts.pop("Limits"), facts.pop("Notes")
    unit, scale = time_unit(min(c.days for _, c in ran))
    answer, how_sure = _headline(comparison, ran)
    return Page(
        title=f"Where to train {ran[0][1].model}",
        question=f"{run_in_words(ran[0][1])} · {len(comparison.options)} clusters",
        answer=answer,
        answer_range=how_sure,
        key_figures=[
            KeyFigure(
                option.name,
                f"{figure(c.days * scale)} {unit}" + f", {usd(c.cost_usd)}" * bool(c.cost_usd),
                " to ".join(figure(end * scale) for end in c.days_range)
                + f" {unit} · {' to '.join(map(usd, c.cost_usd_range or ())) or 'no price'}",
            )
            for option, c in ran
        ],
        details=[
            *details_without(verdict_rows(comparison.verdict, ran), "Verdict"),
            *under("Limits", limits),
        ],
        warnings=doubts,
        draw=lambda: _charts(comparison, ran),
        table=table_of(
            "The clusters",
            (
                {"Cluster": option.name}
                | (run_cells(c) if (c := option.campaign) else {})
                | {"Misses a limit": c.misses_a_limit if c else None, "Skipped": option.skipped}
                for option in sorted(comparison.options, key=lambda each: not each.campaign)
            ),
        ),
        assumptions=[
            *(f"{label} · {joined(lines)}" for label, lines in facts.items()),
            *notes,
        ],
        sources=run_sources([c for _, c in ran]),
    )


def _headline(comparison: Comparison, ran: Ran) -> tuple[str, str]:
    verdict = comparison.verdict
    if verdict.fastest is None:
        return by_label(verdict_rows(verdict, ran))["Verdict"][0].removesuffix("."), ""
    answer = f"{verdict.fastest} is {'probably ' * bool(verdict.close_on_time)}the fastest"
    cheapest = f"{'probably ' * bool(verdict.close_on_cost)}the cheapest"
    if verdict.cheapest == verdict.fastest:
        answer += f" and {cheapest}"
    elif verdict.cheapest:
        answer += f", and {verdict.cheapest} {cheapest}"
    said = [NO_CHEAPEST] * (not verdict.cheapest) + [*verdict.on_time, *verdict.on_cost]
    overlaps = {"time": verdict.close_on_time, "cost": verdict.close_on_cost}
    close = " and ".join(name for name, rivals in overlaps.items() if rivals)
    clear = "No rival's range overlaps the winner's."
    return (
        ". ".join([answer, *(line.rstrip(".") for line in dict.fromkeys(said))]),
        f"On {close} it is too close to call: the ranges overlap." if close else clear,
    )


def _charts(comparison: Comparison, ran: Ran) -> Iterator[Chart]:
    unit, scale = time_unit(min(c.days for _, c in ran))
    priced = [each for option, c in ran if (each := offering(option.name, c, scale))]
    if priced:
        unpriced = ", ".join(option.name for option, c in ran if c.cost_usd is None)
        yield Chart(
            "Time against cost",
            f"{_headline(comparison, ran)[0]}.",
            time_and_cost(priced, unit, *deadline_and_budget(ran[0][1], scale)),
            _RANGES + f" Left out for want of a price: {unpriced}." * bool(unpriced),
        )
    parts = [
        Series(PART_NAMES[part], [c.mean_days[part] * scale for _, c in ran], PART_COLOURS[part])
        for part in ran[0][1].mean_days
    ]
    option, worst = min(ran, key=lambda pair: pair[1].goodput)
    yield Chart(
        "Where the time goes",
        f"Failures and saves take the largest share on {option.name}, which computes "
        f"{worst.goodput:.1%} of the time.",
        stacks([option.name for option, _ in ran], parts, f"Mean time ({unit})", unit),
    )
    energies = [
        Bar(option.name, c.energy_mwh, f"{count(c.energy_mwh)} MWh", ends=c.energy_mwh_range)
        for option, c in ran
        if c.energy_mwh
    ]
    if len(energies) > 1:
        least, *_, most = sorted(energies, key=lambda bar: bar.value)
        yield Chart(
            "Energy",
            f"They need from {count(least.value)} to {count(most.value)} MWh at the median.",
            bars(energies, "Energy at the building's meter (MWh)"),
            "Whiskers span the range of the time, and the least to the most published draw.",
        )
