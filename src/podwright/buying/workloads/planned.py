"""What `buy` asks of a workload, beyond its needs."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from podwright.base.files import Source
from podwright.base.ranges import Range
from podwright.buying.market import Supply
from podwright.buying.needs import HOURS, Need, Run, Workload


class Plan(Protocol):
    def save(self, path: Source) -> None: ...


@dataclass(kw_only=True, eq=False)
class Planned(Workload):
    chips: Mapping[str, int | None]  # those that it may take, with any count that is pinned
    measured: Collection[str]  # the chips with a run of its kind
    nights: Sequence[int] = ()  # the lengths that the site has
    effort: ClassVar[float] = 0.5

    def needs_on(self, supply: Supply) -> Iterator[Need]:
        return self._on(supply) if supply.key in self.chips else iter([Need(is_known=True)])

    @abstractmethod
    def _on(self, supply: Supply) -> Iterator[Need]: ...

    @abstractmethod
    def plans(self, supply: Supply, run: Run | None) -> Sequence[Plan]:
        """Its planner's whole answer: of the first year, or of each phase."""

    def warnings(self, supply: Supply, run: Run | None) -> Sequence[str]:
        """Its planner's."""
        return ()

    def _deadlines(self, supply: Supply) -> list[float]:
        """The days of work that a run may take: by day and night, and at night on held chips."""
        assert self.windows
        days, nights = self.windows.deadline_days, self.nights if supply.can_be_held else ()
        return [days, *(int(days) * hours / HOURS for hours in nights if days >= 1)]

    def _bound(self, supply: Supply, chip_days: float) -> Need:
        """No run has fewer chip-days, and any count may have so few."""
        works = (days * (1 - 1e-9) for days in self._deadlines(supply))
        runs = (Run(chips=chip_days / days, days=days, late_days=days) for days in works)
        return Need(runs=tuple(runs), effort=self.effort)


@dataclass(kw_only=True, eq=False)
class Live(Planned):
    """Traffic that goes on, and steps up once a year."""

    years: int

    @abstractmethod
    def speed(self, supply: Supply) -> Range:
        """Factors on the chips that it needs."""

    @abstractmethod
    def chance(self, supply: Supply, idle_chips: Iterable[float]) -> float:
        """In its tightest year, with the chips that are idle at each year's peak."""
