"""`podwright ui`."""

import os
import signal
import socket
import tempfile
from contextlib import chdir, suppress
from importlib.resources import files
from importlib.util import find_spec
from typing import Annotated

import typer

from podwright.base.errors import InputError
from podwright.cli.output import reported_errors

LOOPBACK = "127.0.0.1"


def ui(
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")
    ] = 8501,
) -> None:
    """Ask the same questions on a web page, which only this machine can reach.

    podwright ui --port 8600
    """
    with reported_errors(as_json=False):
        if not find_spec("streamlit"):
            raise InputError(
                "This needs streamlit, which the [web] extra brings. "
                'In Podwright\'s folder, run: pip install ".[web]"'
            )
        _check_free(port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as empty, chdir(empty):
        _serve(port, home=empty)


def _check_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"Cannot listen on port {port}: {cause}. Give another --port, or 0 for a free one."
        ) from None


def _serve(port: int, home: str) -> None:
    # Streamlit takes settings from its variables, the home folder and the working one.
    for name in [name for name in os.environ if name.startswith(("STREAMLIT_", "UVICORN_"))]:
        del os.environ[name]
    os.environ.update(HOME=home, USERPROFILE=home)
    from streamlit.web.cli import main_run

    script = str(files("podwright") / "web" / "server.py")
    flags = [f"--server.address={LOOPBACK}", f"--server.port={port}"]
    with main_run.make_context("streamlit", [script, *flags]) as context:
        main_run.invoke(context)
