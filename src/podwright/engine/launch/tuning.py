"""Settings that make a rank's steps faster and steadier on Linux."""

import ctypes
import os
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # glibc's malloc.h
# An idle thread spins for milliseconds by default, on the core that its busy peer is waiting for.
OPENMP_DEFAULTS = {"GOMP_SPINCOUNT": "10000"}


def expand_segments() -> None:
    """Before a GPU's first tensor. Freed blocks of any size can then serve any other."""
    if "PYTORCH_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")


def keep_freed_memory() -> None:
    """Or each step would hand its tensors' pages back, and fault them all in again."""
    with suppress(AttributeError):  # only glibc has it
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def yield_on_waking() -> None:
    """This thread, and those that it starts, do not preempt others when they wake.

    gloo's polling thread would otherwise oust the thread whose lock it needs, and spin for a time
    slice: milliseconds in each exchange, where ranks use all cores.
    """
    with suppress(AttributeError, OSError):  # other systems lack it, and a sandbox may forbid it
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
