"""The helper process of `local`: it starts the ranks, and ends them all at the first failure."""

import gc
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from podwright.base.errors import PodwrightError, RunError
from podwright.engine.launch.local import Message, Task, death_of
from podwright.engine.launch.stopping import Stop, catching

# A killed rank's peers fail on the lost connection, and can say so before its death is seen.
_CAUSE_S = 1.0


def main(caller: Connection) -> None:
    task: Task = caller.recv()
    context: Any = multiprocessing.get_context(task.start_method)
    if task.start_method == "fork":
        # Importing torch makes many objects and no garbage. Frozen, their pages stay shared.
        gc.disable()
        pkgutil.resolve_name(task.work)
        gc.freeze()
        gc.enable()
    # Until here, a signal simply ends this process. From here on, the ranks answer it.
    with catching(Stop()) as stop:
        ranks: dict[Connection, BaseProcess] = {}
        for rank in range(task.ranks):
            reader, writer = multiprocessing.Pipe(duplex=False)
            ranks[reader] = context.Process(target=_rank, args=(task, rank, stop, writer))
            ranks[reader].start()
            writer.close()
        try:
            ending = _watch(ranks, caller)
        finally:
            for process in ranks.values():
                process.kill()
            for process in ranks.values():
                process.join()
        caller.send(ending)


def _watch(ranks: dict[Connection, BaseProcess], caller: Connection) -> Message:
    running, results = set(ranks), {}
    while running:
        for reader in wait([caller, *running]):
            if reader is caller:  # it sends nothing more, so it has gone
                sys.exit(1)
            assert isinstance(reader, Connection)
            try:
                kind, content = reader.recv()
            except (EOFError, OSError):
                kind, content = "error", RunError("A rank ended without a word.")
            if kind == "error":
                return _killed(list(ranks.values())) or (kind, content)
            if kind == "news":
                caller.send((kind, content))
            else:
                results[reader] = content
                running.remove(reader)
    return "result", results[next(iter(ranks))]


def _killed(processes: list[BaseProcess]) -> Message | None:
    for ended in wait([process.sentinel for process in processes], _CAUSE_S):
        next(process for process in processes if process.sentinel == ended).join()
    deaths = [(rank, status) for rank, p in enumerate(processes) if (status := p.exitcode or 0) < 0]
    # gloo may abort the peers of a rank that is gone.
    for rank, status in sorted(deaths, key=lambda death: death[1] == -signal.SIGABRT):
        return "killed", death_of(f"Rank {rank}", status)
    return None


def _rank(task: Task, rank: int, stop: Stop, parent: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with catching(stop):
        try:
            parent.send(("result", _work(task, rank, stop, parent)))
        except PodwrightError as error:
            parent.send(("error", error))
        except Exception:
            parent.send(("error", RuntimeError(f"Rank {rank} failed:\n{traceback.format_exc()}")))
        # To exit now would cut the connections of peers that have yet to hear the last word.
        threading.Event().wait()


def _work(task: Task, rank: int, stop: Stop, parent: Connection) -> Any:
    import torch.distributed as dist

    from podwright.engine.launch.world import entered

    with entered(
        dist.FileStore(task.meeting_file, task.ranks),
        rank=rank,
        ranks=task.ranks,
        node_rank=rank,
        node_ranks=task.ranks,
        stop=stop,
        tell=lambda news: parent.send(("news", news)),
    ) as world:
        return pkgutil.resolve_name(task.work)(world, task.argument)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
