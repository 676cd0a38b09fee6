"""Search a Transformer's shape, its slice and its layout together, with the planner's costs."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Ints
from podwright.hardware.slices import AXIS_NAMES, Slice, legal_slices
from podwright.network.placement import Placement, placements
from podwright.profile.profile import Profile
from podwright.studies.codesign.screening import Screened, body, descend, promising, screen
from podwright.studies.codesign.shapes import Shape, reshaped
from podwright.training.cost.pricing import Pricer
from podwright.training.job import Job
from podwright.training.layout import Layouts, Pins
from podwright.training.search.ranking import Priced, price_space, shortlist
from podwright.training.search.space import MAX_SLICE_ASPECT

SPARE_FINALISTS = 2  # searched in full beyond those shown, as the full search can reorder them


class GainFrom(NamedTuple):
    """Factors that multiply to a design's gain, each taken after the one before."""

    topology: float  # the starting model on the design's slice, under its best layout there
    shape: float  # the design's shape, with that layout changed only as far as it must
    layout: float  # the best layout for that shape


@dataclass(frozen=True)
class Choice:
    """One shape on one slice, under the layout that `plan` gives it."""

    shape: Shape
    pricer: Pricer
    row: Layouts
    step_s: float


@dataclass(frozen=True)
class Found:
    start: Choice
    designs: list[tuple[Choice, GainFrom]]  # fastest first
    shapes_priced: int


def on_slice(job: Job, slice: Slice | None) -> Job:
    return replace(job, cluster=replace(job.cluster, slice=slice))


def starting_slice(job: Job) -> Slice | None:
    """The given one, or else the most compact, which is Cloud's default."""
    cluster = job.cluster
    if cluster.slice or not cluster.is_torus:
        return cluster.slice
    return legal_slices(cluster.chip, cluster.fast_domain)[0]


def search(
    job: Job, shapes: list[Shape], pins: Pins, profile: Profile, margin: float, count: int
) -> Found | None:
    """The best `count` designs of different depth or width, or None if the start does not fit.

    `shapes` begins with that of the job's model.
    """

    def job_of(shape: Shape) -> Job:
        return replace(job, model=reshaped(job.model, shapes[0], shape))

    def in_full(shape: Shape, slice: Slice | None) -> Priced:
        return price_space(on_slice(job_of(shape), slice), pins, profile)

    home = starting_slice(job)
    priced = in_full(shapes[0], home)
    start = _planned(shapes[0], priced, margin)
    if start is None:
        return None

    @cache
    def start_on(slice: Slice | None) -> Choice | None:
        return start if slice == home else _planned(shapes[0], in_full(shapes[0], slice), margin)

    places = _placements(job, pins, start)
    layouts = promising(priced, places, margin)
    if ruled_out := _ruled_out(start, pins, profile):
        layouts += promising(ruled_out, places, margin)
    seen = descend(shapes, lambda shape: screen(job_of(shape), layouts, profile, margin))

    designs = []
    for shape in _finalists(seen, count + SPARE_FINALISTS):
        slice = seen[shape].slice
        priced = in_full(shape, slice)
        if design := _planned(shape, priced, margin):
            moved = start_on(slice) or start
            kept_s = float(priced.step_s[_most_alike(priced, moved.row, margin)])
            steps = start.step_s / moved.step_s, moved.step_s / kept_s, kept_s / design.step_s
            designs.append((design, GainFrom(*steps)))
    gaining = [pair for pair in designs if pair[0].step_s < start.step_s]
    ranked = sorted(gaining, key=lambda pair: pair[0].step_s)
    return Found(start, ranked[:count] or [(start, GainFrom(1, 1, 1))], len(seen))


def _planned(shape: Shape, priced: Priced, margin: float) -> Choice | None:
    fitting = priced.fitting(margin)
    if not len(fitting):
        return None
    best = np.array(shortlist(priced, fitting, 1))
    return Choice(shape, priced.pricer, priced.layouts.take(best), float(priced.step_s[best[0]]))


def _placements(job: Job, pins: Pins, start: Choice) -> tuple[Placement, ...]:
    """On the slices that `plan` would try."""
    options = placements(job.cluster)
    if "axis_order" in pins:
        order = start.pricer.fabric.placements[0].axis_order
        options = tuple(dict.fromkeys(Placement(option.slice, order) for option in options))
    compact = (p for p in options if max(p.slice.shape) <= MAX_SLICE_ASPECT * min(p.slice.shape))
    return tuple(compact) or options


def _ruled_out(start: Choice, pins: Pins, profile: Profile) -> Priced | None:
    """The start's layouts if its depth and its heads ruled none out, as another shape's may not."""
    job, places = start.pricer.job, start.pricer.fabric.placements
    lenient = replace(job.stack.launch, uneven_stages=True, replicates_kv=True)
    if lenient == job.stack.launch:
        return None
    if places:  # one order of the axes will do, as `promising` tries them all
        order = places[start.row.placement[0]].axis_order
        pins = {**pins, "axis_order": "".join(AXIS_NAMES[axis] for axis in order)}
    return price_space(replace(job, stack=replace(job.stack, launch=lenient)), pins, profile)


def _finalists(seen: dict[Shape, Screened], count: int) -> list[Shape]:
    """The fastest shape of each of the fastest bodies."""
    best: dict[tuple[int, int], Shape] = {}
    for shape in sorted(seen, key=lambda shape: seen[shape].step_s):
        if seen[shape].step_s < math.inf:
            best.setdefault(body(shape), shape)
    return list(best.values())[:count]


def _most_alike(priced: Priced, row: Layouts, margin: float) -> Ints:
    """Of the layouts that fit, the fastest of those that differ from `row` in the fewest flags."""
    fitting = priced.fitting(margin)
    rows = vars(priced.layouts.take(fitting))
    differences = np.sum([rows[flag] != value for flag, value in vars(row).items()], axis=0)
    alike: Ints = fitting[np.argmin(differences)]
    return alike
