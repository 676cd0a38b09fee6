"""A step on samples of uneven lengths, as a weighted sum of steps on even ones.

The cost model prices a few even batches. A step's time is taken as linear between them, so its
mean under any distribution of lengths is a weighted sum, and so is each of its parts.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Floats, Ints, round_up
from podwright.training.data.lengths import Histogram
from podwright.training.job import Job
from podwright.training.layout import Layouts

_RATIO = 1.5  # between the lengths of two neighbouring batches
_MOST_BATCHES = 12
_PACKED_BATCHES = 4  # only attention differs among them, in proportion but for windows


class EvenBatch(NamedTuple):
    """Its weights for each layout. The last batch is the worst, and sets the memory."""

    job: Job
    unpadded: Floats  # if each sequence ran at its own length
    padded: Floats  # on the average rank
    slowest: Floats  # on the rank that the others wait for: the step itself


def even_batches(job: Job, layouts: Layouts) -> list[EvenBatch]:
    ones = np.ones(len(layouts))
    if job.rows is None:
        return [EvenBatch(job, ones, ones, ones)]
    sizes = job.rows.sizes
    # Ranks meet after each micro-batch if they share its gradients or its experts.
    meet = ((layouts.zero >= 2) & (layouts.pp == 1)) | (layouts.ep > 1)
    micro_batches = job.batch // (layouts.dp * layouts.micro_batch)
    turns = np.where(meet, 1, micro_batches)
    if job.packing:
        knots = _knots(sizes[0][0], sizes[-1][0], _PACKED_BATCHES)
        jobs = [replace(job, data=None, document_len=knot) for knot in knots]
        longest_of, mean_of = np.ones_like(layouts.dp), layouts.micro_batch
        unpadded = padded = _weights(sizes, knots, longest_of)
    else:
        multiple = job.stack.padding_multiple or job.seq_len
        sizes = tuple((min(int(round_up(n, multiple)), job.seq_len), count) for n, count in sizes)
        knots = _knots(job.rows.sequences[0][0], sizes[-1][0], _MOST_BATCHES)
        jobs = [replace(job, data=None, seq_len=knot) for knot in knots]
        unpadded = _weights(job.rows.sequences, knots, np.ones_like(layouts.dp))
        longest_of, mean_of = layouts.micro_batch, np.ones_like(layouts.dp)
        padded = _weights(sizes, knots, longest_of)
    own, worst = padded, _weights(sizes, knots, longest_of * layouts.dp)
    if (in_flight := np.minimum(layouts.pp, micro_batches)).max() > 1:
        held_up = _held_up(layouts) / np.sqrt(mean_of)
        own = own + held_up * (_weights(sizes, knots, longest_of * in_flight) - own)
        worst += held_up * (_weights(sizes, knots, longest_of * layouts.dp * in_flight) - worst)
    # A rank's mean over several draws strays from the others' by the root of their number less.
    slowest = own + (worst - own) / np.sqrt(turns * mean_of)
    return list(map(EvenBatch, jobs, unpadded, padded, slowest))


def _held_up(layouts: Layouts) -> Floats:
    """How far a pipeline's pace lies from the mean micro-batch toward the longest one in flight.

    Both shares are read from an event simulation. Under the second, a rank has other passes to run
    while it waits.
    """
    in_step = layouts.runs("1f1b") | layouts.runs("dualpipe")
    return np.where(in_step | (layouts.runs("gpipe") & (layouts.vpp > 1)), 0.75, 0.45)


def padded_len(job: Job, micro_batch: int) -> float:
    """The mean length at which a row runs."""
    multiple = job.stack.padding_multiple
    if job.rows is None or job.packing or not multiple:
        return job.seq_len
    lengths, odds = _longest_of(job.rows.sizes, np.array([micro_batch]))
    return float(np.minimum(round_up(lengths, multiple), job.seq_len) @ odds[:, 0])


def _knots(shortest: int, longest: int, most: int) -> list[int]:
    count = min(math.ceil(math.log(longest / shortest, _RATIO)) + 1, most)
    return sorted({round(knot) for knot in np.geomspace(longest, shortest, count).tolist()})


def _longest_of(sizes: Histogram, draws: Ints) -> tuple[Floats, Floats]:
    """The lengths, and [length, column] the odds that each is the longest of so many draws."""
    lengths, counts = np.array(sizes, float).T
    below = (counts.cumsum() / counts.sum())[:, None] ** draws
    return lengths, np.diff(below, axis=0, prepend=0)


def _weights(sizes: Histogram, knots: list[int], draws: Ints) -> Floats:
    """[knot, layout], for the longest of `draws` rows."""
    distinct, index = np.unique(draws, return_inverse=True)
    lengths, odds = _longest_of(sizes, distinct)
    shares = np.array([np.interp(lengths, knots, unit) for unit in np.eye(len(knots))])
    weights: Floats = (shares @ odds)[:, index]
    return weights
