"""Tests whether a model's noise follows the seed, by repeating calls with one seed.

Noise from a generator that cannot be seeded from outside differs between such calls. If two new
processes then give the same sequence, every process of a run would replay the same noise.
"""

from collections.abc import Callable

import numpy as np

from abcboard_core.arrays import Bools, Floats

Trial = Callable[[int], Floats]
"""Maps a trial index, which fixes the parameters and the seed, to the flattened model output."""

MAX_TRIAL_COUNT = 8
MAX_CHECK_SIMULATIONS = 600
"""A bound on the calls that check one model, with every attempt of each step."""
CHECK_GENERATION = -2
"""Its seed keys differ from those of the calibration and of every generation."""

REPLAY_MESSAGE = (
    "The model's noise comes from a generator that cannot be seeded from outside, such as C's "
    "rand(), and that starts from the same state in every process. The processes would replay "
    "each other's noise and bias the posterior. Seed the generator from rng in each call: in "
    "simulate(params, rng), pass seed = int(rng.integers(2**31)) to srand() or its equivalent."
)

_SCREENING_CALL_COUNT, _CONFIRMATION_CALL_COUNT = 3, 24
_MIN_DISTINCT_VALUES = 8  # outputs with this many distinct values are not equal by chance
_RELATIVE_TOLERANCE = 1e-6  # smaller differences are rounding


def find_varying_trial(simulate: Trial, max_trial_count: int) -> tuple[int | None, int]:
    """Run trials twice each. Return the first whose outputs differ, if any, and the call count."""
    distinct_count = call_count = 0
    for trial in range(max_trial_count):
        first, second = repeat_trial(simulate, trial, 2)
        call_count += 2
        if first.shape != second.shape or _find_changes(first, second).any():
            return trial, call_count
        distinct_count += len(np.unique(first))
        if distinct_count >= _MIN_DISTINCT_VALUES or _is_continuous(first).any():
            break
    return None, call_count


def repeat_trial(simulate: Trial, trial: int, call_count: int) -> list[Floats]:
    return [simulate(trial) for _ in range(call_count)]


def detect_replay(repeat_in_new_process: Callable[[int], list[Floats]]) -> bool:
    """Compare pairs of new processes, each of which calls `repeat_trial` with the given count."""
    stages = ((_SCREENING_CALL_COUNT, _may_be_replayed), (_CONFIRMATION_CALL_COUNT, _is_replayed))
    return all(
        is_suspect(repeat_in_new_process(call_count), repeat_in_new_process(call_count))
        for call_count, is_suspect in stages
    )


def _may_be_replayed(first: list[Floats], second: list[Floats]) -> bool:
    """Screen a few outputs from each of two new processes."""
    if (stacked := _stack_calls(first, second)) is None:
        return False
    calls, agrees = stacked
    # A cache or a solver's warm start changes the first call alone.
    varies, is_continuous = _find_changes(calls[1], calls[2]), _is_continuous(calls).any(axis=0)
    if (_find_changes(calls[0], calls[1]) & is_continuous).any() and not varies.any():
        return False
    return bool(agrees.all() or (agrees & varies & is_continuous).any())


def _is_replayed(first: list[Floats], second: list[Floats]) -> bool:
    """Decide from many outputs whether any of the noise is replayed."""
    if (stacked := _stack_calls(first, second)) is None:
        return False
    calls, agrees = stacked
    ordered = np.sort(calls[1:], axis=0)
    distinct_counts = 1 + _find_changes(ordered[:-1], ordered[1:]).sum(axis=0)
    change_count = _find_changes(calls[1:-1], calls[2:]).any(axis=1).sum()
    is_partly_replayed = (agrees & (distinct_counts >= _MIN_DISTINCT_VALUES)).any()
    return bool(is_partly_replayed or (agrees.all() and change_count >= 4))


def _stack_calls(first: list[Floats], second: list[Floats]) -> tuple[Floats, Bools] | None:
    """Pad `first` to (calls, L), and mark the L elements that agree with `second` in all calls."""
    lengths = [len(output) for output in first]
    if lengths != [len(output) for output in second]:
        return None
    padded = np.full((2, len(first), max(lengths)), np.nan)
    for index, length in enumerate(lengths):
        padded[:, index, :length] = first[index], second[index]
    return padded[0], np.asarray(~_find_changes(padded[0], padded[1]).any(axis=0))


def _find_changes(first: Floats, second: Floats) -> Bools:
    return ~np.isclose(first, second, rtol=_RELATIVE_TOLERANCE, atol=0, equal_nan=True)


def _is_continuous(values: Floats) -> Bools:
    """Mark the values with more than four decimals, unlike counts and most proportions."""
    with np.errstate(invalid="ignore", over="ignore"):
        is_continuous: Bools = np.abs(values - np.round(values, 4)) > 1e-9 * np.abs(values)
    return is_continuous
