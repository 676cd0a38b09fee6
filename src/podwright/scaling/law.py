"""`Law`: the loss of N parameters after D tokens, and how far that can be trusted."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from podwright.base.columns import Column
from podwright.base.ranges import Range
from podwright.base.records import Record
from podwright.scaling.rules import rule

RANGE_PERCENTILES = (10, 90)  # 80%, as every range of the planner
FAR = 3  # times beyond a law's runs, from where it is worth a warning
LEAST_EXPONENT, MOST_EXPONENT = 0.01, 3.0

Floor = Annotated[float, Ge(0), Le(1e6)]
Scale = Annotated[float, Ge(1e-30), Le(1e60)]
Exponent = Annotated[float, Ge(LEAST_EXPONENT), Le(MOST_EXPONENT)]
Resample = tuple[Floor, Scale, Scale, Exponent, Exponent]  # E, A, B, alpha, beta


@dataclass(frozen=True, kw_only=True)
class Span(Record):
    """The least and the most among the runs behind a law."""

    parameters: tuple[Scale, Scale]
    tokens: tuple[Scale, Scale]
    tokens_per_parameter: tuple[Scale, Scale] | None = None


@dataclass(frozen=True, kw_only=True)
class Law(Record):
    """L = E + (A / N^alpha + B / D^beta)^power."""

    name: str
    source: str
    data: str  # what the loss was measured on
    span: Span
    E: Floor
    A: Scale
    B: Scale
    alpha: Exponent
    beta: Exponent
    url: str | None = None
    # Only Kaplan's law departs from these three.
    power: Exponent = 1.0
    counts_embeddings: bool = True
    size_rule: tuple[Scale, Exponent] | None = None  # the best size is [0] × FLOPs^[1]
    resamples: tuple[Resample, ...] = field(default=(), repr=False)  # the bootstrap's fits

    def loss(
        self, parameters: Column, tokens: Column, unique_tokens: float | None = None
    ) -> Column:
        if unique_tokens is not None:
            # Muennighoff et al.: repeats lose their worth, and so do parameters beyond the size
            # that suits the unique tokens.
            unique = np.minimum(tokens, unique_tokens)
            suited = np.minimum(parameters, self.size_suiting(unique))
            parameters = _worth(parameters, suited, rule("parameter_repeats"))
            tokens = _worth(tokens, unique, rule("token_repeats"))
        reducible = self.A / parameters**self.alpha + self.B / tokens**self.beta
        loss: Column = self.E + reducible**self.power
        return loss

    def size_suiting(self, tokens: Column) -> Column:
        """The size for which these tokens are compute-optimal: alpha A/N^alpha = beta B/D^beta."""
        ratio = self.alpha * self.A / (self.beta * self.B)
        log_size = (math.log(ratio) + self.beta * np.log(tokens)) / self.alpha
        size: Column = np.exp(np.clip(log_size, 0, 100))
        return size

    def resampled(self) -> list["Law"]:
        return [
            replace(self, E=E, A=A, B=B, alpha=alpha, beta=beta, resamples=())
            for E, A, B, alpha, beta in self.resamples
        ]

    def loss_range(
        self, parameters: float, tokens: float, unique_tokens: float | None = None
    ) -> Range | None:
        """From the uncertainty of the constants alone. None where that is not known."""
        losses = [float(law.loss(parameters, tokens, unique_tokens)) for law in self.resampled()]
        centre = float(self.loss(parameters, tokens, unique_tokens))
        return range_around(centre, losses) if losses else None


def range_around(centre: float, samples: Iterable[float]) -> Range:
    low, high = np.percentile(list(samples), RANGE_PERCENTILES)
    return min(float(low), centre), max(float(high), centre)


def extrapolation(law: Law, parameters: float, tokens: float) -> str | None:
    """A warning, if the question lies far from the runs behind the law."""
    asked = (
        ("parameters", parameters, law.span.parameters),
        ("tokens", tokens, law.span.tokens),
        ("tokens a parameter", tokens / parameters, law.span.tokens_per_parameter),
    )
    far = []
    for what, value, span in asked:
        if span and value > span[1] * FAR:
            far.append(f"{_times(value / span[1])} times the most {what}")
        elif span and value < span[0] / FAR:
            far.append(f"1/{_times(span[0] / value)} of the fewest {what}")
    if not far:
        return None
    return (
        f"This extrapolates far: {' and '.join(far)} of any run behind the law. "
        "The ranges assume that its form still holds there."
    )


def _times(factor: float) -> str:
    return f"{factor:,.0f}" if factor < 1e6 else f"{factor:.0e}"


def _worth(total: Column, unique: Column, repeats: float) -> Column:
    return unique * (1 - repeats * np.expm1(-(total / unique - 1) / repeats))
