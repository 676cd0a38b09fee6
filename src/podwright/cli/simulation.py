"""`podwright pod simulate`."""

from typing import Annotated, Any

import typer

import podwright
from podwright.cli.options import Json, on_option
from podwright.cli.output import print_json, reported_errors, show
from podwright.cli.reporting import CsvFile, ReportFile, reports_for


def _job(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Jobs")


def _failure(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Failures and recovery")


def simulate(
    context: typer.Context,
    on: Annotated[str, on_option("tpu-v4, tpu-v5p, or a chip's TOML file.", "CHIP")] = "tpu-v4",
    days: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Of each run: 30, or as long as --jobs.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the jobs and the failures.")] = 0,
    repeats: Annotated[
        int | None, typer.Option(metavar="N", help="Runs to average: 5, or fewer if they are long.")
    ] = None,
    jobs: Annotated[
        str | None, _job("FILE", "A CSV of arrival_h, slice and duration_h, instead of the mix.")
    ] = None,
    load: Annotated[str | None, _job("SHARE", "Work offered, of the pod's chip time: 70%.")] = None,
    mean_duration: Annotated[str | None, _job("TIME", "Of a job's compute: 3h.")] = None,
    shares: Annotated[
        str | None, _job("WHAT", "What the published mix counts: slices (the default) or chips.")
    ] = None,
    availability: Annotated[
        str | None, _failure("SHARE", "Of a host, like 99.9%. It sets the repair time.")
    ] = None,
    failure_rate: Annotated[str | None, _failure("SHARE", "Hosts failing a day: 0.08%.")] = None,
    repair_time: Annotated[str | None, _failure("TIME", "The mean for a host: 5.5d.")] = None,
    checkpoint_time: Annotated[str | None, _failure("TIME", "The pause of a save: 40s.")] = None,
    checkpoint_interval: Annotated[
        str | None, _failure("TIME", "Compute between saves; by default the best for each job.")
    ] = None,
    restore_time: Annotated[str | None, _failure("TIME", "After a failure: 10min.")] = None,
    reconfigure_time: Annotated[
        str | None, _failure("TIME", "Of the switches, when a slice starts: 10s.")
    ] = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
) -> None:
    """Play jobs against host failures, with optical switches and with static wiring.

    podwright pod simulate --days 30 --seed 1
    """
    from podwright.report.simulation import simulation_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv)
        answer = podwright.pod_simulate(
            on,
            days=days,
            seed=seed,
            repeats=repeats,
            jobs=jobs,
            load=load,
            mean_duration=mean_duration,
            shares=shares,
            availability=availability,
            failure_rate=failure_rate,
            repair_time=repair_time,
            checkpoint_time=checkpoint_time,
            checkpoint_interval=checkpoint_interval,
            restore_time=restore_time,
            reconfigure_time=reconfigure_time,
        )
        save_reports(answer)
    print_json(answer.to_dict()) if as_json else show(simulation_report(answer))
