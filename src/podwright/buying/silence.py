"""HiGHS prints a line of debugging past Python's stdout, where it would spoil --json."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def silenced() -> Iterator[None]:
    kept = None
    _flush_c_streams()
    with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        kept = os.dup(1)  # which may be closed
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        _flush_c_streams()
        if kept is not None:
            os.dup2(kept, 1)
            os.close(kept)


def _flush_c_streams() -> None:
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)
