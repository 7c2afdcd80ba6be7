"""The worker's entry point, which `abcboard serve` and `abcboard worker` start.

It is a `__main__` module because multiprocessing re-executes any other main script in each process
that it starts.
"""

import os
import sys
from pathlib import Path

from abcboard_core.local_server import BROKER_VARIABLE, TOKEN_VARIABLE
from abcboard_worker.service.supervisor import Supervisor


def main(data_directory: str, cores: str, lifetime: str, cluster_options: str = "") -> None:
    broker = os.environ.get(BROKER_VARIABLE)
    # Models inherit the fork server's environment. This prevents accidental leaks of credentials,
    # but is not a sandbox.
    for variable in (BROKER_VARIABLE, TOKEN_VARIABLE):
        os.environ.pop(variable, None)
    # Numba needs a writable cache directory: by default the package or the home directory.
    home_directory = os.environ.get("HOME", "")
    if not any(
        os.access(directory, os.W_OK) for directory in (Path(__file__).parent, home_directory)
    ):
        os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(data_directory) / "kernels"))
    supervisor = Supervisor(Path(data_directory), int(cores))

    # Import Celery now, concurrently with the fork server's imports.
    from abcboard_worker.service.worker import run_worker

    exit_code = run_worker(supervisor, broker, cluster_options, lifetime == "attached")
    supervisor.exit_process(exit_code)


if __name__ == "__main__":
    main(*sys.argv[1:])
