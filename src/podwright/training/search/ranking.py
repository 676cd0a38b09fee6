"""Price every layout of a space, and choose among them."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from podwright.base.columns import Column, Floats, Ints, keep_freed_columns
from podwright.base.errors import InputError, quoted
from podwright.hardware.slices import AXIS_NAMES
from podwright.network.placement import Placement, placements
from podwright.profile.profile import Profile
from podwright.training.cost.pricing import Pricer, pricer_for
from podwright.training.job import Job
from podwright.training.layout import DEGREES, RECOMPUTES, Layouts, Pins, distinct
from podwright.training.search.launch_rules import unsupported_in_job
from podwright.training.search.space import enumerate_layouts
from podwright.training.trust import slow_ends

NEAR_TIE = 0.01  # far below the model's error, so such a gain is no reason for a harder launch
# Someone who names no flag expects no mechanism, unless it gains more than the model's usual error.
UNASKED_GAIN = 0.1
UNASKED_MARGIN = 0.05  # of a chip's memory, as `plan` leaves free


@dataclass(frozen=True)
class Priced:
    pricer: Pricer
    layouts: Layouts
    step_s: Floats
    peak_bytes: Floats
    cautious_s: Floats  # the step, with an allowance for how unsure this layout's time is

    def fitting(self, margin: float) -> Ints:
        """The rows that leave `margin` of the chip's memory free, fastest first."""
        rows = np.flatnonzero(self.peak_bytes <= self.pricer.job.capacity_bytes * (1 - margin))
        return rows[np.argsort(self.step_s[rows], kind="stable")]

    def smallest(self) -> int:
        """The row that needs the least memory."""
        return int(np.argmin(self.peak_bytes))


def price_layouts(pricer: Pricer, layouts: Layouts, profile: Profile) -> Priced:
    step_s, peak_bytes, shares = pricer.prices(layouts)
    allowance = slow_ends(pricer.job, layouts, shares, profile)
    return Priced(pricer, layouts, step_s, peak_bytes, step_s * allowance)


def price_space(job: Job, pins: Pins, profile: Profile) -> Priced:
    """Every layout that the stack can launch."""
    keep_freed_columns()
    options = _placements(job, pins)
    layouts = enumerate_layouts(job, pins, options, must_launch=True)
    return price_layouts(pricer_for(job, profile, options), layouts, profile)


def completions(job: Job, pins: Pins, profile: Profile) -> tuple[Pricer, Layouts]:
    """The layouts that some flags could mean: an omitted degree is 1, other flags are open."""
    degrees: Pins = {d: 1 for d in DEGREES if d != "vpp" or pins.get("schedule") != "interleaved"}
    options = _placements(job, pins)
    layouts = enumerate_layouts(job, {**degrees, **pins}, options, must_launch=False)
    return pricer_for(job, profile, options), layouts


def preference(step_s: Floats, peak_bytes: Floats, capacity_bytes: Column) -> tuple[Floats, Floats]:
    """Keys for `np.lexsort`: the fastest that fits comes first, or else the smallest."""
    return step_s, np.maximum(peak_bytes, capacity_bytes)


def complete(job: Job, pins: Pins, profile: Profile) -> tuple[Pricer, Layouts]:
    """The one layout that some flags mean."""
    pricer, layouts = completions(job, pins, profile)
    if len(layouts) == 1:
        return pricer, layouts
    step_s, peak_bytes, _ = pricer.prices(layouts)
    order = np.lexsort(preference(step_s, peak_bytes, job.capacity_bytes))
    return pricer, layouts.take(order[:1])


def launchable(job: Job, pins: Pins, profile: Profile) -> tuple[Pricer, Layouts]:
    """The one layout that some flags mean to someone who is about to run it.

    It is the simplest of the fastest that the stack can launch and that fit, or else the smallest.
    """
    several = "schedule" in pins and pins["schedule"] not in job.stack.launch.schedules
    degrees: Pins = {degree: 1 for degree in DEGREES if degree != "vpp" or not several}
    options = _placements(job, pins)
    cure = "Change that. With --auto, the layout flags that you leave out are chosen for you."
    if any(unsupported_in_job(job)):
        cure = "Change that; `podwright plan` can price it under another --stack."
    layouts = enumerate_layouts(job, {**degrees, **pins}, options, must_launch=True, cure=cure)
    pricer = pricer_for(job, profile, options)
    priced = price_layouts(pricer, layouts, profile)
    fitting = priced.fitting(UNASKED_MARGIN)
    if not len(fitting):
        return pricer, layouts.take(np.array([priced.smallest()]))
    step_s = priced.step_s[fitting]
    near = layouts.take(fitting[step_s <= step_s[0] * (1 + UNASKED_GAIN)])
    simplest = np.argmin(_moving_parts(near, job) + (near.zero > 0))
    return pricer, near.take(np.array([simplest]))


def shortlist(priced: Priced, fitting: Ints, count: int) -> list[int]:
    """The best row, then the best of each really different kind of layout, fastest first.

    Among thousands of layouts, the fastest is often the one whose time is most underestimated. So
    rows compete by their cautious times.
    """
    ranked = fitting[np.argsort(priced.cautious_s[fitting], kind="stable")]
    rows = priced.layouts.take(ranked)
    cautious_s, moving_parts = priced.cautious_s[ranked], _moving_parts(rows, priced.pricer.job)

    def simplest_of_best(members: Ints) -> int:
        near = members[cautious_s[members] <= cautious_s[members[0]] * (1 + NEAR_TIE)]
        if priced.pricer.job.model.pipeline:  # its memory is far less sure than a near tie is worth
            near = near[np.argsort(priced.peak_bytes[ranked[near]], kind="stable")]
        return int(near[np.argmin(moving_parts[near])])

    best = simplest_of_best(np.arange(len(rows)))
    leaders, kind = distinct(rows.tp, rows.pp > 1, rows.cp > 1, rows.ep > 1, rows.zero == 3)
    kinds = [other for other in np.argsort(leaders) if other != kind[best]][: count - 1]
    others = [int(ranked[simplest_of_best(np.flatnonzero(kind == other))]) for other in kinds]
    return [int(ranked[best]), *sorted(others, key=priced.step_s.__getitem__)]


def _moving_parts(rows: Layouts, job: Job) -> Ints:
    """How many mechanisms someone has to set up, watch and debug."""
    in_use = (
        *(getattr(rows, degree) > 1 for degree in DEGREES),
        job.depth % (rows.pp * rows.vpp) > 0,
        rows.zero > (0 if job.stack.deepspeed_zero else 1),  # DeepSpeed is one more library
        (rows.zero > 0) & (rows.fsdp_group < rows.dp * rows.cp),
        rows.recompute != RECOMPUTES.index("none"),
        rows.runs("zero-bubble") | rows.runs("dualpipe"),
    )
    parts: Ints = np.count_nonzero(np.stack(in_use), axis=0)
    return parts


def _placements(job: Job, pins: Pins) -> tuple[Placement, ...]:
    options = placements(job.cluster)
    if "axis_order" not in pins:
        return options
    if not options:
        raise InputError(f"--axis-order needs a torus, and {job.cluster} has none. Leave it out.")
    axes = range(len(options[0].axis_order))
    orders = {"".join(AXIS_NAMES[axis] for axis in order): order for order in permutations(axes)}
    order = orders.get(str(pins["axis_order"]))
    if order is None:
        raise InputError(
            f"--axis-order {quoted(pins['axis_order'])} is no order of this slice's axes. "
            f"Give one of {', '.join(orders)}."
        )
    return tuple(dict.fromkeys(Placement(option.slice, order) for option in options))
