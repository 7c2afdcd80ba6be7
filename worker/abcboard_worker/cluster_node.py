"""The entry point of a node server: `python -m abcboard_worker.cluster_node FD CORES DIRECTORY`."""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from abcboard_worker.cluster.protocol import SLOT_TABLE_NAME
from abcboard_worker.process_utils import kill_session
from abcboard_worker.slots import SlotTable


def main(descriptor: str, cores: str, directory: str) -> None:
    Path(directory).mkdir(mode=0o700, exist_ok=True)  # the OS may have deleted it as stale
    tempfile.tempdir = os.environ["TMPDIR"] = directory
    import_module("abcboard_worker.service.fork_server")
    from abcboard_worker.service.node_server import serve_runs

    with suppress(FileNotFoundError):  # an exiting Dask worker deletes the directory first
        serve_runs(int(descriptor), SlotTable(Path(directory) / SLOT_TABLE_NAME, int(cores)))
    shutil.rmtree(directory, ignore_errors=True)
    kill_session(os.getpid())


if __name__ == "__main__":
    main(*sys.argv[1:])
