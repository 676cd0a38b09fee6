"""A command of the table as Typer takes it, with a flag for each declared option."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

import typer

import podwright
from podwright.api.public import options_of
from podwright.base.options import Option, flag
from podwright.cli.answers import FLAGS, Call
from podwright.cli.commands import Command

_REQUIRED = inspect.Parameter.empty


class Flag(NamedTuple):
    name: str
    option: Option
    default: Any  # of the function's parameter
    is_required: bool = False

    @property
    def takes_one(self) -> bool:
        """Typer would keep the last of several, and drop the others in silence."""
        option = self.option
        return option.metavar in ("FILE", "PATH", "CLUSTER") and not (
            option.repeats or option.is_argument
        )

    @property
    def help(self) -> str:
        option, default = self.option, self.option.default
        if not default and type(self.default) in (str, int):
            default = str(self.default)
        listed = isinstance(option.choices, tuple) and option.choices
        choices = f" Choose from {', '.join(listed)}." if listed else ""
        return option.help + choices + (f" By default: {default}." if default else "")


def flags_of(command: Command) -> Iterator[Flag]:
    function = getattr(podwright, command.function)
    parameters, declared = inspect.signature(function).parameters, options_of(function)
    for name, option in sorted(
        declared.items(), key=lambda each: each[1].group not in (None, "Job")
    ):
        parameter = None if name in command.own else parameters.get(name)
        if parameter is None:
            yield Flag(name, option, None)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            yield Flag(name, option, None, is_required=option.repeats)
        else:
            yield Flag(name, option, parameter.default, parameter.default is _REQUIRED)
    saving = {"out": Option("FILE", f"Save the {command.saves}.")} if command.saves else {}
    shared = {name: FLAGS[name] for name in (*command.flags, "json")}
    for name, option in (saving | command.own | shared).items():
        if name not in declared:
            yield Flag(name, option, False if option.kind is bool else None)


def callback_of(command: Command) -> Callable[..., None]:
    flags = list(flags_of(command))

    def callback(context: typer.Context, **typed: Any) -> None:
        given = {name: value for name, value in typed.items() if value is not None}
        for name in given.keys() & {each.name for each in flags if each.takes_one}:
            given[name], *others = given[name]
            if others:
                raise typer.BadParameter("It takes one value. Give it once.", param_hint=flag(name))
        asks_more = any(each.option.shows_details for each in flags if given.get(each.name))
        function = getattr(podwright, command.function)
        command.run(Call(context, function, given, command.saves, asks_more))

    first = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [first, *map(_parameter, flags)]
    vars(callback)["__signature__"] = inspect.Signature(parameters)
    callback.__annotations__ = {each.name: each.annotation for each in parameters}
    return callback


def _parameter(each: Flag) -> inspect.Parameter:
    option = each.option
    shared: dict[str, Any] = {
        "metavar": option.metavar,
        "help": each.help.replace("[", r"\["),  # or Rich would take [[serve]] for markup
        "show_default": False,
        "autocompletion": _completion(option),
    }
    if option.is_argument:
        declared = typer.Argument(**shared)
    else:
        # A switch that is off by default needs no --no-.
        names = (
            (flag(each.name), *option.also)
            if option.kind is not bool or each.default is False
            else ()
        )
        declared = typer.Option(*names, rich_help_panel=option.group, **shared)
    kind: Any = list[str] if option.repeats or each.takes_one else option.kind
    return inspect.Parameter(
        each.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=_REQUIRED if each.is_required else None,
        annotation=Annotated[kind if each.is_required else kind | None, declared],
    )


def _completion(option: Option) -> Callable[..., list[str]] | None:
    """Typer keeps the names that start as the word does."""
    if option.metavar in ("CHIP", "CLUSTER"):
        return _chips
    return (lambda: list(option.offered())) if option.choices else None


def _chips(incomplete: str) -> list[str]:
    """Behind any count that is typed: 512xh gives 512xh100."""
    from podwright.hardware.catalog import ALIASES, all_chips

    count = typed[0] if (typed := re.match(r"\d+k?x", incomplete)) else ""
    return [count + name for name in (*(chip.key for chip in all_chips()), *ALIASES)]
