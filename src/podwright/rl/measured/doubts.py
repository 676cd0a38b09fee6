"""What makes a prediction less sure, and the ranges that follow."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from podwright.base.ranges import Range, widened
from podwright.evidence.gaps import Gap, unmeasured_kind, widening_for
from podwright.evidence.ranges import widths_in
from podwright.profile.constants import packaged_constants
from podwright.profile.profile import Profile
from podwright.rl.job import RlJob
from podwright.rl.step import constant_keys

RANGES = "rl_ranges"
GROUPS = ("step", "long_phase", "phase")  # with a range each, as few series time any one phase
LONG_PHASES = ("generation", "update", "critic_update")
_UNMEASURED = {"trl": "TRL", "generic": "another framework than verl and NeMo RL"}


class Doubts(NamedTuple):
    """Each 0 or 1. `rl_ranges.toml` has a factor for each."""

    experts: float
    eager: float
    adapter: float


def doubts_of(job: RlJob) -> Doubts:
    return Doubts(experts=job.has_experts, eager=not job.cuda_graphs, adapter=job.lora is not None)


def ranges_for(job: RlJob, profile: Profile) -> tuple[dict[str, Range], list[str]]:
    """The 80% range of each of the `GROUPS` as factors on a prediction, and the warnings."""
    table, doubts = packaged_constants(RANGES), np.array(doubts_of(job), float)
    site = profile.calibration and profile.calibration.rl
    own = site.step_time_range if site and constant_keys(job)[0] in site.scopes else None
    widening, warnings = widening_for(list(_gaps(job, ran_here=own is not None)), profile)
    ends = {name: widths_in(table, name, Doubts._fields).at(doubts).tolist() for name in GROUPS}
    if own:  # a few runs can show that the range is too narrow, but not that it is too wide
        ends["step"] = [min(ends["step"][0], own[0]), max(ends["step"][1], own[1])]
    return {name: widened((low, high), widening) for name, (low, high) in ends.items()}, warnings


def _gaps(job: RlJob, *, ran_here: bool) -> Iterator[Gap]:
    """No run is like these, so no error can tell their width, and a judged factor stands."""
    chip = job.cluster.chip
    if not ran_here and chip.architecture not in packaged_constants(RANGES)["runs"].by:
        yield Gap(f"of reinforcement learning on {chip.key}")
    elif not ran_here and job.stack.name in _UNMEASURED:
        yield Gap(f"of reinforcement learning under {_UNMEASURED[job.stack.name]}")
    if unmeasured := unmeasured_kind(job.model, ()):
        yield Gap(f"of {unmeasured}")
    if job.critic and not ran_here:
        yield Gap("with a critic")
    if job.episodes.turns > 1:
        yield Gap("with several turns")
