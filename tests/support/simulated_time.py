"""An executor with any number of slots on a virtual clock, which a model advances with `sleep`."""

import heapq
import itertools
from dataclasses import replace

from abcboard_worker.engine.execution.inline import InlineExecutor
from abcboard_worker.engine.messages import TaskResult

_durations_s = []


def sleep(seconds):
    _durations_s.append(seconds)


class SimulatedTimeExecutor(InlineExecutor):
    """Tasks start in the order of submission, and complete in the order of their virtual ends."""

    def __init__(self, slot_count):
        super().__init__(slot_count)
        self._free_times = [0.0] * slot_count
        self._completions, self._numbers = [], itertools.count()
        self._now = self._busy_s = 0.0

    def submit(self, task):
        _durations_s.clear()
        super().submit(task)
        (completion,) = super().wait_for_completions(0)
        duration_s = sum(_durations_s)
        if isinstance(completion.outcome, TaskResult):
            completion = completion._replace(
                outcome=replace(completion.outcome, model_s=duration_s, distance_s=0)
            )
        end_time = max(heapq.heappop(self._free_times), self._now) + duration_s
        heapq.heappush(self._free_times, end_time)
        heapq.heappush(self._completions, (end_time, next(self._numbers), completion))
        self._busy_s += duration_s

    def wait_for_completions(self, timeout_s):
        if not (self._completions and timeout_s):
            return []
        self._now, _, completion = heapq.heappop(self._completions)
        return [completion]

    def cancel(self):
        self._completions.clear()

    def get_busy_share(self):
        return self._busy_s / (self._now * len(self._free_times))
