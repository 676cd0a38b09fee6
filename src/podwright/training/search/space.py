"""The layouts that a search considers: every valid, distinct one within stated bounds."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from functools import reduce

import numpy as np

from podwright.base.columns import Flags, Ints
from podwright.base.errors import InputError
from podwright.network.placement import Placement
from podwright.network.torus import torus_extents
from podwright.training.cost.sharding import expert_tp
from podwright.training.job import Job
from podwright.training.layout import RECOMPUTES, SCHEDULES, Layouts, Pins, Rule, distinct, encode
from podwright.training.search.launch_rules import launchability, unsupported_in_job
from podwright.training.search.rules import divisors, validity

FLAG_ORDER = (
    "tp",
    "cp",
    "pp",
    "ep",
    "zero",
    "fsdp_group",
    "placement",
    "micro_batch",
    "vpp",
    "schedule",
    "recompute",
    "sequence_parallel",
)
MAX_VPP = 8
MIN_CONTEXT_TOKENS = 1024  # on each context-parallel rank; shorter ones cannot hide the exchange
# The micro-batches of one pipeline round may fill this share of a chip's memory with a single
# residual tensor each. Even under full recomputation, a model keeps one such tensor for each layer.
MAX_RESIDUAL_SHARE = 1 / 32
MAX_SLICE_ASPECT = 8  # an open slice's longest side over its shortest
MAX_CANDIDATES = 8_000_000  # at any one flag, before its rules apply
_PLANNING_CURE = (
    "Change that, choose another --stack, or price the layout with `podwright estimate`."
)


class NoLayoutError(InputError):
    """The rules leave no layout."""


class TooManyLayoutsError(InputError):
    """They leave more than a search can hold."""


def enumerate_layouts(
    job: Job,
    pins: Pins,
    placements: tuple[Placement, ...],
    *,
    must_launch: bool,
    cure: str = _PLANNING_CURE,
) -> Layouts:
    """Choose one flag after another, and drop what the rules rule out as soon as they can.

    Unless `must_launch`, the stack's limits only narrow the open flags, and yield to pinned ones.
    `cure` ends the message about a limit.
    """
    if must_launch and (unsupported := list(unsupported_in_job(job))):
        raise InputError(f"{job.stack} cannot launch {'; nor '.join(unsupported)}. {cure}")

    def with_flag(rows: Layouts, flag: str) -> Layouts:
        values = _values(flag, job, pins, placements)
        grid = _grid(rows, flag, values, job)
        keep = np.ones((len(values), len(rows)), bool)
        for holds, reason in validity(flag, job, grid):
            if not (keep & holds).any():
                raise NoLayoutError(reason(_cells(grid, keep).row(0)))
            keep &= holds
        for holds, reason in launchability(flag, job, grid) if must_launch else ():
            if not (keep & holds).any():
                raise NoLayoutError(
                    f"{job.stack} cannot launch {reason(_cells(grid, keep).row(0))}. {cure}"
                )
            keep &= holds
        return _cells(grid, _narrowed(keep, _bounds(flag, job, grid, pins, placements)))

    unchosen = Layouts(**{field.name: np.ones(1, np.int64) for field in fields(Layouts)})
    rows = reduce(with_flag, FLAG_ORDER, unchosen)
    if must_launch:
        return _exportable(job, rows, cure)
    # Only now, or a limit on an early flag could leave no room for a later, pinned one.
    limits = (rule.holds for rule in _launch_rules(job, rows))
    return rows.take(_narrowed(np.ones(len(rows), bool), limits))


def unsupported_in_launch(job: Job, row: Layouts) -> list[str]:
    """Why the stack cannot launch this one layout."""
    unsupported = (reason(row.row(0)) for holds, reason in _launch_rules(job, row) if not holds[0])
    return [*unsupported_in_job(job), *dict.fromkeys(unsupported)]


def _launch_rules(job: Job, rows: Layouts) -> Iterator[Rule]:
    yield from (rule for flag in FLAG_ORDER for rule in launchability(flag, job, rows))
    yield from job.export_rules(rows)


def _exportable(job: Job, rows: Layouts, cure: str) -> Layouts:
    keep = np.ones(len(rows), bool)
    for holds, reason in job.export_rules(rows):
        if not (keep & holds).any():
            broken = reason(rows.row(int(keep.argmax())))
            raise NoLayoutError(f"The export of {job.stack} cannot express {broken}. {cure}")
        keep &= holds
    return rows if keep.all() else rows.take(np.flatnonzero(keep))


def _narrowed(keep: Flags, wishes: Iterable[Flags]) -> Flags:
    """Apply each wish in turn, unless it would leave nothing."""
    for holds in wishes:
        narrower = keep & holds
        keep = narrower if narrower.any() else keep
    return keep


def _values(flag: str, job: Job, pins: Pins, placements: tuple[Placement, ...]) -> Ints:
    if flag in pins:
        return np.array([encode(flag, pins[flag])])
    match flag:
        case "tp" | "cp" | "pp" | "ep" | "fsdp_group":
            return divisors(job.cluster.chips)
        case "micro_batch":
            return divisors(job.batch)
        case "vpp":
            return np.arange(1, MAX_VPP + 1)
    counts = {
        "zero": 4,
        "placement": len(placements) or 1,
        "schedule": len(SCHEDULES),
        "recompute": len(RECOMPUTES),
        "sequence_parallel": 2,
    }
    return np.arange(counts[flag])


def _grid(rows: Layouts, flag: str, values: Ints, job: Job) -> Layouts:
    """Each row with each value, as columns that broadcast to [value, row] and so copy nothing."""
    if len(rows) * len(values) > MAX_CANDIDATES:
        raise TooManyLayoutsError(
            f"There are more than {MAX_CANDIDATES:,} layouts to consider. Pin a flag, such as --tp."
        )
    grid = Layouts(**vars(rows) | {flag: values[:, None]})
    if flag == "pp":
        return replace(grid, dp=job.cluster.chips // (grid.tp * grid.cp * grid.pp))
    return grid


def _cells(grid: Layouts, keep: Flags) -> Layouts:
    row, value = np.nonzero(keep.T)
    once_each = np.array_equal(row, np.arange(keep.shape[1]))

    def picked(column: Ints) -> Ints:
        if column.ndim == 1:
            return column if once_each else column.take(row)
        return column.take(value) if column.shape[1] == 1 else column[value, row]

    return Layouts(**{name: picked(column) for name, column in vars(grid).items()})


def _bounds(
    flag: str, job: Job, rows: Layouts, pins: Pins, placements: tuple[Placement, ...]
) -> Iterator[Flags]:
    """Which values of an open flag are searched. A value that would have no effect is not."""
    cluster, replicas = job.cluster, rows.dp * rows.cp
    if flag == "vpp" and "zero" not in pins:
        # A rank with one stage sums all its micro-batches' gradients before it shards them.
        yield (rows.zero != 2) | (rows.pp == 1) | (rows.vpp > 1)
    if flag == "micro_batch" and "zero" not in pins and job.stack.always_fsdp:
        # With one micro-batch, FSDP's zero 2 is its zero 1.
        yield (rows.zero != 2) | (job.batch > rows.dp * rows.micro_batch)
    if flag in pins:
        return
    match flag:
        case "tp":
            # Fine-tuning tools split few families by tp, and no published run times that.
            yield rows.tp <= (1 if job.stack.plain_loop else cluster.fast_domain)
        case "cp":
            yield (rows.cp == 1) | (job.seq_len // rows.cp >= MIN_CONTEXT_TOKENS)
        case "zero":
            shards = np.minimum(replicas, int(pins.get("fsdp_group", cluster.chips))) > 1
            # Experts that stay whole have copies within one tensor-parallel group, too.
            shards = shards | job.steps_on_host  # from zero 2 on, gradients leave the chip too
            yield (rows.zero == 0) | shards | (rows.tp > rows.ep * expert_tp(job, rows))
            if job.stack.always_fsdp:
                yield (rows.pp == 1) | (rows.zero <= 1)  # in a pipeline, higher ones are the same
        case "fsdp_group":
            # Smaller groups pay off only where weights are gathered for every micro-batch.
            span = rows.fsdp_group * rows.tp
            natural = (span == cluster.fast_domain) | ((span >= 8) & (span & (span - 1) == 0))
            hybrid = (rows.zero == 3) & (rows.pp == 1) & (rows.fsdp_group > 1) & natural
            yield (rows.fsdp_group == replicas) | (rows.zero == 0) | hybrid
        case "placement" if placements:
            shapes = [placement.slice.shape for placement in placements]
            compact = np.array([max(shape) <= MAX_SLICE_ASPECT * min(shape) for shape in shapes])
            yield compact[rows.placement]
            every = _cells(rows, np.ones((len(placements), len(rows)), bool))
            yield _differently_placed(job, every, placements).reshape(len(rows), -1).T
        case "micro_batch":
            sequences = rows.micro_batch * rows.pp / (rows.tp * rows.cp)
            residual_bytes = sequences * job.stream_elements * job.activation_bytes
            small = residual_bytes <= MAX_RESIDUAL_SHARE * job.capacity_bytes
            yield (rows.micro_batch == 1) | small
        case "schedule" if "1f1b" in job.stack.launch.schedules:
            yield ~rows.runs("gpipe") | (job.batch > rows.dp * rows.micro_batch)
        case "sequence_parallel":
            yield (rows.sequence_parallel == 0) | (rows.tp > 1)


def _differently_placed(job: Job, rows: Layouts, placements: tuple[Placement, ...]) -> Flags:
    """Axis orders that give every group the same box in the same slice are one layout."""
    slices = list(dict.fromkeys(placement.slice for placement in placements))
    slice_of = np.array([slices.index(placement.slice) for placement in placements])
    split = expert_tp(job, rows)
    stage = rows.tp * rows.cp * rows.dp
    spans = (rows.tp, rows.tp * rows.cp, rows.tp * rows.fsdp_group, split, split * rows.ep, stage)
    boxes = [
        torus_extents(placements, span=span, placement=rows.placement)
        for span in (*spans, stage * rows.pp)
    ]
    # Give each axis one number for its side and its extents; their order does not matter.
    axes = np.sort(distinct(*(box.ravel() for box in boxes))[1].reshape(-1, 3), axis=1)
    chosen = (rows.tp, rows.cp, rows.pp, rows.ep, rows.zero, rows.fsdp_group)
    keep = np.zeros(len(rows), bool)
    keep[distinct(*chosen, slice_of[rows.placement], *axes.T)[0]] = True
    # A twist shortens the paths of an all-to-all and changes no ring.
    needless_twist = np.array([p.slice.twisted for p in placements])[rows.placement] & (
        rows.ep == 1
    )
    keep &= ~needless_twist | (job.cluster.slice is not None)
    return keep
