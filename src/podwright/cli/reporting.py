"""`--report` and `--csv`, alike in every command that has them."""

import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from podwright.base.errors import InputError, quoted
from podwright.cli.output import tell

ReportFile = Annotated[
    str | None,
    typer.Option("--report", metavar="FILE.html", help="Write a page with charts; opens offline."),
]
CsvFile = Annotated[
    str | None,
    typer.Option("--csv", metavar="FILE", help="Write the main table, for a spreadsheet."),
]
_OWN_SUFFIXES = (".html", ".htm", ".csv")


def reports_for(
    context: typer.Context, report: str | None, csv: str | None
) -> Callable[[object], None]:
    """Check the files' names before the work. What comes back saves a result to them.

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv)
        answer = ...
        save_reports(answer)
    """
    given = list(_given(context))
    for name in (report, csv):
        if name is not None:
            _check_output(name, [(flag, value) for flag, value in given if value is not None])

    def save(result: object) -> None:
        if report is None and csv is None:
            return
        from podwright.base.files import write_whole
        from podwright.report.pages.write import page_of, render_csv, render_html

        page = page_of(result)
        if report is not None:
            write_whole(Path(report), render_html(page, _command(context, given)))
            tell(f"Saved the report to {report}.")
        if csv is not None:
            write_whole(Path(csv), render_csv(page))
            tell(f"Saved the table to {csv}.")

    return save


def _given(context: typer.Context) -> Iterator[tuple[str | None, str | None]]:
    """What the command line held, in its order: an argument has no flag, and a switch no value."""
    parameters = {parameter.name: parameter for parameter in context.command.params}
    for name, values in context.params.items():
        parameter, source = parameters[name], context.get_parameter_source(name)
        if source is None or source.name != "COMMANDLINE":
            continue
        flag = parameter.opts[0] if parameter.param_type_name == "option" else None
        for value in values if isinstance(values, list | tuple) else [values]:
            if isinstance(value, bool):
                yield flag if value else parameter.secondary_opts[0], None
            else:
                yield flag, str(value).removesuffix(".0" if isinstance(value, float) else "")


def _command(context: typer.Context, given: list[tuple[str | None, str | None]]) -> str:
    words = [word for pair in sorted(given, key=lambda pair: bool(pair[0])) for word in pair]
    names = context.command_path.removeprefix(context.find_root().command_path).split()
    return shlex.join(["podwright", *names, *(word for word in words if word is not None)])


def _check_output(name: str, given: list[tuple[str | None, str]]) -> None:
    """Any other word of the command may name a file that is read or written, or its folder."""
    target = _resolved(name)
    if not name or os.path.isdir(target):  # noqa: PTH112 (Path's raises for a long name)
        raise InputError(f"Cannot write {quoted(name)}: it is a folder. Give a file's name.")
    if not os.path.isdir(target.parent):  # noqa: PTH112
        raise InputError(f"Cannot write {name}: its folder does not exist. Create that first.")
    # In a folder that is read, only an earlier report may be replaced. A run keeps runs.csv.
    is_report = target.suffix.lower() in _OWN_SUFFIXES and target.name != "runs.csv"
    at_risk = os.path.lexists(target) and not is_report
    clashes = [
        f"{flag} {value}" if flag else value
        for flag, value in given
        if _same(_resolved(value), target) or (at_risk and _resolved(value) in target.parents)
    ]
    if len(clashes) > 1:  # one is the output itself
        raise InputError(
            f"{clashes[0]} and {clashes[1]} use the same file, which would be overwritten. "
            "Give the report or the table a name of its own."
        )


def _resolved(name: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(name)))  # noqa: PTH111 (as in base/files.py)


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)  # also in another letter case, where the disk ignores that
    except OSError:
        return one == other
