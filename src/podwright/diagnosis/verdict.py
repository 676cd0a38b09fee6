"""Whether a diagnosis may give a verdict, and what is known where it may not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from podwright.frameworks.read.setup import Doubt, Needs
from podwright.frameworks.read.values import Setting
from podwright.training.estimate import Estimate
from podwright.training.trust import Fit

NO_VERDICT = "There is no verdict on its fit or its speed: part of this run is not priced."


@dataclass(frozen=True, kw_only=True)
class Withheld:
    reasons: tuple[str, ...]  # the settings that could overturn a verdict
    at_least_gib: float | None  # of a chip's memory
    at_most_gib: float | None
    capacity_gib: float


@dataclass(frozen=True, kw_only=True)
class Diagnosed:
    """What every kind of diagnosis holds."""

    file: str
    framework: str
    model: str
    cluster: str
    fit: Fit | None = None  # None where a setting that is not priced could overturn it
    withheld: Withheld | None = None  # then, why, and what is known
    understood: tuple[Setting, ...]
    unmodelled: tuple[str, ...]  # settings that bear on speed or memory, and are not priced
    notes: tuple[str, ...]


def withheld(doubts: Sequence[Doubt], estimate: Estimate) -> Withheld | None:
    """None if what was priced answers for the run, whatever the doubts come to."""
    saved, added = (
        sum(_moved_gib(getattr(doubt, way), estimate) for doubt in doubts)
        for way in ("saves", "adds")
    )
    spare_gib = estimate.capacity_gib - estimate.peak_memory_gib
    ways: dict[Needs, bool] = {"less": -saved <= spare_gib < 0, "more": 0 <= spare_gib < added}
    reasons = [
        doubt.text
        for doubt in doubts
        if doubt.needs or (ways["less"] and doubt.saves) or (ways["more"] and doubt.adds)
    ]
    if not reasons:
        return None
    needs, (low_gib, high_gib) = {doubt.needs for doubt in doubts}, estimate.peak_memory_gib_range
    return Withheld(
        reasons=tuple(reasons),
        at_least_gib=None if needs & {"less", "unknown"} else max(low_gib - saved, 0) or None,
        at_most_gib=None if needs & {"more", "unknown"} else high_gib + added,
        capacity_gib=estimate.capacity_gib,
    )


def why_withheld(found: Withheld) -> list[str]:
    return [f"{reason}." for reason in found.reasons]


def known_anyway(found: Withheld) -> Iterator[str]:
    least, most, capacity = found.at_least_gib, found.at_most_gib, found.capacity_gib
    if least and most:
        yield f"It needs between {least:,.0f} and {most:,.0f} GiB of a chip's {capacity:,.1f}."
    elif least:
        yield (
            f"The part that is priced needs at least {least:,.0f} GiB of a chip's {capacity:,.1f}. "
            "How much the rest adds is not known."
        )
    elif most:
        yield (
            f"It needs at most {most:,.0f} GiB, and a chip has {capacity:,.1f}. "
            "How much less it needs is not known."
        )


def _moved_gib(shares: Mapping[str, float], estimate: Estimate) -> float:
    return sum(share * estimate.memory_gib.get(part, 0) for part, share in shares.items())
