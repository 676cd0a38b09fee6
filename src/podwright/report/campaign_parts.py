"""What the screens of `campaign` and `compare` share."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from podwright.campaign.limits import Check
from podwright.campaign.result import Campaign, Sizing
from podwright.report.costing import power_unit, usd
from podwright.report.text import digits, labelled, listing

Row = tuple[str, Text | str]

_LABEL_WIDTH = 8


def rows(lines: list[Row]) -> Table:
    """Labelled lines that align from one block to the next."""
    return labelled((label.ljust(_LABEL_WIDTH), line) for label, line in lines)


def spaced(blocks: list[RenderableType]) -> Group:
    return Group(*[part for block in blocks for part in ("", block)][1:])


def figure(value: float) -> str:
    """Three digits, however large."""
    return digits(value) if value < 1e6 else f"{value:.2e}"


def time_unit(days: float) -> tuple[str, float]:
    """The unit that suits a run, and how many of it make a day."""
    return ("days", 1) if days >= 2 else ("hours", 24) if days >= 0.1 else ("minutes", 1440)


def limit_lines(campaign: Campaign) -> Iterator[tuple[str, bool]]:
    """Each limit in words, and whether it is known to be met."""
    for check in campaign.limits:
        line = _check_line(check)
        if check.limit == "budget" and campaign.bound_usd:
            paid = "purchase" if campaign.holdings[0].bill.terms == "owned" else "whole commitment"
            line += f" That counts {f'the {paid}' if campaign.sizing else 'only these hours'}."
        yield line, bool(check.met)
    yield from ((f"MISSES the racks' limit. {why}", False) for why in campaign.rack_problems)


def _check_line(check: Check) -> str:
    name = {"deadline": "deadline", "budget": "budget", "max_power": "power limit"}[check.limit]
    limit = f"the {name} of {_amount(check, check.most)}"
    if check.needed is None:
        return f"Cannot check {limit}: the figure is missing."
    at = {90: " at the 90th percentile", 50: " at the median", None: " at the rated peak"}
    verb = "Meets" if check.met else "MISSES"
    return f"{verb} {limit}: {_amount(check, check.needed)}{at[check.percentile]}."


def _amount(check: Check, value: float) -> str:
    if check.limit == "budget":
        return usd(value)
    unit, scale = time_unit(check.most) if check.limit == "deadline" else power_unit(check.most)
    return f"{figure(value * scale)} {unit}"


def sizes_table(sizing: Sizing, doublings: int) -> Table:
    """The choice, its neighbours, and that many powers of two on each side."""
    counts = [size.chips for size in sizing.sizes]
    fewer, more = [n for n in counts if n < sizing.chips], [n for n in counts if n > sizing.chips]
    shown = {sizing.chips, sizing.chips_at_median}
    for side in (fewer[::-1], more):
        shown |= {*side[:1], *[n for n in side if n.bit_count() == 1][:doublings]}
    unit, scale = time_unit(sizing.sizes[len(fewer)].days)
    power, per_mw = power_unit(sizing.sizes[len(fewer)].peak_mw or 1)
    paid = "paid in all" if any(size.bound_usd for size in sizing.sizes) else "at 90th"
    table = listing("chips", unit, "90th", "cost", paid, f"peak {power}", "goodput", "misses")
    for size in sizing.sizes:
        if size.chips in shown:
            table.add_row(
                f"{'* ' * (size.chips == sizing.chips)}{size.chips:,}",
                figure(size.days * scale),
                figure(size.days_p90 * scale),
                usd(size.cost_usd),
                usd(size.bound_usd or size.cost_usd_at_p90_days),
                "missing" if size.peak_mw is None else digits(size.peak_mw * per_mw),
                f"{size.goodput:.1%}",
                ", ".join(size.misses).replace("max_", ""),
                style="bold" if size.chips == sizing.chips else None,
            )
    return table
