"""Where checkpoints lie. One is written under a draft's name, and renamed once it is whole."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from annotated_types import Ge

from podwright.base.errors import InputError
from podwright.base.files import read_json, unversioned, versioned, write_whole
from podwright.base.records import Record, from_data, to_data
from podwright.engine.run.names import CHECKPOINTS

CHECKPOINT_VERSION = 1
KEPT = 2
_STATE, _DRAFT = "state.json", ".draft"


@dataclass(frozen=True, kw_only=True)
class Position(Record):
    """With the weights and AdamW's moments, this is the whole state of a run."""

    step: Annotated[int, Ge(0)]
    sequences: Annotated[int, Ge(0)]  # read from the shuffled stream so far
    seed: Annotated[int, Ge(0)]  # each step's dropout follows from this and its number


def saved(run: Path) -> list[Path]:
    """The whole ones, oldest first."""
    found = (run / CHECKPOINTS).glob("step-*")
    return sorted(path for path in found if re.fullmatch(r"step-\d{8}", path.name))


def read_position(checkpoint: Path) -> Position:
    path = checkpoint / _STATE
    with reading(checkpoint):
        content = read_json(path)
    body = unversioned("checkpoint", CHECKPOINT_VERSION, content, str(path))
    return from_data(Position, body, str(path))


@contextmanager
def reading(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} To go back a checkpoint, remove {checkpoint}.") from None


def draft_for(run: Path, step: int) -> Path:
    return run / CHECKPOINTS / f"step-{step:08d}{_DRAFT}"


def commit(run: Path, position: Position) -> None:
    draft = draft_for(run, position.step)
    content = versioned("checkpoint", CHECKPOINT_VERSION, to_data(position))
    write_whole(draft / _STATE, json.dumps(content, indent=1) + "\n")
    _flush_names(draft)
    draft.rename(draft.with_suffix(""))
    _flush_names(draft.parent)
    for old in saved(run)[:-KEPT]:
        old.rename(old.with_suffix(_DRAFT))  # half removed, it must not pass for whole
    tidy(run)


def tidy(run: Path) -> list[Path]:
    """Remove the drafts, while no save is under way. Returns what is `saved`."""
    for draft in (run / CHECKPOINTS).glob(f"step-*{_DRAFT}"):
        shutil.rmtree(draft, ignore_errors=True)
    return saved(run)


def _flush_names(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
