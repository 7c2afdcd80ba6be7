"""Named states in a history's table `abcboard_state`, from which a run is resumed."""

import io
import sqlite3
from collections.abc import Mapping
from typing import Any

import numpy as np

from abcboard_core.dataset import Dataset


def encode_state(state: Mapping[str, Any]) -> bytes:
    """Write the names, then each value, as consecutive .npy files."""
    stream = io.BytesIO()
    for value in (list(state), *state.values()):
        np.save(stream, value, allow_pickle=False)
    return stream.getvalue()


def decode_state(content: bytes) -> dict[str, Any]:
    """Read a result of `encode_state`. A number or a string becomes an array with no axes."""
    stream = io.BytesIO(content)
    names = np.load(stream, allow_pickle=False).tolist()
    return {name: np.load(stream, allow_pickle=False) for name in names}


def write_state(connection: sqlite3.Connection, name: str, state: Mapping[str, Any]) -> None:
    row = (name, encode_state(state))
    connection.execute("INSERT OR REPLACE INTO abcboard_state VALUES (?, ?)", row)


def read_state(connection: sqlite3.Connection, name: str) -> dict[str, Any] | None:
    if not connection.execute("PRAGMA table_info(abcboard_state)").fetchall():
        return None
    rows = connection.execute("SELECT value FROM abcboard_state WHERE name = ?", (name,)).fetchall()
    return decode_state(rows[0][0]) if rows else None


def write_observed_dataset(connection: sqlite3.Connection, dataset: Dataset) -> None:
    """Store the data that a model file supplied, with its labels."""
    state = {str(index): array for index, array in enumerate(dataset.arrays.values())}
    labels = {"names": np.array(list(dataset.arrays)), "design": np.array(dataset.design, str)}
    write_state(connection, "observed", state | labels)


def read_observed_dataset(connection: sqlite3.Connection) -> Dataset | None:
    if (state := read_state(connection, "observed")) is None:
        return None
    arrays = {str(name): state[str(index)] for index, name in enumerate(state["names"])}
    return Dataset(arrays, tuple(map(str, state.get("design", ()))))
