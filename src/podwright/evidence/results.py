"""What `validate`, `calibrate` and a refit return, for every workload."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.results import Result
from podwright.evidence.rows import Skipped
from podwright.profile.constants import Constants
from podwright.profile.profile import Calibration, write_calibration

Scores = dict[str, float | None]

MIN_RUNS = 3
MAX_CALIBRATION_RUNS = 2000
_MUCH_WORSE = 0.05
_INITIALS = ("ttft", "tpot", "gpu", "tpu", "moe")


class Refitted(NamedTuple):
    constants: Constants
    ranges: Constants
    left_out: list[dict[str, object]]  # each run's figures and ranges, fitted without its series


@dataclass(frozen=True, kw_only=True)
class Validation(Result, shown_by="accuracy.validation"):
    """Predictions beside measurements."""

    # For each row of the table: `id`, and either `predicted` and `measured`, or `skipped`.
    rows: list[dict[str, Any]]
    summary: dict[str, Any]
    notes: list[str]
    has_profile: bool = field(default=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Calibrated(Result, shown_by="accuracy.validation:calibration"):
    """A profile fitted to a site's runs, and what it gained."""

    runs: int
    chips: list[str]
    before: Scores  # under the defaults
    left_out: Scores  # each run under a calibration that did not see it
    fitted: Scores
    changes: list[dict[str, Any]]  # `constant`, `scope`, `default`, `value`; the largest first
    skipped: list[dict[str, str]]
    notes: list[str]
    calibration: Calibration = field(repr=False)

    def save(self, path: Source) -> None:
        """Write the profile, which every function takes as `profile=path`."""
        write_calibration(Path(path), self.calibration)


def check_not_too_many(count: int, origin: object) -> None:
    if count > MAX_CALIBRATION_RUNS:
        raise InputError(f"{origin} has {count:,} runs. Give at most {MAX_CALIBRATION_RUNS:,}.")


def check_enough(count: int, figures: str, origin: object, skipped: list[Skipped]) -> None:
    if count < MIN_RUNS:
        why = f" Skipped: {skipped[0].why}" if skipped else ""
        raise InputError(
            f"Calibration needs {MIN_RUNS} runs with {figures}, and {origin} has {count}. "
            f"Add more.{why}"
        )


def with_doubts(result: Calibrated) -> Calibrated:
    return replace(result, notes=[*result.notes, *_doubts(result)])


def _doubts(result: Calibrated) -> list[str]:
    errors = [key for key, score in result.before.items() if "error" in key and score is not None]
    before, after = (sum(by[key] or 0 for key in errors) for by in (result.before, result.left_out))
    if after > before + 0.005:
        return ["On runs that it had not seen, this profile did worse than the defaults."]
    if after > 0.25 * len(errors):
        return ["The runs stay far from any plausible constants. Check their units and layouts."]
    return [
        f"On runs that it had not seen, this profile raises the {_in_words(key)} from {old:.1%} to "
        f"{new:.1%}. More runs would steady it."
        for key in errors
        if (new := result.left_out[key] or 0) > (old := result.before[key] or 0) + _MUCH_WORSE
    ]


def _in_words(key: str) -> str:
    return " ".join(word.upper() if word in _INITIALS else word for word in key.split("_"))
