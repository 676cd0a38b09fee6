"""Checkpoints: how often to save, how long a job then takes, and what a stop leaves of it."""

import math
from typing import NamedTuple


class Progress(NamedTuple):
    saved_ms: int  # of compute
    saving_ms: int  # spent on the checkpoints that were completed
    since_ms: int  # since the last of them


def daly_interval_s(save_s: float, mttf_s: float) -> float:
    """Compute time between saves: Daly's (2006) refinement of Young's sqrt(2 · save · MTTF)."""
    x = save_s / (2 * mttf_s)
    if x >= 1:
        return mttf_s
    return math.sqrt(2 * save_s * mttf_s) * (1 + math.sqrt(x) / 3 + x / 9) - save_s


def unbroken_ms(work_ms: int, interval_ms: int, save_ms: int) -> int:
    """The time that the work takes without a failure. No save follows its last interval."""
    return work_ms + (work_ms - 1) // interval_ms * save_ms


def progress(elapsed_ms: int, interval_ms: int, save_ms: int) -> Progress:
    """Where a job stands some time before its end."""
    saves, since_ms = divmod(elapsed_ms, interval_ms + save_ms)
    return Progress(saves * interval_ms, saves * save_ms, since_ms)
