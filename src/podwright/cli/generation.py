"""`podwright generate`."""

from typing import Annotated

import typer

from podwright.cli.options import Json, TokenizerName
from podwright.cli.output import print_json, reported_errors, show

# Control characters, which would drive a terminal, are shown as Python spells them.
_HARMLESS = {
    code: repr(chr(code))[1:-1]
    for code in (*range(0x20), *range(0x7F, 0xA0))
    if chr(code) not in "\n\t"
}


def generate(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A run, an adapter, a folder with weights, or a hub id."
        ),
    ],
    prompt: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The text to continue or translate, or with masks."),
    ] = None,
    chat: Annotated[
        bool | None,
        typer.Option(
            help="Ask through the chat template; by default after a run on conversations."
        ),
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A system message, before the prompt.")
    ] = None,
    image: Annotated[
        str | None, typer.Option(metavar="FILE", help="The image to classify.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="Stop after this many; 200 by default.")
    ] = None,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="0 takes the likeliest token; above it, draw one.")
    ] = 0,
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="Draw among the K likeliest, or list K choices.")
    ] = None,
    top_p: Annotated[
        float | None, typer.Option(metavar="P", help="Draw among the fewest whose odds reach P.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Make the draws repeat.")] = None,
    beams: Annotated[
        int | None, typer.Option(metavar="N", help="Translations to follow at once; 4 by default.")
    ] = None,
    length_penalty: Annotated[
        float | None, typer.Option(metavar="A", help="More favours longer ones; 0.6 by default.")
    ] = None,
    tokenizer: TokenizerName = None,
    as_json: Json = False,
) -> None:
    """Continue or translate a text, fill its masks, or classify an image, with a trained model.

    podwright generate run --prompt "In the beginning"
    """
    from podwright.api import generation
    from podwright.report.generation import choices_report

    with reported_errors(as_json):
        answer = generation.generate(
            model,
            prompt,
            chat=chat,
            system=system,
            image=image,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            beams=beams,
            length_penalty=length_penalty,
            tokenizer=tokenizer,
        )
        if as_json:
            given = {"prompt": prompt} if image is None else {"image": image}
            print_json(given | answer.to_dict())
            return
        if prompt and answer.kind == "continuation":
            print(prompt.translate(_HARMLESS), end="", flush=True)
        try:
            for piece in answer:
                print(piece.translate(_HARMLESS), end="", flush=True)
        finally:
            print()
        if answer.choices:
            print()
            show(choices_report(answer, lambda text: text.translate(_HARMLESS)))
