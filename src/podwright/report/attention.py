"""What one token attends to, on one terminal screen."""

from pathlib import Path

from rich.console import Group
from rich.table import Table
from rich.text import Text

from podwright.engine.inference.attention_result import Attended, AttentionWeights, Focus
from podwright.report.text import bar, labelled, listing, printable, under

_LEADING, _LISTED, _BAR_CELLS = 3, 8, 20
_WHERE = {"encoder": " of the encoder", "cross": " of cross-attention"}
_NOTES = (
    "A head with nothing to look for tends to rest on the first token or on a separator.",
    "A weight shows where a head looks, not why the model answers. Layers and heads count from 0.",
)


def attention_report(found: AttentionWeights, page: Path | None) -> Group:
    focus = found.focus
    question = [("Model", found.model), ("Text", found.text)]
    if found.target is not None:
        question.append(("Target", found.target))
    most = [f"{_name(key, focus)} ({key.mean_weight:.0%})" for key in focus.attends_to[:_LEADING]]
    answer: list[tuple[str, Text | str]] = [
        (
            "Answer",
            Text.assemble(
                (printable(f'"{focus.token}" attends most to {", ".join(most)}'), "bold"),
                f", as a mean of the {focus.heads:,} heads{_WHERE.get(focus.kind, '')}.",
            ),
        )
    ]
    if sharp := focus.sharpest:
        head = f"layer {sharp.peak_layer}, head {sharp.peak_head}"
        link = f'{head} gives "{sharp.token}" {sharp.peak_weight:.0%}'
        answer.append(("", f"Its sharpest link to a word elsewhere: {link}."))
    saved = f"{page} shows every layer and head." if page else "--out FILE.html draws every head."
    return Group(
        labelled([*question, ("", ""), *answer]),
        "",
        _table(focus),
        "",
        labelled([("Page  ", saved), *under("Notes", _NOTES)]),
    )


def _name(key: Attended, focus: Focus) -> str:
    own = focus.kind != "cross" and key.position == focus.position
    return "itself" if own else f'"{key.token}"'


def _table(focus: Focus) -> Table:
    table = listing("token", "", "mean", "at most", "in layer", "head", "position", left=2)
    for key in focus.attends_to[:_LISTED]:
        table.add_row(
            printable(key.token),
            bar(key.mean_weight, _BAR_CELLS, "blue"),
            f"{key.mean_weight:.1%}",
            f"{key.peak_weight:.1%}",
            *map(str, (key.peak_layer, key.peak_head, key.position)),
        )
    return table
