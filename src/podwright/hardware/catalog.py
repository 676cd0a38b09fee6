"""The catalog: one TOML file a chip, with its figures grouped by how sure they are."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from types import MappingProxyType
from typing import Literal, get_args

from podwright.base.errors import unknown
from podwright.base.files import data_folder, packaged_toml
from podwright.base.words import folded
from podwright.hardware.accelerator import Accelerator, Kind

Certainty = Literal["opened", "second-hand", "derived", "unverified"]

ALIASES = {
    "a100": "a100-80gb",
    "a100-sxm": "a100-80gb",
    "a6000": "rtx-a6000",
    "a800": "a800-80gb",
    "gb200-nvl72": "gb200",
    "gb300-nvl72": "gb300",
    "h100": "h100-sxm",
    "h100-80gb": "h100-sxm",
    "h100-sxm5": "h100-sxm",
    "h200-sxm": "h200",
    "ironwood": "tpu-v7",
    "tpu7x": "tpu-v7",
    "tpu-v7x": "tpu-v7",
    "trillium": "tpu-v6e",
    "trn2": "trainium2",
    "v100": "v100-32gb",
    "v5litepod": "tpu-v5e",
    **{f"v{tpu}": f"tpu-v{tpu}" for tpu in ("1", "2", "3", "4", "5e", "5p", "6e", "7")},
}


@dataclass(frozen=True, kw_only=True)
class ChipEntry:
    """A chip with where its figures come from."""

    chip: Accelerator
    sources: tuple[str, ...]
    note: str
    certainty: Mapping[str, Certainty]  # by field of `Accelerator`, for each figure that it has


def find_chip(name: str) -> Accelerator:
    return chip_entry(name).chip


def all_chips() -> tuple[Accelerator, ...]:
    """Every chip, by kind, then vendor, then age."""
    kinds = get_args(Kind)
    return tuple(
        sorted(
            (_entry(key).chip for key in _keys()),
            key=lambda chip: (kinds.index(chip.kind), chip.vendor, chip.year or 0, chip.key),
        )
    )


def chip_entry(name: str) -> ChipEntry:
    key = chip_key(name)
    if key is None:
        cure = "`podwright hardware` lists the catalog; describe any other chip in a TOML file."
        raise unknown("chip", name, [*_keys(), *ALIASES], cure)
    return _entry(key)


def chip_key(name: str) -> str | None:
    """The catalog's key for a name or alias, whatever its case, spaces and hyphens."""
    return _spellings().get(folded(name))


def key_of_device(name: str) -> str | None:
    """The key for a driver's name of a GPU, like NVIDIA A100-SXM4-80GB. Variants stay unknown."""
    makers_words = r"\b(nvidia|tesla|geforce|amd|instinct|sxm\d?|hbm\de?|oam)\b"
    return chip_key(name) or chip_key(re.sub(makers_words, "", name.lower()))


@cache
def _keys() -> tuple[str, ...]:
    names = (path.name for path in data_folder("podwright.hardware").iterdir())
    return tuple(sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml")))


@cache
def _spellings() -> dict[str, str]:
    names = {key: key for key in _keys()} | ALIASES
    return {folded(name): key for name, key in names.items()}


@cache
def _entry(key: str) -> ChipEntry:
    # The tests pass every entry through Pydantic, which spares each run the cost of importing it.
    table = packaged_toml("podwright.hardware", f"{key}.toml")
    marks = {name: mark for mark in get_args(Certainty) for name in table.get(mark, ())}
    figures = {name: table[mark][name] for name, mark in marks.items()}
    shapes = tuple(map(tuple, figures.pop("slice_shapes", ())))
    in_order = {
        field.name: marks[field.name] for field in fields(Accelerator) if field.name in marks
    }
    return ChipEntry(
        chip=Accelerator(key=key, slice_shapes=shapes, **table["chip"], **figures),
        sources=tuple(table["sources"]),
        note=table["note"],
        certainty=MappingProxyType(in_order),
    )
