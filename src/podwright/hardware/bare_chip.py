"""An `--on` that names a chip, and leaves the count to the command."""

from pathlib import Path

from podwright.base.files import Source
from podwright.base.paths import existing_path
from podwright.hardware.catalog import chip_key
from podwright.hardware.cluster_file import read_request
from podwright.hardware.load import load_chip
from podwright.hardware.slices import slice_sizes


def is_bare(on: Source) -> bool:
    """A chip's name or file, without a count."""
    text = str(on).strip()
    if text.lower().endswith(".toml") and existing_path(text):
        request = read_request(Path(text))
        return not (request.chips or request.slice)
    return chip_key(text.lower()) is not None


def smallest(on: Source) -> str:
    """The least cluster of a bare chip."""
    chip = load_chip(on)
    return f"{slice_sizes(chip)[0] if chip.torus_axes else 1}x{on}"


def is_any(on: Source) -> bool:
    return isinstance(on, str) and on.strip().lower() == "any"
