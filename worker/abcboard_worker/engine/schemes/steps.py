"""Lets a scheme write a sequence of plans as a generator, which receives each plan's sample."""

from collections.abc import Generator
from typing import Generic, TypeVar

from abcboard_worker.engine.messages import Sample, SamplingPlan

T = TypeVar("T")
Steps = Generator[SamplingPlan, Sample, T]


class PlanSequence(Generic[T]):
    result: T
    """What the generator returned, once `send` has returned True."""

    def __init__(self, steps: Steps[T]) -> None:
        self._steps = steps
        self.plan = next(steps)

    def send(self, sample: Sample) -> bool:
        """Take the result of `plan`, and return whether that was the last plan."""
        try:
            self.plan = self._steps.send(sample)
        except StopIteration as stop:
            self.result = stop.value
            return True
        return False
