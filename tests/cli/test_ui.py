import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from podwright.cli import ui
from tests.browser import browser, visited  # noqa: F401
from tests.web.running import served


def test_without_streamlit_it_says_what_to_install(cli, monkeypatch):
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
        with build_opener(ProxyHandler({})).open(f"{address}_stcore/health") as reply:
            assert reply.read() == b"ok"
        workers = psutil.Process(server.pid).children()
        assert workers
    assert not any(worker.is_running() for worker in workers)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_it_works_from_a_wheel(browser, tmp_path):  # noqa: F811
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    scripts, root = tmp_path / "venv" / "bin", Path(__file__).parents[2]
    subprocess.run([scripts / "pip", "install", "-q", f"{root}[web]"], check=True)
    with served(tmp_path, program=[scripts / "podwright"]) as (address, _):  # noqa: SIM117
        with visited(browser, address) as tab:
            tab.wait_for_selector(".js-plotly-plot")
            assert "a step" in tab.inner_text(".answer")
            colour = tab.locator(".answer").evaluate("text => getComputedStyle(text).color")
            assert colour == "rgb(28, 37, 48)"  # from the packaged settings
