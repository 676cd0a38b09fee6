"""`podwright roofline`."""

from typing import Annotated

import typer

import podwright
from podwright.cli import completion
from podwright.cli.options import Images, ImageSize, Json, TargetLen, on_option
from podwright.cli.output import print_json, reported_errors, show
from podwright.cli.reporting import CsvFile, ReportFile, reports_for

_SUBJECT_HELP = 'A model as in `plan`, conv, or an einsum in quotes: "ij,jk->ik".'
_DIMS_HELP = (
    "An einsum's sizes: i=64,j=4k. For conv: n images of c channels, h by w, k filters of r by s, "
    "and any stride, pad or groups."
)


def roofline(
    context: typer.Context,
    subject: Annotated[
        str,
        typer.Argument(metavar="SUBJECT", help=_SUBJECT_HELP, autocompletion=completion.presets),
    ],
    on: Annotated[
        list[str] | None,
        on_option("A chip or a chip file. Repeat it to compare.", "CHIP"),
    ] = None,
    seq_len: Annotated[
        str | None, typer.Option(metavar="SIZE", help="A model's context; by default up to 2k.")
    ] = None,
    batch: Annotated[
        str | None, typer.Option(metavar="SIZE", help="A model's sequences; 1 by default.")
    ] = None,
    target_len: TargetLen = None,
    images: Images = None,
    image_size: ImageSize = None,
    decode: Annotated[
        bool, typer.Option("--decode", help="One new token a sequence, not a forward pass.")
    ] = False,
    dims: Annotated[list[str] | None, typer.Option(metavar="SIZES", help=_DIMS_HELP)] = None,
    precision: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="bf16, fp16, fp32, fp8, int8 or fp4, for every chip."),
    ] = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
) -> None:
    """Show what binds each operation of a model, a convolution or an einsum, chip by chip.

    podwright roofline llama-3-8b --on xeon-8480 --on h100 --on tpu-v4 --seq-len 2k --batch 1
    """
    from podwright.report.roofline import roofline_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv)
        answer = podwright.roofline(
            subject,
            on or [],
            seq_len=seq_len,
            batch=batch,
            decode=decode,
            dims=",".join(dims) if dims else None,
            precision=precision,
            target_len=target_len,
            images=images,
            image_size=image_size,
        )
        save_reports(answer)
    print_json(answer.to_dict()) if as_json else show(roofline_report(answer))
