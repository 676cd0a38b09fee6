"""`Setup`: what a reader understood of a file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

from podwright.base.files import packaged_toml
from podwright.frameworks.read.values import Setting, Values

OFF = ("", "false", "none", "0", "0.0", "[]", "{}", "auto")


Needs = Literal["more", "less", "unknown"]


@dataclass(frozen=True)
class Doubt:
    """A setting that is not priced, and how far it could move the answer.

    With `needs`, the run is other work than what is priced, and takes more or less
    memory than that. Without, the setting moves parts of the memory by at most a share of each.
    """

    text: str
    needs: Needs | None = None
    saves: Mapping[str, float] = field(default_factory=dict)
    adds: Mapping[str, float] = field(default_factory=dict)
    settled_by: str | None = None  # an option that, if it is given, leaves no doubt


@dataclass(frozen=True, kw_only=True)
class Setup:
    """Besides options and switches, a setting may be one of these.

    `model`, `chips`, `measured` (seconds), `expert_tp`, `accumulation` (micro-batches a step on
    each rank), `pipeline_round` (those of them that fill a pipeline once) and `replicas` (copies of
    the sharded state). `lists_linears` says that the tool finds all targets by itself. An offload
    may come in parts, as `offload.state`.
    """

    framework: str
    settings: tuple[Setting, ...]
    words: Mapping[str, str]  # for changes, as data/frameworks.toml describes
    cautions: tuple[str, ...] = ()  # problems of the file itself
    unmodelled: tuple[Doubt, ...] = ()
    notes: tuple[str, ...] = ()
    longest_only: bool = False  # examples may be shorter than the sequence that is priced
    derives_micro_batch: bool = False  # from the batch and the accumulation
    overlaps_from_zero: int | None = None  # the stage from which dp traffic overlaps unasked
    in_fp32: tuple[Setting, ...] = ()  # what follows if the run turns out to be in fp32

    def doubting(self, *more: Doubt) -> "Setup":
        return replace(self, unmodelled=(*self.unmodelled, *more))


def words_of(*tables: str) -> dict[str, str]:
    return {key: words for table in tables for key, words in _tables()[table]["words"].items()}


def remarks(values: Values, table: str) -> Iterator[Doubt]:
    return remarks_on(values, _tables()[table]["unmodelled"])


def remarks_on(values: Values, entries: Mapping[str, Any]) -> Iterator[Doubt]:
    """On the keys that the file sets to something other than their usual value."""
    for why, entry in entries.items():
        reach = dict(entry) if isinstance(entry, dict) else {"keys": entry}
        usual = (key.partition("=") for key in reach.pop("keys"))
        found = [
            key for key, _, value in usual if values.peek(key) not in (*OFF, *value.split("|"))
        ]
        if found:
            yield Doubt(f"{', '.join(map(values.spelt, found))}: {why}", **reach)


@cache
def _tables() -> dict[str, Any]:
    return packaged_toml("podwright.frameworks.read", "frameworks.toml")
