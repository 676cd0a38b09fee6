"""Reading users' files within stated limits, and writing files whole or not at all."""

import json
import os
import shutil
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError, quoted
from podwright.base.paths import draft_beside, expanded
from podwright.base.units import MIB

Source = str | os.PathLike[str]  # a name or a path, as the public functions take them

# Published configs reach a few MB with label lists, and nest about six levels.
MAX_FILE_BYTES = 16 * MIB
MAX_NESTING = 32
# tomllib reads about a megabyte a second, and takes quadratic time over a key like a.b.c.
MAX_TOML_BYTES = MIB
MAX_TOML_DOTS_A_LINE = 256


@dataclass
class Ledger:
    """The files that one command has read, and those that its outputs have replaced."""

    read: list[os.stat_result] = field(default_factory=list)
    replaced: list[Path] = field(default_factory=list)


_ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


@contextmanager
def sparing_inputs() -> Iterator[Ledger]:
    """Within this, `write_whole` refuses a file that was read, under whichever name."""
    ledger = _ledger.get() or Ledger()
    token = _ledger.set(ledger)
    try:
        yield ledger
    finally:
        _ledger.reset(token)


@contextmanager
def rewriting() -> Iterator[None]:
    """For files that Podwright itself keeps up to date, such as a run's."""
    token = _ledger.set(None)
    try:
        yield
    finally:
        _ledger.reset(token)


def read_text(path: Path, most_bytes: int = MAX_FILE_BYTES, *, errors: str = "strict") -> str:
    try:
        return _read_bytes(path, most_bytes).decode("utf-8-sig", errors)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: Path, most_bytes: int = MAX_FILE_BYTES) -> dict[str, Any]:
    return _parsed(path, read_text(path, most_bytes), "JSON", json.loads)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    if any(line.count(".") > MAX_TOML_DOTS_A_LINE for line in text.split("\n")):
        raise InputError(
            f"{path} is nested too deep: a line has more than {MAX_TOML_DOTS_A_LINE} dots. "
            "If it holds a long list, break it into lines."
        )
    return _parsed(path, text, "TOML", tomllib.loads)


def data_folder(package: str) -> Path:
    """Where a package keeps the tables that ship with it."""
    return Path(str(files(package) / "data"))


def packaged_toml(package: str, name: str) -> dict[str, Any]:
    return tomllib.loads((data_folder(package) / name).read_text("utf-8"))


def write_whole(path: Path, text: str) -> None:
    """Replace `path` in one step, so that a failure leaves the old file as it was."""
    target = Path(os.path.realpath(_checked(path)))
    draft, ledger = draft_beside(target), _ledger.get() or Ledger()
    try:
        replaces = target.exists()
        if replaces and not target.is_file():
            raise InputError(f"Cannot write {path}: it is not a plain file. Give a file's name.")
        if replaces and any(os.path.samestat(target.stat(), each) for each in ledger.read):
            raise InputError(
                f"{path} is one of the files that were read for this answer, and would be "
                "overwritten. Give the output a name of its own."
            )
        try:
            with draft.open("x", encoding="utf-8") as stream:
                stream.write(text)
                stream.flush()
                os.fsync(stream.fileno())
            if replaces:
                shutil.copymode(target, draft)
                ledger.replaced.append(path)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a folder that exists and has room."
        ) from None


def versioned(kind: str, version: int, body: dict[str, Any]) -> dict[str, Any]:
    """The content of a stored file: what it is, which version of the format, then the body."""
    return {"format": f"podwright-{kind}", "version": version, **body}


def unversioned(kind: str, newest: int, content: dict[str, Any], origin: str) -> dict[str, Any]:
    """The body of a stored file, after checking that this release can read it."""
    body = dict(content)
    if (found := body.pop("format", None)) != f"podwright-{kind}":
        cure = "Give a file that `--out` wrote."
        if str(found).startswith("podwright-"):
            cure = f"It is a {quoted(found)}. Give it to the command that saved it."
        raise InputError(f"{origin} is not a Podwright {kind}. {cure}")
    version = body.pop("version", None)
    if type(version) is not int or version < 1:
        raise InputError(
            f"{origin} is damaged: its version is {quoted(version)}. Write it again with `--out`."
        )
    if version > newest:
        raise InputError(
            f"{origin} is a {kind} of version {quoted(version)}, and this release reads up to "
            f"version {newest}. Upgrade Podwright."
        )
    return body


def _checked(path: Path) -> Path:
    if "\0" in str(path):
        raise InputError(f"{quoted(str(path))} is not a file's name. Check the path.")
    return expanded(path)


def _read_bytes(path: Path, most_bytes: int) -> bytes:
    try:
        with _checked(path).open("rb") as stream:
            content = stream.read(most_bytes + 1)
            if ledger := _ledger.get():
                ledger.read.append(os.fstat(stream.fileno()))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > most_bytes:
        raise InputError(
            f"{path} is larger than {most_bytes // MIB} MiB. Check that it is the right file."
        )
    return content


def _parsed(path: Path, text: str, syntax: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    too_deep = InputError(
        f"{path} is nested deeper than {MAX_NESTING} levels. Check that it is the right file."
    )
    try:
        data = parse(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{path} is not valid {syntax}: {error}. Mend it there.") from None
    if not isinstance(data, dict):
        raise InputError(f"{path} holds no {syntax} object. Check that it is the right file.")
    level: list[Any] = [data]
    for _ in range(MAX_NESTING):
        values = [
            value
            for parent in level
            for value in (parent.values() if isinstance(parent, dict) else parent)
        ]
        # Python refuses to print a far longer number, even in a message.
        if any(isinstance(value, int) and value.bit_length() > 4096 for value in values):
            raise InputError(f"{path} holds a number of over 1,000 digits. Check its sizes.")
        level = [value for value in values if isinstance(value, dict | list)]
    if level:
        raise too_deep
    return data
