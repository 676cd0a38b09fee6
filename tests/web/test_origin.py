import asyncio

import pytest

from podwright.web.origin import own_origin_only


def outcome(kind, origin):
    seen = []

    async def page(scope, receive, send):
        seen.append("served")

    async def send(message):
        seen.append(message["type"])

    headers = [(b"host", b"localhost:8501"), *[(b"origin", origin)] * bool(origin)]
    asyncio.run(own_origin_only(page)({"type": kind, "headers": headers}, None, send))
    return seen


@pytest.mark.parametrize("origin", [b"http://example.test", b"http://localhost:9000", b"null"])
def test_another_pages_socket_is_closed_before_streamlit_sees_it(origin):
    assert outcome("websocket", origin) == ["websocket.close"]


@pytest.mark.parametrize(
    ("kind", "origin"),
    [("websocket", b"http://localhost:8501"), ("websocket", None), ("lifespan", None)],
)
def test_the_page_itself_is_served(kind, origin):
    assert outcome(kind, origin) == ["served"]
