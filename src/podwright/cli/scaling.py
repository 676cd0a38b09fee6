"""`podwright scale fit` and `podwright scale budget`."""

from typing import Annotated, Any

import typer

from podwright.cli.costing import COST_OPTIONS
from podwright.cli.options import Command, Json, OptionTable, ProfileFile, with_options
from podwright.cli.output import print_json, reported_errors, show, tell
from podwright.cli.reporting import CsvFile, ReportFile, reports_for

_BUDGET_OPTIONS: OptionTable = {
    "Budget": {
        "flops": (str, "FLOPS", "Training FLOPs, like 5.76e23."),
        "usd": (str, "USD", "Or dollars, like 5M, spent --on a chip or a cluster."),
        "days": (
            str,
            "DAYS",
            "Or days --on a cluster. With --usd and a chip, the most to take: 30.",
        ),
        "on": (str, "CLUSTER", "512xh100, tpu-v5p:8x8x8, a TOML file, or a bare chip like h100."),
    },
    "Law": {
        "law": (
            str,
            "NAME",
            "besiroglu (the default), chinchilla, chinchilla-unrounded, sardana, muennighoff, "
            "kaplan, or a file from `scale fit --out`.",
        ),
        "unique_tokens": (str, "SIZE", "The data that you have. The law is then muennighoff."),
        "serve_tokens": (str, "SIZE", "Tokens that the model will serve, outside the budget."),
    },
    "Job": {
        "vocabulary": (str, "SIZE", "Of the shape; 32,000 by default."),
        "seq_len": (str, "SIZE", "Tokens in a sequence; 4k by default."),
        "batch": (str, "SIZE", "Sequences in a step; by default it grows with the budget."),
        "precision": (str, "NAME", "bf16 (the default), fp16, fp32, fp8 or int8."),
        "stack": (str, "NAME[:YEAR]", "megatron (the default on GPUs), maxtext (on TPUs), ..."),
        "chips_per_node": (int, "N", "Chips in a node."),
        "network": (str, "GBIT/S", "Gbit/s a chip, between nodes or slices."),
    },
}


def fit(
    context: typer.Context,
    runs: Annotated[
        str, typer.Argument(metavar="RUNS.csv", help="params, tokens, loss, and perhaps source.")
    ],
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Fit only this one.")] = None,
    drop_highest: Annotated[
        int, typer.Option(metavar="N", help="Leave out each source's N highest losses.")
    ] = 0,
    predict: Annotated[
        list[str] | None,
        typer.Option(metavar="PARAMS:TOKENS", help="The loss at 7B:2T, say. May be repeated."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the bootstrap.")] = 0,
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE.toml", help="Save the law, for `scale budget --law`."),
    ] = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
) -> None:
    """Fit L = E + A/N^alpha + B/D^beta to your runs, each source on its own.

    podwright scale fit examples/scaling_runs.csv --predict 7B:2T
    """
    from podwright.api.scaling_fit import fit_scaling_law
    from podwright.report.scaling_fit import fits_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv, out)
        answer = fit_scaling_law(
            runs,
            source=source,
            drop_highest=drop_highest,
            predict=predict or (),
            seed=seed,
            out=out,
        )
        save_reports(answer)
    if out is not None:
        tell(f"Saved the law to {out}.")
    if as_json:
        for name, reason in answer.refused.items():
            tell(f"No law for {name}. {reason}")
    print_json(answer.to_dict()) if as_json else show(fits_report(answer))


def _with_budget_options(command: Command) -> Command:
    return with_options(
        command, {**_BUDGET_OPTIONS, **COST_OPTIONS}, ("region", "carbon", "rack_kw")
    )


@_with_budget_options
def budget(
    context: typer.Context,
    profile: ProfileFile = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="config.json", help="Save the shape, for `plan`."),
    ] = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Turn FLOPs, dollars, or chips and days into a model's size, tokens and expected loss.

    podwright scale budget --usd 5M --on h100
    """
    from podwright.api.scaling_budget import scale_budget
    from podwright.report.scaling_budget import budget_report

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv, out)
        answer = scale_budget(profile=profile, out=out, **options)
        save_reports(answer)
    if out is not None:
        tell(f"Saved the shape to {out}.")
    print_json(answer.to_dict()) if as_json else show(budget_report(answer))
