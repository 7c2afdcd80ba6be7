"""The number of threads that numerical libraries use in a process."""

import os

_VARIABLES = [
    *(f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA")),
    "VECLIB_MAXIMUM_THREADS",
]


def export_thread_count(count: int) -> None:
    """Set the count for libraries that load later, and for child programs."""
    os.environ.update(dict.fromkeys(_VARIABLES, str(count)))


def set_thread_count(count: int) -> None:
    """Raise the count in a process that was forked with its libraries at one thread."""
    if count > 1:
        import numba
        from numba.np.ufunc import parallel
        from threadpoolctl import threadpool_limits

        export_thread_count(count)
        threadpool_limits(count)
        numba.config.reload_config()
        parallel.NUM_THREADS = count  # Numba has no public way to raise what it read on import
