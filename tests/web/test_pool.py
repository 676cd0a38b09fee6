"""Functions of the standard library stand in for long, failing and refused questions."""

import os
import time
from pathlib import Path

import psutil
import pytest

from podwright import InputError, RunError
from podwright.base.errors import one_of
from podwright.web import pool as module


@pytest.fixture
def pool():
    started = module.Pool()
    yield started
    started.close()


def test_a_worker_has_an_empty_folder_that_goes_with_it(pool):
    folder, pid = pool.run(os.getcwd), pool.run(os.getpid)
    assert pool.run(os.listdir) == []
    pool.close()
    assert not Path(folder).exists()
    assert not psutil.pid_exists(pid)


def test_bad_input_keeps_its_message_and_its_worker(pool):
    pid = pool.run(os.getpid)
    with pytest.raises(InputError, match="Unknown colour 'red'"):
        pool.run(one_of, "colour", "red", ["blue"])
    assert pool.run(os.getpid) == pid


def test_a_question_past_the_limit_is_stopped(pool, monkeypatch):
    pid = pool.run(os.getpid)
    with monkeypatch.context() as patch:
        patch.setattr(module, "MOST_TASK_S", 0.05)
        with pytest.raises(RunError, match=r"takes over 0\.05 s"):
            pool.run(time.sleep, 600)
    assert not psutil.pid_exists(pid)
    assert pool.run(abs, -3) == 3


def test_a_worker_that_dies_gives_a_message_and_is_replaced(pool):
    with pytest.raises(RunError, match="failed on this question"):
        pool.run(os._exit, 1)
    assert pool.run(abs, -3) == 3


def test_a_long_question_leaves_room_for_another_and_ends_when_it_is_left(pool, monkeypatch):
    monkeypatch.setattr(module, "HEED_EVERY_S", 0.01)
    pids = [pool.run(os.getpid)]

    def ask_another_and_leave():
        pids.append(pool.run(os.getpid))
        raise SystemExit

    with pytest.raises(SystemExit):
        pool.run(time.sleep, 600, heed=ask_another_and_leave)
    assert [psutil.pid_exists(pid) for pid in pids] == [False, True]
