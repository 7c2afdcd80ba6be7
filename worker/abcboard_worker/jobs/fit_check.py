"""The fit check on fresh simulations from a generation's particles."""

import time
from collections.abc import Iterator

import numpy as np

from abcboard_core.analysis.fit_check import (
    MIN_SIMULATION_COUNT,
    check_fit,
    choose_simulation_count,
    temper_weights,
)
from abcboard_core.analysis.jobs import GenerationRequest
from abcboard_core.analysis.population import load_population
from abcboard_core.analysis.reports import FitCheck
from abcboard_core.arrays import Arrays
from abcboard_core.history import Particles
from abcboard_core.spec.run import ResolvedSpec
from abcboard_worker.jobs.context import JobContext
from abcboard_worker.jobs.predictive import generate_batches, load_simulator
from abcboard_worker.models.simulator import Simulator

_SOFT_TIMEOUT_S = 5
"""After this, a slow model stops as soon as it has twice the minimum number of simulations."""
_TIMEOUT_S = 120
_MAX_ATTEMPTS_PER_SIMULATION = 4


def run_job(request: GenerationRequest, context: JobContext) -> FitCheck:
    population = load_population(
        context.data_directory.get_run_directory(request.run), request.t, request.model
    )
    return check_fresh_fit(*load_simulator(request, context), population)


def check_fresh_fit(simulator: Simulator, spec: ResolvedSpec, particles: Particles) -> FitCheck:
    attempt_count = _MAX_ATTEMPTS_PER_SIMULATION * choose_simulation_count(simulator.dataset)
    rng = np.random.default_rng(spec.seed)
    values = rng.choice(particles.values, attempt_count, p=temper_weights(particles.weights))

    def generate_simulations() -> Iterator[Arrays]:
        start_time, simulation_count = time.monotonic(), 0
        for batch in generate_batches(simulator, values):
            yield from batch
            simulation_count += len(batch)
            elapsed_s = time.monotonic() - start_time
            if elapsed_s > _SOFT_TIMEOUT_S:
                is_too_slow = (
                    simulation_count >= 4
                    and elapsed_s / simulation_count * MIN_SIMULATION_COUNT > _TIMEOUT_S
                )
                if (
                    is_too_slow
                    or simulation_count > 2 * MIN_SIMULATION_COUNT
                    or elapsed_s > _TIMEOUT_S
                ):
                    return

    return check_fit(simulator.dataset, generate_simulations(), "fresh", spec.distance)
