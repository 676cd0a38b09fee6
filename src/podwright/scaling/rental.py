"""What a budget in dollars or days rents: a cluster for some hours, at a price."""

import math
import os
from dataclasses import dataclass

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.units import MAX_DAYS, SECONDS_PER_DAY, SECONDS_PER_HOUR
from podwright.base.words import plural
from podwright.economics.bill import Bill, bill
from podwright.economics.costing import Costing
from podwright.economics.from_options import costing_for, for_other_terms
from podwright.economics.options import CostOptions
from podwright.hardware.bare_chip import is_bare, smallest
from podwright.hardware.cluster import Cluster
from podwright.hardware.load import is_local, load_cluster
from podwright.scaling.sizing import round_counts
from podwright.training.options import Options

DEFAULT_DAYS = 30
LEAST_S = 60


@dataclass(frozen=True, kw_only=True)
class Rental:
    on: Source  # as `plan` takes it
    cluster: Cluster
    hours: float
    costing: Costing
    notes: tuple[str, ...] = ()


def rental_for(
    on: Source,
    usd: float | None,
    days: float | None,
    batch: int | None,
    options: Options,
    costs: CostOptions,
) -> Rental:
    """One of `usd` and `days` is given. Only a bare chip takes both."""
    if is_local(on):
        raise InputError("A budget needs a chip from the catalog or a file. Give --on 8xh100, say.")

    def cluster_of(argument: Source) -> Cluster:
        node, network = options.get("chips_per_node"), options.get("network")
        return load_cluster(argument, chips_per_node=node, network_gbps=network)

    name, bare = os.fspath(on).strip(), is_bare(on)
    cluster = cluster_of(smallest(on) if bare else on)
    (costing,) = costing_for([cluster.chip], costs)
    notes = for_other_terms(costs)
    if costing.terms != "owned" and costs.keys() & {"watts", "pue"}:
        notes += ("--watts and --pue have no effect on a rent.",)
    if usd is None:
        if bare:
            raise InputError(f"--days needs a count of chips, like --on 256x{name}, or else --usd.")
        return Rental(on=on, cluster=cluster, hours=(days or 0) * 24, costing=costing, notes=notes)
    if days is not None and not bare:
        raise InputError(
            f"--usd and --days each set the budget of {cluster}. Give one, or give "
            f"--on {cluster.chip.key} to have the count chosen."
        )
    price = costing.usd_per_chip_hour
    if price is None:
        raise InputError(f"--usd needs a price. {costing.price_missing}")
    most_hours = math.inf
    if bare:
        counts, within = round_counts(cluster, batch), days or DEFAULT_DAYS
        one = bill(costing, 1, within * 24)
        if one.bound_usd:
            chips, note = _count_paid_whole(counts, one, usd, within)
            most_hours = within * 24
        else:
            chips, note = _count(counts, usd / price, days)
        on, notes = f"{chips}x{name}", (*notes, note)
        cluster = cluster_of(on)
    hours = min(usd / price / cluster.chips, most_hours)
    _check_hours(hours, usd, cluster, bare)
    return Rental(on=on, cluster=cluster, hours=hours, costing=costing, notes=notes)


def _count(counts: list[int], chip_hours: float, days: float | None) -> tuple[int, str]:
    within = days or DEFAULT_DAYS
    chips = next((count for count in counts if count * within * 24 >= chip_hours), None)
    if chips:
        return chips, f"The chips are the fewest round count that ends within --days {within:g}."
    needed = math.ceil(chip_hours / counts[-1] / 24)
    if days and needed <= MAX_DAYS:
        raise InputError(
            f"Spending that in {days:g} days takes over {counts[-1]:,} chips, the most that are "
            f"chosen. Give --days {needed} or more, or lower --usd."
        )
    return counts[-1], f"No more than {counts[-1]:,} chips are chosen, so the run is a long one."


def _count_paid_whole(counts: list[int], one: Bill, usd: float, days: float) -> tuple[int, str]:
    """`one` is the bill of a single chip, which is bought or signed for."""
    each_usd = one.payable_usd() or 0
    paid = one.bound_name
    if not (within := [count for count in counts if count * each_usd <= usd]):
        raise InputError(
            f"${usd:,.0f} does not cover the {paid} of {plural(counts[0], 'chip')}. Give --usd "
            f"{math.ceil(counts[0] * each_usd):,} or more, or --terms on-demand."
        )
    return within[-1], (
        f"The chips are the largest round count whose {paid} the budget covers. The run takes "
        f"--days {days:g} of them; a longer one needs no more chips."
    )


def _check_hours(hours: float, usd: float, cluster: Cluster, bare: bool) -> None:
    seconds = hours * SECONDS_PER_HOUR
    if seconds < LEAST_S:
        fewer = "" if bare else f", or --on {cluster.chip.key} to have the count chosen"
        raise InputError(
            f"${usd:,.10g} pays for {seconds:.2g} s of {cluster}, and a run needs a minute. "
            f"Give --usd {math.ceil(usd * LEAST_S / seconds * 100) / 100:,.2f} or more{fewer}."
        )
    if seconds > MAX_DAYS * SECONDS_PER_DAY:
        raise InputError(
            f"${usd:,.0f} keeps {cluster} busy for {hours / 24:,.0f} days, and the limit is "
            f"{MAX_DAYS:,}. Give --usd {math.floor(usd * MAX_DAYS * 24 / hours):,} or less"
            f"{'' if bare else ', or more chips'}."
        )
