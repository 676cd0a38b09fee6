"""The measurement tables that ship in the package."""

import csv

from podwright.base.files import data_folder


def packaged_rows(name: str) -> list[dict[str, str]]:
    """The rows of `data/<name>`."""
    text = (data_folder("podwright.evidence") / name).read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))
