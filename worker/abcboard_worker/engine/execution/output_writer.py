"""Appends one task's outputs to the simulation store, up to its quota."""

from dataclasses import replace

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.run_statistics import AbortCause
from abcboard_core.simulations.shards import (
    DTYPE,
    SHARD_SUFFIX,
    OutputBlock,
    OutputLayout,
    append_block,
    join_arrays,
)
from abcboard_worker.engine.messages import OutputQuota
from abcboard_worker.models.outputs import Batch


class OutputWriter:
    """Keeps only leading simulations: after one that exceeds the quota, it keeps no more."""

    def __init__(self, quota: OutputQuota | None, shard_name: str = "") -> None:
        self._quota, self._shard_name = quota, shard_name + SHARD_SUFFIX
        self.blocks: list[OutputBlock] = []
        self.unstored_outputs: list[tuple[OutputLayout, Floats]] = []
        """Replaces `blocks` if the quota has no directory."""

    def append_batch(self, start: int, batch: Batch) -> None:
        if count := self._take_quota(start, len(batch), batch.size):
            assert batch.layout is not None
            self.append_rows(batch.layout, join_arrays(batch.slice_rows(0, count).arrays))
        if count < len(batch):
            self._quota = None

    def append_failure(self, index: int, cause: AbortCause) -> None:
        if self._take_quota(index, 1, 0):
            self.append_rows(OutputLayout((), (), "", False, cause), np.empty((1, 0)))

    def append_rows(self, layout: OutputLayout, rows: Floats) -> None:
        """Append `rows` (B, size) that are known to be within the quota."""
        assert self._quota is not None
        if (directory := self._quota.directory) is None:
            self.unstored_outputs.append((layout, rows.copy()))
        else:
            self.blocks.append(append_block(directory / self._shard_name, rows, layout))

    def _take_quota(self, start: int, row_count: int, row_size: int) -> int:
        if (quota := self._quota) is None:
            return 0
        row_bytes = row_size * DTYPE.itemsize
        max_count = min(quota.stop_index - start, quota.max_bytes / max(row_bytes, 1))
        count = int(max(min(row_count, max_count), 0))
        self._quota = replace(quota, max_bytes=quota.max_bytes - count * row_bytes)
        return count
