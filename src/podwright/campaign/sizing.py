"""Which cluster size meets some limits: the sizes worth trying, the order, and the choice."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from podwright.base.errors import InputError
from podwright.campaign.limits import Limit, Limits
from podwright.hardware.build import resized
from podwright.hardware.cluster import Cluster
from podwright.training.cost.state_bytes import least_state_bytes
from podwright.training.job import Job
from podwright.training.search.rules import divisors
from podwright.training.search.sizing import MOST_CHIPS

# The search counts layouts rather than seconds, so that every machine gives the same answer.
# Together these take about 8 s, of which the doublings may use two thirds.
MOST_LAYOUTS = 2_400_000
LAYOUTS_A_TRY = 15_000  # what a size costs however few layouts it has
_DOUBLINGS_SHARE = 2 / 3
_MOST_BETWEEN = 12
# Beside the batch's own factors, a count may hold one of these, for a pipeline to take.
_ODD_STAGES = (1, 3, 5, 7, 9)
_USUAL_MFU = 0.35  # only for where to look first
_MOST_DOUBLINGS, _MOST_SMALLER = 12, 3
_CHEAPER = 0.98
_BETTER_AT_MOST = 0.95  # a smaller size's chip-days, over the least so far


@dataclass(frozen=True, kw_only=True)
class Point:
    """One size. Days, and their cost at the quoted price, are a median and a 90th percentile."""

    chips: int
    days: tuple[float, float]
    cost_usd: tuple[float, float] | None
    peak_mw: float | None

    def needs(self, limit: Limit, percentile: int) -> float | None:
        if limit == "max_power":
            return self.peak_mw
        both = self.days if limit == "deadline" else self.cost_usd
        return both and both[percentile == 90]

    def excess(self, limits: Limits) -> float:
        """The worst ratio of need to limit. Up to 1, all are met."""
        ratios = (
            (self.needs(limit, limits.percentile) or math.inf) / most
            for limit, most in limits.most.items()
        )
        return max(ratios, default=0.0)


def choose(points: Iterable[Point], limits: Limits) -> Point:
    """With a deadline the cheapest, or else the fastest; if none will do, the nearest miss."""

    def rank(point: Point) -> tuple[float, float]:
        cost = point.cost_usd[0] if point.cost_usd else point.chips * point.days[0]
        days = point.days[limits.percentile == 90]
        return max(point.excess(limits), 1), cost if limits.goal == "cheapest" else days

    return min(points, key=rank)


def nearest_feasible(points: Sequence[Point], limits: Limits) -> dict[Limit, Point]:
    """Where no size will do: each limit that binds, with the size that needs the least of it.

    That size meets the other limits, unless no single limit can be eased to make room.
    """

    def least(limit: Limit, among: Iterable[Point]) -> Point:
        return min(among, key=lambda point: point.needs(limit, limits.percentile) or math.inf)

    def only(*kept: Limit) -> Limits:
        return replace(limits, most={limit: limits.most[limit] for limit in kept})

    found = {}
    for limit in limits.most:
        others = only(*(other for other in limits.most if other != limit))
        if within := [point for point in points if point.excess(others) <= 1]:
            found[limit] = least(limit, within)
    nearest = choose(points, limits)
    return found or {limit: nearest for limit in limits.most if nearest.excess(only(limit)) > 1}


def suitable_counts(jobs: Sequence[Job]) -> list[int]:
    """Buildable counts that can hold the optimizer's state and that every batch can share."""
    first = jobs[0]
    state_bytes = least_state_bytes(first)
    batch = math.gcd(*(job.batch for job in jobs))
    odd = {odd_part(int(share)) * stages for share in divisors(batch) for stages in _ODD_STAGES}
    odd |= {part * odd_part(first.cluster.chips_per_node) for part in odd}
    counts = {part << power for part in odd for power in range(MOST_CHIPS.bit_length())}
    least = state_bytes / first.capacity_bytes
    return [n for n in sorted(counts) if least <= n <= MOST_CHIPS and _buildable(first.cluster, n)]


def first_guess(peak_chip_days: float, days: float) -> float:
    """Chips."""
    return peak_chip_days / _USUAL_MFU / days


def try_for_deadline(
    counts: Sequence[int], guess: float, deadline_days: float, days_on: Callable[[int], float]
) -> dict[int, float]:
    """The days of a few sizes: in search of the smallest that is in time, and of the cheapest.

    `days_on` is infinite where nothing fits. Each size predicts the next from its chip-days.
    """
    tried: dict[int, float] = {}

    def chip_days(chips: int) -> float:
        if chips not in tried:
            tried[chips] = days_on(chips)
        return chips * tried[chips]

    def in_time() -> list[int]:
        return sorted(n for n, days in tried.items() if days <= deadline_days and days < math.inf)

    rounds = [n for n in counts if odd_part(n) in (1, _base(counts))] or list(counts)
    least = min(guess / math.sqrt(2), rounds[-1]) if rounds else 0
    while not in_time() and (chips := next((n for n in rounds if n >= least), None)):
        fastest, work = min(tried.values(), default=math.inf), chip_days(chips)
        if (fastest < math.inf and tried[chips] >= fastest) or len(tried) == _MOST_DOUBLINGS:
            break
        least = max(chips + 1, work / deadline_days / math.sqrt(2) if work < math.inf else 0)
    # Past what its batch can occupy, a smaller cluster is the faster.
    while not in_time() and min(tried.values(), default=math.inf) < math.inf:
        half = min(tried, key=tried.__getitem__) // 2
        if half in tried or half not in counts:
            break
        chip_days(half)
    if not in_time():
        return tried
    # Memory may cost a small cluster more than the network costs a large one.
    cheapest = in_time()[0]
    while 2 * cheapest in counts and chip_days(2 * cheapest) < _CHEAPER * chip_days(cheapest):
        cheapest *= 2
    for _ in range(_MOST_SMALLER):
        hope = min(map(chip_days, tried)) / deadline_days * _BETTER_AT_MOST
        failed = (n for n in tried if n < in_time()[0] and n in rounds)
        least = max(hope, max(failed, default=0))
        if not (left := [n for n in counts if least <= n < in_time()[0] and n not in tried]):
            break
        chip_days(min(left, key=lambda n: (odd_part(n), n)))
    return tried


def search_sizes(
    counts: Sequence[int],
    guess: float,
    limits: Limits,
    attempt: Callable[[int], tuple[Point | None, int]],
) -> list[Point]:
    """Doublings outward from the best so far, then the counts between its neighbours.

    `attempt` gives a size's point, if a layout fits, and how many layouts it priced. Time and cost
    are not monotonic in the count, as the degrees must divide it, so there is no bisection.
    """
    tried: dict[int, Point | None] = {}
    spent = 0

    def points() -> list[Point]:
        return [point for _, point in sorted(tried.items()) if point]

    def take(chips: int) -> None:
        nonlocal spent
        tried[chips], layouts = attempt(chips)
        spent += layouts + LAYOUTS_A_TRY

    base, budget = _base(counts), MOST_LAYOUTS * _DOUBLINGS_SHARE

    def untried(*odd_parts: int) -> list[int]:
        return [n for n in counts if n not in tried and odd_part(n) in odd_parts]

    # A first size that fits. Memory is the usual obstacle, so look upward first. A pinned degree
    # such as 5 divides no power of two.
    while not points() and spent < budget and (left := untried(1, base) or untried(*_ODD_STAGES)):
        take(min(left, key=lambda chips: (chips < guess, _distance(chips, guess))))
    if not points():
        return []
    ladder = 1, base, odd_part(points()[0].chips)
    while spent < budget and (left := untried(*ladder)):
        take(min(left, key=partial(_distance, choose(points(), limits).chips)))

    def refine(best: Callable[[], Point], *, fewer: bool, tries: int) -> None:
        for _ in range(tries):
            centre = best().chips
            near = [n for n in counts if n not in tried and _distance(n, centre) < 1]
            if not near or spent >= MOST_LAYOUTS:
                return
            gains = [n for n in near if (n < centre) == fewer]
            # Counts with a small odd part have the most layouts, and are the likeliest to be good.
            take(min(gains or near, key=lambda n: (odd_part(n), _distance(n, centre))))

    def nearest(limit: Limit) -> Point:
        return nearest_feasible(points(), limits).get(limit) or choose(points(), limits)

    # Under a deadline that is met, the gain is in fewer chips. So it is under too little power.
    chosen = choose(points(), limits)
    fewer = ("deadline" in limits.most) == (chosen.excess(limits) <= 1)
    refine(lambda: choose(points(), limits), fewer=fewer, tries=_MOST_BETWEEN)
    for limit in limits.most:
        if len(limits.most) > 1 and choose(points(), limits).excess(limits) > 1:
            refine(partial(nearest, limit), fewer=limit != "deadline", tries=_MOST_BETWEEN // 2)
    return points()


def _base(counts: Sequence[int]) -> int:
    """Nodes of 6 double from 6, and make no large power of two."""
    return min((odd_part(chips) for chips in counts if 2 * chips > counts[-1]), default=1)


def _distance(chips: float, other: float) -> float:
    return abs(math.log2(chips / other))


def odd_part(chips: int) -> int:
    return chips // (chips & -chips)


def _buildable(cluster: Cluster, chips: int) -> bool:
    try:
        resized(cluster, chips)
    except InputError:
        return False
    return True
