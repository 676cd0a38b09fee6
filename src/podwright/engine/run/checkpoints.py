"""Where checkpoints lie. One is written under a draft's name, and renamed once it is verified."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from annotated_types import Ge

from podwright.base.errors import InputError
from podwright.base.files import read_json, unversioned, versioned, write_whole
from podwright.base.records import Record, from_data, to_data
from podwright.engine.run.names import CHECKPOINTS

CHECKPOINT_VERSION = 2
KEPT = 2
_STATE, _DRAFT, _DAMAGED = "state.json", ".draft", ".damaged"


class DamagedError(InputError):
    """A checkpoint does not hold what was written to it."""


@dataclass(frozen=True, kw_only=True)
class Position(Record):
    """With the weights and AdamW's moments, this is the whole state of a run."""

    step: Annotated[int, Ge(0)]
    sequences: Annotated[int, Ge(0)]  # read from the shuffled stream so far
    seed: Annotated[int, Ge(0)]  # each step's dropout follows from this and its number
    # Of each file by its name; that of state.json is of these three numbers. Version 1 has none.
    sha256: dict[str, str] | None = None

    @property
    def own_sha256(self) -> str:
        return hashlib.sha256(f"{self.step} {self.sequences} {self.seed}".encode()).hexdigest()


def saved(run: Path) -> list[Path]:
    """Those that were written to the end, oldest first."""
    found = (run / CHECKPOINTS).glob("step-*")
    return sorted(path for path in found if re.fullmatch(r"step-\d{8}", path.name))


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_position(checkpoint: Path) -> Position:
    """A checkpoint of a newer release is no damaged one, and stops the run."""
    path = checkpoint / _STATE
    damaged = DamagedError(f"its {_STATE} is not as it was written")
    try:
        content = read_json(path)
    except InputError:
        raise damaged from None
    body = unversioned("checkpoint", CHECKPOINT_VERSION, content, str(path))
    try:
        position = from_data(Position, body, str(path))
    except InputError:
        raise damaged from None
    vouched = content["version"] == 1 or (position.sha256 or {}).get(_STATE) == position.own_sha256
    if not vouched or position.step != step_of(checkpoint):
        raise damaged
    return position


def check_files(checkpoint: Path, sha256: Mapping[str, str], rank: int, ranks: int) -> None:
    """Each rank reads a share of them."""
    for name in sorted(sha256.keys() - {_STATE})[rank::ranks]:
        path = checkpoint / Path(name).name
        if not path.exists():
            raise DamagedError(f"{name} is missing")
        try:
            found = sha256_of(path)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the disk.") from None
        if found != sha256[name]:
            raise DamagedError(f"{name} does not match its checksum")


def set_aside(damaged: Iterable[Path]) -> None:
    """They are kept, for whoever wants to know what happened to the disk."""
    for checkpoint in damaged:
        shutil.rmtree(aside := checkpoint.with_suffix(_DAMAGED), ignore_errors=True)
        checkpoint.rename(aside)


def draft_for(run: Path, step: int) -> Path:
    return run / CHECKPOINTS / f"step-{step:08d}{_DRAFT}"


def commit(run: Path, position: Position, sha256: Mapping[str, str]) -> None:
    """`sha256` is of files that were read back and found right. Only then do older ones go."""
    draft = draft_for(run, position.step)
    vouched = replace(position, sha256={**sha256, _STATE: position.own_sha256})
    content = versioned("checkpoint", CHECKPOINT_VERSION, to_data(vouched))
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
