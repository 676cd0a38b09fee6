"""A parallel layout: one value, the flags that pin it, and many of them as columns."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Literal, NamedTuple, get_args

import numpy as np
from annotated_types import Ge, Le

from podwright.base.columns import Flags, Ints
from podwright.base.records import Count, Record
from podwright.profile.options import Recompute, Schedule

RECOMPUTES: tuple[Recompute, ...] = get_args(Recompute)
SCHEDULES: tuple[Schedule, ...] = get_args(Schedule)
_NAMES: dict[str, tuple[str, ...]] = {"recompute": RECOMPUTES, "schedule": SCHEDULES}

# The flags that a user gave, under the names of `Layout`'s fields.
Pins = Mapping[str, int | str]
Degree = Literal["tp", "pp", "vpp", "cp", "ep"]
DEGREES: tuple[Degree, ...] = get_args(Degree)


@dataclass(frozen=True, kw_only=True)
class Layout(Record):
    """How a model and its batch are split. Ranks count tp fastest, then cp, dp and pp."""

    dp: Count
    tp: Count
    pp: Count
    vpp: Count  # pipeline stages on each rank
    cp: Count
    ep: Count
    zero: Annotated[int, Ge(0), Le(3)]
    fsdp_group: Count  # the dp × cp ranks that share one copy of the sharded state
    micro_batch: Count  # sequences, on each data-parallel rank
    sequence_parallel: bool
    recompute: Recompute
    schedule: Schedule

    def pins(self) -> dict[str, int | str]:
        """The flags that give exactly this layout."""
        return {flag: value for flag, value in asdict(self).items() if flag != "dp"}

    def flags(self, *, differing_from: "Layout | None" = None) -> list[str]:
        """As the command line takes them, without those that go without saying."""
        replicas = self.dp * self.cp
        shown = {
            degree: getattr(self, degree) > 1 for degree in ("tp", "cp", "pp", "vpp", "ep")
        } | {
            "zero": replicas > 1 or self.zero > 0,
            "fsdp_group": self.zero == 3 or (self.zero > 0 and self.fsdp_group < replicas),
            "micro_batch": True,
            "recompute": True,
            "schedule": self.pp > 1,
            "sequence_parallel": self.tp > 1,
        }
        words = []
        for flag in filter(shown.get, shown):
            value, name = getattr(self, flag), flag.replace("_", "-")
            if differing_from is None or value != getattr(differing_from, flag):
                switch = f"--{name}" if value else f"--no-{name}"
                words.append(switch if isinstance(value, bool) else f"--{name} {value}")
        return words


def encode(flag: str, value: int | str) -> int:
    """A flag's value as it stands in a column."""
    return _NAMES[flag].index(value) if isinstance(value, str) else int(value)


@dataclass(frozen=True, kw_only=True)
class Layouts:
    """`Layout`'s fields as columns. Names are indices into `RECOMPUTES` and `SCHEDULES`."""

    dp: Ints
    tp: Ints
    pp: Ints
    vpp: Ints
    cp: Ints
    ep: Ints
    zero: Ints
    fsdp_group: Ints
    micro_batch: Ints
    sequence_parallel: Ints
    recompute: Ints
    schedule: Ints
    placement: Ints  # on a torus, an index into the fabric's placements

    @classmethod
    def of(cls, layout: Layout) -> "Layouts":
        """As one row, in the first placement."""
        values = asdict(layout) | {"placement": 0}
        return cls(**{flag: np.array([encode(flag, value)]) for flag, value in values.items()})

    def __len__(self) -> int:
        return len(self.dp)

    def take(self, rows: Ints | Flags | slice) -> "Layouts":
        return Layouts(**{name: column[rows] for name, column in vars(self).items()})

    def row(self, index: int) -> Layout:
        values = {field.name: getattr(self, field.name)[index].item() for field in fields(Layout)}
        values |= {flag: names[values[flag]] for flag, names in _NAMES.items()}
        values["sequence_parallel"] = bool(values["sequence_parallel"])
        return Layout(**values)

    def runs(self, schedule: Schedule) -> Flags:
        return np.equal(self.schedule, SCHEDULES.index(schedule))


def distinct(*columns: Ints | Flags) -> tuple[Ints, Ints]:
    """One row for each distinct combination of values, and which of those each row equals."""
    key, span = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        radix = int(column.max()) + 1
        if span * radix >= 2**62:
            key, span = np.unique(key, return_inverse=True)[1], len(key)
        if radix > 1:
            key *= radix
            key += column
            span *= radix
    # Neighbours in a search differ in the last flags, so most repeat the row before them.
    starts = np.flatnonzero(np.append(True, key[1:] != key[:-1]))
    _, inverse = np.unique(key[starts], return_inverse=True)
    first = np.full(inverse.max() + 1, len(key))
    np.minimum.at(first, inverse, starts)  # `return_index` would take a slower, stable sort
    return first, inverse.repeat(np.append(starts[1:], len(key)) - starts)


class Rule(NamedTuple):
    holds: Flags
    reason: Callable[[Layout], str]  # the cause and the cure, for a layout that breaks it
