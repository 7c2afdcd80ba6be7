"""A bounded sample of a run's failed simulations, which its history holds as one state."""

import json
import sqlite3
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.checkpoint import read_state
from abcboard_core.run_statistics import FailureCause

STATE_NAME = "failures"
MAX_SAMPLE_SIZE = 400

Group = tuple[int, FailureCause | Literal["all"]]
"""A model's index, and a cause or "all" for the proposals whatever their status."""

_INDEX_MULTIPLIER, _ROUND_MULTIPLIER = 0.6180339887498949, 0.41421356237309515


@dataclass
class FailureSample:
    """Keeps the draws with the lowest hash, so neither order nor repetition changes the sample."""

    rows: dict[Group, Floats] = field(default_factory=dict)
    """(n, 1 + k) for each group: the ascending hashes, and the values of the free parameters."""
    messages: dict[FailureCause, str] = field(default_factory=dict)
    """The description of one failure of each cause, with its traceback."""

    def add_draws(self, group: Group, t: int, indices: Ints, values: Floats) -> None:
        """Add the simulations `indices` (n,) of round `t`, at `values` (n, k)."""
        hashes = indices * _INDEX_MULTIPLIER + t * _ROUND_MULTIPLIER
        hashes -= np.floor(hashes)
        kept = self.rows.get(group, np.empty((0, 1 + values.shape[1])))
        selected = np.flatnonzero(hashes < (kept[-1, 0] if len(kept) == MAX_SAMPLE_SIZE else 1))
        if len(selected):
            rows = np.vstack([kept, np.column_stack([hashes[selected], values[selected]])])
            self.rows[group] = rows[np.unique(rows[:, 0], return_index=True)[1][:MAX_SAMPLE_SIZE]]

    def get_values(self, group: Group) -> Floats | None:
        return self.rows[group][:, 1:] if group in self.rows else None

    def get_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {f"{m} {cause}": rows for (m, cause), rows in self.rows.items()}
        return state | {"messages": np.bytes_(json.dumps(self.messages))}

    @classmethod
    def read(cls, connection: sqlite3.Connection) -> Self:
        """Read the sample of a history. It is empty if no simulation has failed."""
        if (state := read_state(connection, STATE_NAME)) is None:
            return cls()
        messages = json.loads(state.pop("messages").item())
        rows: Any = {(int(key.split()[0]), key.split()[1]): value for key, value in state.items()}
        return cls(rows, messages)
