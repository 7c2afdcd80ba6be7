"""A sample of a constrained prior in a run's history, since only the model can evaluate it."""

import sqlite3
from contextlib import suppress

import numpy as np

from abcboard_core.arrays import Arrays
from abcboard_core.checkpoint import read_state, write_state

DRAW_COUNT = 10_000


def write_prior_draws(connection: sqlite3.Connection, model: int, draws: Arrays) -> None:
    write_state(connection, f"prior_draws.{model}", draws)


def read_prior_draws(connection: sqlite3.Connection, model: int) -> Arrays:
    """Return (n,) draws by parameter name, or nothing if the model has no constraint."""
    with suppress(ValueError, LookupError, EOFError, MemoryError, TypeError):  # a corrupt import
        draws = read_state(connection, f"prior_draws.{model}") or {}
        if all(
            array.shape == (DRAW_COUNT,) and np.isfinite(array).all() for array in draws.values()
        ):
            return draws
    return {}
