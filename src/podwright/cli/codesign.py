"""`podwright codesign`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import podwright
from podwright.cli import completion
from podwright.cli.options import MODEL_HELP, Json, ProfileFile, on_option, with_training_options
from podwright.cli.output import print_json, reported_errors, show, tell
from podwright.cli.recommender import Embeddings, Skew


@with_training_options
def codesign(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help=f"{MODEL_HELP} Or a recommender.",
            autocompletion=completion.presets,
        ),
    ],
    on: Annotated[str, on_option()],
    memory_margin: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Of each chip's memory, to leave free: 5%.")
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many designs to list.")] = 5,
    profile: ProfileFile = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", readable=False, help="Save the best shape, for `plan`."),
    ] = None,
    embeddings: Embeddings = None,
    skew: Skew = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Search a model's shape together with the slice and the layout. What is given is pinned.

    podwright codesign llama-3-70b --on 512xtpu-v4 --seq-len 2k --batch 2048

    podwright codesign dlrm-dcnv2 --on 128xtpu-v4 --batch 64k
    """
    from podwright.report.balance import recommender_codesign_report
    from podwright.report.reshaping import transformer_codesign_report

    with reported_errors(as_json):
        found = podwright.codesign(
            model,
            on,
            top=top,
            memory_margin=memory_margin,
            profile=profile,
            out=out,
            embeddings=embeddings,
            skew=skew,
            **options,
        )
    if out is not None:
        tell(f"Saved the best shape to {out}.")
    if as_json:
        print_json(found.to_dict())
    elif isinstance(found, podwright.TransformerCodesign):
        show(transformer_codesign_report(found))
    else:
        show(recommender_codesign_report(found))
