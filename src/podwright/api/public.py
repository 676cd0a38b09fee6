"""What all public functions share: their options' checks, their messages and common arguments."""

import inspect
import os
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, wraps
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, TypeVar, get_args

from podwright.base.errors import PodwrightError, unknown
from podwright.base.files import Source
from podwright.base.options import Option, option_in

if TYPE_CHECKING:
    from podwright.hardware.summary import ChipSummary
    from podwright.model.load import ModelSource

P = ParamSpec("P")
R = TypeVar("R")

MODEL_HELP = "A preset, a config.json or its folder, a hub id (org/name), or a TOML spec."
Model = Annotated[
    "ModelSource",
    Option("MODEL", MODEL_HELP, "Model", choices="model.load:all_presets", is_argument=True),
]
On = Annotated[
    Source,
    Option("CLUSTER", "512xh100, 256xtpu-v5p, tpu-v5p:8x8x8, v5p-128, a TOML file, or local."),
]
Chip = Annotated["Source | ChipSummary", Option("CHIP", "A chip's name or its TOML file.")]
Chips = Annotated[
    "Source | ChipSummary | Sequence[Source | ChipSummary]",
    Option("CLUSTER", "Repeat it to compare.", repeats=True),
]
Top = Annotated[int, Option("N", "How many to list.", shows_details=True)]
SAVED_PLAN = Option("FILE", "A saved plan; other options change it.")


@dataclass(frozen=True)
class Declared:
    """A function's options, in the order of its signature."""

    function: Callable[..., object]
    without: Collection[str]
    helps: Mapping[str, str]

    @cached_property
    def annotations(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                found |= get_args(parameter.annotation)[0].__annotations__
            else:
                found[name] = parameter.annotation
        return found

    @cached_property
    def options(self) -> dict[str, Option]:
        return {
            name: replace(option, help=self.helps[name], default="", choices=())
            if name in self.helps
            else option
            for name, annotation in self.annotations.items()
            if name not in self.without and (option := option_in(annotation))
        }


def public(
    *, without: Collection[str] = (), helps: Mapping[str, str] | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`without` names shared options that it has no use for, and `helps` those that differ."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        declared = Declared(function, without, helps or {})

        @wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> R:
            own = inspect.signature(function).parameters
            for name in keywords.keys() - declared.annotations.keys():
                cure = f"See `help(podwright.{function.__name__})`."
                raise unknown("option", name, declared.annotations, cure)
            given = {k: v for k, v in keywords.items() if k in own or not _is_left_out(v)}
            try:
                return function(*arguments, **given)
            except PodwrightError as error:
                from podwright.base.mentions import in_keywords

                error.in_keywords = in_keywords(error.message, declared.options)
                raise

        vars(checked)["declared"] = declared
        return checked

    return decorate


def options_of(function: Callable[..., object]) -> dict[str, Option]:
    declared: Declared = vars(function)["declared"]
    return declared.options


def chip_name(chip: "Source | ChipSummary") -> Source:
    from podwright.hardware.summary import ChipSummary

    return chip.key if isinstance(chip, ChipSummary) else chip


def chip_names(on: "Source | ChipSummary | Sequence[Source | ChipSummary] | None") -> list[Source]:
    if isinstance(on, str | os.PathLike) or not isinstance(on, Collection):
        return [] if on is None else [chip_name(on)]
    return list(map(chip_name, on))


def _is_left_out(value: object) -> bool:
    return value is None or (isinstance(value, list | tuple) and not value)


@cache
def all_options() -> dict[str, Option]:
    """Of every function. Where two share a name, it is the first one's."""
    import podwright

    functions = [getattr(podwright, name) for name in dir(podwright) if name.islower()]
    return dict(ChainMap(*(options_of(each) for each in functions if hasattr(each, "declared"))))
