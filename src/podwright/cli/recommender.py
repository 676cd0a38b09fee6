"""`podwright recommender`."""

from typing import Annotated

import typer

import podwright
from podwright.cli import completion
from podwright.cli.options import Json, on_option
from podwright.cli.output import print_json, reported_errors, show
from podwright.cli.reporting import CsvFile, ReportFile, reports_for

Embeddings = Annotated[
    str | None,
    typer.Option(
        metavar="PLACE",
        help="sparsecore, gpu, tensorcore or host; by default the first that the chip has.",
    ),
]
Skew = Annotated[
    float | None,
    typer.Option(metavar="S", help="Zipf exponent of the ids: 1 by default, 0 for all rows alike."),
]


def recommender(
    context: typer.Context,
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="dlrm-dcnv2, dlrm, dlrm0-stand-in or a TOML file.",
            autocompletion=completion.recommenders,
        ),
    ],
    on: Annotated[str, on_option("64xh100, tpu-v4:4x4x8:twisted, v5p-128 or a TOML file.")],
    batch: Annotated[str, typer.Option(metavar="SIZE", help="Samples in a step; 64k is 65,536.")],
    embeddings: Embeddings = None,
    skew: Skew = None,
    chips_per_node: Annotated[
        int | None, typer.Option(metavar="N", help="Chips in a node.")
    ] = None,
    network: Annotated[
        str | None, typer.Option(metavar="GBIT/S", help="Gbit/s a chip, between nodes or slices.")
    ] = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
) -> None:
    """Shard a recommender's embedding tables, and price a training step.

    podwright recommender dlrm-dcnv2 --on tpu-v4:4x4x8:twisted --batch 65536
    """
    from podwright.report.recommender import recommender_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv)
        answer = podwright.estimate_recommender(
            model,
            on,
            batch=batch,
            embeddings=embeddings,
            skew=skew,
            chips_per_node=chips_per_node,
            network=network,
        )
        save_reports(answer)
    print_json(answer.to_dict()) if as_json else show(recommender_report(answer))
