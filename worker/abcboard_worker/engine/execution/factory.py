"""Selects the executor of a run or a job."""

from abcboard_core.cluster import ClusterConnection
from abcboard_worker.engine.execution.base import Executor
from abcboard_worker.engine.execution.dask import DaskExecutor
from abcboard_worker.engine.execution.local import LocalExecutor
from abcboard_worker.slots import SlotShare, SlotTable


def create_executor(
    slot_table: SlotTable,
    cluster: ClusterConnection | None,
    warm_executor: LocalExecutor | None = None,
) -> Executor:
    if cluster:
        return DaskExecutor(cluster)
    executor = warm_executor or LocalExecutor(slot_table.cores)
    executor.slot_share = SlotShare(slot_table.cores, slot_table)
    return executor
