"""Estimates a run's wall time from the cost of one simulation."""

from abcboard_core.preflight import Estimate, Recommendation
from abcboard_core.spec.run import (
    NEURAL_BUDGET,
    SIMULATIONS_PER_PARTICLE,
    ResolvedSpec,
    format_method_label,
)
from abcboard_worker.learning.rounds import MEMBER_COUNT

# Processor seconds on the machine of docs/methods.md.
_NEURAL_STARTUP_S, _NEURAL_BASE_S, _NEURAL_S_PER_SIMULATION = 6, 10, 0.005
_LEARNED_S_PER_TRAINING_SIMULATION, _LEARNED_S_PER_SIMULATION = 5e-4, 4e-5
_IMPORTANCE_S_PER_ROOT = 0.015  # its rounds grow, so its cost is about that of sqrt(simulations)

_MIN_SLOW_RUN_S, _MIN_SPEEDUP = 300, 2
_MIN_RECOMMENDED_BUDGET = 1000


def _estimate_neural_time(simulation_count: int, simulation_s: float, cores: int) -> float:
    training_s = _NEURAL_BASE_S + _NEURAL_S_PER_SIMULATION * simulation_count
    model_s = simulation_count * simulation_s / cores
    return _NEURAL_STARTUP_S + training_s / min(cores, MEMBER_COUNT) + model_s


def estimate_run_time(
    spec: ResolvedSpec, simulation_s: float, cores: int, replicate_count: int
) -> Estimate:
    """`simulation_s` is the processor time of one simulation and its distance."""
    limits_s = [spec.stop.max_seconds] if spec.stop.max_seconds else []
    if count := spec.stop.max_simulations:
        if spec.scheme == "neural":
            limits_s.append(_estimate_neural_time(count, simulation_s, cores))
        elif spec.scheme == "importance":
            limits_s.append(count * simulation_s / cores + _IMPORTANCE_S_PER_ROOT * count**0.5)
        elif spec.distance.kind == "learned":
            training_s = _LEARNED_S_PER_TRAINING_SIMULATION * (
                spec.distance.training_simulations or 0
            )
            limits_s.append(training_s + count * (simulation_s + _LEARNED_S_PER_SIMULATION) / cores)
        else:
            limits_s.append(count * simulation_s / cores)
    seconds = min(limits_s) * replicate_count if limits_s else None
    return Estimate(distance=format_method_label(spec), seconds=seconds)


def recommend_scheme(spec: ResolvedSpec, simulation_s: float, cores: int) -> Recommendation | None:
    """Recommend the neural scheme, with a tenth of the budget, where the model dominates."""
    if spec.scheme in ("neural", "importance") or spec.candidates:
        return None
    abc_count = spec.stop.max_simulations or SIMULATIONS_PER_PARTICLE * spec.population_size
    count = min(max(abc_count // 10, min(abc_count, _MIN_RECOMMENDED_BUDGET)), NEURAL_BUDGET)
    abc_s, seconds = (
        abc_count * simulation_s / cores,
        _estimate_neural_time(count, simulation_s, cores),
    )
    # With a small budget it saves no time, but it gains the most accuracy.
    is_worthwhile = abc_s >= _MIN_SPEEDUP * seconds or abc_count <= 2 * _MIN_RECOMMENDED_BUDGET
    if abc_s < _MIN_SLOW_RUN_S or not is_worthwhile:
        return None
    return Recommendation(max_simulations=count, seconds=seconds)
