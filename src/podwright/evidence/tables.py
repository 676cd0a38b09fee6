"""The measurement tables that ship in the package."""

import csv
from functools import cache

from podwright.base.files import data_folder


def packaged_rows(name: str) -> list[dict[str, str]]:
    """The rows of `data/<name>`."""
    return list(csv.DictReader(_lines(name)))


@cache
def packaged_columns(name: str) -> dict[str, list[str]]:
    """Its columns, which are quicker to read."""
    return {title: cells for title, *cells in zip(*csv.reader(_lines(name)), strict=True)}


def _lines(name: str) -> list[str]:
    return (data_folder("podwright.evidence") / name).read_text("utf-8").splitlines()
