"""`--report`, `--csv` and the check of `--out`, alike in every command that has them."""

import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

import typer

from podwright.base.errors import InputError, quoted
from podwright.cli.output import tell

_OWN_SUFFIXES = (".html", ".htm", ".csv")


def reports_for(
    context: typer.Context, report: str | None, csv: str | None, out: str | None = None
) -> Callable[[object], None]:
    """Check the files' names before the work. What comes back saves a result to them."""
    given = list(_given(context))
    words = [(flag, value) for flag, value in given if value is not None]
    for name in (report, csv, out):
        check_name(name)
    for name in (report, csv):
        if name is not None:
            _check_alone(name, words, at_risk=_is_no_report(_resolved(name)))
    if out is not None and os.path.lexists(target := _resolved(out)):
        _check_alone(out, words, at_risk=target.name.endswith("config.json"))

    def save(result: object) -> None:
        if report is None and csv is None:
            return
        from podwright.base.files import write_whole
        from podwright.report.document import document_of
        from podwright.report.html import render_csv, render_html

        page = document_of(result)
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


def check_name(name: str | None) -> None:
    """That a file of this name could be written."""
    if name is None:
        return
    target = _resolved(name)
    # Path's own test raises for a long name.
    if not name or name.endswith(("/", os.sep)) or os.path.isdir(target):  # noqa: PTH112
        raise InputError(f"Cannot write {quoted(name)}: it is a folder. Give a file's name.")
    if not os.path.isdir(target.parent):  # noqa: PTH112
        raise InputError(f"Cannot write {name}: its folder does not exist. Create that first.")


def check_folder(name: str) -> None:
    """That a folder of this name is there, or could be made."""
    if not os.path.isdir(target := _resolved(name)):  # noqa: PTH112
        if os.path.lexists(target):
            raise InputError(f"Cannot write into {quoted(name)}: it is a file. Give a folder.")
        check_name(name.rstrip("/" + os.sep))


def _is_no_report(file: Path) -> bool:
    """In a folder that is read, only an earlier report may be replaced. A run keeps runs.csv."""
    is_report = file.suffix.lower() in _OWN_SUFFIXES and file.name != "runs.csv"
    return os.path.lexists(file) and not is_report


def _check_alone(name: str, given: list[tuple[str | None, str]], *, at_risk: bool) -> None:
    """Any other word may name the same file or, if that is `at_risk`, its folder."""
    target = _resolved(name)
    clashes = [
        f"{flag} {value}" if flag else value
        for flag, value in given
        if _same(_resolved(value), target) or (at_risk and _resolved(value) in target.parents)
    ]
    if len(clashes) > 1:  # one is the output itself
        raise InputError(
            f"{clashes[0]} and {clashes[1]} use the same file, which would be overwritten. "
            "Give the output a name of its own."
        )


def _resolved(name: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(name)))  # noqa: PTH111 (as in base/files.py)


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)  # also in another letter case, where the disk ignores that
    except OSError:
        return one == other
