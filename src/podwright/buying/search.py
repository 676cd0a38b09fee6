"""The cheapest mixes of the whole catalog, with as little planning as that takes.

A set of chips is first priced with needs that are bounds, and with fractions of servers. Neither
can raise its cost. The cheapest set is then tightened, until one is exact and still the cheapest.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from itertools import combinations

from podwright.buying.market import Supply
from podwright.buying.mix import Mix, Rules, bound_of, cheapest_mix
from podwright.buying.needs import DAYS_PER_YEAR, HOURS, Calendar, Workload

MOST_KINDS = 3
MOST_MIXES = 3  # the best, and its nearest rivals
_RIVAL = 1.2  # a mix that costs more than this times the best is none


@dataclass(frozen=True, kw_only=True)
class Search:
    workloads: Sequence[Workload]
    supplies: Sequence[Supply]
    calendar: Calendar
    on_tighten: Callable[[Workload, Supply], None] = lambda *_: None

    def best(self, rules: Rules, second_saves: float, count: int = 1) -> list[Mix]:
        """Best first. A further kind of chip must save that share, or be needed."""
        found: list[Mix] = []
        for kinds in range(1, min(len(self.workloads), MOST_KINDS) + 1):
            if found and kinds > 2:
                break
            below = found[0].value * (1 - second_saves) if found else math.inf
            if (
                kinds > 1
                and bound_of(self.workloads, self.supplies, self.calendar, rules)[0] >= below
            ):
                break
            sets = combinations(self.supplies, kinds)
            found = [*self.cheapest(sets, rules, count if kinds == 1 else 1, below), *found]
        return found

    def cheapest(
        self, sets: Iterable[Sequence[Supply]], rules: Rules, count: int, below: float = math.inf
    ) -> list[Mix]:
        heap = [(0.0, place, chips) for place, chips in enumerate(sets)]
        heapify(heap)
        found: list[Mix] = []
        exact: dict[int, Mix] = {}
        while heap and heap[0][0] < below and len(found) < count:
            bound, place, chips = heappop(heap)
            if place in exact:
                if all(exact[place].choices != each.choices for each in found):
                    found.append(exact[place])
                    below = min(below, found[0].value * _RIVAL)
                continue
            rival = min(heap[0][0] if heap else math.inf, below)
            value, mix = self._step(chips, rules, rival)
            if mix:
                exact[place] = mix
            heappush(heap, (max(value, bound), place, chips))
        return found

    def _step(
        self, chips: Sequence[Supply], rules: Rules, rival: float
    ) -> tuple[float, Mix | None]:
        """A bound, and the mix if it is exact. A set is tightened if it may beat its `rival`."""
        bound, taken = bound_of(self.workloads, chips, self.calendar, rules)
        if bound > rival or bound == math.inf or self._tighten(taken, chips):
            return bound, None
        if (mix := cheapest_mix(self.workloads, chips, self.calendar, rules)) is None:
            return math.inf, None
        taken = [(index, each.chip) for index, each in enumerate(mix.choices) if each.chip]
        return mix.value, None if self._tighten(taken, chips) else mix

    def _tighten(self, taken: Iterable[tuple[int, str]], chips: Sequence[Supply]) -> bool:
        """Of these needs that are still bounds, if any are, the largest for the work it takes."""
        supplies = {each.key: each for each in chips}
        pairs = [(self.workloads[index], supplies[chip]) for index, chip in taken]
        if not (bounds := [pair for pair in pairs if not pair[0].need(pair[1]).is_known]):
            return False
        workload, supply = max(
            bounds, key=lambda pair: _chip_days(*pair) / pair[0].need(pair[1]).effort
        )
        self.on_tighten(workload, supply)
        workload.tighten(supply)
        return True


def _chip_days(workload: Workload, supply: Supply) -> float:
    need = workload.need(supply)
    if workload.windows:
        return min(run.chip_hours() for run in need.runs) / HOURS * len(workload.windows.first_days)
    return sum(year.chips * sum(year.by_hour) for year in need.years) / HOURS * DAYS_PER_YEAR
