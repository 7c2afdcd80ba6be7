"""The task results since the last checkpoint, which a resumed run does not simulate again.

A generation is a function of the state at its start. That state and this journal therefore
suffice to resume a run exactly.
"""

import json
from bisect import bisect_right
from itertools import accumulate, pairwise
from time import perf_counter
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from abcboard_core.checkpoint import decode_state, encode_state, write_state
from abcboard_core.simulations.shards import OutputBlock
from abcboard_worker.engine.messages import AcceptedSimulations, TaskResult
from abcboard_worker.engine.storage.history import HistoryWriter

_FLUSH_INTERVAL_S = 10
_MIN_JOURNALED_S = 1  # a shorter generation is quicker to simulate again
_MAX_UNSAVED_COUNT = 200
_INDEX_BITS = 40
_BLOCKS_ADAPTER = TypeAdapter(list[OutputBlock])

# The stored JSON keys belong to the data format, and must not follow a rename of the attributes.
_ATTRIBUTES_BY_KEY = {
    "start": "start",
    "stop": "stop",
    "empty_count": "empty_count",
    "output_size": "output_size",
    "model_s": "model_s",
    "distance_s": "distance_s",
}


def compute_key(t: int, index: int) -> int:
    """Return the row of a result. Format 1 has the index alone, which is below any of these."""
    return (t + 2 << _INDEX_BITS) + index


class Journal:
    def __init__(self, history: HistoryWriter) -> None:
        self._history = history
        self._stored: dict[int, TaskResult] = {}
        self._stored_keys: list[int] = []
        self._format_1_keys: set[int] = set()
        self._unsaved: dict[int, TaskResult] = {}
        self._flushed_at = self._cleared_at = perf_counter()

    def discard_rounds(self, stop_t: int) -> None:
        """Forget the results in memory of the rounds before `stop_t`, once they are committed."""
        first_key = compute_key(stop_t, 0)
        self._stored = {key: each for key, each in self._stored.items() if key >= first_key}
        self._unsaved = {key: each for key, each in self._unsaved.items() if key >= first_key}
        if not self._unsaved:
            self._flushed_at = self._cleared_at = perf_counter()

    def load(self, current_t: int) -> None:
        """Make the stored results available. Those of format 1 belong to round `current_t`."""
        query = "SELECT start, outcome FROM abcboard_journal ORDER BY start"
        self._stored = {}
        for key, content in self._history.connection.execute(query).fetchall():
            if not key >> _INDEX_BITS:
                self._format_1_keys.add(key := compute_key(current_t, key))
            else:
                self._format_1_keys.discard(key)
            self._stored[key] = decode_result(content)
        self._stored_keys = sorted(self._stored)

    def discard_format_1(self, first_index: int) -> None:
        """Forget the results of format 1 beyond `first_index`, where its proposals were others."""
        for key in self._format_1_keys & self._stored.keys():
            if self._stored[key].stop > first_index:
                del self._stored[key]

    def list_blocks(self) -> list[OutputBlock]:
        """List the stored outputs of the loaded results."""
        return [block for result in self._stored.values() for block in result.blocks]

    def get_result(self, t: int, start: int) -> TaskResult | None:
        return self._stored.get(compute_key(t, start))

    def find_next_start(self, t: int, index: int, default: int) -> int:
        """Return the first stored start after `index`, or `default` if that is smaller."""
        position = bisect_right(self._stored_keys, compute_key(t, index))
        later_keys = self._stored_keys[position : position + 1]
        return min([default, *(key - compute_key(t, 0) for key in later_keys)])

    def append(self, t: int, result: TaskResult) -> None:
        self._unsaved[compute_key(t, result.start)] = result

    def flush(self, elapsed_s: float) -> None:
        """Store the appended results, with the generation's wall time so far."""
        if max(elapsed_s, perf_counter() - self._cleared_at) >= _MIN_JOURNALED_S:
            rows = ((key, encode_result(result)) for key, result in self._unsaved.items())
            with self._history.transaction() as connection:
                connection.executemany(
                    "INSERT OR REPLACE INTO abcboard_journal VALUES (?, ?)", rows
                )
                write_state(connection, "elapsed", {"seconds": elapsed_s})
        self._unsaved, self._flushed_at = {}, perf_counter()

    def flush_if_due(self, elapsed_s: float) -> None:
        """Many results at once would hold back new tasks, so a long round is flushed in parts."""
        now = perf_counter()
        is_large = len(self._unsaved) >= _MAX_UNSAVED_COUNT and self._flushed_at > self._cleared_at
        if is_large or now - self._flushed_at > _FLUSH_INTERVAL_S:
            self.flush(elapsed_s)


def encode_result(result: TaskResult) -> bytes:
    accepted = result.accepted
    blobs = [blob for output in accepted.outputs for blob in output.values()]
    fields = {key: getattr(result, attribute) for key, attribute in _ATTRIBUTES_BY_KEY.items()}
    fields["names"] = [list(output) for output in accepted.outputs]
    fields["blocks"] = result.blocks
    fields["failures"] = {cause: indices.tolist() for cause, indices in result.failures.items()}
    fields["lengths"] = [len(blob) for blob in blobs]
    return encode_state(
        {
            "fields": np.bytes_(json.dumps(fields)),
            "index": accepted.indices,
            "distances": accepted.distances,
            "residuals": accepted.features,
            "blobs": np.frombuffer(b"".join(blobs), np.uint8),
        }
    )


def decode_result(content: bytes) -> TaskResult:
    state = decode_state(content)
    fields = json.loads(state["fields"].item())
    offsets = pairwise(accumulate(fields["lengths"], initial=0))
    blobs = (state["blobs"][start:stop].tobytes() for start, stop in offsets)
    outputs = [{name: next(blobs) for name in names} for names in fields["names"]]
    accepted = AcceptedSimulations(state["index"], state["distances"], state["residuals"], outputs)
    values = {attribute: fields.get(key, 0) for key, attribute in _ATTRIBUTES_BY_KEY.items()}
    blocks = _BLOCKS_ADAPTER.validate_python(fields.get("blocks", []))
    empty_count = fields.get("failed_empty_count", 0)
    counts = {"non_finite": fields.get("failed", 0) - empty_count, "empty": empty_count}
    indices = fields.get("failures") or {cause: [-1] * n for cause, n in counts.items() if n}
    failures: Any = {cause: np.array(each) for cause, each in indices.items()}
    return TaskResult(accepted=accepted, failures=failures, blocks=blocks, **values)
