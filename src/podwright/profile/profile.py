"""`Profile`: every constant that a prediction uses, and a site's changes to them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Protocol, runtime_checkable

import tomli_w
from annotated_types import Ge, Le

from podwright.base.errors import InputError, unknown
from podwright.base.files import Source, read_toml, unversioned, versioned, write_whole
from podwright.base.records import Positive, Record, from_data, to_data
from podwright.profile.constants import Constants, packaged_constants
from podwright.profile.machine import LOCAL, Machine
from podwright.profile.serving import Metric

PROFILE_VERSION = 1
FINETUNING = "finetuning"  # the key of plain loops' own constants, and their group of runs
RUN_GROUPS = ("dense_gpu", "moe_gpu", "tpu", FINETUNING)
_HEADING = (
    "# Written by `podwright calibrate`. Constants that are not listed keep their defaults.\n"
)


@dataclass(frozen=True, kw_only=True)
class ServingCalibration(Record):
    """What runs of inference engines changed."""

    runs: Annotated[int, Ge(0), Le(2**26)]
    scopes: tuple[str, ...]  # an engine on an architecture, a model under it, or a deployment
    constants: dict[str, dict[str, Positive]]  # for each that moved, its value in each scope
    ranges: dict[Metric, tuple[Positive, Positive]]  # of the deployments, or else of the scopes
    deployments: tuple[str, ...] = ()  # each a model in some layout, under an engine on a chip

    def __post_init__(self) -> None:
        _check_values("serving", self.constants, self.scopes)
        _check_ranges(self.ranges.items())


@dataclass(frozen=True, kw_only=True)
class RlCalibration(Record):
    """What runs of reinforcement learning changed."""

    runs: Annotated[int, Ge(0), Le(2**26)]
    scopes: tuple[str, ...]  # each a framework on an architecture
    constants: dict[str, dict[str, Positive]]  # for each that moved, its value in each scope
    step_time_range: tuple[Positive, Positive]  # of measured over predicted, for 80% of the runs

    def __post_init__(self) -> None:
        _check_values("rl", self.constants, self.scopes)
        _check_ranges([("step_time_range", self.step_time_range)])


@dataclass(frozen=True, kw_only=True)
class DiffusionCalibration(Record):
    """What runs that generate images or clips changed."""

    runs: Annotated[int, Ge(0), Le(2**26)]
    scopes: tuple[str, ...]  # each a stack on an architecture
    constants: dict[str, dict[str, Positive]]  # for each that moved, its value in each scope
    latency_range: tuple[Positive, Positive]  # of measured over predicted, for 80% of the runs

    def __post_init__(self) -> None:
        _check_values("diffusion", self.constants, self.scopes)
        _check_ranges([("latency_range", self.latency_range)])


@dataclass(frozen=True, kw_only=True)
class Calibration(Record):
    """What a site's own runs and measurements changed. This is the content of a profile file."""

    runs: Annotated[int, Ge(0), Le(2**26)] = 0
    scopes: tuple[str, ...] = ()  # they ran on: architectures, `local`, or chips that have none
    timed_chips: tuple[str, ...] = ()  # the catalog keys of the runs with a step time
    # For each group of runs, the 80% range of measured over predicted step time in those scopes.
    step_time_ranges: dict[str, tuple[Positive, Positive]] = field(default_factory=dict)
    # For each training constant that moved, its value in each scope.
    training: dict[str, dict[str, Positive]] = field(default_factory=dict)
    machine: Machine | None = None  # what `local` means
    serving: ServingCalibration | None = None
    rl: RlCalibration | None = None
    diffusion: DiffusionCalibration | None = None

    def __post_init__(self) -> None:
        _check_values("training", self.training, self.scopes)
        for group in self.step_time_ranges.keys() - RUN_GROUPS:
            raise unknown("group of runs", group, RUN_GROUPS)
        _check_ranges(self.step_time_ranges.items())

    def covers(self, *keys: str) -> bool:
        return any(key in self.scopes for key in keys)


def _check_values(table: str, moved: dict[str, dict[str, float]], scopes: tuple[str, ...]) -> None:
    defaults = packaged_constants(table)
    for name, values in moved.items():
        if name not in defaults:
            raise unknown("constant", name, defaults, "Remove it.")
        low, high = defaults[name].bounds or (0, float("inf"))
        for scope, value in values.items():
            if scope not in scopes:
                raise unknown("scope", scope, scopes)
            # The bounds are those of data centres' chips.
            if scope != LOCAL and not low <= value <= high:
                raise InputError(f"{name} is {value:g}. Give a value from {low:g} to {high:g}.")


def _check_ranges(ranges: Iterable[tuple[str, tuple[float, float]]]) -> None:
    for name, (low, high) in ranges:
        if not low <= 1 <= high:
            raise InputError(f"The range of {name} must lie around 1, like [0.95, 1.08].")


@dataclass(frozen=True, kw_only=True)
class Profile:
    kernels: Constants
    network: Constants
    training: Constants
    ranges: Constants
    calibration: Calibration | None = None
    machine: Machine | None = None  # if these are its constants, which serve no other cluster
    own_serving: Constants | None = None  # that a fit tries

    @cached_property
    def serving(self) -> Constants:
        """Read on first use, so that planning does not wait for it."""
        if self.own_serving:
            return self.own_serving
        site = self.calibration and self.calibration.serving
        return with_values(packaged_constants("serving"), site.constants if site else {})

    @cached_property
    def rl(self) -> Constants:
        site = self.calibration and self.calibration.rl
        return with_values(packaged_constants("rl"), site.constants if site else {})

    @cached_property
    def diffusion(self) -> Constants:
        site = self.calibration and self.calibration.diffusion
        return with_values(packaged_constants("diffusion"), site.constants if site else {})


def default_profile() -> Profile:
    tables = ("kernels", "network", "training", "ranges")
    kernels, network, training, ranges = map(packaged_constants, tables)
    return Profile(kernels=kernels, network=network, training=training, ranges=ranges)


def profile_with(calibration: Calibration | None) -> Profile:
    """The defaults, under the machine's own constants, under what a site's runs changed."""
    defaults, site = default_profile(), calibration or Calibration()
    local = site.machine.training if site.machine else {}
    training = with_values(defaults.training, {name: {LOCAL: local[name]} for name in local})
    return replace(defaults, training=with_values(training, site.training), calibration=calibration)


def with_values(constants: Constants, values: dict[str, dict[str, float]]) -> Constants:
    return constants | {
        name: replace(constants[name], by=constants[name].by | by) for name, by in values.items()
    }


@runtime_checkable
class Calibrating(Protocol):
    """What `calibrate` and `calibrate_local` return."""

    @property
    def calibration(self) -> Calibration: ...


ProfileSource = Source | Calibrating


def load_profile(path: ProfileSource | None) -> Profile:
    """The defaults, under the changes of a profile file if there is one."""
    if path is None:
        return default_profile()
    if isinstance(path, Calibrating):
        return profile_with(path.calibration)
    body = unversioned("profile", PROFILE_VERSION, read_toml(Path(path)), str(path))
    return profile_with(from_data(Calibration, body, str(path)))


def write_calibration(path: Path, calibration: Calibration) -> None:
    content = versioned("profile", PROFILE_VERSION, to_data(calibration))
    write_whole(path, _HEADING + tomli_w.dumps(_without_none(content)))


def _without_none(data: Any) -> Any:
    """TOML has no null."""
    if isinstance(data, dict):
        return {key: _without_none(value) for key, value in data.items() if value is not None}
    return list(map(_without_none, data)) if isinstance(data, list) else data
