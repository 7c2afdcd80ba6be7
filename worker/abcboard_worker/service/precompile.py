"""Compiles the transport kernels in a second process, while the first loads the engine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from abcboard_worker.distances import transport_bounds
from abcboard_worker.process_utils import set_parent_death_signal


@contextmanager
def compile_transport_concurrently() -> Iterator[None]:
    """Fill Numba's disk cache in a child process, and wait for it when the block ends."""
    if (pid := os.fork()) == 0:
        try:
            set_parent_death_signal()
            _call_pruning_kernel()
        finally:
            os._exit(0)  # The parent's own call reports any error.
    yield
    transport_bounds.compute_cost_matrix(np.zeros((2, 2)), np.zeros((2, 2)), 2.0, False)
    os.waitpid(pid, 0)


def _call_pruning_kernel() -> None:
    """Call it with the argument types of `ExactDistance`, and no candidates."""
    matrix, clouds, vector = np.zeros((2, 2)), np.zeros((2, 2, 2)), np.zeros(2)
    observed = matrix, matrix, np.zeros((2, 2), np.int64)
    candidates, edges = np.zeros(0, np.int64), np.zeros((2, 2), np.uint64)
    transport_bounds.find_first_unpruned(
        candidates, clouds, clouds, vector, observed, (2.0, False), 1.0, 1, edges, vector
    )
