"""`podwright report`."""

from pathlib import Path
from typing import Annotated

import typer

from podwright.cli.options import Json
from podwright.cli.output import print_json, reported_errors, show
from podwright.cli.reporting import CsvFile, reports_for


def report(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A folder that `train --out` wrote.")],
    out: Annotated[
        str | None,
        typer.Option(
            "--out",
            "--report",
            metavar="FILE.html",
            help="The page; without --csv, RUN/report.html.",
        ),
    ] = None,
    csv: CsvFile = None,
    as_json: Json = False,
) -> None:
    """Draw a training run's loss and speed, also while it runs.

    podwright report run --out run.html
    """
    from podwright.engine.run.history import run_history
    from podwright.report.pages.run import run_summary

    with reported_errors(as_json):
        history = run_history(run)
        page = str(Path(run, "report.html")) if out is None and csv is None else out
        reports_for(context, page, csv)(history)
    print_json(history.to_dict()) if as_json else show(run_summary(history))
