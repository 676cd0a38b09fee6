"""Separate pools for prefill and for decode. The first answers for TTFT, the second for TPOT."""

import math
from collections.abc import Sequence
from dataclasses import replace

from podwright.serving.search.balance import replicas_needed
from podwright.serving.search.sizing import Candidate
from podwright.serving.simulation.server import Role
from podwright.serving.traffic import Targets, Traffic


def traffic_of(role: Role, traffic: Traffic) -> Traffic:
    targets = traffic.targets
    if role == "both":
        return traffic
    own = replace(targets, tpot_s=None) if role == "prefill" else replace(targets, ttft_s=None)
    return replace(traffic, targets=own)


def prefill_chips_of(
    chips: int, prefill: Sequence[Candidate], decode: Sequence[Candidate], traffic: Traffic
) -> int | None:
    """The split that leaves the busier pool least busy. None if two replicas do not fit."""

    def needs(candidates: Sequence[Candidate]) -> list[tuple[int, float]]:
        """A replica's chips and the replicas needed: for the target, or else just to keep up."""
        found = [(c.server.layout.chips, c.replicas) for c in candidates if c.replicas < math.inf]
        return found + [
            (c.server.layout.chips, chips * replicas_needed(c.server, traffic, Targets()))
            for c in candidates
        ]

    splits = []
    for first, first_need in needs(prefill):
        for second, second_need in needs(decode):
            most = (chips - second) // first
            even = chips * first_need / (first * first_need + second * second_need)
            for count in {min(max(n, 1), most) for n in (int(even), math.ceil(even))}:
                if count > 0:
                    others = (chips - count * first) // second
                    splits.append((max(first_need / count, second_need / others), count * first))
    return min(splits)[1] if splits else None
