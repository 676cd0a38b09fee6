"""`podwright pod wire`."""

from typing import Annotated

import typer

import podwright
from podwright.cli.options import Json, on_option
from podwright.cli.output import print_json, reported_errors, show
from podwright.cli.reporting import CsvFile, ReportFile, reports_for


def wire(
    context: typer.Context,
    shapes: Annotated[
        list[str], typer.Argument(metavar="SHAPE...", help="Slices, like 4x4x8 or 4x8x8:twisted.")
    ],
    twisted: Annotated[bool, typer.Option("--twisted", help="Twist every slice.")] = False,
    on: Annotated[
        str | None,
        on_option("tpu-v4 (the default), tpu-v5p, tpu-v7 or a TOML file.", "CHIP"),
    ] = None,
    failed_hosts: Annotated[
        list[str] | None,
        typer.Option(metavar="HOSTS", help="Like 17,402. Their cubes are left out."),
    ] = None,
    swap: Annotated[
        list[str] | None,
        typer.Option(metavar="CUBES", help="Replace these cubes by spares, and show what changes."),
    ] = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
) -> None:
    """Pick healthy cubes for slices, and show each optical switch's circuits.

    podwright pod wire 4x8x8 --twisted --failed-hosts 17,402
    """
    from podwright.report.wiring import wiring_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv)
        answer = podwright.pod_wire(
            *shapes, twisted=twisted, on=on, failed_hosts=failed_hosts or (), swap=swap or ()
        )
        save_reports(answer)
    print_json(answer.to_dict()) if as_json else show(wiring_report(answer))
