"""Tells how many proposals an acceptance plan simulates, while some are unfinished.

The total is a function of the indices of the required acceptances, and increases with each of them.
Counting every unfinished simulation as accepted therefore bounds the total from below. So timing
cannot change the total, and a slow simulation holds back only a few others.
"""

import math

import numpy as np

from abcboard_core.arrays import Bools, Ints

OVERSHOOT_FRACTION = 0.015
"""Of the rejected simulations. The overshoot keeps slots busy while the last few are sought."""

_STANDARD_ERROR_COUNT = 2


class AcceptanceWindow:
    """Indices count the plan's proposals from 0."""

    def __init__(self, required_count: int) -> None:
        found = np.arange(1, required_count + 1)
        missing = required_count - found
        error = np.sqrt(1 / found + 1 / np.maximum(missing, 1))
        self._factors = 1 + missing / found * np.exp(-_STANDARD_ERROR_COUNT * error)
        """Times the proposals up to each acceptance, a lower confidence bound on those needed."""
        self._required_count, self._start, self._min_limit = required_count, 0, 0
        self._is_candidate: Bools = np.empty(0, bool)
        """Whether each proposal from `_start` is accepted or unfinished."""

    def extend(self, count: int) -> None:
        self._is_candidate = np.append(self._is_candidate, np.ones(count, bool))

    def record_result(self, indices: Ints, accepted_indices: Ints) -> None:
        self._is_candidate[indices - self._start] = False
        self._is_candidate[accepted_indices - self._start] = True

    def drop_finished(self, count: int) -> None:
        """Stop tracking the first `count` proposals, which have all finished."""
        self._min_limit = self.compute_limit()
        self._factors = self._factors[self._is_candidate[:count].sum() :]
        self._is_candidate, self._start = self._is_candidate[count:], self._start + count

    def compute_limit(self) -> int:
        """Return an index before which every proposal is simulated. It never decreases."""
        if not (missing_count := len(self._factors)):
            return self._min_limit
        rows = np.flatnonzero(self._is_candidate)[:missing_count]
        undrawn_rows = len(self._is_candidate) + np.arange(missing_count - len(rows))
        stops = self._start + 1 + np.append(rows, undrawn_rows)
        rejected_count = stops[-1] - self._required_count
        overshoot = rejected_count * (OVERSHOOT_FRACTION + 1 / self._required_count)
        return math.ceil(max(self._min_limit, (stops * self._factors).max(), stops[-1] + overshoot))
