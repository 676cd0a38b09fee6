"""`podwright ui` in a process of its own."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

PODWRIGHT = (sys.executable, "-m", "podwright")


@contextmanager
def served(folder, env=None, program=PODWRIGHT, port=0):
    """Its address and its process. Afterwards it must stop on Ctrl-C without a word."""
    with subprocess.Popen(
        [*program, "ui", "--port", str(port)],
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as server:
        try:
            line = server.stdout.readline()
            found = re.fullmatch(r"Podwright is at (http://127.0.0.1:\d+)\. .*\n", line)
            assert found, line
            yield found[1] + "/", server
            server.send_signal(signal.SIGINT)
            said = server.communicate(timeout=60)[0].strip()
            assert not said, said
            assert server.returncode == 0
        finally:
            server.kill()
