"""The likeliest tokens or classes on the terminal."""

from collections.abc import Callable

from rich.table import Table

from podwright.engine.inference.answers import Generated
from podwright.report.text import labelled


def choices_report(answer: Generated, harmless: Callable[[str], str]) -> Table:
    rows = []
    for number, choices in enumerate(answer.choices, 1):
        name = "Classes" if answer.kind == "label" else f"Mask {number}"
        for choice in choices:
            rows.append((name, f"{choice.probability:6.1%}  {harmless(choice.text)}"))
            name = ""
    return labelled(rows)
