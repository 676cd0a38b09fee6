"""The fewest chips on which a job fits, and the longest sequence with which it does."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile
from math import gcd

from podwright.base.errors import InputError
from podwright.hardware.build import buildable_counts, resized
from podwright.model.inputs import fixed_length
from podwright.model.towers import common_heads
from podwright.network.placement import placements
from podwright.profile.profile import Profile
from podwright.training.cost.pricing import pricer_for
from podwright.training.cost.state_bytes import least_state_bytes
from podwright.training.job import Job
from podwright.training.layout import Pins
from podwright.training.search.space import enumerate_layouts

MOST_CHIPS = 2**17
# Fit is not monotonic in the count, as the degrees must divide it, so counts are tried in turn.
# This many take a few seconds, and cover every count of up to 2,048 chips in nodes of 8.
_MOST_TRIES = 256
_LENGTH_STEP = 128  # the usual degrees divide its multiples


def fewest_chips(job: Job, pins: Pins, profile: Profile, margin: float) -> int | None:
    """None if no count that was tried will do, up to `MOST_CHIPS`."""
    room_bytes = job.capacity_bytes * (1 - margin)
    state_bytes = least_state_bytes(job)
    counts = takewhile(lambda chips: chips <= MOST_CHIPS, buildable_counts(job.cluster))
    # dp divides the batch, cp the sequence and tp the heads. Any other factor must go to pp.
    shared, stages = job.batch * job.common_length * (common_heads(job.model) or 1), job.depth + 2
    possible = [
        n for n in counts if n * room_bytes >= state_bytes and n // gcd(n, shared) <= stages
    ]

    def first_that_fits(tries: Iterable[int]) -> int | None:
        return next(
            (n for n in tries if _least_bytes_on(job, n, pins, profile) <= room_bytes), None
        )

    # Powers of two divide most batches and heads, so they bound the answer quickly.
    enough = first_that_fits(chips for chips in possible if chips.bit_count() == 1)
    if enough is None:
        return first_that_fits(possible[:_MOST_TRIES])
    return first_that_fits(possible[: possible.index(enough)][-_MOST_TRIES:]) or enough


def longest_sequence(job: Job, pins: Pins, profile: Profile, margin: float) -> int | None:
    """Below the job's own, with as many sequences in a step. None if there is none."""
    lengths = range(_LENGTH_STEP, 0 if fixed_length(job.model) else job.seq_len, _LENGTH_STEP)

    def overflows(seq_len: int) -> bool:
        peak_bytes = least_bytes(replace(job, seq_len=seq_len), pins, profile)
        return peak_bytes > job.capacity_bytes * (1 - margin)

    if not lengths or overflows(lengths[0]):
        return None
    return lengths[bisect_left(lengths, True, key=overflows) - 1]


def least_bytes(job: Job, pins: Pins, profile: Profile) -> float:
    """The peak of the smallest layout that the stack can launch; infinite if none could fit."""
    if least_state_bytes(job) > job.cluster.chips * job.capacity_bytes:
        return float("inf")
    # Where ranks sit on a torus changes no bytes.
    placement = placements(job.cluster)[:1]
    try:
        layouts = enumerate_layouts(job, {**_leanest(job), **pins}, placement, must_launch=True)
    except InputError:
        return float("inf")
    return float(pricer_for(job, profile, placement).prices(layouts).peak_bytes.min())


def _leanest(job: Job) -> dict[str, int | str]:
    """No other value of these flags needs less memory, or is valid where they are not."""
    launch = job.stack.launch
    policies = launch.recompute_with_offload if job.offloads_activations else launch.recompute
    return {"micro_batch": 1, "recompute": "full"} if "full" in policies else {"micro_batch": 1}


def _least_bytes_on(job: Job, chips: int, pins: Pins, profile: Profile) -> float:
    try:
        return least_bytes(replace(job, cluster=resized(job.cluster, chips)), pins, profile)
    except InputError:
        return float("inf")
