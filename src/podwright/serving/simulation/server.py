"""`Server`: a replica that is ready to be simulated."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from podwright.base.columns import Column
from podwright.hardware.build import build_cluster, full_domain
from podwright.profile.profile import Profile
from podwright.serving.cost.memory import Memory, memory_of
from podwright.serving.cost.startup import layout_refusal
from podwright.serving.cost.step import Sizes, StepTimer, timer_of
from podwright.serving.lengths import has_state, lengths_of
from podwright.serving.replica import Replica, ReplicaLayout
from podwright.serving.simulation.rules import Rules, rules_for

Role = Literal["both", "prefill", "decode"]
UNLIMITED = 2**28  # tokens of a request


class StepLimits(NamedTuple):
    batch: int
    tokens: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Server:
    replica: Replica
    profile: Profile
    timer: Callable[[], StepTimer]  # built on first use, and shared by all limits of a layout
    role: Role = "both"
    receiver: "Server | None" = None  # of a prefill server's caches
    shallowest: "Server | None" = None  # of the same layout with fewer stages
    streams: float = 0  # the receiver's running requests, which share its front end
    slowdown: float = 1  # on every step, to ask about the ends of a range

    @property
    def layout(self) -> ReplicaLayout:
        return self.replica.layout

    @cached_property
    def memory(self) -> Memory:
        return memory_of(self.replica, self.profile)

    @cached_property
    def rules(self) -> Rules:
        rules = rules_for(self.replica, self.memory.cache)
        return replace(rules, receives_prefills=self.role == "decode")

    @cached_property
    def step_s(self) -> Callable[[Sizes], float]:
        timer, slowdown = self.timer().__call__, self.slowdown  # a method is the faster to call
        return timer if slowdown == 1 else lambda step: timer(step) * slowdown

    @cached_property
    def refusal(self) -> str | None:
        """Why the engine would not start it, though its weights may fit."""
        if refusal := layout_refusal(self.replica):
            return refusal
        states, limit = self.most_states, self.replica.most_sequences
        if states and limit > states:
            return f"its batch limit of {limit:,} is more than the {states:,} states that fit"
        return None

    @property
    def most_states(self) -> int | None:
        """None unless the engine needs one for every request of its batch limit."""
        checks = self.replica.stack.checks_states and has_state(self.replica.model)
        return self.memory.cache.requests(1) if checks and self.memory.state_bytes else None

    @cached_property
    def longest_request(self) -> int:
        """Input and output together, as far as the cache and the model's context go."""
        if self.overflows or self.refusal:
            return 0
        held, taken = (
            self.memory.cache.longest_request,
            lengths_of(self.replica.model).most_together,
        )
        return min(UNLIMITED if held is None else held, taken or UNLIMITED)

    def is_cramped(self, tokens: int) -> bool:
        """The weights outweigh the cache, or leave little room for a request that long.

        A deep pipeline's memory takes long to reckon, so this shares out a shallow one's.
        """
        memory, share = self._shared_out
        cache_bytes = memory.cache_bytes + memory.weight_bytes * (1 - share)
        request_bytes = memory.token_bytes * tokens + memory.state_bytes
        return cache_bytes < share * max(memory.weight_bytes, 2 * request_bytes)

    @property
    def overflows(self) -> bool:
        """Its weights alone do, even if its stages were even."""
        memory, share = self._shared_out
        return not self.replica.cache_tokens and memory.weight_bytes * share > memory.usable_bytes

    @property
    def _shared_out(self) -> tuple[Memory, float]:
        other = self.shallowest or self
        return other.memory, other.layout.pp / self.layout.pp

    def with_limits(self, max_batch: int, max_batch_tokens: int) -> "Server":
        if (max_batch, max_batch_tokens) == self.limits:
            return self
        if (key := (max_batch, max_batch_tokens)) not in self._with_limits:
            replica = replace(self.replica, max_batch=max_batch, max_batch_tokens=max_batch_tokens)
            self._with_limits[key] = replace(self, replica=replica)
        return self._with_limits[key]

    @cached_property
    def _with_limits(self) -> dict[tuple[int, int], "Server"]:
        """So that their memory is reckoned, and their trials are run, only once."""
        return {}

    @property
    def limits(self) -> StepLimits:
        return StepLimits(self.replica.max_batch, self.replica.max_batch_tokens)

    @cached_property
    def network_gbps(self) -> float:
        """Of a chip, towards other replicas: that of a cluster with two fast domains."""
        cluster = self.replica.cluster
        if cluster.is_torus:
            two = build_cluster(cluster.chip, 2 * cluster.fast_domain, slices=2)
        else:
            chips = 2 * max(full_domain(cluster.chip), cluster.chips_per_node)
            two = build_cluster(cluster.chip, chips)
        return cluster.scale_out_gbps or two.scale_out_gbps or 0

    def transfer_s(self, tokens: Column) -> Column:
        """A prompt's cache and state between the pools. Each chip moves its part over its link."""
        if self.role == "both":
            return 0 * tokens
        own_s: Column = self._cached_bytes(tokens) * 8 / (self.network_gbps * 1e9)
        return np.maximum(own_s, self.receiver.transfer_s(tokens)) if self.receiver else own_s

    def loading_s(self, tokens: Column) -> Column:
        """The same from the host's memory."""
        efficiency = self.profile.training["offload_efficiency"].value
        bytes_per_s = (self.replica.cluster.chip.host_gb_per_s or math.inf) * 1e9 * efficiency
        return self._cached_bytes(tokens) * (tokens > 0) / bytes_per_s

    def _cached_bytes(self, tokens: Column) -> Column:
        cache = self.memory.cache
        windowed = sum(weight * np.minimum(tokens, window) for window, weight in cache.windows)
        weights = cache.grows + sum(weight for _, weight in cache.windows)
        held = (cache.grows * tokens + windowed) / (weights or 1)
        size_bytes: Column = self.memory.token_bytes * held + self.memory.state_bytes
        return size_bytes

    def link_s(self, tokens: Column) -> Column:
        """For how long that holds up a scheduler's next transfer."""
        return self.transfer_s(tokens) / self.layout.attention_dp


def server_of(replica: Replica, profile: Profile, role: Role = "both") -> Server:
    timer = cache(partial(timer_of, replica, profile))
    return Server(replica=replica, profile=profile, timer=timer, role=role)
