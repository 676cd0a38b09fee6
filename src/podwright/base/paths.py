"""Paths as users type them. os.path, unlike Path, answers for unknown users and overlong names."""

import os
from pathlib import Path

DRAFTS = ".podwright-*.tmp"


def expanded(path: str | os.PathLike[str]) -> Path:
    """Shells leave the ~ of `--out=~/plan.json` alone, and so does Python."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def existing_path(path: str | os.PathLike[str]) -> Path | None:
    # Not through `expanded`: Path takes "" for this folder, and "file/" for the file.
    text = os.path.expanduser(path)  # noqa: PTH111
    return Path(text) if os.path.exists(text) else None  # noqa: PTH110


def draft_beside(target: Path) -> Path:
    """A fresh name on the same disk, so that what is written there can replace `target` whole."""
    return target.parent / DRAFTS.replace("*", os.urandom(8).hex())
