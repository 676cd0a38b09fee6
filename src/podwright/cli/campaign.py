"""`podwright campaign` and `podwright compare`."""

from typing import Annotated, Any

import typer

from podwright.cli.costing import with_cost_options
from podwright.cli.options import (
    MODEL_HELP,
    Command,
    Json,
    OptionTable,
    ProfileFile,
    model_argument,
    on_option,
    with_options,
    with_training_options,
)
from podwright.cli.output import print_json, reported_errors, show
from podwright.cli.reporting import CsvFile, ReportFile, reports_for

Model = Annotated[str, model_argument(f"{MODEL_HELP} Or a scenario file.")]
_CLUSTER_HELP = "512xh100, tpu-v5p:8x8x8 or a TOML file; a bare chip, with a limit to size it."

_CAMPAIGN: OptionTable = {
    "Job": {
        "start": (str, "DATE", "The first day, like 2027-03-01; today by default."),
        "step_time": (str, "TIME", "A step that you measured, like 6.7s, in place of a plan."),
        "memory_margin": (str, "SHARE", "Of each chip's memory, to leave free; 5% by default."),
    },
    "Limits": {
        "deadline": (str, "TIME", "Like 30d. A bare chip gets the cheapest size that meets it."),
        "budget": (str, "USD", "Like 5M. Without a deadline, the fastest size within it."),
        "max_power": (str, "POWER", "The building's rated peak, like 20MW."),
        "percentile": (int, "50|90", "Of the days, by which limits are judged; 90 by default."),
    },
    "Failures and recovery": {
        "failure_rate": (str, "SHARE", "Stops for a node a day; 0.38% for 8 chips by default."),
        "detection_time": (str, "TIME", "From a fault to the hung job's end; 5min by default."),
        "restore_time": (str, "TIME", "From there to the next step; 5min and the reading."),
        "checkpoint": (str, "KIND", "blocking (the default) or async."),
        "checkpoint_time": (str, "TIME", "The pause of a save; by default from its size."),
        "checkpoint_interval": (str, "TIME", "Compute between saves; by default the best."),
        "storage": (str, "GB/S", "What the file system sustains in all."),
        "node_storage": (str, "GB/S", "What it gives a node."),
        "repair_time": (str, "TIME", "The mean for a node; 5.5d by default."),
        "spares": (int, "N", "Spare nodes, or cubes of a TPU pod, to hold and pay for."),
        "spare_confidence": (str, "SHARE", "How often spares must be enough; 99% by default."),
        "preemption_rate": (str, "SHARE", "On spot terms, for a node a day; 5% for 8 chips."),
        "preemption_wait": (str, "TIME", "Until the chips are back; 20min by default."),
    },
}


def _with_campaign_options(command: Command) -> Command:
    return with_cost_options(with_training_options(with_options(command, _CAMPAIGN)))


@_with_campaign_options
def campaign(
    context: typer.Context,
    model: Model,
    on: Annotated[list[str] | None, on_option(_CLUSTER_HELP)] = None,
    profile: ProfileFile = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """The days, dollars and megawatts of a whole run, failures included.

    podwright campaign llama-3-405b --on 16384xh100 --seq-len 8k --batch 2048 --tokens 15.6T
    """
    from podwright.api.campaign import plan_campaign
    from podwright.report.campaign import campaign_report

    if on and len(on) > 1:
        raise typer.BadParameter("Give one cluster, or run `podwright compare`.", param_hint="--on")
    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv)
        answer = plan_campaign(model, on[0] if on else None, profile=profile, **options)
        save_reports(answer)
    print_json(answer.to_dict()) if as_json else show(campaign_report(answer))


@_with_campaign_options
def compare(
    context: typer.Context,
    model: Model,
    on: Annotated[list[str] | None, on_option(f"Once for each: {_CLUSTER_HELP}")] = None,
    profile: ProfileFile = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """The same run on several clusters: the cheapest, the fastest, and whether that is clear.

    podwright compare llama-3-70b --on 512xh100 --on v5p-1024 --seq-len 8k --batch 512 --tokens 2T
    """
    from podwright.api.comparison import compare as side_by_side
    from podwright.report.comparison import comparison_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv)
        answer = side_by_side(model, on or (), profile=profile, **options)
        save_reports(answer)
    print_json(answer.to_dict()) if as_json else show(comparison_report(answer))
