"""`podwright diagnose`."""

from typing import Annotated, Any

import typer

from podwright.cli.options import MODEL_HELP, Json, ProfileFile, on_option, with_training_options
from podwright.cli.output import print_json, reported_errors, show

_FILE_HELP = (
    "A Megatron-LM script or log, a DeepSpeed JSON, a torchtitan configuration (TOML, script or "
    "FILE.py:FUNCTION), or an Axolotl or LLaMA-Factory YAML. It is read, never run."
)


@with_training_options
def diagnose(
    file: Annotated[str, typer.Argument(metavar="FILE", help=_FILE_HELP)],
    on: Annotated[str, on_option()],
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help=MODEL_HELP)] = None,
    measured: Annotated[
        str | None,
        typer.Option(
            "--measured", "--step-time", metavar="TIME", help="What a step took: 10s or 850ms."
        ),
    ] = None,
    profile: ProfileFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Say why a run is slow or out of memory, from its launch file. Flags override the file.

    podwright diagnose pretrain.sh --on 16xh100 --measured 10s
    """
    from podwright.api.diagnosis import diagnose
    from podwright.report.diagnosis import diagnosis_report

    with reported_errors(as_json):
        answer = diagnose(file, on=on, model=model, measured=measured, profile=profile, **options)
    print_json(answer.to_dict()) if as_json else show(diagnosis_report(answer))
