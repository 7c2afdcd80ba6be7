"""The message that the supervisor sends to the process of a run or job."""

from dataclasses import dataclass
from pathlib import Path

from abcboard_core.cluster import ClusterConnection
from abcboard_worker.slots import SlotTable


@dataclass(frozen=True)
class TaskContext:
    id: str
    data_directory: Path
    worker_id: str
    slot_table: SlotTable
    temporary_directory: Path
    cluster: ClusterConnection | None
    """Where simulations run, unless they run on the worker's own cores."""
