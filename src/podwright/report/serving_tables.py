"""The serving report's tables: the options, and what speed costs."""

from typing import NamedTuple

from rich.table import Table

from podwright.report.costing import usd
from podwright.report.serving_replica import degrees, duration, joules, ms
from podwright.report.text import digits, listing, printable
from podwright.serving.answer.result import FrontierPoint, ServingPlan

_POINTS_SHOWN = 4  # of each chip


class Unit(NamedTuple):
    """What a family's costs are counted by."""

    words: str
    header: str
    writes: bool = False
    requests: str = "requests"
    one: str = "token"
    usd_key: str = "usd_per_million_tokens"
    joules_key: str = "joules_per_token"


def unit_of(plan: ServingPlan) -> Unit:
    if plan.kind == "vision model":
        keys = "usd_per_thousand_requests", "joules_per_request"
        return Unit("1,000 images", "1k images", False, "images", "image", *keys)
    if plan.kind == "encoder":
        return Unit("1M input tokens", "1M in")
    return Unit("1M output tokens", "1M out", writes=True)


def options_table(plan: ServingPlan) -> Table:
    job, at, unit = (
        plan.options[0].hours is not None,
        f"p{plan.targets.percentile:g}",
        unit_of(plan),
    )
    speed = ["time", "job"] if job else [f"TTFT {at}", *[f"TPOT {at}"] * unit.writes]
    given = ["verdict"] * (plan.question == "load" or not all(o.serves for o in plan.options))
    table = listing(
        "on", "replicas", *given, *speed, "an hour", unit.header, f"J/{unit.one}", left=2
    )
    for option in plan.options:
        fit = option.replica
        pools = (f"{f.replicas:,} × {degrees(f.layout)}" for f in (option.prefill, fit) if f)
        table.add_row(
            printable(f"{option.chips:,}x{option.chip}"),
            " + ".join(pools),
            *[option.verdict] * len(given),
            duration(option.hours) if option.hours else ms(option.ttft_ms),
            *([usd(option.cost_usd)] if job else [ms(option.tpot_ms)] * unit.writes),
            usd(option.usd_per_hour),
            usd(getattr(option, unit.usd_key)),
            joules(getattr(option, unit.joules_key)),
            style="bold" if option is plan.options[0] else None,
        )
    return table


def frontier_table(points: tuple[FrontierPoint, ...]) -> Table:
    headers = ("chip", "layout", "tokens/s a user", "batch", "tokens/s a chip", "1M out", "J/token")
    table = listing(*headers, left=2)
    for chip in dict.fromkeys(point.chip for point in points):
        own = [point for point in points if point.chip == chip]
        places = {round(n * (len(own) - 1) / (_POINTS_SHOWN - 1)) for n in range(_POINTS_SHOWN)}
        for point in (own[place] for place in sorted(places)):
            table.add_row(
                printable(chip),
                degrees(point.layout),
                digits(point.tokens_per_s_per_user),
                f"{point.batch:,.0f}",
                digits(point.output_tokens_per_s_per_chip),
                usd(point.usd_per_million_tokens),
                joules(point.joules_per_token),
            )
    return table


def fits_table(plan: ServingPlan) -> Table:
    unit = unit_of(plan)
    speed = "tokens/s" if unit.writes else f"{unit.requests}/s a replica"
    headers = ("on", "layout", "fits", "cache tokens", "longest context", "TTFT alone", speed)
    table = listing(*headers, left=3)
    for fit in plan.fitted:
        per_s = fit.idle_tokens_per_s or fit.full_requests_per_s
        table.add_row(
            f"{fit.chips:,}x{fit.chip}",
            degrees(fit.layout),
            "yes" if fit.fits else "no",
            *("-" if n is None else f"{n:,}" for n in (fit.cache_tokens, fit.max_context)),
            ms(fit.idle_ttft_ms),
            digits(per_s) if per_s else "-",
        )
    return table
