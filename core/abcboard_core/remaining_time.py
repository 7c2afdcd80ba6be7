"""Estimates a run's overall progress and remaining time from its own statistics."""

import numpy as np

from abcboard_core.run import Run
from abcboard_core.run_statistics import Generation

_MIN_ELAPSED_S = 0.2
_RECENT_FRACTION = 0.5  # of the simulations. Their cost changes as the posterior narrows.
_TYPICAL_TRAINING_S = 4  # of a learned distance
_NEURAL_ROUND_GROWTH = 0.5
_ROUND_OVERHEAD_STEPS = 300  # A round's checks and sampling take as long as so many training steps.


def add_progress(run: Run) -> Run:
    """Return `run` with `completed_fraction` and `remaining_s` set."""
    fields = {"completed_fraction": compute_completed_fraction(run)}
    return run.model_copy(update=fields | {"remaining_s": estimate_remaining_s(run)})


def compute_completed_fraction(run: Run) -> float | None:
    """Return the fraction of the nearest limit that is used, or None if the run has no limit."""
    if run.status == "finished":
        return 1
    if run.spec is None:
        return None
    stop = run.spec.stop
    fractions = [
        amount / limit
        for amount, limit in (
            (run.simulations, stop.max_simulations),
            (_count_generations(run), _get_generation_limit(run)),
            (run.walltime_s, stop.max_seconds),
        )
        if limit
    ]
    return min(max(fractions), 1) if fractions else None


def estimate_remaining_s(run: Run) -> float | None:
    """Estimate the time until the first limit is reached. Another rule may end the run sooner."""
    if run.status != "running" or run.spec is None or run.walltime_s < _MIN_ELAPSED_S:
        return None
    stop = run.spec.stop
    estimates = [
        stop.max_seconds and stop.max_seconds - run.walltime_s,
        _estimate_for_budget(run, stop.max_simulations) if stop.max_simulations else None,
        _estimate_for_generations(run, limit) if (limit := _get_generation_limit(run)) else None,
    ]
    # An overdue estimate says nothing about how long the run still takes.
    remaining_s = min((each for each in estimates if each is not None), default=0)
    return remaining_s if remaining_s > 0 else None


def _get_generation_limit(run: Run) -> int | None:
    assert run.spec is not None
    thresholds = run.spec.epsilon.thresholds if run.spec.epsilon else None
    return min(filter(None, [run.spec.stop.max_generations, len(thresholds or [])]), default=None)


def _count_generations(run: Run) -> float:
    """Count the finished generations, plus the finished fraction of the current one."""
    progress = run.progress
    if progress is None or progress.t < 0:
        return len(run.generations)
    return progress.t + progress.fraction


def _list_finished_generations(run: Run) -> list[Generation]:
    """List the generations before the current one. An extension repeats a truncated last one."""
    return run.generations[: max(run.progress.t, 0)] if run.progress else run.generations


def _estimate_for_budget(run: Run, budget: int) -> float | None:
    if run.spec and run.spec.scheme == "neural":
        return _estimate_for_neural_budget(run, budget)
    if run.spec and run.spec.distance.kind == "learned" and not run.generations:
        return _estimate_while_learning(run, budget)
    finished = _list_finished_generations(run)
    counts = np.cumsum([0, run.calibration_simulations, *(g.simulations for g in finished)])
    times = np.cumsum([0, run.calibration_s, *(g.walltime_s for g in finished)])
    start_count = (1 - _RECENT_FRACTION) * run.simulations
    if run.simulations > run.calibration_simulations:  # The calibration may include training.
        start_count = max(start_count, run.calibration_simulations)
    if run.simulations <= run.check_simulations:
        return None
    start_s = np.interp(start_count, [*counts, run.simulations], [*times, run.walltime_s])
    seconds_per_simulation = (run.walltime_s - start_s) / (run.simulations - start_count)
    return float(seconds_per_simulation * (budget - run.simulations))


def _estimate_while_learning(run: Run, budget: int) -> float | None:
    """Training has no rate per simulation, so there is an estimate only while it is minor."""
    simulating_s = run.walltime_s * run.busy_s / (run.slot_s or 1)
    training_s = run.walltime_s - simulating_s
    remaining_s = simulating_s * (budget / max(run.simulations, 1) - 1)
    if remaining_s < max(training_s, _TYPICAL_TRAINING_S):
        return None
    is_trained = run.calibration_s > 0
    return remaining_s + (0 if is_trained else max(_TYPICAL_TRAINING_S - training_s, 0))


def _estimate_for_neural_budget(run: Run, budget: int) -> float | None:
    """Add the time of the remaining simulations to that of the remaining rounds' training."""
    finished = _list_finished_generations(run)
    if len(finished) < 2:  # The first round's training includes its compilation.
        return None
    counts = np.cumsum([generation.simulations for generation in finished]) + run.check_simulations
    recent = finished[1:][-3:]
    simulating_s = sum((each.model_s or 0) + (each.distance_s or 0) for each in recent)
    seconds_per_simulation = simulating_s / max(sum(each.simulations for each in recent), 1)
    seconds_per_step = (sum(each.walltime_s for each in recent) - simulating_s) / sum(
        _estimate_step_count(count + run.reused_simulations) for count in counts[-len(recent) :]
    )
    step_count = _estimate_step_count(budget + run.reused_simulations, is_last=True)
    count = counts[-1]
    while (count := count + max(_NEURAL_ROUND_GROWTH * count, 100)) < budget:
        step_count += _estimate_step_count(count + run.reused_simulations)
    total_s = seconds_per_simulation * (budget - counts[-1]) + seconds_per_step * step_count
    return float(total_s - _get_current_elapsed_s(run, len(finished)))


def _estimate_step_count(simulation_count: float, is_last: bool = False) -> float:
    """Approximate the schedule of the worker's `learning/rounds.py`, plus a round's fixed cost."""
    if is_last:
        return float(np.clip(0.8 * simulation_count, 1200, 6000)) + _ROUND_OVERHEAD_STEPS
    return float(np.clip(simulation_count / 2, 200, 700)) + _ROUND_OVERHEAD_STEPS


def _estimate_for_generations(run: Run, limit: int) -> float | None:
    """Extrapolate the geometric growth of the last generations' wall times."""
    finished = _list_finished_generations(run)
    times = [generation.walltime_s for generation in finished[1:][-4:]]
    if len(times) < 2 or min(times) <= 0:
        return None
    growth = max((times[-1] / times[0]) ** (1 / (len(times) - 1)), 1)
    with np.errstate(over="ignore"):
        total_s = times[-1] * (growth ** np.arange(1.0, limit - len(finished) + 1)).sum()
    return float(total_s - _get_current_elapsed_s(run, len(finished))) if total_s < 1e9 else None


def _get_current_elapsed_s(run: Run, finished_count: int) -> float:
    finished_s = sum(generation.walltime_s for generation in run.generations[:finished_count])
    return run.walltime_s - run.calibration_s - finished_s
