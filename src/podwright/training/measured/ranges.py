"""80% ranges, from the errors on runs that the fit had not seen."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from podwright.base.columns import Column, Flags, Floats
from podwright.base.ranges import Range
from podwright.profile.constants import Constants
from podwright.profile.profile import FINETUNING
from podwright.training.measured.pool import Predictions
from podwright.training.measured.runs import RUN_GROUPS
from podwright.training.measured.scores import Measured

TAIL = 0.1
_LARGE_PEAK_GIB = 64


def memory_width(peak_gib: Column) -> Column:
    """Unknown buffers of a fixed size matter more to a small peak, so its range is wider."""
    return np.sqrt(_LARGE_PEAK_GIB / np.minimum(peak_gib, _LARGE_PEAK_GIB))


def fit_ranges(ranges: Constants, truth: Measured, unseen: Predictions) -> Constants:
    """For the groups that the runs are in. Only those of pre-training set the shared values."""
    time, memory = _ratios(truth, unseen)
    everywhere, fitted = np.ones(len(time), bool), dict(ranges)
    for figure, ratios in (("step_time", time), ("memory", memory)):
        shared = range_of(ratios, truth.source, everywhere)
        groups = [group for group in _groups(truth) if figure == "step_time" or group == FINETUNING]
        own = {group: range_of(ratios, truth.source, truth.group == group) for group in groups}
        for side, name in enumerate((f"{figure}_low", f"{figure}_high")):
            old = ranges[name]
            fitted[name] = replace(
                old,
                value=old.value if FINETUNING in own else shared[side],
                by=old.by | {group: bounds[side] for group, bounds in own.items()},
            )
    return fitted


def coverage(truth: Measured, unseen: Predictions) -> dict[str, float]:
    """The share of runs inside a range that was built without their source."""
    time, memory = _ratios(truth, unseen)
    everywhere = np.ones(len(time), bool)
    inside = {g: inside_range(time, truth.source, truth.group == g) for g in _groups(truth)}
    inside = {"step_time": np.concatenate(list(inside.values())), **inside}
    inside["peak_memory"] = inside_range(memory, truth.source, everywhere)
    return {name: float(flags.mean()) for name, flags in inside.items()}


def _groups(truth: Measured) -> list[str]:
    return [group for group in RUN_GROUPS if group in truth.group]


def _ratios(truth: Measured, unseen: Predictions) -> tuple[Floats, Floats]:
    """Measured over predicted; for memory, as it would be at a large peak."""
    memory = truth.peak_memory_gib / unseen.peak_memory_gib
    return truth.step_time_s / unseen.step_time_s, memory ** (
        1 / memory_width(unseen.peak_memory_gib)
    )


def range_of(ratios: Floats, sources: NDArray[np.str_], members: Flags) -> Range:
    """Runs of one source err together, so n of them count for about the root of n.

    Quantiles of k sources understate what a new one will do, so the tails shrink by k / (k + 1).
    """
    members = members & ~np.isnan(ratios)
    _, source, runs = np.unique(sources[members], return_inverse=True, return_counts=True)
    tail = TAIL * len(runs) / (len(runs) + 1)
    low, high = np.quantile(
        ratios[members], (tail, 1 - tail), weights=runs[source] ** -0.5, method="inverted_cdf"
    )
    return round(min(float(low), 1), 3), round(max(float(high), 1), 3)


def inside_range(ratios: Floats, sources: NDArray[np.str_], members: Flags) -> Flags:
    members = members & ~np.isnan(ratios)
    inside = np.zeros(len(ratios), bool)
    for source in set(sources[members]):
        own = sources == source
        low, high = range_of(ratios, sources, members & ~own)
        inside[own] = (low <= ratios[own]) & (ratios[own] <= high)
    return inside[members]
