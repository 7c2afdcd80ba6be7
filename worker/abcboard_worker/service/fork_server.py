"""Preloaded by the fork server, so that runs and jobs inherit its imports and caches."""

import gc
from importlib import import_module

from abcboard_worker.cluster.versions import hash_engine_code
from abcboard_worker.service.memory import keep_freed_memory, release_library_pages
from abcboard_worker.service.task_context import TaskContext

hash_engine_code()  # that of the code which is loaded now, whatever is installed later
import_module(f"{__package__}.preload")  # first, because it sets NumPy's thread counts
import_module(f"{__package__}.job_process")
with import_module(f"{__package__}.run_process").create_warmup_run() as run_directory:
    run_directory.load_problem()

# Without gc.freeze, a collection in a child triggers copy-on-write of every page with an object.
gc.collect()
gc.freeze()
release_library_pages()
keep_freed_memory()


def main(task: TaskContext) -> None:
    """Do nothing. The supervisor calls this to verify that the engine imports."""
