"""Numbers and names, as messages write them."""

import math
import re
from collections.abc import Sequence


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' if number != 1 else ''}"


def listed(words: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it leaves "GPU" as it is."""
    return text[:1].upper() + text[1:]


def rounded_up(value: float) -> float:
    """To three digits, so that a limit which a message proposes can be met."""
    unit = 10.0 ** (math.floor(math.log10(value or 1)) - 2)
    return round(math.ceil(value / unit) * unit, 9)


def folded(name: str) -> str:
    """A name without its case, spaces and hyphens, to compare with another."""
    return re.sub(r"[\s_-]", "", name.lower())
