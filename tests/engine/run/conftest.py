from multiprocessing import forkserver
from types import SimpleNamespace

import pytest

from podwright.engine.launch import local
from tests.engine.ranks import ForkedHelper
from tests.engine.run.runs import write_inputs


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(autouse=True, scope="module")
def _forked_helpers():
    """For runs in this process. Those of `runs.launch` start the real helper."""
    forkserver.ensure_running()  # before a test hides the GPUs from it
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "subprocess", SimpleNamespace(Popen=ForkedHelper, DEVNULL=None))
        yield
