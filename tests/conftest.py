import gc
import signal

import pytest

from tests.support.servers import Server

pytest_plugins = ["tests.support.browser"]

# A shell's background job ignores SIGINT, and would pass that on to commands that tests interrupt.
# The same holds for SIGHUP under nohup. Unlike SIG_IGN, a handler is not inherited by a command.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda number, frame: None)


def pytest_make_parametrize_id(val, argname):
    """Archives hold the time they were made, and every process must collect the same ids."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_finish():
    """Otherwise each process that a test forks copies the whole heap in its first collection."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def reset_working_directory(monkeypatch, pytestconfig):
    """A model that is loaded in the test process changes it."""
    monkeypatch.chdir(pytestconfig.rootpath)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One `abcboard serve` with a warm worker, which all tests share. Expect others' runs in it."""
    with Server(tmp_path_factory.mktemp("shared") / "data", "--cores", 2) as running:
        yield running
