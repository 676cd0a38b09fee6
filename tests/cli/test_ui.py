import os
import socket
from urllib.request import ProxyHandler, build_opener

import psutil

from podwright.cli import ui
from tests.web.running import served


def test_without_its_extra_it_says_what_to_install(cli, monkeypatch):
    monkeypatch.setattr(ui, "find_spec", lambda name: None)
    result = cli("ui")
    assert result.exit_code == 2
    assert 'pip install ".[web]"' in result.stderr


def test_a_busy_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = cli(f"ui --port {port}")
    assert result.exit_code == 2
    assert f"Cannot listen on port {port}" in result.stderr
    assert "Give another --port" in result.stderr


def test_ctrl_c_leaves_no_process_and_no_file(tmp_path):
    with served(tmp_path, os.environ | {"TMPDIR": str(tmp_path)}) as (address, server):
        with build_opener(ProxyHandler({})).open(f"{address}?page=topology") as reply:
            assert b"Diameter" in reply.read()
        workers = psutil.Process(server.pid).children()
        assert workers
    assert not any(worker.is_running() for worker in workers)
    assert not list(tmp_path.iterdir())
