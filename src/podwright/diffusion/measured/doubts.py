"""What makes a prediction less sure, and the ranges that follow."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from podwright.base.ranges import Range, widened
from podwright.diffusion.job import GenerationJob
from podwright.diffusion.pricing import constant_keys
from podwright.diffusion.search import Replica
from podwright.evidence.gaps import Gap, widening_for
from podwright.evidence.ranges import widths_in
from podwright.evidence.tables import packaged_rows
from podwright.profile.constants import packaged_constants
from podwright.profile.profile import Profile

RANGES = "diffusion_ranges"
_ALWAYS_MEASURED = ("bf16", "fp16", "fp8")


class Doubts(NamedTuple):
    """Each from 0 to 1. `diffusion_ranges.toml` has a factor for each."""

    parallel: float
    tuned: float


class Trust(NamedTuple):
    """The 80% ranges, as factors on a prediction."""

    time: Range
    memory: Range
    warnings: list[str]


def doubts_of(replica: Replica) -> Doubts:
    time, stack = replica.time, replica.job.stack
    waits = (time.exchanges + time.weights + time.launches) / time.denoising
    return Doubts(parallel=float(waits[0]), tuned=stack.whole_graph or stack.attention != "flash")


def trust_in(replica: Replica, profile: Profile) -> Trust:
    table, doubts = packaged_constants(RANGES), np.array(doubts_of(replica), float)
    site = profile.calibration and profile.calibration.diffusion
    own = site.latency_range if site and _ran_here(replica.job, profile) else None
    widening, warnings = widening_for(list(_gaps(replica, profile)), profile)
    (fast, slow), (low, high) = (
        widths_in(table, name, Doubts._fields).at(doubts).tolist() for name in ("time", "memory")
    )
    if own:  # a few runs can show that the range is too narrow, but not that it is too wide
        fast, slow = min(fast, own[0]), max(slow, own[1])
    # The weights are counted, so only the rest can be much less.
    counted = float(replica.memory.weights[0]) / replica.peak_bytes
    return Trust(widened((fast, slow), widening), (max(low, 0.9 * counted), high), warnings)


def is_measured(job: GenerationJob, profile: Profile) -> bool:
    """Whether a published run generated on its chip, or one of the user's on such a chip."""
    return _ran_here(job, profile) or job.cluster.chip.key in measured_chips()


@cache
def measured_chips() -> frozenset[str]:
    rows = packaged_rows("diffusion/runs.csv")
    return frozenset(row["accelerator"] for row in rows if row["task"] == "generate")


def _ran_here(job: GenerationJob, profile: Profile) -> bool:
    site = profile.calibration and profile.calibration.diffusion
    return bool(site and constant_keys(job)[0] in site.scopes)


def _gaps(replica: Replica, profile: Profile) -> Iterator[Gap]:
    """No run is like these, so no error can tell their width, and a judged factor stands."""
    job, layout, chip = replica.job, replica.layout, replica.job.cluster.chip
    if (
        not _ran_here(job, profile)
        and chip.architecture not in packaged_constants(RANGES)["runs"].by
    ):
        is_far = chip.vendor not in ("NVIDIA", "Google") or chip.kind == "cpu"
        yield Gap(f"of a diffusion model on a chip like {chip.key}", far=is_far)
    if job.precision not in _ALWAYS_MEASURED:
        yield Gap(f"in {job.precision}")
    if layout.tp > 1:
        yield Gap("with tensor parallelism")
    if layout.offload == "parameters":
        yield Gap("with blocks fetched from the host")
    if layout.chips > job.cluster.fast_domain:
        yield Gap("of one output across nodes")
