"""Divides a worker's cores between its runs and jobs, through a table in shared memory.

Each user of cores writes its own row, and computes the same division from all rows. No process
waits for another, so one that is killed or frozen only leaves a row that expires.
"""

import fcntl
import os
import struct
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_ROW_FORMAT = struct.Struct("@qqqdd")
_MAX_ROW_COUNT = 2048
_ROW_EXPIRY_S = 2
_DEMAND_HOLD_S = 0.25  # a run keeps its share while it fits a proposal between two rounds
_ROTATION_INTERVAL_S = 2  # the longest wait without a core, where there are more runs than cores


class SlotRequest(NamedTuple):
    """One row of the table."""

    demand: int
    """The number of tasks that could run now."""
    busy_count: int
    threads: int
    """The cores of each task."""
    admitted_at: float
    updated_at: float


def divide_cores(requests: list[SlotRequest], cores: int) -> list[int]:
    """Return each request's number of tasks under max-min fairness in cores.

    The most recently admitted request wins a tie, so a new run starts at once.
    """
    counts = [0] * len(requests)
    order = sorted(range(len(requests)), key=lambda index: -requests[index].admitted_at)
    while eligible := [
        index
        for index in order
        if counts[index] < requests[index].demand and requests[index].threads <= cores
    ]:
        step = max(cores // sum(requests[index].threads for index in eligible) // 2, 1)
        index = min(eligible, key=lambda index: counts[index] * requests[index].threads)
        count = min(step, requests[index].demand - counts[index])
        counts[index] += count
        cores -= count * requests[index].threads
    return counts


@dataclass(frozen=True)
class SlotTable:
    path: Path
    cores: int

    def read_requests(self) -> list[SlotRequest]:
        content = self.path.read_bytes() if self.path.exists() else b""
        return list(_parse_live_rows(content).values())

    def count_busy_cores(self) -> int:
        return sum(each.busy_count * each.threads for each in self.read_requests())


class Allowance(NamedTuple):
    target_count: int
    """The tasks that the holder should have running."""
    start_count: int
    """How many more it may start now. Others may first have to finish theirs."""
    fair_count: int
    """Its target if its demand were unlimited."""


class SlotShare:
    """One row of a `SlotTable`. The holder uses at most `cores`, and without a table all."""

    def __init__(self, cores: int, table: SlotTable | None = None) -> None:
        self._max_cores, self._cores = cores, table.cores if table else cores
        self._admitted_at = time.monotonic()
        self._held_demand, self._held_at, self._served_at = 0, 0.0, time.monotonic()
        self._descriptor: int | None = None
        self._division: tuple[object, int, int] = (None, 0, 0)
        if table is not None:
            self._descriptor = os.open(table.path, os.O_RDWR | os.O_CREAT, 0o600)
            self._index = _claim_row(self._descriptor)

    def update(self, demand: int, busy_count: int, threads: int = 1) -> Allowance:
        """Publish the holder's state. It must call this more often than once a second."""
        threads = min(threads, self._cores)
        max_count = self._max_cores // threads
        if self._descriptor is None:
            return Allowance(max_count, max_count - busy_count, max_count)
        now, demand = time.monotonic(), min(demand, max_count)
        if demand >= self._held_demand or now - self._held_at > _DEMAND_HOLD_S:
            self._held_demand, self._held_at = demand, now
        own = SlotRequest(self._held_demand, busy_count, threads, self._admitted_at, now)
        self._write_row(own)
        rows = _parse_live_rows(
            os.pread(self._descriptor, _MAX_ROW_COUNT * _ROW_FORMAT.size, 0)
        ) | {self._index: own}
        others = [row for index, row in rows.items() if index != self._index]
        key = [(row.demand, row.threads, row.admitted_at) for row in rows.values()]
        if key != self._division[0]:
            target_count, fair_count = (
                divide_cores([*others, own._replace(demand=count)], self._cores)[-1]
                for count in (own.demand, max_count)
            )
            self._division = (key, target_count, fair_count)
        _, target_count, fair_count = self._division
        if target_count or not demand:
            self._served_at = now
        elif now - self._served_at > _ROTATION_INTERVAL_S:
            self._admitted_at = self._served_at = now
        free_cores = self._cores - sum(row.busy_count * row.threads for row in rows.values())
        start_count = min(target_count - busy_count, free_cores // threads)
        return Allowance(target_count, start_count, fair_count)

    def publish_busy_count(self, busy_count: int, threads: int = 1) -> None:
        """Record the tasks that were started or paused since `update`."""
        threads, now = min(threads, self._cores), time.monotonic()
        self._write_row(SlotRequest(self._held_demand, busy_count, threads, self._admitted_at, now))

    def release(self) -> None:
        """Give up the share at once, until the next `update`."""
        self._held_demand = 0
        self._write_row(SlotRequest(0, 0, 1, 0, 0))

    def close(self) -> None:
        if self._descriptor is not None:
            self.release()
            os.close(self._descriptor)
            self._descriptor = None

    def _write_row(self, row: SlotRequest) -> None:
        if self._descriptor is not None:
            os.pwrite(self._descriptor, _ROW_FORMAT.pack(*row), self._index * _ROW_FORMAT.size)


def _claim_row(descriptor: int) -> int:
    """Lock the first free row. The lock belongs to the open file, and ends with its processes."""
    for index in range(_MAX_ROW_COUNT):
        try:
            lock = struct.pack("@hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, index, 1, 0)
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, lock)
        except (BlockingIOError, PermissionError):
            continue
        return index
    raise OSError("The table of process slots is full.")


def _parse_live_rows(content: bytes) -> dict[int, SlotRequest]:
    oldest = time.monotonic() - _ROW_EXPIRY_S
    rows = enumerate(_ROW_FORMAT.iter_unpack(content))
    return {index: SlotRequest(*row) for index, row in rows if row[0] and row[-1] > oldest}
