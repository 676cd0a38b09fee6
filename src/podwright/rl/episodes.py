"""`Episodes`: the lengths of a step's samples, whose long tail generation waits for."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le, Len

from podwright.base.columns import Floats, Ints
from podwright.base.records import Count, Record

QUANTILES = 1024
MAX_TURNS = 200
LONGEST_PROMPT = 2  # over the mean one, where nothing says less
_HALVINGS = 40
_RUNAWAY_SHARE = 1 / 16  # of all tokens, at most


@dataclass(frozen=True, kw_only=True)
class Episodes(Record):
    input_tokens: Count
    max_input_tokens: Count
    max_output_tokens: Count  # of all turns together, as the next
    # Ascending, at the middles of equal shares of the samples.
    output_quantiles: Annotated[tuple[Count, ...], Len(1, QUANTILES)]
    turns: Annotated[int, Ge(1), Le(MAX_TURNS)] = 1
    tool_s: Annotated[float, Ge(0)] = 0  # between two turns
    tool_tokens: Annotated[int, Ge(0)] = 0  # that come back then

    @cached_property
    def output_tokens(self) -> float:
        return float(np.mean(self.output_quantiles))

    @property
    def read_tokens(self) -> int:
        """Of a sample, all that the policy did not write."""
        return self.input_tokens + (self.turns - 1) * self.tool_tokens

    @property
    def mean_tokens(self) -> float:
        return self.read_tokens + self.output_tokens

    @property
    def most_tokens(self) -> int:
        """That the limits allow."""
        return self.read_tokens - self.input_tokens + self.max_input_tokens + self.max_output_tokens

    @cached_property
    def attended_tokens(self) -> int:
        """The mean length of the sample that a token lies in."""
        lengths = np.array(self.output_quantiles, float) + self.read_tokens
        return round(float(lengths @ lengths / lengths.sum()))

    def outputs(self, count: int, among: int) -> Ints:
        """Of `count` samples, ascending, the last of which is the longest of `among`."""
        ranks = np.append((np.arange(count - 1) + 0.5) / count, 1 - 0.5 / among)
        known = (np.arange(len(self.output_quantiles)) + 0.5) / len(self.output_quantiles)
        return np.asarray(np.interp(ranks, known, self.output_quantiles).round(), np.int64)

    def cut_to(self, limit: int) -> "Episodes":
        cut = tuple(min(length, limit) for length in self.output_quantiles)
        return replace(self, max_output_tokens=limit, output_quantiles=cut)


def long_tailed(mean: float, limit: int, spread: float) -> tuple[int, ...]:
    """The quantiles of a log-normal distribution that has this mean once the limit has cut it.

    The last one stands for the answers that repeat themselves until the limit stops them.
    """
    normal = np.array([NormalDist().inv_cdf((n + 0.5) / QUANTILES) for n in range(QUANTILES)])
    shape = np.exp(spread * normal)

    def scaled(median: float) -> Floats:
        lengths = median * shape
        lengths[-1] = max(lengths[-1], _RUNAWAY_SHARE * QUANTILES * mean)
        return np.asarray(np.clip(lengths, 1, limit))

    low, high = 1 / shape[-1], limit / shape[0]
    for _ in range(_HALVINGS):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if scaled(middle).mean() < mean else (low, middle)
    return tuple(scaled(high).round().astype(int).tolist())


def quantiles_of(lengths: Ints) -> tuple[int, ...]:
    """Each is the mean of its share, which keeps the mean of all."""
    shares = np.array_split(np.sort(lengths), min(len(lengths), QUANTILES))
    return tuple(max(round(float(share.mean())), 1) for share in shares)
