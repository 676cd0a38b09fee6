"""Runs a test's function on ranks, which fork from one process that has imported torch."""

import multiprocessing
import os
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing import start_processes

from podwright.engine.launch import helper
from podwright.engine.launch.tuning import yield_on_waking

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["podwright.engine.run.loop", "tests.engine.cases"])


def on_ranks(ranks, function, *arguments, backend="gloo"):
    """What `function(*arguments)` returns on each rank. Its module must be importable."""
    with tempfile.TemporaryDirectory() as folder:
        given = (ranks, Path(folder), function, arguments, backend)
        start_processes(_rank, given, nprocs=ranks, start_method="forkserver")
        return [torch.load(Path(folder) / f"{n}.pt", weights_only=False) for n in range(ranks)]


class ForkedHelper:
    """Stands in for the `Popen` of `launch.local`, whose helper would import torch anew."""

    def __init__(self, command, *, pass_fds, env, **_):
        with Connection(os.dup(*pass_fds)) as caller:
            self._process = _FORKS.Process(target=_helper, args=(caller, env))
            self._process.start()
        self.pid = self._process.pid

    def wait(self):
        self._process.join()
        return self._process.exitcode


def _helper(caller, env):
    os.setsid()
    os.environ.clear()
    os.environ.update(env)
    helper.main(caller)


def _rank(rank, ranks, folder, function, arguments, backend):
    torch.set_num_threads(1)
    yield_on_waking()
    if backend == "nccl":
        torch.cuda.set_device(rank)
    store = dist.FileStore(str(folder / "store"), ranks)
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks)
    torch.save(function(*arguments), folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()
