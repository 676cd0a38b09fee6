"""Many runs as one piece of work, so that a fit can price them all again in milliseconds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from podwright.base.columns import Flags, Floats, Ints
from podwright.base.errors import InputError
from podwright.base.units import GIB
from podwright.evidence.rows import Skipped
from podwright.profile.constants import Constants
from podwright.profile.machine import LOCAL
from podwright.profile.profile import Profile
from podwright.profile.training import TrainingConstants
from podwright.training.cost.memory import price_memory
from podwright.training.cost.pricing import constant_keys
from podwright.training.cost.step_time import price_time
from podwright.training.cost.work import Work
from podwright.training.measured.machine import machine_profile
from podwright.training.measured.questions import MEMORY_KINDS, Question
from podwright.training.measured.runs import TrainingRecord
from podwright.training.search.ranking import completions, preference


class Predictions(NamedTuple):
    """For each run."""

    step_time_s: Floats
    peak_memory_gib: Floats  # of the kind that the run names
    fill: Floats  # the device's peak over its capacity

    @property
    def fits(self) -> Flags:
        return self.fill <= 1


@dataclass(frozen=True, kw_only=True)
class Pool:
    """A run has one row of `work` for each layout that its empty cells allow."""

    runs: tuple[TrainingRecord, ...]
    work: Work
    run_of_row: Ints
    first_row: Ints
    keys: tuple[tuple[str, ...], ...]  # the distinct ways to look constants up
    keys_of_row: Ints
    capacity_bytes: Floats  # for each row
    memory_kind: Ints  # for each run

    def predict(self, constants: Constants) -> Predictions:
        columns: dict[str, Any] = {
            name: np.array([constant.value_for(*keys) for keys in self.keys])[self.keys_of_row]
            for name, constant in constants.items()
        }
        resolved = TrainingConstants(**columns)
        step_s, memory = price_time(self.work, resolved).total_s, price_memory(self.work, resolved)
        device = memory.parts.total
        order = np.lexsort((*preference(step_s, device, self.capacity_bytes), self.run_of_row))
        chosen = order[self.first_row]
        reserved = device - memory.parts.runtime
        kinds = np.stack([reserved - memory.parts.allocator, reserved, device])
        fill = device / self.capacity_bytes
        return Predictions(step_s[chosen], kinds[self.memory_kind, chosen] / GIB, fill[chosen])


def pool_runs(
    runs: Sequence[TrainingRecord], profile: Profile
) -> tuple[Pool | None, list[Skipped]]:
    """The runs whose layouts are valid, and why the others are not."""
    valid, works, skipped = [], [], []
    for run in runs:
        job, machine = run.question.job, run.question.machine
        own = machine_profile(machine, job.cluster, None) if machine else profile
        try:
            pricer, layouts = completions(job, run.question.pins, own)
        except InputError as error:
            skipped.append(Skipped(run.id, f"row {run.row}: {error}", run.row))
            continue
        valid.append(run)
        works.append(_unshared(pricer.work(layouts)))
    if not valid:
        return None, skipped
    counts = [len(work.layouts) for work in works]
    run_of_row = np.repeat(np.arange(len(valid)), counts)
    jobs = [run.question.job for run in valid]
    keys_of_run = [_keys(run.question) for run in valid]
    keys = tuple(dict.fromkeys(keys_of_run))
    rows = np.arange(len(run_of_row))
    pool = Pool(
        runs=tuple(valid),
        work=replace(_joined(works), layer_row=rows, state_row=rows),
        run_of_row=run_of_row,
        first_row=np.cumsum(counts) - counts,
        keys=keys,
        keys_of_row=np.array([keys.index(own) for own in keys_of_run])[run_of_row],
        capacity_bytes=np.array([job.capacity_bytes for job in jobs])[run_of_row],
        memory_kind=np.array([MEMORY_KINDS.index(run.question.memory_kind) for run in valid]),
    )
    return pool, skipped


def _keys(question: Question) -> tuple[str, ...]:
    """This machine is a scope of its own, whatever its architecture."""
    keys = constant_keys(question.job)
    return (LOCAL, "", *keys) if question.machine else keys


def _unshared(work: Work) -> Work:
    """With a row of its own for each layout, so that constants can differ from row to row."""
    return replace(
        work, layers=_taken(work.layers, work.layer_row), state=_taken(work.state, work.state_row)
    )


def _taken(tree: Any, rows: Ints) -> Any:
    """`tree` is an array, or a dataclass of trees."""
    if isinstance(tree, np.ndarray):
        return tree.take(rows, axis=-1)
    return type(tree)(**{name: _taken(part, rows) for name, part in vars(tree).items()})


def _joined(trees: Sequence[Any]) -> Any:
    """Side by side. Short axes get leading zeros: an empty layer or rank changes no price."""
    if not isinstance(trees[0], np.ndarray):
        parts = {name: _joined([getattr(tree, name) for tree in trees]) for name in vars(trees[0])}
        return type(trees[0])(**parts)
    shape = np.max([array.shape for array in trees], axis=0)[:-1]
    joined = np.zeros(
        (*shape, sum(array.shape[-1] for array in trees)),
        np.result_type(*{array.dtype for array in trees}),
    )
    start = 0
    for array in trees:
        *axes, rows = array.shape
        joined[(*(slice(-size, None) for size in axes), slice(start, start + rows))] = array
        start += rows
    return joined
