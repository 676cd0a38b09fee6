"""The command line, with every command."""

import io
from contextlib import redirect_stdout
from functools import cache

import typer.testing

from podwright.cli.main import app, register
from podwright.report.document import document_of
from podwright.report.terminal import show

register()
# Typer's runner would build every command's options again for each call, which takes 50 ms.
typer.testing._get_command = cache(typer.testing._get_command)

__all__ = ["app", "screen_of"]


def screen_of(result, details=True):
    with redirect_stdout(io.StringIO()) as printed:
        show(document_of(result), details=details)
    return printed.getvalue()
