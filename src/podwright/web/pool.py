"""Questions are answered in other processes, since only a process can be stopped in mid-search.

So no question can hang the server, take its memory, or see the folder that it was started in.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from podwright.base.errors import PodwrightError, RunError

Result = TypeVar("Result")

WORKERS = 2  # a new question need not wait for the pictures of the last
MOST_TASK_S = 60
HEED_EVERY_S = 2  # a shorter task is left to finish, since a fresh worker is slow at first


class _Worker:
    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="podwright-")
        self._folder = Path(self._scratch.name, "your-model")  # a config is named after its folder
        self._folder.mkdir()
        self._process: subprocess.Popen[bytes] | None = None

    def exchange(self, request: object) -> object:
        self._process = process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-m", "podwright.web.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is for the server, which then stops it
        )
        assert process.stdin
        assert process.stdout
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()

    def close(self) -> None:
        self.stop()
        self._scratch.cleanup()


class Pool:
    def __init__(self) -> None:
        self._workers = [_Worker() for _ in range(WORKERS)]
        # The last one used comes first, since it holds the result that is asked about next.
        self._idle = queue.LifoQueue[_Worker]()
        for worker in self._workers:
            self._idle.put(worker)
        self._readers = ThreadPoolExecutor(WORKERS)
        self._closed = False

    def run(
        self, task: Callable[..., Result], *arguments: Any, heed: Callable[[], object] = tuple
    ) -> Result:
        """`heed` is called now and then, and raises if the result is no longer wanted."""
        worker = self._free_worker(heed)
        try:
            if self._closed:
                raise RunError("The server has stopped.")
            pending = self._readers.submit(worker.exchange, (task, arguments))
            end_s = time.monotonic() + MOST_TASK_S
            while not wait([pending], min(HEED_EVERY_S, MOST_TASK_S)).done:
                heed()
                if time.monotonic() >= end_s:
                    raise RunError(
                        f"This question takes over {MOST_TASK_S} s, the most that the page gives "
                        "one. Make it smaller, or run its command, which has no such limit."
                    )
            if pending.exception():
                raise RunError(
                    "Podwright failed on this question. Its command, and the terminal that runs "
                    "`podwright ui`, will say why."
                )
        except BaseException:
            worker.stop()
            raise
        finally:
            self._idle.put(worker)
        if isinstance(reply := pending.result(), PodwrightError):
            raise reply
        return cast(Result, reply)

    def close(self) -> None:
        self._closed = True
        self._readers.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()

    def _free_worker(self, heed: Callable[[], object]) -> _Worker:
        end_s = time.monotonic() + MOST_TASK_S
        while time.monotonic() < end_s:
            with suppress(queue.Empty):
                return self._idle.get(timeout=0.2)
            heed()
        raise RunError("The page is busy with other questions. Ask again in a minute.")


POOL = Pool()  # a worker's process starts with its first task
