"""Predictive bands of fresh simulations from a generation's particles."""

import time
from collections.abc import Iterator

import numpy as np

from abcboard_core.analysis.jobs import PREDICTIVE, GenerationRequest
from abcboard_core.analysis.population import load_population
from abcboard_core.analysis.predictive import (
    compute_predictive_check,
    get_simulation_count,
    read_observed_data,
)
from abcboard_core.analysis.reports import Predictive
from abcboard_core.arrays import Arrays, Floats
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.weighted import resample_indices
from abcboard_worker.distances.likelihood import attach_noise
from abcboard_worker.jobs.context import JobContext
from abcboard_worker.jobs.guarded_simulator import create_simulator
from abcboard_worker.models.simulator import Simulator

_TIMEOUT_S = PREDICTIVE.timeout_s / 10
"""No batch starts after this, so a slow model returns a partial result."""
_BASE_SEED = 2**53  # above every run's seed, so that no simulation repeats an accepted one
_MAX_VALUES_PER_BATCH = 2**22


def load_simulator(
    request: GenerationRequest, context: JobContext
) -> tuple[Simulator, ResolvedSpec]:
    run_directory = context.data_directory.get_run_directory(request.run)
    problem = run_directory.load_problem()
    simulator = create_simulator(
        problem,
        request.model,
        problem.dataset or read_observed_data(run_directory),
        context.temporary_directory,
        run_directory.read_state().warmup_s,
    )
    attach_noise(simulator, problem.spec.distance)
    return simulator, problem.spec


def generate_batches(simulator: Simulator, values: Floats) -> Iterator[list[Arrays]]:
    """Simulate each row of `values` (n, k), in growing batches so that the caller can stop."""
    value_count = sum(array.size for array in simulator.dataset.fitted.values())
    max_batch_size = max(min(_MAX_VALUES_PER_BATCH // value_count, 64), 1)
    start = 0
    while start < len(values):
        stop = start + min(1 + start // 2, max_batch_size)
        yield simulator.simulate(values[start:stop], _BASE_SEED + start)
        start = stop


def run_job(request: GenerationRequest, context: JobContext) -> Predictive:
    population = load_population(
        context.data_directory.get_run_directory(request.run), request.t, request.model
    )
    simulator, spec = load_simulator(request, context)
    indices = resample_indices(population.weights, get_simulation_count(simulator.dataset))
    values = np.random.default_rng(spec.seed).permutation(population.values[indices])
    deadline = time.monotonic() + _TIMEOUT_S
    simulations: list[Arrays] = []
    for batch in generate_batches(simulator, values):
        simulations += batch
        context.report_progress(len(simulations) / len(values))
        if time.monotonic() > deadline:
            break
    return compute_predictive_check(
        simulator.dataset, simulations, "fresh", request.t, spec.distance
    )
