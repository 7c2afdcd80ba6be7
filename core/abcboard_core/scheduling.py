"""Validates the fields that decide how simulations run, and advises on idle cores."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from abcboard_core.errors import InputError
from abcboard_core.run import Run
from abcboard_core.spec.run import ResolvedSpec

_ASYNCHRONOUS_SCHEMES = ("pooled", "neural")
_ENGINE_FIELDS = ("simulation_timeout_s", "on_error", "scheduling", "threads", "batch_size")
_MIN_IDLE_SHARE, _MIN_WALLTIME_S, _MIN_SIMULATION_S = 0.25, 10, 0.02
_ROUND_COUNT = 15  # about that of a pooled or a neural run with the default budget


def validate_scheduling_fields(spec: ResolvedSpec) -> None:
    """Raise InputError for a field that the scheme would ignore."""
    for field in _ENGINE_FIELDS if spec.scheme == "pyabc" else ():
        if getattr(spec, field) != ResolvedSpec.model_fields[field].default:
            raise InputError(
                "stock pyABC runs the simulations itself. Leave this out.", field=field
            )
    if spec.scheduling == "asynchronous" and spec.scheme not in _ASYNCHRONOUS_SCHEMES:
        raise InputError(
            f'"asynchronous" needs the scheme "pooled" or "neural", but this run uses '
            f'"{spec.scheme}".',
            field="scheduling",
        )


def get_scheduling_advice(spec: ResolvedSpec) -> str | None:
    """Say how `spec` could become asynchronous, if it can and is not."""
    if spec.scheduling == "asynchronous":
        return None
    if spec.scheme in _ASYNCHRONOUS_SCHEMES:
        return (
            'Set scheduling to "asynchronous", which does not wait; a rerun then gives other draws.'
        )
    if spec.scheme == "classic" and not spec.candidates:
        return 'Use the pooled scheme with scheduling set to "asynchronous", which does not wait.'
    return None


def has_idle_slots(run: Run) -> bool:
    """Return whether a run of a slow model has left much of several slots unused."""
    return (
        (run.idle_share or 0) >= _MIN_IDLE_SHARE
        and run.walltime_s >= _MIN_WALLTIME_S
        and run.slot_s >= 1.5 * run.walltime_s
        and run.busy_s >= _MIN_SIMULATION_S * run.simulations
    )


def predict_idle_warning(
    spec: ResolvedSpec, durations_s: Sequence[float], cores: int
) -> str | None:
    """Estimate the wait for each round's slowest simulation, from a lognormal fit to a few."""
    slot_count, budget = max(cores // spec.threads, 1), spec.stop.max_simulations
    advice = get_scheduling_advice(spec)
    if not (advice and budget and len(durations_s) > 1 and slot_count > 1):
        return None
    mean_s = float(np.mean(durations_s))
    sigma = float(np.log(np.maximum(durations_s, mean_s / 100)).std(ddof=1))
    slowest_s = mean_s * math.exp(sigma * ndtri(1 - 0.5 / slot_count) - sigma**2 / 2)
    idle_s, busy_s = _ROUND_COUNT * max(slowest_s - mean_s / 2, 0), budget * mean_s / slot_count
    share = idle_s / (idle_s + busy_s)
    if mean_s < _MIN_SIMULATION_S or share < _MIN_IDLE_SHARE or idle_s + busy_s < _MIN_WALLTIME_S:
        return None
    return (
        f"The {slot_count:,} cores would be idle for about {share:.0%} of the time, while each "
        f"round waits for its slowest simulation. {advice}"
    )
