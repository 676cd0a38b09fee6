"""The measurement tables that ship in the package."""

import csv
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from podwright.base.files import data_folder


def packaged_rows(name: str) -> list[dict[str, str]]:
    """The rows of `data/<name>`."""
    return list(csv.DictReader(_lines(name)))


@cache
def packaged_columns(name: str) -> dict[str, list[str]]:
    """Its columns, which are quicker to read."""
    return {title: cells for title, *cells in zip(*csv.reader(_lines(name)), strict=True)}


def with_series(runs: Iterable[Any], folder: str) -> tuple[Any, ...]:
    """Each run with the series that the `sources.csv` in its folder gives."""
    series = {row["source"]: row["series"] for row in packaged_rows(f"{folder}/sources.csv")}
    return tuple(replace(run, series=series[run.source]) for run in runs)


def _lines(name: str) -> list[str]:
    return (data_folder("podwright.evidence") / name).read_text("utf-8").splitlines()
