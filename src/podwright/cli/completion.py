"""The names that a shell offers for a word. Typer keeps those that start as the word does."""

import re

from podwright.base.files import packaged_toml


def presets() -> list[str]:
    return list(packaged_toml("podwright.model", "presets.toml"))


def recommenders() -> list[str]:
    return list(packaged_toml("podwright.recommender", "presets.toml"))


def stacks() -> list[str]:
    return list(packaged_toml("podwright.profile", "stacks.toml"))


def serving_stacks() -> list[str]:
    return list(packaged_toml("podwright.profile", "serving_stacks.toml"))


def export_targets() -> list[str]:
    from podwright.api.export import EXPORT_TARGETS

    return list(EXPORT_TARGETS)


def chips(incomplete: str) -> list[str]:
    """Behind any count that is typed: 512xh gives 512xh100."""
    from podwright.hardware.catalog import ALIASES, all_chips

    count = typed[0] if (typed := re.match(r"\d+k?x", incomplete)) else ""
    return [count + name for name in (*(chip.key for chip in all_chips()), *ALIASES)]
