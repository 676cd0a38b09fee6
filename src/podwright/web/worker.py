"""A worker's process: the server's tasks come in on stdin, and their results go out on stdout."""

import gc
import pickle
import sys
from contextlib import suppress

from podwright.base.errors import PodwrightError


def main() -> None:
    gc.set_threshold(100_000)  # as for the command line: many objects, and almost no cycles
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    with suppress(EOFError, BrokenPipeError):
        while True:
            task, arguments = pickle.load(requests)
            try:
                reply = task(*arguments)
            except PodwrightError as error:
                reply = error
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    main()
