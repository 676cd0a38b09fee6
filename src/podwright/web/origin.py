"""Only the page itself may open the server's socket.

Streamlit refuses most others too, but first asks an outside service for this machine's address.
"""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose


def own_origin_only(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        refused = scope["type"] == "websocket" and _is_foreign(Headers(scope=scope))
        await (WebSocketClose() if refused else app)(scope, receive, send)

    return guarded


def _is_foreign(headers: Headers) -> bool:
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
