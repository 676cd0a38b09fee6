"""A table of training runs: each row's question, and what was measured."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

from podwright.base.files import data_folder
from podwright.base.table import Row
from podwright.evidence.rows import Skipped, read_rows
from podwright.profile.profile import FINETUNING
from podwright.training.job import Job
from podwright.training.measured import questions
from podwright.training.measured.questions import LocalLookup, Question, QuestionReader

Packaged = Literal["training", "finetuning"]
RUN_GROUPS = ("dense_gpu", "moe_gpu", "tpu", FINETUNING)
_MEASURED = ("step_time_s", "peak_memory_gib")
_COLUMNS = ("id", "source", *questions.COLUMNS, "outcome", *_MEASURED, "reported", "notes")


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    id: str
    source: str
    framework: str
    question: Question
    ran: bool | None  # False: it ran out of memory
    step_time_s: float | None
    peak_memory_gib: float | None
    row: int


@dataclass(frozen=True)
class RunTable:
    runs: tuple[TrainingRecord, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]


def run_group(job: Job) -> str:
    """Step times are scored, and get their ranges, in these groups."""
    if job.cluster.chip.kind == "tpu":
        return "tpu"
    if job.stack.plain_loop:
        return FINETUNING
    return "moe_gpu" if job.experts else "dense_gpu"


@cache
def packaged_runs(table: Packaged = "training") -> RunTable:
    return read_runs(data_folder("podwright.evidence") / table / "runs.csv")


def read_runs(path: Path, local: LocalLookup | None = None) -> RunTable:
    reader = QuestionReader(path.parent, local)
    runs, skipped, unused = read_rows(
        path,
        partial(_run, reader),
        known=_COLUMNS,
        required=questions.REQUIRED,
        numeric=(*questions.NUMBERS, *_MEASURED),
        labels={*_COLUMNS} - {*questions.COLUMNS} | {"dp"},  # which follows from the others
    )
    return RunTable(runs, skipped, (*unused, *dict.fromkeys(reader.notes)))


def _run(reader: QuestionReader, row: Row, name: str) -> TrainingRecord:
    question = reader.question(row)
    step_time_s, peak_gib = map(row.positive, _MEASURED)
    outcome = row.choice("outcome", ("ok", "oom")) or ("ok" if step_time_s or peak_gib else None)
    return TrainingRecord(
        id=name,
        source=row.text("source") or "unnamed",
        framework=(row.text("framework") or question.job.stack.name).lower(),
        question=question,
        ran=None if outcome is None else outcome == "ok",
        step_time_s=None if outcome == "oom" else step_time_s,
        peak_memory_gib=None if outcome == "oom" else peak_gib,
        row=row.number_in_file,
    )
