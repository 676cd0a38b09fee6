"""The `podwright` command."""

import atexit
import errno
import gc
import inspect
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from podwright.cli import (
    architectures,
    attention,
    campaign,
    codesign,
    costing,
    diagnosis,
    export,
    generation,
    goodput,
    lookup,
    recommender,
    roofline,
    run_history,
    running,
    scaling,
    serving,
    simulation,
    systolic,
    topology,
    training,
    ui,
    validation,
    wiring,
)
from podwright.cli.output import EXIT_BAD_INPUT, tell


def _bare_switches(parameters: list[Any]) -> list[Any]:
    """Typer's help would show <bool> beside them, as if they took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _bare_switches(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _bare_switches(super().get_params(ctx))


app = typer.Typer(
    cls=_Group,
    help="Plan, price and run Transformer training and serving on GPU and TPU pods.",
    no_args_is_help=True,
    rich_markup_mode="rich",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
scale = typer.Typer(
    cls=_Group,
    help="Scaling laws: spend a budget, or fit your runs.\n\npodwright scale budget --flops 1e23",
    no_args_is_help=True,
)
pod = typer.Typer(
    cls=_Group,
    help="A TPU pod: its slices, optical switches and failures.\n\n"
    "podwright pod topology 4x4x8 --twisted",
    no_args_is_help=True,
)


def _summary(docstring: str | None) -> str:
    """Its first sentence and its first example, which \\b keeps on lines of their own."""
    text, _, example = inspect.cleandoc(docstring or "").partition("\n\npodwright ")
    sentence = " ".join(text.split()).partition(". ")[0].rstrip(".")
    return f"\b\n{sentence}.\n[dim]podwright {example.splitlines()[0]}[/dim]"


def _register(group: typer.Typer, *commands: Callable[..., None], panel: str | None = None) -> None:
    for command in commands:
        name, summary = command.__name__, _summary(command.__doc__)
        group.command(name, cls=_Command, rich_help_panel=panel, short_help=summary)(command)


_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Plan a run": (training.plan, training.estimate, diagnosis.diagnose, export.export, ui.ui),
    "Price it": (campaign.campaign, campaign.compare, serving.serving),
    "Train": (running.train, generation.generate, run_history.report),
    "Check the answers": (validation.validate, validation.calibrate),
    "Look up": (lookup.model, lookup.hardware, costing.prices),
    "Study": (
        recommender.recommender,
        codesign.codesign,
        roofline.roofline,
        systolic.systolic,
        architectures.architectures,
        attention.attention,
    ),
}
for panel, commands in _PANELS.items():
    _register(app, *commands, panel=panel)
_register(scale, scaling.budget, scaling.fit)
_register(pod, topology.topology, wiring.wire, goodput.goodput, simulation.simulate)
for name, group, panel in (("scale", scale, "Price it"), ("pod", pod, "Study")):
    app.add_typer(group, name=name, rich_help_panel=panel, short_help=_summary(group.info.help))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"podwright {version('podwright')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # The cost model's columns are too short for BLAS, whose idle threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Start-up makes many objects and almost no cycles, so collecting it, or at exit, is wasted.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe has no block characters
    # Typer builds every command's options before it picks one: a tenth of a plan's time.
    asked = [c for c in app.registered_commands if [c.name] == sys.argv[1:2]]
    app.registered_commands = asked or app.registered_commands
    try:
        try:
            app(prog_name="podwright")
        finally:
            print(end="", flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would flush it again as it exits
        if error.errno == errno.EPIPE:
            sys.exit(1)  # in silence, as Typer and Rich do
        tell(f"Error: Cannot write the answer: {error.strerror}. Send it where there is room.")
        sys.exit(EXIT_BAD_INPUT)
