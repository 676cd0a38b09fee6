"""The web page's server. It keeps nothing of a visitor: every request holds its whole question."""

import json
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from socket import socket
from typing import Any
from urllib.parse import unquote

import uvicorn
from anyio import from_thread, to_thread
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from podwright.base.errors import InputError, PodwrightError, RunError, one_of
from podwright.base.units import MIB
from podwright.report.charts.style import CONFIG
from podwright.web import tasks
from podwright.web.address import MOST_CONFIG_BYTES, from_query, packed
from podwright.web.forms import FORMS
from podwright.web.markup import Answer, Message, whole_page
from podwright.web.pool import POOL
from podwright.web.question import Question, command_line

MOST_HEAD_BYTES = 2**17  # of a request, whose address may hold a config
MOST_DATA_BYTES = 64 * MIB
_FILES = {
    "plan": (tasks.plan, "plan.json"),
    "report": (tasks.report, "{page}.html"),
    "csv": (tasks.table, "{page}.csv"),
}
_HEADERS = {
    # Plotly styles its charts inline.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class _Visitor:
    """All are equal, so that one's answer is kept for the next."""

    request: Request = field(compare=False)

    def heed(self) -> None:
        if from_thread.run(self.request.is_disconnected):
            raise ClientDisconnect


def serve(listening: socket) -> None:
    host, port = listening.getsockname()
    print(f"Podwright is at http://{host}:{port}. Ctrl-C stops it.", file=sys.stderr, flush=True)
    config = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        log_level="warning",
        proxy_headers=False,
        h11_max_incomplete_event_size=MOST_HEAD_BYTES,
    )
    _Server(config).run([listening])


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket] | None = None) -> None:
        POOL.close()  # first, so that no request waits for a long question
        await super().shutdown(sockets)


def _page(request: Request) -> Response:
    question, problems = _asked(request)
    if problems:
        return HTMLResponse(whole_page(question, problems=problems), headers=_HEADERS)
    try:
        command = command_line(question)
        found = _kept(tasks.answer, question, _Visitor(request))
    except InputError as error:
        page = whole_page(question, message=Message("Error", [error.message], "error"))
        return HTMLResponse(page, headers=_HEADERS)
    except RunError as error:
        found = (error.message,)
    if isinstance(found, Answer):
        page = whole_page(question, answer=found, command=command)
    else:
        page = whole_page(question, message=Message("No plan", found, "warnings"), command=command)
    return HTMLResponse(page, headers=_HEADERS)


def _pictures(request: Request) -> Response:
    found = _kept(tasks.pictures, _whole(request), _Visitor(request))
    drawn = {"config": CONFIG, "pictures": [picture._asdict() for picture in found]}
    return JSONResponse(drawn, headers=_HEADERS)


def _download(request: Request) -> Response:
    question, heed = _whole(request), _Visitor(request).heed
    asked: str = request.path_params["what"]
    kind, _, to = asked.removesuffix(".slurm").partition("/")
    if one_of("download", kind, (*_FILES, "export")) == "export":
        slurm = asked.endswith(".slurm")
        export = POOL.run(tasks.export, question, to or None, slurm, heed=heed)
        text, name = export.text, export.file_name
        notes = [f"Written for {export.written_for}.", *export.notes]
    else:
        task, name = _FILES[kind]
        text, name, notes = POOL.run(task, question, heed=heed), name.format(page=question.page), []
    about = {
        "Content-Disposition": f'attachment; filename="{name}"',
        "Podwright-File": json.dumps({"name": name, "notes": notes}),
    }
    return Response(text, headers=_HEADERS | about, media_type="application/octet-stream")


async def _config(request: Request) -> Response:
    """An upload as an address holds it."""
    return PlainTextResponse(packed(await _body(request, MOST_CONFIG_BYTES)), headers=_HEADERS)


async def _lengths(request: Request) -> Response:
    """Of an uploaded data set. The data itself is not kept."""
    body = await _body(request, MOST_DATA_BYTES)
    if len(body) > MOST_DATA_BYTES:
        raise InputError(
            f"The data set is larger than {MOST_DATA_BYTES // MIB} MiB. Upload a table of its "
            "lengths, or give it to the command line."
        )
    columns = unquote(request.headers.get("Podwright-Columns", ""))
    asked = _whole(request), f".{request.path_params['suffix']}", body, columns
    text = await to_thread.run_sync(lambda: POOL.run(tasks.lengths, *asked))
    return PlainTextResponse(text, headers=_HEADERS)


async def _body(request: Request, most_bytes: int) -> bytes:
    """With one byte more, if it is larger."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk[: most_bytes + 1 - len(body)]
    return bytes(body)


def _plotly(_: Request) -> Response:
    from plotly.offline import get_plotlyjs

    lasting = {"Cache-Control": "max-age=31536000, immutable"}  # its address has its version
    return Response(get_plotlyjs(), headers=lasting, media_type="text/javascript")


@lru_cache(maxsize=100)
def _kept(task: Callable[[Question], Any], question: Question, visitor: _Visitor) -> Any:
    return POOL.run(task, question, heed=visitor.heed)


def _asked(request: Request) -> tuple[Question, list[str]]:
    query = request.query_params
    return from_query({name: query.getlist(name) for name in query})


def _whole(request: Request) -> Question:
    question, problems = _asked(request)
    if problems:
        raise InputError(" ".join(problems))
    return question


def _refusal(request: Request, error: Exception) -> Response:
    """The page's script shows it. To anything else it is a failure, so that no link saves it."""
    by_script = request.headers.get("sec-fetch-mode") == "cors"
    headers = _HEADERS | {"Podwright-Refusal": "yes"}
    text = error.message if isinstance(error, PodwrightError) else str(error)
    return PlainTextResponse(text, 200 if by_script else 400, headers)


def _own_site_only(inner: ASGIApp) -> Callable[[Scope, Receive, Send], Awaitable[None]]:
    """Another site may link to a question, and may not ask one behind its visitor's back."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Request(scope).headers
            is_own = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
            is_link = headers.get("sec-fetch-dest") == "document" and scope["path"] == "/"
            if not (is_own or is_link):
                refusal = PlainTextResponse("Another site may not use this server.", 403)
                return await refusal(scope, receive, send)
        return await inner(scope, receive, send)

    return guarded


def _warm_up(*pages: str) -> None:
    with suppress(RunError):  # the server was stopped meanwhile
        POOL.run(tasks.warm_up, pages)


@asynccontextmanager
async def _with_workers(_: Starlette) -> AsyncIterator[None]:
    # One worker is soon free for the first visitor, while the other gets ready for the quick pages.
    for pages in (["plan"], [page for page in FORMS if page != "buy"]):
        threading.Thread(target=_warm_up, args=pages, daemon=True).start()
    yield


app = Starlette(
    routes=[
        Route("/", _page),
        Route("/pictures", _pictures),
        Route("/download/{what:path}", _download),
        Route("/config", _config, methods=["POST"]),
        Route("/lengths/{suffix}", _lengths, methods=["POST"]),
        Route("/plotly-{version}.js", _plotly),
        Mount("/static", StaticFiles(packages=[("podwright.web", "static")])),
    ],
    middleware=[
        # Against another site's name that leads here.
        Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
        Middleware(_own_site_only),
    ],
    exception_handlers={PodwrightError: _refusal, ClientDisconnect: _refusal},
    lifespan=_with_workers,
)
