"""The options of `diagnose`: those of training, of a server and of reinforcement learning."""

from collections.abc import Collection
from typing import Annotated

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.options import Option, Size, flag
from podwright.frameworks.rl.options import OF_RL, RlFileOptions
from podwright.frameworks.serving.options import ServerOptions, TrafficOptions
from podwright.training.options import TuningOptions


class DiagnosisOptions(TuningOptions, ServerOptions, TrafficOptions, RlFileOptions):
    """Each overrides the file."""

    accelerate: Annotated[
        Source | None, Option("FILE", "The YAML of accelerate that the recipe is launched with.")
    ]
    vocab_size: Annotated[
        Size | None, Option("N", "The tokenizer's, where Megatron's arguments do not give it.")
    ]


_OF_SERVER = {"benchmark", *ServerOptions.__annotations__, *TrafficOptions.__annotations__}
_OF_BOTH = {"log", "stack", "precision", "tp", "pp", "ep", "chips_per_node", "network"}


def check_rl_options(file: str, given: Collection[str]) -> None:
    for name in (name for name in given if name not in OF_RL):
        raise InputError(
            f"{file} starts reinforcement learning, which takes no {flag(name)}. Leave it out."
        )


def check_options(file: str, given: Collection[str], *, is_server: bool) -> None:
    for name in given:
        if name in RlFileOptions.__annotations__:
            raise InputError(
                f"{flag(name)} is for reinforcement learning, and {file} starts none that is "
                "priced. Leave it out."
            )
        if name in ("input_tokens", "output_tokens") and not is_server:
            raise InputError(
                f"{flag(name)} is for a server or for reinforcement learning, and {file} starts "
                "neither. Leave it out."
            )
        if name not in _OF_BOTH and (name in _OF_SERVER) != is_server:
            kind, other = ("an inference server", "training") if is_server else ("no server", "one")
            cure = "Give a result as --benchmark" if name == "measured" else "Leave it out"
            raise InputError(f"{file} starts {kind}, and {flag(name)} is for {other}. {cure}.")
