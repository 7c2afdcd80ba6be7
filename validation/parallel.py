"""Runs one fit per process, because a small fit is mostly serial."""

import os
from concurrent.futures import ProcessPoolExecutor


def map_in_processes(function, *arguments):
    process_count = int(os.environ.get("VALIDATION_PROCESSES", 0)) or None
    with ProcessPoolExecutor(process_count) as executor:
        return list(executor.map(function, *arguments))
