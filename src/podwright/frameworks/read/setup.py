"""`Setup`: what a reader understood of a file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from podwright.base.files import packaged_toml
from podwright.frameworks.read.values import Setting, Values

_OFF = ("", "false", "none", "0", "0.0", "[]", "{}", "auto")


@dataclass(frozen=True, kw_only=True)
class Setup:
    """Besides options and switches, a setting may be one of these.

    `model`, `chips`, `measured` (seconds), `expert_tp`, `accumulation` (micro-batches a step on
    each rank), `pipeline_round` (those of them that fill a pipeline once) and `replicas` (copies of
    the sharded state).
    """

    framework: str
    settings: tuple[Setting, ...]
    words: Mapping[str, str]  # for changes, as data/frameworks.toml describes
    cautions: tuple[str, ...] = ()  # what could overturn the answer
    unmodelled: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    derives_micro_batch: bool = False  # from the batch and the accumulation
    overlaps_from_zero: int | None = None  # the stage from which dp traffic overlaps unasked
    widens_weights: bool = False  # the trained ones, to fp32, whatever the optimizer
    in_fp32: tuple[Setting, ...] = ()  # what follows if the run turns out to be in fp32


def words_of(*tables: str) -> dict[str, str]:
    return {key: words for table in tables for key, words in _tables()[table]["words"].items()}


def remarks(values: Values, table: str, kind: str = "unmodelled") -> Iterator[str]:
    """On the keys that the file sets to something other than their usual value."""
    for why, keys in _tables()[table].get(kind, {}).items():
        usual = (key.partition("=") for key in keys)
        found = [
            key for key, _, value in usual if values.peek(key) not in (*_OFF, *value.split("|"))
        ]
        if found:
            yield f"{', '.join(map(values.spelt, found))}: {why}"


@cache
def _tables() -> dict[str, Any]:
    return packaged_toml("podwright.frameworks.read", "frameworks.toml")
