"""`podwright architectures`."""

from typing import Annotated

import typer

from podwright.cli.options import Json, ProfileFile, on_option
from podwright.cli.output import print_json, reported_errors, show

_BATCH_HELP = "Tokens in a step at every length; by default 128k a chip, or the longest length."
_MEASURE_HELP = "Also time small LSTM and attention models here, beside the prediction."


def architectures(
    parameters: Annotated[str, typer.Option(metavar="SIZE", help="Of every model: 50M to 1T.")],
    on: Annotated[str, on_option("A chip such as h100, or a cluster as in `plan`.")],
    seq_len: Annotated[
        list[str] | None,
        typer.Option(metavar="SIZES", help="Up to six lengths; by default 512,8k,128k."),
    ] = None,
    batch_tokens: Annotated[str | None, typer.Option(metavar="SIZE", help=_BATCH_HELP)] = None,
    tokens: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Tokens in the whole run; by default 20 a parameter."),
    ] = None,
    measure: Annotated[bool, typer.Option("--measure", help=_MEASURE_HELP)] = False,
    profile: ProfileFile = None,
    as_json: Json = False,
) -> None:
    """Set LSTM, convolutional, attention, expert and state-space models of one size side by side.

    podwright architectures --parameters 1B --on h100 --seq-len 512,8k,128k
    """
    from podwright.api.architectures import compare_architectures
    from podwright.report.architectures import architectures_report

    with reported_errors(as_json):
        answer = compare_architectures(
            parameters,
            on,
            seq_len=",".join(seq_len) if seq_len else None,
            batch_tokens=batch_tokens,
            tokens=tokens,
            measure=measure,
            profile=profile,
        )
    print_json(answer.to_dict()) if as_json else show(architectures_report(answer))
