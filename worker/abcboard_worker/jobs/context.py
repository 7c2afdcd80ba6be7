"""The resources that a job handler receives with its request."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from abcboard_core.cluster import ClusterConnection
from abcboard_core.store.data_directory import DataDirectory
from abcboard_worker.slots import SlotTable


@dataclass(frozen=True)
class JobContext:
    data_directory: DataDirectory
    slot_table: SlotTable
    cluster: ClusterConnection | None
    temporary_directory: Path
    """An empty directory, which is deleted when the job ends, even on failure."""
    report_progress: Callable[[float], None]
    """Takes the completed fraction, from 0 to 1. It only writes to shared memory."""

    @property
    def cores(self) -> int:
        """The simulations that a lone run would have at once."""
        return (self.cluster and self.cluster.slot_count) or self.slot_table.cores
