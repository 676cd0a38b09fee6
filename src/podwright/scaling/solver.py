"""Huber fits of log loss, many at once: each row of `constants` is one start or one resample.

A row holds log E, log A', log B', alpha and beta. A' and B' are the two terms at the runs'
geometric mean of size and of tokens, which keeps them apart from the exponents.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from podwright.base.columns import Floats
from podwright.scaling.law import LEAST_EXPONENT, MOST_EXPONENT

HUBER_DELTA = 1e-3  # as in Hoffmann et al. 2022
_MOST_STEPS = 300
_LEAST_LOG_TERM = -12  # as a share of the typical loss, such a term is nothing
_LOWEST = np.array([*[_LEAST_LOG_TERM] * 3, LEAST_EXPONENT, LEAST_EXPONENT])
_HIGHEST = np.array([1, 1, 1, MOST_EXPONENT, MOST_EXPONENT])


@dataclass(frozen=True)
class Points:
    """Logarithms of the runs, each less its mean."""

    size: Floats
    tokens: Floats
    loss: Floats
    means: Floats


def points_of(parameters: Floats, tokens: Floats, loss: Floats) -> Points:
    logs = np.log([parameters, tokens, loss])
    means = logs.mean(axis=1)
    size, tokens, loss = logs - means[:, None]
    return Points(size, tokens, loss, means)


def starts(points: Points) -> Floats:
    """A grid over the floor and the exponents, with the rest of the loss split evenly."""
    floors = np.exp(points.loss.min()) * np.array([0.2, 0.6, 0.9])
    exponents = (0.1, 0.35, 0.8)
    return np.array(
        [
            [*np.log([floor, (1 - floor) / 2, (1 - floor) / 2]), alpha, beta]
            for floor, alpha, beta in product(floors, exponents, exponents)
        ]
    )


def as_law(points: Points, constants: Floats) -> Floats:
    """Rows of E, A, B, alpha and beta."""
    size, tokens, loss = points.means
    log_e, log_a, log_b, alpha, beta = constants.T
    scales = np.exp(loss + np.array([log_e, log_a + alpha * size, log_b + beta * tokens]))
    return np.column_stack([*scales, alpha, beta])


def solve(points: Points, constants: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The fits and their costs. `counts` says how often each fit holds each run.

    Reweighted least squares always descends but crawls, and Newton's method is quick but sees no
    curvature in the runs beyond delta. `caution` moves each fit between the two.
    """
    constants, caution = constants.copy(), np.ones(len(constants))
    costs = _cost(points, constants, counts)
    moving = np.arange(len(constants))
    for _ in range(_MOST_STEPS):
        step = _step(points, constants[moving], counts[moving], caution[moving])
        trial = np.clip(constants[moving] - step, _LOWEST, _HIGHEST)
        gain = costs[moving] - _cost(points, trial, counts[moving])
        better = gain > 0
        constants[moving[better]] = trial[better]
        costs[moving[better]] -= gain[better]
        caution[moving] = np.maximum(caution[moving] * np.where(better, 0.4, 4), 1e-4)
        settled = np.where(better, gain < 1e-9 * costs[moving], caution[moving] > 1e4)
        moving = moving[~settled]
        if not len(moving):
            break
    return constants, costs


def _terms(points: Points, constants: Floats) -> tuple[Floats, Floats, Floats]:
    log_e, log_a, log_b, alpha, beta = constants.T[:, :, None]
    return np.exp(log_e), np.exp(log_a - alpha * points.size), np.exp(log_b - beta * points.tokens)


def _cost(points: Points, constants: Floats, counts: Floats) -> Floats:
    miss = np.abs(np.log(sum(_terms(points, constants))) - points.loss)
    within = np.minimum(miss, HUBER_DELTA)
    cost: Floats = (counts * within * (miss - within / 2)).sum(axis=1)
    return cost


def _step(points: Points, constants: Floats, counts: Floats, caution: Floats) -> Floats:
    floor, by_size, by_tokens = _terms(points, constants)
    total = floor + by_size + by_tokens
    miss = np.log(total) - points.loss
    by_size, by_tokens = by_size / total, by_tokens / total
    slopes = np.stack(
        [floor / total, by_size, by_tokens, -points.size * by_size, -points.tokens * by_tokens], 1
    )
    gradient = slopes @ (counts * np.clip(miss, -HUBER_DELTA, HUBER_DELTA))[:, :, None]
    share = HUBER_DELTA / np.maximum(np.abs(miss), HUBER_DELTA)
    weight = counts * np.where(share < 1, share * np.minimum(caution, 1)[:, None], 1)
    # A constant that presses on its bound stays there, and the others move without it.
    pressing = np.where(gradient[:, :, 0] > 0, constants <= _LOWEST, constants >= _HIGHEST)
    damping = 1e-7 * caution[:, None] ** 2 + 1e-12 + 1e12 * pressing
    curvature = (slopes * weight[:, None]) @ slopes.transpose(0, 2, 1)
    step: Floats = np.linalg.solve(curvature + damping[:, :, None] * np.eye(5), gradient)[:, :, 0]
    return step
