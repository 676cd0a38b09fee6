"""Spares: how many nodes or cubes must stand by while the broken ones are repaired."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from podwright.campaign.assumptions import Assumptions, table
from podwright.campaign.finish import CampaignRun
from podwright.hardware.cluster import Cluster


@dataclass(frozen=True, kw_only=True)
class Spares:
    unit: str  # node or cube
    unit_chips: int
    mean_in_repair: float
    confidence: float
    needed: int  # enough for that share of the time
    held: int  # the user's count, or else those needed
    billed_chips: int


def spares_for(
    runs: Sequence[CampaignRun], cluster: Cluster, assumed: Assumptions, *, owned: bool
) -> Spares:
    """With repairs side by side (M/G/∞), the units out at any time are a Poisson count."""
    causes = table()["causes"]
    broken = sum(causes["value"][cause] for cause in causes["needs_repair"])
    repairs_per_s = runs[0].recovery.failures_per_s * broken / sum(causes["value"].values())
    # A run starts with every node healthy, so a short one never fills the workshop.
    wall_s = sum(run.mean_s for run in runs)
    filled = -math.expm1(-wall_s / assumed.repair_s) if assumed.repair_s else 0.0
    mean = repairs_per_s * assumed.repair_s * filled
    needed = poisson_quantile(mean, assumed.spare_confidence)
    node_chips, cube_chips = min(cluster.chips, cluster.chips_per_node), _cube_chips(cluster)
    unit_chips = cube_chips or node_chips
    if assumed.spares is None:
        # The healthy hosts of a cube that is out run small jobs, so an owner loses one node of it.
        held, billed_chips = needed, needed * node_chips * owned
    else:
        held, billed_chips = assumed.spares, assumed.spares * unit_chips
    return Spares(
        unit="cube" if cube_chips else "node",
        unit_chips=unit_chips,
        mean_in_repair=mean,
        confidence=assumed.spare_confidence,
        needed=needed,
        held=held,
        billed_chips=billed_chips,
    )


def how_swapped(cluster: Cluster) -> str | None:
    """What a spare must be, where any node on the network will not do."""
    if _cube_chips(cluster):
        return f"On {cluster.chip.key}, optical switches swap a whole cube for the one that failed."
    if cluster.is_torus:
        return (
            f"This slice of {cluster.chip.key} is wired for good: it stands still until its host "
            "is replaced in place or another whole slice is free. Put that in --restore-time."
        )
    if cluster.fast_domain > cluster.chips_per_node:
        return (
            f"A spare {cluster.chip.key} node must sit in the same rack to join its fast domain: "
            "leave nodes free in each rack, or hold whole racks."
        )
    return None


def poisson_quantile(mean: float, confidence: float) -> int:
    """The least count that is not exceeded with this chance."""
    if not mean:
        return 0
    reach = 10 * math.sqrt(mean) + 30
    counts = np.arange(max(math.floor(mean - reach), 0), math.ceil(mean + reach))
    # P(k) / P(k − 1) = mean / k, in logarithms, since exp(−mean) underflows.
    logs = np.cumsum(np.log(mean / np.maximum(counts, 1)))
    chances = np.cumsum(np.exp(logs - logs.max()))
    return int(counts[np.searchsorted(chances, confidence * chances[-1])])


def _cube_chips(cluster: Cluster) -> int | None:
    side = cluster.chip.cube_side
    cube = side and int(side**cluster.chip.torus_axes)
    return cube if cube and cluster.fast_domain % cube == 0 else None
