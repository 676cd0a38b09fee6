"""The measured runs nearest to a question, and the ways in which it lies outside them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import TypeVar

from podwright.evidence.gaps import Gap, unmeasured_kind
from podwright.evidence.tables import packaged_columns, packaged_rows
from podwright.hardware.catalog import chip_key
from podwright.profile.profile import FINETUNING, Calibration
from podwright.training.job import Job
from podwright.training.layout import Layout
from podwright.training.measured.runs import Packaged, run_group

T = TypeVar("T")

_SCALE_SLACK = 2  # a size within this factor of the measured ones counts as inside
_GROUP_WORDS = {
    "dense_gpu": "dense models on GPUs",
    "moe_gpu": "MoE models on GPUs",
    "tpu": "TPUs",
    FINETUNING: "fine-tuning",
}


@dataclass(frozen=True, kw_only=True)
class MeasuredRun:
    """A published run that reports a step time."""

    id: str
    source: str
    url: str
    model: str
    chip: str
    chips: int
    seq_len: int
    precision: str
    stack: str
    step_time_s: float
    mfu: float  # under Podwright's convention
    error: float  # predicted over measured, less 1, by a fit without the run's series


@dataclass(frozen=True, kw_only=True)
class IndexRow:
    """What the index holds beyond that."""

    group: str
    family: str
    architecture: str
    parameters: int
    active_parameters: int
    schedule: str  # empty without a pipeline
    offload: str
    zero: int


_Index = tuple[tuple[MeasuredRun, IndexRow], ...]


def nearest_runs(job: Job, parameters: int, active: int, count: int) -> list[MeasuredRun]:
    """The nearest run of each of the nearest sources."""
    chip, group = job.cluster.chip, run_group(job)

    def distance(entry: tuple[MeasuredRun, IndexRow]) -> float:
        run, row = entry
        by_size = (
            0.7 * abs(math.log(parameters / row.parameters))
            + 0.7 * abs(math.log(active / row.active_parameters))
            + 0.4 * abs(math.log(job.cluster.chips / run.chips))
            + 0.5 * abs(math.log(job.seq_len / run.seq_len))
        )
        return by_size + (
            4 * (row.group != group)
            + 2 * (row.architecture != chip.architecture)
            + 0.5 * (run.chip != chip.key)
            + 0.7 * (run.precision != job.precision)
            + 0.3 * (run.stack.partition(":")[0] != job.stack.name)
        )

    by_source: dict[str, MeasuredRun] = {}
    for run, _ in sorted(_index(_table_of(job)), key=distance):
        by_source.setdefault(run.source, run)
    return list(by_source.values())[:count]


def fastest_run_of(job: Job, parameters: int) -> MeasuredRun | None:
    """The highest MFU that was published for this model, chip, precision and sequence length."""
    if job.stack.plain_loop or job.lora:  # whose runs differ in more than these
        return None
    question = (job.cluster.chip.key, job.precision, job.seq_len)
    same = (
        run
        for run, row in _index(_table_of(job))
        if (run.chip, run.precision, run.seq_len) == question and row.parameters == parameters
    )
    return max(same, key=lambda run: run.mfu, default=None)


def is_measured(job: Job, own_chips: Sequence[str]) -> bool:
    """Whether any run, published or the user's own, was timed on its chip."""
    key = job.cluster.chip.key
    return key in own_chips or bool(chip_key(key) and key in measured_chips())


@cache
def measured_chips() -> frozenset[str]:
    return frozenset(_column("chip"))


def timed_chips(site: Calibration | None) -> set[str]:
    """Those of the published runs, and of the user's own."""
    return {*measured_chips(), *(site.timed_chips if site else ())}


def measured_schedules(job: Job) -> set[str]:
    return _seen_on_such_chips("schedule", job) - {""}


def gaps(
    job: Job, layout: Layout, parameters: int, step_s: float, own_chips: Sequence[str]
) -> Iterator[Gap]:
    """No run is like these, so no error can tell their width, and a judged factor stands.

    `own_chips` are those that the user's own runs have covered.
    """
    chip, group, index = job.cluster.chip, run_group(job), _whole_index()
    peers = [(run, row) for run, row in index if row.group == group]
    if not is_measured(job, own_chips) and all(
        row.architecture != chip.architecture for _, row in index
    ):
        yield Gap(f"on a chip like {chip.key}", far=True)
    if unmeasured := unmeasured_kind(job.model):
        yield Gap(f"of {unmeasured}", far=True, few=job.model.pipeline is not None)
    if job.lora and not job.stack.plain_loop:
        yield Gap(f"with LoRA under {job.stack.name}")
    if job.teacher or job.method != "sft":
        yield Gap("with a teacher" if job.teacher else f"with {job.method}")
    if "adamw" not in job.optimizer:
        yield Gap(f"with {job.optimizer}")
    if job.pages_out:
        yield Gap("with an optimizer's state paged out", far=True)
    if all(run.precision != job.precision for run, _ in index):
        yield Gap(f"in {job.precision}")
    if layout.pp > 1 and layout.schedule not in measured_schedules(job):
        yield Gap(f"with the {layout.schedule} schedule")
    for part in job.offload:
        if not (part == "optimizer" and job.steps_on_host) and all(
            part not in offload for offload in _seen_on_such_chips("offload", job)
        ):
            yield Gap(f"with {part} offloaded on such chips")
    if step_s < (shortest_s := min(run.step_time_s for run, _ in index)):
        yield Gap(f"with steps under {shortest_s:.2g} s", far=step_s < shortest_s / _SCALE_SLACK**2)
    sizes = (
        ("chips", job.cluster.chips, [run.chips for run, _ in peers]),
        ("tokens a sequence", job.seq_len, [run.seq_len for run, _ in peers]),
        ("parameters", parameters, [row.parameters for _, row in peers]),
    )
    for unit, size, seen in sizes:
        if size > max(seen) * _SCALE_SLACK:
            yield Gap(f"beyond {max(seen):,} {unit} for {_GROUP_WORDS[group]}")
        elif size < min(seen) / _SCALE_SLACK:
            yield Gap(f"below {min(seen):,} {unit} for {_GROUP_WORDS[group]}")


def _table_of(job: Job) -> Packaged:
    return "finetuning" if job.stack.plain_loop else "training"


def _seen_on_such_chips(name: str, job: Job) -> set[str]:
    on_tpu = run_group(job) == "tpu"
    return {value for value, group in _by_group(name) if (group == "tpu") == on_tpu}


@cache
def _by_group(name: str) -> set[tuple[str, str]]:
    return set(zip(_column(name), _column("group"), strict=True))


def _column(name: str) -> list[str]:
    return _columns("training")[name] + _columns("finetuning")[name]


def _columns(table: Packaged) -> dict[str, list[str]]:
    return packaged_columns(f"{table}/index.csv")


def _whole_index() -> _Index:
    return _index("training") + _index("finetuning")


@cache
def _index(table: Packaged) -> _Index:
    urls = {row["source"]: row["url"] for row in packaged_rows(f"{table}/sources.csv")}
    columns = _columns(table) | {"url": [urls[source] for source in _columns(table)["source"]]}
    return tuple(zip(_typed(MeasuredRun, columns), _typed(IndexRow, columns), strict=True))


def _typed(kind: type[T], columns: dict[str, list[str]]) -> list[T]:
    typed = {each.name: map(each.type, columns[each.name]) for each in fields(kind)}  # type: ignore[arg-type]
    return [kind(**dict(zip(typed, row, strict=True))) for row in zip(*typed.values(), strict=True)]
