"""`podwright pod topology`."""

from typing import Annotated

import typer

import podwright
from podwright.cli.options import Json, on_option
from podwright.cli.output import print_json, reported_errors, show
from podwright.cli.reporting import CsvFile, ReportFile, reports_for


def topology(
    context: typer.Context,
    shape: Annotated[str, typer.Argument(metavar="SHAPE", help="4x4x8, 4x4x8:twisted or 16x16.")],
    twisted: Annotated[bool, typer.Option("--twisted", help="Twist the torus.")] = False,
    on: Annotated[
        str | None,
        on_option("A chip on a torus (tpu-v4 by default), or a TOML file.", "CHIP"),
    ] = None,
    size: Annotated[
        str, typer.Option(metavar="BYTES", help="Each chip's buffer in the collectives.")
    ] = "1GiB",
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
) -> None:
    """Show a slice's hops, bisection, busiest link and collective times.

    podwright pod topology 4x4x8 --twisted
    """
    from podwright.report.topology import topology_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv)
        answer = podwright.pod_topology(shape, twisted=twisted, on=on, size=size)
        save_reports(answer)
    print_json(answer.to_dict()) if as_json else show(topology_report(answer))
