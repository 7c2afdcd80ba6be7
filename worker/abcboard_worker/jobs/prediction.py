"""Simulates from a posterior at a new design, or with changed parameters."""

import time
from dataclasses import replace
from itertools import chain

import numpy as np

from abcboard_core.analysis.derived import build_params
from abcboard_core.analysis.population import Population
from abcboard_core.analysis.predictions import (
    Prediction,
    PredictionRequest,
    apply_design,
    compute_band,
    compute_overrides,
    format_design,
)
from abcboard_core.analysis.predictive import extract_columns, read_observed_data
from abcboard_core.arrays import Arrays, Floats
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_core.problem import Problem
from abcboard_core.spec.priors import IntegerPrior, NormalPrior, select_free_priors
from abcboard_core.weighted import resample_indices
from abcboard_worker.distances.likelihood import attach_noise
from abcboard_worker.jobs.context import JobContext
from abcboard_worker.jobs.derived import load_job_population
from abcboard_worker.jobs.guarded_simulator import create_simulator
from abcboard_worker.jobs.predictive import generate_batches
from abcboard_worker.models.simulator import Simulator

_TIMEOUT_S = 60
"""No batch starts after this, once there are `_MIN_DRAW_COUNT` simulations."""
_MIN_DRAW_COUNT = 20
_MAX_VALUE_COUNT = 20_000_000
_DESIGN_ADVICE = (
    "To predict at a new design, the simulator must take the argument observed, and read the "
    "design columns from it."
)


def run_job(request: PredictionRequest, context: JobContext) -> Prediction:
    run_directory, scenario = (
        context.data_directory.get_run_directory(request.run),
        request.scenario,
    )
    population = load_job_population(
        context, request.run, request.t, request.model, request.adjustment_job
    )
    problem, values = _apply_overrides(run_directory.load_problem(), population, request)
    old_data = problem.dataset or read_observed_data(run_directory)
    data = apply_design(old_data, scenario.design)
    is_new_design = any(not np.array_equal(data.arrays[c], old_data.arrays[c]) for c in data.design)

    def load_simulator(dataset: Dataset) -> Simulator:
        return create_simulator(problem, request.model, dataset, context.temporary_directory)

    value_count = sum(array.size for array in data.fitted.values())
    draw_count = min(scenario.draws, max(_MAX_VALUE_COUNT // value_count, _MIN_DRAW_COUNT))
    indices = resample_indices(population.weights, draw_count)
    values = np.random.default_rng(problem.spec.seed).permutation(values[indices])
    simulator = load_simulator(data)
    if is_new_design:
        _require_design_effect(simulator, load_simulator(old_data), values)
    if scenario.noise:
        attach_noise(simulator, problem.spec.distance)

    deadline = time.monotonic() + _TIMEOUT_S
    simulations: list[Arrays] = []
    for batch in generate_batches(simulator, values):
        simulations += batch
        context.report_progress(len(simulations) / draw_count)
        if time.monotonic() > deadline and len(simulations) >= _MIN_DRAW_COUNT:
            break
    warnings = []
    if len(simulations) < scenario.draws:
        warnings.append(
            f"The bands are from {len(simulations):,} simulations instead of {scenario.draws:,}, "
            "because of the limits on time and memory."
        )
    if is_new_design and simulator.reads_fitted_values:
        warnings.append(
            "The model may read the fitted values of observed. They are NaN from the first row "
            "whose design differs from the data's."
        )
    return _summarize_simulations(simulations, data, warnings)


def _apply_overrides(
    problem: Problem, population: Population, request: PredictionRequest
) -> tuple[Problem, Floats]:
    """Return the problem with each changed parameter free, and the (n, k) free values."""
    spec = problem.spec
    overrides = compute_overrides(population, spec, request.scenario.parameters)
    params, priors = build_params(population, spec), dict(spec.model_priors[request.model])
    for name in overrides.keys() - population.names:
        # The simulator takes only the type of a parameter from its prior.
        is_integer = params[name].dtype.kind == "i" and not np.any(overrides[name] % 1)
        priors[name] = IntegerPrior(low=0, high=1) if is_integer else NormalPrior(mean=0, sd=1)
    if candidates := [*(spec.candidates or [])]:
        candidates[request.model] = candidates[request.model].model_copy(update={"priors": priors})
    spec = spec.model_copy(update={"candidates": candidates} if candidates else {"priors": priors})
    columns = [(params | overrides)[name] for name in select_free_priors(priors)]
    values = np.array(columns, dtype=float).reshape(len(columns), len(population.values)).T
    return replace(problem, spec=spec), values


def _require_design_effect(simulator: Simulator, old_simulator: Simulator, values: Floats) -> None:
    """Raise RunError if the outputs are those of the old design, with the same random numbers."""
    new_outputs, old_outputs = (
        chain.from_iterable(generate_batches(each, values[:_MIN_DRAW_COUNT]))
        for each in (simulator, old_simulator)
    )
    for new, old in zip(new_outputs, old_outputs, strict=True):
        if new.keys() != old.keys() or not all(
            np.array_equal(new[name], old[name], equal_nan=True) for name in new
        ):
            return
    raise RunError(f"The model's outputs are the same as at the data's design. {_DESIGN_ADVICE}")


def _summarize_simulations(
    simulations: list[Arrays], data: Dataset, warnings: list[str]
) -> Prediction:
    sizes = {name: array.size for name, array in data.fitted.items()}
    rows = []
    for simulation in simulations:
        if not any(np.isfinite(array).any() for array in simulation.values()):
            continue
        columns = extract_columns(simulation, data) or {}
        # A scalar stands for every row, as it does under a noise model.
        columns = {n: a if a.ndim else np.full(sizes[n], a) for n, a in columns.items()}
        if {name: array.size for name, array in columns.items()} != sizes:
            shapes = {name: array.shape for name, array in simulation.items()}
            raise RunError(
                f"A band needs one value for each row, {sizes}, but the model returned {shapes}. "
                + _DESIGN_ADVICE * bool(data.design)
            )
        rows.append(np.concatenate([columns[name].ravel() for name in sizes]))
    matrix = np.array(rows).reshape(len(rows), sum(sizes.values()))
    is_finite = np.isfinite(matrix)
    matrix = matrix[is_finite[:, is_finite.any(axis=0)].all(axis=1)]
    if not len(matrix):
        message = f"All {len(simulations):,} simulations failed, or gave NaN or infinite values."
        raise RunError(" ".join([message, *warnings]))
    if failed_count := len(simulations) - len(matrix):
        warnings.append(
            f"{failed_count:,} of {len(simulations):,} simulations failed. The bands describe only "
            "the others."
        )
    parts = np.split(matrix, np.cumsum(list(sizes.values()))[:-1], axis=1)
    return Prediction(
        design=format_design({name: data.arrays[name] for name in data.design}),
        outputs={name: compute_band(part) for name, part in zip(sizes, parts, strict=True)},
        simulations=len(simulations),
        failed_simulations=failed_count,
        warnings=warnings,
    )
