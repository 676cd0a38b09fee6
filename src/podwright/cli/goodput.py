"""`podwright pod goodput`."""

from typing import Annotated

import typer

import podwright
from podwright.cli.options import Json, on_option
from podwright.cli.output import print_json, reported_errors, show
from podwright.cli.reporting import CsvFile, ReportFile, reports_for


def goodput(
    context: typer.Context,
    slice: Annotated[
        str, typer.Option(metavar="CHIPS", help="Every job's size: 1024, or a shape like 8x8x16.")
    ],
    availability: Annotated[
        str, typer.Option(metavar="SHARE", help="Share of the time that a host is up: 0.99 or 99%.")
    ],
    on: Annotated[str, on_option("tpu-v4, tpu-v5p, or a chip's TOML file.", "CHIP")] = "tpu-v4",
    seed: Annotated[int, typer.Option(metavar="N", help="Of the Monte Carlo check.")] = 0,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
) -> None:
    """The share of a pod that can work, with optical switches and with static wiring.

    podwright pod goodput --slice 1024 --availability 0.99
    """
    from podwright.report.goodput import goodput_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv)
        answer = podwright.pod_goodput(slice, availability, on=on, seed=seed)
        save_reports(answer)
    print_json(answer.to_dict()) if as_json else show(goodput_report(answer))
