"""The script that `podwright ui` has Streamlit run. Its settings are in .streamlit/ beside it."""

import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

from podwright.base.errors import RunError
from podwright.web import tasks
from podwright.web.forms import FORMS
from podwright.web.origin import own_origin_only
from podwright.web.pool import POOL


def _warm_up(*pages: str) -> None:
    with suppress(RunError):  # the server was stopped meanwhile
        POOL.run(tasks.warm_up, pages)


@asynccontextmanager
async def _with_workers(_: object) -> AsyncIterator[None]:
    # One worker is soon free for the first visitor, while the other gets ready for every page.
    for pages in (["plan"], list(FORMS)):
        threading.Thread(target=_warm_up, args=pages, daemon=True).start()
    address = f"http://{st.get_option('server.address')}:{st.get_option('server.port')}"
    print(f"Podwright is at {address}. Ctrl-C stops it.", file=sys.stderr)
    try:
        yield
    finally:
        POOL.close()


app = st.App(
    Path(__file__).with_name("script.py"),
    lifespan=_with_workers,
    middleware=[Middleware(own_origin_only)],
)
