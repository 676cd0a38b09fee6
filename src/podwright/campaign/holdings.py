"""What a campaign holds: each cluster with its spares, its bill and its footprint."""

from collections.abc import Callable
from dataclasses import replace

from podwright.base.units import SECONDS_PER_HOUR
from podwright.campaign.assumptions import Assumptions
from podwright.campaign.finish import CampaignRun
from podwright.campaign.result import Holding
from podwright.campaign.schedule import Schedule, added
from podwright.campaign.spares import Spares, spares_for
from podwright.economics.bill import Usage, bill_by_terms
from podwright.economics.costing import Costing
from podwright.economics.footprint import footprint
from podwright.economics.offers import Terms
from podwright.hardware.cluster import Cluster


def holding_of(
    cluster: Cluster,
    costing: Costing,
    assumed: Assumptions,
    schedule_under: Callable[[Assumptions], Schedule],
) -> Holding:
    """Each way to pay is billed as if it had been chosen."""

    def held(terms: Terms) -> tuple[Usage, Spares]:
        schedule = schedule_under(replace(assumed, spot=terms == "spot"))
        runs = schedule.runs_on(cluster)
        spares = spares_for(runs, cluster, assumed, owned=terms == "owned")
        return _usage(cluster.chips, runs, schedule), spares

    def billed(terms: Terms) -> Usage:
        job, spares = held(terms)
        chips = job.chips + spares.billed_chips
        return Usage(chips, job.hours, job.busy * job.chips / chips)

    job, spares = held(costing.terms)
    bill, runs = bill_by_terms(costing, billed), schedule_under(assumed).runs_on(cluster)
    spare_share = spares.billed_chips / (cluster.chips + spares.billed_chips)
    return Holding(
        cluster=str(cluster),
        chip=cluster.chip.key,
        chips=cluster.chips,
        spares=spares,
        bill=bill,
        cost_usd_by_part=_by_part(bill.cost_usd, spare_share, runs) if bill.cost_usd else None,
        footprint=footprint(costing, *job),
    )


def _held_s(runs: list[CampaignRun]) -> dict[str, float]:
    """Nobody pays for chips that were taken away."""
    time_s = added(run.time_s() for run in runs)
    return {part: part_s for part, part_s in time_s.items() if part != "waiting"}


def _by_part(cost_usd: float, spare_share: float, runs: list[CampaignRun]) -> dict[str, float]:
    time_s = _held_s(runs)
    usd_per_s = cost_usd * (1 - spare_share) / sum(time_s.values())
    parts = {part: part_s * usd_per_s for part, part_s in time_s.items()}
    return parts | {"spares": cost_usd * spare_share}


def _usage(chips: int, runs: list[CampaignRun], schedule: Schedule) -> Usage:
    """Work that is lost later still draws power."""
    time_s = _held_s(runs)
    held_s = sum(time_s.values())
    hours = held_s * schedule.median_s / schedule.mean_s / SECONDS_PER_HOUR
    return Usage(chips, hours, (time_s["compute"] + time_s["lost_work"]) / held_s)
