"""Options as the public functions take them: by keyword, with None for one that is left out."""

from collections.abc import Mapping
from typing import Any

from podwright.base.errors import InputError, quoted

Size = int | str  # 8192 or "8k"

_KINDS = {"tensor": "tp", "pipeline": "pp", "context": "cp", "expert": "ep", "data": "dp"}
_KINDS["virtual_pipeline"] = "vpp"
# What frameworks call a layout's options.
LONG_NAMES = {
    f"{stem}{end}": short
    for kind, short in _KINDS.items()
    for stem in (short, *(f"{kind}_{w}" for w in ("parallel", "parallelism", "model_parallel")))
    for end in ("", "_size", "_degree")
} | {
    **dict.fromkeys(("micro_batch_size", "microbatch", "microbatch_size", "mbs"), "micro_batch"),
    **dict.fromkeys(("global_batch_size", "gbs"), "global_batch"),
    **dict.fromkeys(("sequence_length", "seq_length"), "seq_len"),
    **dict.fromkeys(("sequence_parallelism", "sp"), "sequence_parallel"),
    "zero_stage": "zero",
}


def short_name(name: str) -> str:
    return LONG_NAMES.get(name, name)


def flag(name: str) -> str:
    """The option as it is typed on the command line."""
    return "--" + name.replace("_", "-")


def stated(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def checked_whole(value: object, what: str, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise InputError(
            f"{what} is {quoted(value)}. Give a whole number from {least} to {most:,}."
        )
    return value


def checked_seed(seed: object) -> int:
    return checked_whole(seed, "--seed", 0, 2**64 - 1)
