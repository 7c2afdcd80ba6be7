"""An executor on a Dask cluster. Its workers need no file of this machine."""

import os
import pickle
import secrets
import sys
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count
from queue import Empty

from abcboard_core.cluster import ClusterConnection
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_core.problem import Problem
from abcboard_worker.cluster.client import ClusterClient
from abcboard_worker.cluster.protocol import REPORT_INTERVAL_S, Bundle, Report
from abcboard_worker.cluster.versions import collect_versions
from abcboard_worker.engine.execution.base import ActiveCall, Completion, Executor
from abcboard_worker.engine.execution.bundle import pack_problem
from abcboard_worker.engine.execution.output_writer import OutputWriter
from abcboard_worker.engine.execution.tasks import SimulationTask, Task
from abcboard_worker.engine.messages import TaskResult

_MAX_UNSENT_COUNT = 64  # workers start on these while the rest of a round is submitted


class DaskExecutor(Executor):
    task_duration_s = (0.05, 0.3)

    def __init__(self, connection: ClusterConnection) -> None:
        self._client = ClusterClient(connection)
        self._tasks: dict[int, Task] = {}
        self._unsent: list[tuple[int, bytes]] = []
        self._numbers, self._shard_token = count(), secrets.token_hex(8)
        self._long_calls: dict[int, tuple[float, ActiveCall]] = {}
        self._bundle: Bundle | None = None

    def start(self, problem: Problem) -> None:
        versions = collect_versions(source.directory for source in problem.models)
        self._problem, self._bundle = problem, Bundle(versions, pack_problem(problem))
        self._tasks, self._unsent = {}, []
        self._client.set_bundle(self._bundle)

    def share_dataset(self, dataset: Dataset) -> None:
        self.start(replace(self._problem, dataset=dataset))

    def get_slot_count(self) -> int:
        return self._client.slot_count

    def submit(self, task: Task) -> None:
        self._tasks[number := next(self._numbers)] = task
        self._unsent.append((number, pickle.dumps(task.make_portable())))
        if len(self._unsent) >= _MAX_UNSENT_COUNT:
            self._send_tasks()

    def wait_for_completions(self, timeout_s: float) -> list[Completion]:
        self._send_tasks()
        reports = []
        with suppress(Empty):
            reports.append(self._client.reports.get(timeout=timeout_s))
            while True:
                reports.append(self._client.reports.get_nowait())
        return [completion for report in reports for completion in self._read_report(report)]

    def find_longest_call(self) -> tuple[Task, ActiveCall] | None:
        self._long_calls = {
            number: (received_at, call)
            for number, (received_at, call) in self._long_calls.items()
            if number in self._tasks and time.monotonic() - received_at < 2 * REPORT_INTERVAL_S
        }
        calls = [(self._tasks[number], call) for number, (_, call) in self._long_calls.items()]
        return max(calls, key=lambda pair: pair[1].elapsed_s, default=None)

    def get_wait_reason(self) -> str | None:
        return self._client.wait_reason

    def cancel(self) -> None:
        if self._tasks and self._bundle:
            self._tasks, self._unsent = {}, []
            self._client.set_bundle(self._bundle)

    def close(self) -> None:
        self._client.close()

    def _send_tasks(self) -> None:
        if self._unsent:
            self._client.submit_tasks(self._unsent)
            self._unsent = []

    def _read_report(self, report: Report) -> list[Completion]:
        if report.refusal:
            raise RunError(report.refusal)
        if report.output:
            with suppress(OSError):
                os.write(sys.stdout.fileno(), report.output)
        if report.longest_call:
            number, call = report.longest_call
            self._long_calls[number] = (time.monotonic(), call)
        return [
            Completion(task, self._store_outputs(task, outcome))
            for number, outcome in report.outcomes
            if (task := self._tasks.pop(number, None))
        ]

    def _store_outputs(self, task: Task, outcome: object) -> object:
        if not (isinstance(task, SimulationTask) and isinstance(outcome, TaskResult)):
            return outcome
        writer = OutputWriter(task.quota, f"{task.t}_{self._shard_token}")
        for layout, rows in outcome.unstored_outputs:
            writer.append_rows(layout, rows)
        return replace(outcome, blocks=writer.blocks, unstored_outputs=[])
