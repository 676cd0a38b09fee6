"""`podwright attention`."""

from pathlib import Path
from typing import Annotated

import typer

from podwright.cli.options import Json, TokenizerName
from podwright.cli.output import print_json, reported_errors, show, tell


def attention(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A run, a folder with weights, or a hub id.")
    ],
    text: Annotated[str, typer.Argument(metavar="SENTENCE", help="In quotes; up to 128 tokens.")],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "--report",
            metavar="FILE.html",
            readable=False,
            help="Save every head as one page.",
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What an encoder-decoder writes.")
    ] = None,
    word: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The word to follow; by default the last pronoun."),
    ] = None,
    tokenizer: TokenizerName = None,
    as_json: Json = False,
) -> None:
    """Draw a trained model's attention weights for a sentence, by layer and head.

    podwright attention openai-community/gpt2 "The robot fell, as it was tired." --out page.html
    """
    from podwright.api.attention import attention_weights
    from podwright.engine.inference.attention_result import page_path
    from podwright.report.attention import attention_report

    with reported_errors(as_json):
        page = out and page_path(out)
        found = attention_weights(model, text, target=target, word=word, tokenizer=tokenizer)
        if page:
            found.save(page)
    if not as_json:
        show(attention_report(found, page))
        return
    if page:
        tell(f"Saved the page to {page}.")
    print_json(found.to_dict())
