"""What the pages of `campaign` and `compare` share: a run's row, its limits and its sources."""

from collections.abc import Sequence

from podwright.api.sources import campaign_defaults, chip_figures, site_figures
from podwright.campaign.result import Campaign
from podwright.report.campaign import LOSSES
from podwright.report.pages.citations import cited, price_citations
from podwright.report.pages.columns import Cells, with_range
from podwright.report.pages.page import Citation
from podwright.report.pages.style import BLUE, GREEN, GREY, MUTED, ORANGE, PINK, RED
from podwright.report.pages.time_and_cost import Offering

PART_NAMES = {"compute": "compute", **LOSSES, "spares": "spares"}
PART_COLOURS = {
    "compute": BLUE,
    "saving": GREEN,
    "lost_work": RED,
    "detection": ORANGE,
    "restarts": PINK,
    "waiting": GREY,
    "spares": MUTED,
}


def run_cells(c: Campaign) -> Cells:
    return {
        "Chips": c.chips,
        **with_range("Time", "days", c.days, c.days_range),
        **with_range("Cost", "USD", c.cost_usd, c.cost_usd_range),
        **with_range("Energy", "MWh", c.energy_mwh, c.energy_mwh_range),
        **with_range("Peak power", "MW", c.peak_mw, c.peak_mw_range),
        **with_range("Goodput", "%", c.goodput, c.goodput_range, 100),
        "Carbon (t CO2e)": c.co2e_tonnes,
        "Chip-hours": c.chip_hours,
        "Tokens a dollar": c.tokens_per_usd,
        "Tokens a joule": c.tokens_per_joule,
    }


def offering(name: str, c: Campaign, scale: float) -> Offering | None:
    """None without a price. `scale` is the chart's units of time in a day."""
    if c.cost_usd is None or c.cost_usd_range is None:
        return None
    ends = c.days_range[0] * scale, c.days_range[1] * scale
    return Offering(name, c.days * scale, ends, c.cost_usd, c.cost_usd_range, c.misses_a_limit)


def deadline_and_budget(c: Campaign, scale: float) -> tuple[float | None, float | None]:
    most = {check.limit: check.most for check in c.limits}
    return most.get("deadline", 0) * scale or None, most.get("budget")


def run_sources(campaigns: Sequence[Campaign]) -> list[Citation]:
    holdings = [holding for campaign in campaigns for holding in campaign.holdings]
    sites = (figure for holding in holdings for figure in site_figures(holding.footprint))
    return [
        *price_citations(holding.bill.quote for holding in holdings),
        *cited([*campaign_defaults(), *sites, *chip_figures(h.chip for h in holdings)]),
    ]
