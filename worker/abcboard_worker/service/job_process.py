"""The process that owns a job. It monitors a child that executes it and may hang or crash."""

import mmap
import multiprocessing
import signal
import time
from multiprocessing.connection import Connection, wait

from abcboard_core.job import JobSpec, JobState
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.files import write_text_atomically
from abcboard_core.store.job_directory import JobDirectory
from abcboard_worker.jobs.context import JobContext
from abcboard_worker.jobs.registry import JOBS
from abcboard_worker.process_utils import set_parent_death_signal
from abcboard_worker.service.ownership import (
    TaskCancelled,
    TaskLock,
    WorkerShutdown,
    acquire_task,
    format_error,
)
from abcboard_worker.service.task_context import TaskContext
from abcboard_worker.slots import SlotShare

_POLL_INTERVAL_S = 0.05


def main(task: TaskContext) -> None:
    job_directory = JobDirectory(DataDirectory(task.data_directory).jobs / task.id)
    with acquire_task(job_directory) as lock:
        if lock:
            try:
                state = _monitor_job(job_directory, lock, task)
            except TaskCancelled:
                state = JobState(status="cancelled")
            except WorkerShutdown:
                state = JobState(status="interrupted")
            except Exception as error:
                state = JobState(status="failed", error=format_error(error))
            for child in multiprocessing.active_children():
                child.kill()
            job_directory.write_state(state)


def _monitor_job(job_directory: JobDirectory, lock: TaskLock, task: TaskContext) -> JobState:
    state = JobState(status="running")
    job_directory.write_state(state)
    spec = job_directory.read_spec()
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    progress = memoryview(mmap.mmap(-1, 8)).cast("d")
    child = context.Process(target=_execute_job, args=(spec, task, writer, progress))
    child.start()
    # A long job's executor has a share of its own. Runs leave a core to any other job.
    share = SlotShare(1, task.slot_table)
    deadline = time.monotonic() + spec.seconds
    while reader not in wait([reader, child.sentinel], _POLL_INTERVAL_S):
        lock.raise_if_stopped()
        share.update(int(not spec.long), 0)
        if child.exitcode is not None and not reader.poll():
            return JobState(status="failed", error=_format_exit_code(child.exitcode))
        if time.monotonic() > deadline:
            error = f"The job exceeded its time limit of {spec.seconds:g} seconds."
            return JobState(status="failed", error=error)
        if progress[0] != state.progress:
            state.progress = progress[0]
            job_directory.write_state(state)
    share.close()
    succeeded, payload = reader.recv()
    if not succeeded:
        return JobState(status="failed", error=payload)
    write_text_atomically(job_directory.result_file, payload)
    return JobState(status="finished", progress=1)


def _execute_job(
    spec: JobSpec, task: TaskContext, result_connection: Connection, progress: "memoryview[float]"
) -> None:
    set_parent_death_signal()
    context = JobContext(
        DataDirectory(task.data_directory),
        task.slot_table,
        task.cluster,
        task.temporary_directory,
        lambda fraction: progress.__setitem__(0, fraction),
    )
    try:
        kind, run_job = JOBS[spec.kind]
        result = run_job(kind.request.model_validate_json(spec.request), context)
        result_connection.send((True, result.model_dump_json()))
    except Exception as error:
        result_connection.send((False, format_error(error)))


def _format_exit_code(exit_code: int) -> str:
    cause = (
        f"was killed ({signal.strsignal(-exit_code)})"
        if exit_code < 0
        else f"exited with code {exit_code}"
    )
    return f"The process that ran the model {cause}."
