"""`podwright export`."""

from typing import Annotated

import typer

from podwright.cli import completion
from podwright.cli.options import Json
from podwright.cli.output import print_json, reported_errors, tell
from podwright.cli.reporting import check_name


def export(
    plan: Annotated[
        str, typer.Argument(metavar="PLAN", help="A training or serving plan that --out saved.")
    ],
    to: Annotated[
        str | None,
        typer.Option(
            metavar="TARGET",
            help="megatron, torchtitan, deepspeed, transformers, maxtext, podwright, vllm or "
            "perfetto; by default the plan's own stack.",
            autocompletion=completion.export_targets,
        ),
    ] = None,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="A Slurm batch script that starts torchrun.")
    ] = False,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write it, not print it.")] = None,
    as_json: Json = False,
) -> None:
    """Write what launches a saved plan in another framework, or a trace of its step.

    podwright export plan.json --to megatron --slurm --out train.sbatch
    """
    from podwright.api.export import export as exported

    with reported_errors(as_json):
        check_name(out)
        result = exported(plan, to, slurm=slurm)
        if out is not None:
            result.save(out)
    if as_json:
        print_json(result.to_dict())
    elif out is None:
        print(result.text, end="")
    for note in result.notes:
        tell(f"Note: {note}")
    if out is not None:
        tell(f"Wrote {out}, for {result.written_for}.")
