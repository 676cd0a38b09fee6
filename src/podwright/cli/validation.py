"""`podwright validate` and `podwright calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

import podwright
from podwright.cli.options import Json, ProfileFile
from podwright.cli.output import print_json, reported_errors, show, tell
from podwright.cli.reporting import CsvFile, ReportFile, check_name, reports_for


def validate(
    context: typer.Context,
    runs: Annotated[
        str | None, typer.Argument(metavar="RUNS.csv", help="By default, the published runs.")
    ] = None,
    serving: Annotated[
        bool, typer.Option("--serving", help="Serving runs: the published ones, without a table.")
    ] = False,
    finetuning: Annotated[
        bool, typer.Option("--finetuning", help="The published fine-tuning runs, without a table.")
    ] = False,
    profile: ProfileFile = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
) -> None:
    """Predict a table of training, fine-tuning or serving runs, and score the predictions.

    podwright validate my-runs.csv
    """
    from podwright.report.validation import validation_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv)
        result = podwright.validate(runs, profile=profile, serving=serving, finetuning=finetuning)
        save_reports(result)
    print_json(result.to_dict()) if as_json else show(validation_report(result))


def calibrate(
    runs: Annotated[
        str | None, typer.Argument(metavar="RUNS.csv", help="At least three measured runs.")
    ] = None,
    local: Annotated[
        bool, typer.Option("--local", help="Measure this machine instead, for --on local.")
    ] = False,
    profile: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="The machine of the runs on local, or a profile to add serving runs to.",
        ),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Save the profile, for --profile."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit a profile to your own runs, or measure this machine.

    podwright calibrate my-runs.csv --out site.toml

    podwright calibrate --local
    """
    from podwright.report.validation import calibration_report

    with reported_errors(as_json):
        check_name(out)
        if local and (runs or profile):
            raise podwright.InputError(
                f"--local measures this machine, and reads no {'runs' if runs else 'profile'}. "
                "Run it alone first; `podwright calibrate RUNS.csv` then starts from it."
            )
        if local:
            _measure(out, as_json)
            return
        if runs is None:
            raise podwright.InputError("There is nothing to fit. Give RUNS.csv, or --local.")
        if out is not None and Path(out).resolve() == Path(runs).resolve():
            raise podwright.InputError("--out would overwrite the runs. Give another name.")
        result = podwright.calibrate(runs, profile=profile)
        if out is not None:
            result.save(out)
    print_json(result.to_dict()) if as_json else show(calibration_report(result))
    tell("Nothing was saved: give --out FILE." if out is None else f"Saved the profile to {out}.")


def _measure(out: str | None, as_json: bool) -> None:
    from podwright.engine.measure.calibrate import calibrate_local
    from podwright.report.machine import machine_report

    result = calibrate_local(on_progress=tell)
    print_json(result.to_dict()) if as_json else show(machine_report(result))
    if result.cache_file:
        tell(f"Stored in {result.cache_file}, where --on local finds it.")
    if out is not None:
        result.save(out)
        tell(f"Saved the profile to {out}.")
