"""`podwright model` and `podwright hardware`."""

from typing import Annotated

import typer

import podwright
from podwright.cli import completion
from podwright.cli.options import ImageSize, Json, model_argument
from podwright.cli.output import print_json, reported_errors, show


def model(
    model: Annotated[str, model_argument()],
    images: Annotated[
        str | None,
        typer.Option(metavar="N", help="Count a vision-language model's vision tower and images."),
    ] = None,
    image_size: ImageSize = None,
    as_json: Json = False,
) -> None:
    """Show a model's shape and its exact counts.

    podwright model qwen3-235b-a22b
    """
    from podwright.report.model import model_report

    with reported_errors(as_json):
        summary = podwright.describe_model(model, images=images, image_size=image_size)
    print_json(summary.to_dict()) if as_json else show(model_report(summary))


def hardware(
    chip: Annotated[
        str | None,
        typer.Argument(metavar="CHIP", help="One chip, in full.", autocompletion=completion.chips),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the catalog of chips, or show one with its sources.

    podwright hardware h100
    """
    from podwright.report.hardware import catalog_report, chip_report

    with reported_errors(as_json):
        chips = podwright.chips() if chip is None else podwright.chips(chip)
    if as_json:
        print_json({"chips": [entry.to_dict() for entry in chips]})
    elif chip is None:
        show(catalog_report(chips))
    else:
        show(chip_report(chips[0]))
        print("", *chips[0].sources, sep="\n")  # unwrapped, so that they stay links
