"""An executor on forked processes of this machine."""

import pickle
import selectors
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from abcboard_core.dataset import Dataset
from abcboard_core.problem import Problem
from abcboard_worker.engine.execution.base import ActiveCall, Completion, Executor, ProcessFailure
from abcboard_worker.engine.execution.process import ProcessSetup, SimulationProcess
from abcboard_worker.engine.execution.tasks import Task
from abcboard_worker.process_utils import kill_process_trees
from abcboard_worker.slots import SlotShare

_INSPECTION_INTERVAL_S, _EXIT_CHECK_INTERVAL_S = 0.02, 0.5
_SLOT_POLL_INTERVAL_S = 0.002
_PAUSE_DELAY_S = 0.5  # a task beyond the run's share may finish within this; else it is paused
_IDLE_TIMEOUT_S = 1  # for a process beyond the run's share


class LocalExecutor(Executor):
    """Forks processes on demand. A timeout or a crash replaces only the process that had it."""

    def __init__(self, slot_count: int) -> None:
        self.slot_share = SlotShare(slot_count)
        """Replace it to divide the cores with other runs."""
        self.prepare_process: Callable[[], None] | None = None
        """Each process calls this before its first task of a problem."""
        self.keeps_idle_processes = False
        """Whether processes beyond the share stay, because they are expensive to replace."""
        self._slot_count, self._problem_id, self._threads = slot_count, 0, 1
        self._queue: deque[Task] = deque()
        self._idle: list[SimulationProcess] = []
        self._running: dict[SimulationProcess, None] = {}  # in the order of starting
        self._paused: list[SimulationProcess] = []
        self._selector = selectors.EpollSelector()
        self._inspected_at = self._exits_checked_at = self._within_share_at = 0.0
        self._is_waiting_for_slots = False

    def start(self, problem: Problem) -> None:
        self.cancel()
        self._problem_id, self._threads = self._problem_id + 1, problem.spec.threads
        self._set_problem(problem)
        self._dispatch_tasks()

    def share_dataset(self, dataset: Dataset) -> None:
        self._set_problem(replace(self._problem, dataset=dataset))

    def get_slot_count(self) -> int:
        return self._slot_count

    def submit(self, task: Task) -> None:
        self._queue.append(task)

    def fork_idle_process(self) -> bool:
        """Fork one process in advance. Return False instead if each slot has one."""
        if has_room := len(self._idle) < self._slot_count:
            self._idle.append(self._fork_process())
        return has_room

    def fileno(self) -> int:
        """Return a descriptor that is readable while a completion is ready."""
        return self._selector.fileno()

    def wait_for_completions(self, timeout_s: float) -> list[Completion]:
        deadline = time.monotonic() + timeout_s
        while True:
            self._dispatch_tasks()
            step_s = _SLOT_POLL_INTERVAL_S if self._is_waiting_for_slots else _INSPECTION_INTERVAL_S
            events = self._selector.select(max(min(deadline - time.monotonic(), step_s), 0))
            completions = [each for key, _ in events if (each := self._receive(key.data))]
            if time.monotonic() - self._inspected_at >= _INSPECTION_INTERVAL_S:
                completions += self._inspect_processes()
            if completions:
                self._dispatch_tasks()
            if completions or time.monotonic() >= deadline:
                return completions

    def find_longest_call(self) -> tuple[Task, ActiveCall] | None:
        calls = [(each.task, each.read_call()) for each in self._running if each.task]
        calls = [(task, call) for task, call in calls if call.indices]
        return max(calls, key=lambda pair: pair[1].elapsed_s, default=None)

    def cancel(self) -> None:
        self._queue.clear()
        self._kill([*self._running, *self._paused])
        self.slot_share.release()

    def close(self) -> None:
        self.slot_share.close()
        self.cancel()
        self._kill(list(self._idle))
        self._selector.close()

    def _set_problem(self, problem: Problem) -> None:
        self._problem = problem
        self._setup = pickle.dumps(ProcessSetup(problem, self.prepare_process))

    def _dispatch_tasks(self) -> None:
        """Start, resume or pause tasks until as many run as the slot share allows."""
        running, now = self._running, time.monotonic()
        demand = len(running) + len(self._paused) + len(self._queue)
        allowance = self.slot_share.update(demand, len(running), self._threads)
        self._slot_count = max(allowance.fair_count, 1)
        if len(running) <= allowance.target_count:
            self._within_share_at = now
        while (
            len(running) > allowance.target_count and now - self._within_share_at > _PAUSE_DELAY_S
        ):
            self._paused.append(running.popitem()[0])
            self._paused[-1].pause()
        start_count = min(allowance.start_count, demand - len(running))
        self.slot_share.publish_busy_count(len(running) + max(start_count, 0), self._threads)
        for _ in range(start_count):
            if self._paused:
                (process := self._paused.pop()).resume()
            else:
                task = self._queue.popleft()
                process = self._acquire_process(task)
                process.send_task(task, self._problem_id, self._setup)
            running[process] = None
        self._is_waiting_for_slots = len(running) < min(demand, allowance.target_count)

    def _acquire_process(self, task: Task) -> SimulationProcess:
        if self._idle and not task.needs_new_process:
            return self._idle.pop()
        self._kill(self._idle[:1])
        return self._fork_process()

    def _fork_process(self) -> SimulationProcess:
        process = SimulationProcess()
        self._selector.register(process.connection, selectors.EVENT_READ, process)
        return process

    def _receive(self, process: SimulationProcess) -> Completion | None:
        task = process.task
        try:
            outcome = process.receive_outcome()
        except (EOFError, OSError):
            return self._end_process(process, process.read_call())
        assert task is not None
        if process.paused_at:  # it had sent the outcome just before
            process.resume()
        self._remove_process(process)
        self._idle.append(process)
        return Completion(task, outcome)

    def _inspect_processes(self) -> list[Completion]:
        """End overdue and surplus processes, and find those whose pipe a descendant holds open."""
        self._inspected_at = now = time.monotonic()
        checks_exits = now - self._exits_checked_at > _EXIT_CHECK_INTERVAL_S
        self._exits_checked_at = now if checks_exits else self._exits_checked_at
        completions = []
        for process in list(self._running):
            if call := process.find_overdue_call():
                completions.append(self._end_process(process, call, is_overdue=True))
            elif checks_exits and process.exit_code is not None:
                completions.append(self._end_process(process, process.read_call()))
        surplus = self._idle[: max(len(self._idle) + len(self._running) - self._slot_count, 0)]
        if not self.keeps_idle_processes:
            self._kill([each for each in surplus if now - each.changed_at > _IDLE_TIMEOUT_S])
        return [each for each in completions if each]

    def _end_process(
        self, process: SimulationProcess, call: ActiveCall, is_overdue: bool = False
    ) -> Completion | None:
        self._kill([process])
        failure = ProcessFailure(call, None if is_overdue else process.exit_code)
        return Completion(process.task, failure) if process.task else None

    def _kill(self, processes: list[SimulationProcess]) -> None:
        kill_process_trees([each.pid for each in processes if each.task and each.exit_code is None])
        for process in processes:
            self._selector.unregister(process.connection)
            self._remove_process(process)
            process.kill()
        for process in processes:
            process.close()

    def _remove_process(self, process: SimulationProcess) -> None:
        if process in self._running:
            del self._running[process]
        else:
            (self._paused if process in self._paused else self._idle).remove(process)
