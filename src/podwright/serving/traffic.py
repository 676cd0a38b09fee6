"""`Traffic`: what a fleet is asked to serve. `Targets`: how fast."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from podwright.base.columns import Floats, Ints
from podwright.base.records import Count, Positive, Record, Share
from podwright.base.units import SECONDS_PER_DAY
from podwright.serving.simulation.requests import LENGTH_SPREAD, WIDEST, Requests, varied

HOURS = 24
BUSIEST_HOUR = 14
# A shorter burst is a queue that drains. This long above capacity is overload.
PEAK_S = 600
RATES_PER_S = 1e-6, 1e6
_SHORTEST_LOG_S = 1
# A piece of text that this many requests have is a system prompt, which every replica will hold.
_COMMON_SHARE, _COMMON_LEAST = 0.02, 20


@dataclass(frozen=True, kw_only=True)
class Targets(Record):
    ttft_s: Positive | None = None
    tpot_s: Positive | None = None
    percentile: Annotated[float, Ge(50), Le(99.9)] = 90
    chance: Annotated[float, Gt(0), Lt(1)] | None = None  # the least, that a sized fleet holds

    def __bool__(self) -> bool:
        return bool(self.ttft_s or self.tpot_s)

    def times(self, factor: float) -> "Targets":
        ttft_s, tpot_s = (limit and limit * factor for limit in (self.ttft_s, self.tpot_s))
        return replace(self, ttft_s=ttft_s, tpot_s=tpot_s)


@dataclass(frozen=True, kw_only=True)
class Day(Record):
    """People who each ask so often in a day."""

    users: Annotated[int, Ge(1), Le(10**10)]
    requests_each: Positive
    peak: Annotated[float, Ge(1), Le(HOURS)]  # the busiest hour's rate over the mean

    @property
    def requests_per_s(self) -> float:
        return self.users * self.requests_each / SECONDS_PER_DAY

    @property
    def shares(self) -> Floats:
        """Each hour's rate over the busiest one's: one swell, as sharp as the peak makes it."""
        below = np.cos(np.abs(np.arange(HOURS) - BUSIEST_HOUR) * math.tau / HOURS).round(12) - 1
        low, high = 0.0, 512.0
        for _ in range(48):
            middle = (low + high) / 2
            is_sharper = np.exp(middle * below).mean() * self.peak <= 1
            low, high = (low, middle) if is_sharper else (middle, high)
        return np.asarray(np.exp(low * below))


@dataclass(frozen=True, kw_only=True)
class Load(Record):
    """A rate, a number of users, or a job of so many requests. With a log, its means."""

    input_tokens: Count
    output_tokens: Count
    requests_per_s: Positive | None = None
    users: Count | None = None
    requests: Annotated[int, Ge(1), Le(10**12)] | None = None
    deadline_s: Positive | None = None
    length_spread: Share = LENGTH_SPREAD
    prefix_tokens: Annotated[int, Ge(0), Le(2**26)] = 0  # of the input, alike in all requests
    fixed_tokens: Annotated[int, Ge(0)] = (
        0  # of the input: its images' or clip's, which do not vary
    )
    seed: Annotated[int, Ge(0)] = 0
    wide_lengths: bool = False  # with a long tail, which `length_spread` scales
    even_arrivals: bool = False
    sent: Annotated[int, Ge(1), Le(10**12)] | None = None  # a benchmark stops after so many
    # A session's later prompts repeat all before them, and add what the first has of its own.
    turns: Count = 1
    think_s: Annotated[float, Ge(0)] = 0  # from an answer to the user's next request
    round_robin: bool = False  # or a conversation stays on the replica that holds it
    day: Day | None = None  # then the rate is that of its busiest hour
    spare_replicas: Annotated[int, Ge(0), Le(2**10)] = (
        0  # of each pool: paid for, and not counted on
    )

    @property
    def varying(self) -> tuple[int, int]:
        """The parts of the input and of the output that the spread applies to."""
        own = self.input_tokens - self.prefix_tokens - self.fixed_tokens
        return own, self.output_tokens * (self.output_tokens > 1)

    @property
    def turn_tokens(self) -> int:
        """By which a session grows with each turn."""
        return self.input_tokens - self.prefix_tokens + self.output_tokens

    @property
    def longest(self) -> tuple[int, int]:
        """The longest input, and the longest output."""
        reach = self.length_spread * (WIDEST - 1 if self.wide_lengths else 1)
        more = [round(size * (1 + reach)) - size for size in self.varying]
        history = (self.turns - 1) * (self.turn_tokens + sum(more))
        return self.input_tokens + more[0] + history, self.output_tokens + more[1]


@dataclass(frozen=True, eq=False)
class Log:
    requests: Requests
    whole_s: float | None = None  # the time that they are of, where that is known
    start_s: float = 0  # from midnight to an arrival at 0, where the log has a clock

    @cached_property
    def span_s(self) -> float:
        """With a mean gap after the last arrival."""
        if self.whole_s:
            return self.whole_s
        count, arrival_s = len(self.requests), self.requests.arrival_s
        return max(float(arrival_s[-1] - arrival_s[0]) * count / max(count - 1, 1), _SHORTEST_LOG_S)

    @property
    def requests_per_s(self) -> float:
        return len(self.requests) / self.span_s

    @cached_property
    def peak(self) -> Ints:
        """The rows of the ten minutes with the most tokens."""
        requests = self.requests
        before = np.concatenate([[0], np.cumsum(requests.input_tokens + requests.output_tokens)])
        ends = np.searchsorted(requests.arrival_s, requests.arrival_s + PEAK_S)
        start = int((before[ends] - before[:-1]).argmax())
        return np.arange(start, ends[start])

    @property
    def peak_over_mean(self) -> float:
        return len(self.peak) / min(self.span_s, PEAK_S) / self.requests_per_s

    @cached_property
    def conversations(self) -> Ints:
        """Numbered as they begin. Requests of one have the same text after the common pieces."""
        prefixes = self.requests.prefixes
        if prefixes is None:
            return np.arange(len(self.requests))
        uses = Counter(piece for prefix in prefixes for piece in prefix)
        common = max(_COMMON_SHARE * len(prefixes), _COMMON_LEAST)
        numbers: dict[int | tuple[int], int] = {}
        keys = (
            next((piece for piece in prefix if uses[piece] < common), (row,))
            for row, prefix in enumerate(prefixes)
        )
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    @cached_property
    def reusable_tokens(self) -> Ints:
        """Of each prompt, if no cache ever forgot."""
        requests, seen = self.requests, set[int]()
        pieces = np.zeros(len(requests), np.int64)
        for row, prefix in enumerate(requests.prefixes or ()):
            pieces[row] = sum(1 for _ in takewhile(seen.__contains__, prefix))
            seen.update(prefix)
        return np.minimum(pieces * requests.prefix_piece_tokens, requests.input_tokens - 1)


class Mix(NamedTuple):
    """The mean request, for the steady state."""

    input: float
    computed: float  # of the input: what no cache holds
    position: float  # of a computed token
    output: float
    context: float  # of a running request; long answers run longer, and so count more
    tail: float  # the computed tokens of the prompt at the targets' percentile
    shared: int = 0  # of the input: what all requests hold once


@dataclass(frozen=True, kw_only=True, eq=False)
class Traffic:
    load: Load
    targets: Targets = Targets()
    log: Log | None = None
    headroom: float = 0  # by which it is more than what was asked about

    def with_headroom(self, share: float) -> "Traffic":
        return replace(self.times(1 + share), headroom=share) if share else self

    @cached_property
    def as_asked(self) -> "Traffic":
        if not self.headroom:
            return self
        return replace(self.times(1 / (1 + self.headroom), math.floor), headroom=0)

    def times(self, factor: float, whole: Callable[[float], int] = math.ceil) -> "Traffic":
        """That much more of it. A log is played faster."""
        load = self.load
        more = replace(
            load,
            requests_per_s=load.requests_per_s and load.requests_per_s * factor,
            users=load.users and whole(round(load.users * factor, 6)),
            sent=load.sent and whole(round(load.sent * factor, 6)),
            requests=load.requests and whole(round(load.requests * factor, 6)),
        )
        return replace(self, load=more)

    @property
    def at_any_chance(self) -> "Traffic":
        if not self.targets.chance:
            return self
        return replace(self, targets=replace(self.targets, chance=None))

    def with_absence(self, seconds: float) -> "Traffic":
        """Its users stay away for that much longer between their requests."""
        return replace(self, load=replace(self.load, think_s=self.load.think_s + seconds))

    @property
    def requests_per_s(self) -> float:
        """0 where users set their own pace, or a job has no deadline."""
        load = self.load
        return load.requests_per_s or (load.requests or 0) / (load.deadline_s or math.inf)

    @property
    def peak_requests_per_s(self) -> float:
        return self.requests_per_s * (self.log.peak_over_mean if self.log else 1)

    @cached_property
    def longest(self) -> int:
        if self.log is None:
            return sum(self.load.longest)
        return int((self.log.requests.input_tokens + self.log.requests.output_tokens).max())

    @cached_property
    def mix(self) -> Mix:
        load, share = self.load, self.targets.percentile / 100
        inputs: Floats = load.input_tokens + load.turn_tokens * np.arange(load.turns, dtype=float)
        outputs: Floats = np.full(load.turns, load.output_tokens, float)
        computed = np.full(load.turns, load.input_tokens - load.prefix_tokens, float)
        own = load.varying[0]
        tail = computed[0] + own * load.length_spread * (2 * share - 1)
        if load.wide_lengths and own:
            drawn = varied(own, 1000, load.length_spread, np.random.default_rng(0), wide=True)
            tail = computed[0] - own + np.quantile(drawn, share)
        if self.log:
            requests = self.log.requests
            inputs, outputs = requests.input_tokens * 1.0, requests.output_tokens * 1.0
            computed = inputs - self.log.reusable_tokens
            tail = np.quantile(computed, share, method="lower")
        return Mix(
            input=float(inputs.mean()),
            computed=float(computed.mean()),
            position=float(np.average(inputs - computed / 2, weights=computed)),
            output=float(outputs.mean()),
            context=float(np.average(inputs + outputs / 2, weights=outputs)),
            tail=float(tail),
            shared=load.prefix_tokens,
        )
