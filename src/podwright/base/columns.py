"""The cost model works on columns: one NumPy value for each layout, or one number for all."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Column: TypeAlias = float | Floats


def round_up(value: Column, multiple: Column) -> Column:
    return np.ceil(value / multiple) * multiple


@cache
def keep_freed_columns() -> None:
    """Or glibc hands their pages back after each step of a search, and the next faults them in.

    It keeps twice the largest block of under 32 MiB that it has freed: see M_MMAP_THRESHOLD in
    mallopt(3). This one is never touched, so it takes no memory.
    """
    np.empty(31 * 2**20, np.uint8)
