"""`podwright plan` and `podwright estimate`."""

from typing import Annotated, Any

import typer

import podwright
from podwright.cli.options import (
    Json,
    ProfileFile,
    model_argument,
    on_option,
    with_training_options,
)
from podwright.cli.output import print_json, reported_errors, show, tell
from podwright.cli.reporting import CsvFile, ReportFile, reports_for

Out = Annotated[
    str | None, typer.Option(metavar="FILE", help="Save the plan, for `export` and --plan.")
]


@with_training_options
def plan(
    context: typer.Context,
    model: Annotated[str, model_argument()],
    on: Annotated[str, on_option()],
    memory_margin: Annotated[
        str, typer.Option(metavar="SHARE", help="Share of each chip's memory to leave free.")
    ] = "5%",
    top: Annotated[int, typer.Option(metavar="N", help="How many layouts to list.")] = 5,
    profile: ProfileFile = None,
    out: Out = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Find the best parallel layout. Layout flags that are given are pinned.

    podwright plan llama-3-70b --on 512xh100 --seq-len 8k --batch-tokens 4M
    """
    from podwright.report.training import search_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv, out)
        search = podwright.plan(
            model, on, memory_margin=memory_margin, top=top, profile=profile, **options
        )
        _save(search.best, out)
        save_reports(search)
    print_json(search.to_dict()) if as_json else show(search_report(search))


@with_training_options
def estimate(
    context: typer.Context,
    model: Annotated[str | None, model_argument()] = None,
    on: Annotated[str | None, on_option()] = None,
    plan: Annotated[
        str | None, typer.Option(metavar="FILE", help="A saved plan; other options change it.")
    ] = None,
    profile: ProfileFile = None,
    out: Out = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Price one layout. An omitted degree is 1; other flags take the fastest value that fits.

    podwright estimate llama-3-8b --on 8xh100 --seq-len 8k --batch 128 --tp 2
    """
    from podwright.report.training import estimate_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv, out)
        answer = podwright.estimate(model, on, plan=plan, profile=profile, **options)
        _save(answer, out)
        save_reports(answer)
    print_json(answer.to_dict()) if as_json else show(estimate_report(answer))


def _save(answer: "podwright.Estimate", out: str | None) -> None:
    if out is not None:
        answer.save(out)
        tell(f"Saved the plan to {out}.")
