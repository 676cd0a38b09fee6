"""Numbers and users' text, as reports show them."""

import re

from podwright.base.ranges import Range
from podwright.base.words import capitalized, plural
from podwright.hardware.catalog import chip_key, find_chip

_BESIDE_THE_NAME = re.compile(r" \(.*\)| SXM\d?| NVL72|^(GeForce|Instinct|Tesla) ")


def printable(text: str) -> str:
    """Users' text without the control characters that would drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def count(number: float) -> str:
    """Three digits and a decimal suffix: 70.6B."""
    rounded = float(f"{number:.3g}")
    for suffix, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if rounded >= size:
            return f"{rounded / size:,g}{suffix}"
    return f"{rounded:g}"


def digits(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 1e-3 else "0"


def seconds(value_s: float) -> str:
    return f"{digits(value_s)} s" if value_s >= 0.1 else f"{digits(value_s * 1e3)} ms"


def figure(value: float) -> str:
    """Three digits, however large."""
    return digits(value) if value < 1e6 else f"{value:.2e}"


def time_unit(days: float) -> tuple[str, float]:
    """The unit that suits a run, and how many of it make a day."""
    if days * 1440 < 1:
        return "seconds", 86_400
    return ("days", 1) if days >= 2 else ("hours", 24) if days >= 0.1 else ("minutes", 1440)


def run_time(days: float, like_days: float | None = None) -> str:
    """In the unit that suits it, or that suits the figure which it stands beside."""
    unit, scale = time_unit(like_days or days)
    return f"{figure(days * scale)} {unit}"


def run_time_span(days: float, ends: Range) -> str:
    return f"{figure(ends[0] * time_unit(days)[1])} to {run_time(ends[1], days)}"


def chips_in_words(chips: int, key: str) -> str:
    """256 GB300 GPUs, as those who pay for them say it."""
    if not chip_key(key):
        return (
            f"{plural(chips, 'rank')} on this machine"
            if key == "local"
            else plural(chips, f"{key} chip")
        )
    chip = find_chip(key)
    noun = {"gpu": "GPU", "cpu": "CPU"}.get(chip.kind, "chip")
    return plural(chips, f"{_BESIDE_THE_NAME.sub('', chip.name)} {noun}")


def size_in_words(parameters: int, active_parameters: int) -> str:
    active = f", {count(active_parameters)} active" if active_parameters < parameters else ""
    return f"{count(parameters)} parameters{active}"


def sentence(text: str) -> str:
    return capitalized(text).removesuffix(".") + "."
