"""Refits a run on data sets that are simulated from its prior."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from abcboard_core.analysis.coverage import (
    CoverageRequest,
    compute_coverage,
    compute_true_value_ranks,
)
from abcboard_core.analysis.derived import (
    AddedQuantities,
    add_derived,
    may_define_derived,
    read_added_quantities,
)
from abcboard_core.analysis.population import Population
from abcboard_core.analysis.predictive import extract_columns, read_observed_data
from abcboard_core.analysis.reports import Coverage
from abcboard_core.arrays import Arrays, Floats
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_core.history import open_history, read_particles
from abcboard_core.problem import Problem
from abcboard_core.run_statistics import RunStatistics
from abcboard_core.spec.distances import MIN_TRAINING_SIMULATIONS, LearnedDistance
from abcboard_core.spec.priors import select_free_priors
from abcboard_core.spec.run import MAX_SEED
from abcboard_core.store.run_directory import RunDirectory
from abcboard_worker.child_process import call_in_child
from abcboard_worker.distances.likelihood import attach_noise
from abcboard_worker.engine.execution.base import Executor
from abcboard_worker.engine.execution.factory import create_executor
from abcboard_worker.engine.fit import fit_problem
from abcboard_worker.jobs.context import JobContext
from abcboard_worker.jobs.derived import load_functions
from abcboard_worker.jobs.guarded_simulator import create_simulator
from abcboard_worker.priors.constraint import build_prior

_MAX_ATTEMPT_COUNT = 1000


def run_job(request: CoverageRequest, context: JobContext) -> Coverage:
    with closing(create_executor(context.slot_table, context.cluster)) as executor:
        return _check_coverage(request, context, executor)


def _check_coverage(request: CoverageRequest, context: JobContext, executor: Executor) -> Coverage:
    run_directory = context.data_directory.get_run_directory(request.run)
    original_problem = run_directory.load_problem()
    observed_data = original_problem.dataset or read_observed_data(run_directory)
    max_simulations = request.max_simulations or run_directory.read_state().total_simulations
    problem = _build_refit_problem(original_problem, request.model, max_simulations)
    names = list(select_free_priors(problem.spec.model_priors[0]))
    rng = np.random.default_rng(request.seed)
    derivation = _Derivation(run_directory, request.model, problem, context)
    ranks: list[dict[str, float]] = []
    for index in range(request.datasets):
        data_seed, fit_seed = rng.integers(MAX_SEED, size=2).tolist()
        # Simulate in a child: this process forks for each fit, so it must not import model code.
        true_values, dataset = call_in_child(
            "The model",
            _simulate_dataset,
            problem,
            observed_data,
            data_seed,
            context.temporary_directory,
        )
        spec = problem.spec.model_copy(update={"seed": fit_seed})
        history_path = context.temporary_directory / f"{index}.db"
        latest_statistics = [RunStatistics()]

        def report_progress(
            statistics: RunStatistics,
            index: int = index,
            latest_statistics: list[RunStatistics] = latest_statistics,
        ) -> None:
            latest_statistics[0] = statistics
            context.report_progress(
                (index + statistics.simulations / max_simulations) / request.datasets
            )

        fit_problem(
            replace(problem, spec=spec, dataset=dataset),
            history_path,
            context.slot_table.cores,
            report_progress,
            executor,
            context.slot_table,
        )
        if generations := latest_statistics[0].generations:
            with open_history(history_path) as connection:
                particles = read_particles(connection, generations[-1].t)
            values = particles.values[:, [particles.names.index(name) for name in names]]
            columns = derivation.add_columns(names, np.vstack([values, true_values]))
            table, tie_breaks = np.column_stack([*columns.values()]), rng.random(len(columns))
            row = compute_true_value_ranks(table[:-1], particles.weights, table[-1], tie_breaks)
            ranks.append(dict(zip(columns, row, strict=True)))
        history_path.unlink(missing_ok=True)
    if not ranks:
        raise RunError(f"No fit finished a generation within its {max_simulations:,} simulations.")
    names = [name for name in ranks[0] if all(name in row for row in ranks)]
    table = np.array([[row[name] for name in names] for row in ranks])
    coverage = compute_coverage(names, table, skipped=request.datasets - len(ranks))
    if derivation.error:
        coverage.text += f" Derived quantities are left out: {derivation.error}"
    return coverage


class _Derivation:
    """Evaluates a run's derived quantities in a child process, until that fails once."""

    def __init__(
        self, run_directory: RunDirectory, model: int, problem: Problem, context: JobContext
    ) -> None:
        added = read_added_quantities(run_directory)
        self._expressions, self._spec = added.expressions, problem.spec
        self._load_functions = partial(
            load_functions, run_directory, problem.models[0], model, added, context
        )
        self._is_defined = added != AddedQuantities() or may_define_derived(run_directory, model)
        self.error: str | None = None

    def add_columns(self, names: list[str], values: Floats) -> Arrays:
        """Return the columns of `values` (n, k) and the derived ones, where NaN ranks highest."""
        derived: Arrays = {}
        if self._is_defined and not self.error:
            try:
                derived = call_in_child("derived()", self._evaluate_quantities, names, values)
            except RunError as error:
                self.error = str(error)
        columns = dict(zip(names, values.T, strict=True))
        return columns | {name: np.where(np.isnan(v), np.inf, v) for name, v in derived.items()}

    def _evaluate_quantities(self, names: list[str], values: Floats) -> Arrays:
        priors, ones = select_free_priors(self._spec.model_priors[0]), np.ones(len(values))
        population = Population(names, values, ones, ones, 0, 0, 0, priors, {})
        return add_derived(
            population, self._spec, self._expressions, self._load_functions()
        ).derived


def _build_refit_problem(problem: Problem, model_index: int, max_simulations: int) -> Problem:
    """Build the single-model problem for `model_index`, limited to `max_simulations`.

    The limit is needed because a fit to other data may never reach the run's threshold.
    """
    spec = problem.spec
    stop = spec.stop.model_copy(update={"max_simulations": max_simulations, "max_seconds": None})
    model_spec = spec.candidates[model_index] if spec.candidates else spec
    if not select_free_priors(model_spec.priors or {}):
        raise RunError("This model has no free parameter, so coverage is undefined.")
    overrides: dict[str, object] = {
        "candidates": None,
        "model": model_spec.model,
        "priors": model_spec.priors,
        "stop": stop,
        "keep_simulations": "none",
        "reuse": None,
    }
    distance = spec.distance
    if (
        isinstance(distance, LearnedDistance)
        and 2 * (distance.training_simulations or 0) > max_simulations
    ):
        training_count = max(max_simulations // 4, MIN_TRAINING_SIMULATIONS)
        overrides["distance"] = distance.model_copy(update={"training_simulations": training_count})
    return Problem(spec.model_copy(update=overrides), (problem.models[model_index],), None)


def _simulate_dataset(
    problem: Problem, observed_data: Dataset, seed: int, temporary_directory: Path
) -> tuple[Floats, Dataset]:
    """Sample parameter values (k,) from the prior, and simulate a dataset like `observed_data`.

    Failed simulations are resampled, which matches their rejection in a fit.
    """
    simulator = create_simulator(problem, 0, observed_data, temporary_directory)
    attach_noise(simulator, problem.spec.distance)
    prior, rng = build_prior(simulator), np.random.default_rng(seed)
    for _ in range(_MAX_ATTEMPT_COUNT):
        true_values = prior.sample_parameters(1, rng)
        (simulation,) = simulator.simulate(true_values, int(rng.integers(MAX_SEED)))
        if dataset := _build_dataset_like(observed_data, simulation):
            return true_values[0], dataset
    raise RunError(
        f"The model failed on {_MAX_ATTEMPT_COUNT:,} consecutive samples from the prior."
    )


def _build_dataset_like(observed_data: Dataset, simulation: Arrays) -> Dataset | None:
    """Convert `simulation` to a dataset, or return None if it is empty or non-finite.

    The result has the design columns, missing values and row count of `observed_data`.
    """
    columns = extract_columns(simulation, observed_data)
    if columns is None:
        raise RunError(
            f"The model's output does not match the data's columns {list(observed_data.fitted)}."
        )
    arrays = dict(observed_data.arrays)
    for name, observed in observed_data.fitted.items():
        values = columns[name]
        values = values.ravel()[: len(observed)] if observed.ndim == 1 else values
        is_missing = (
            np.isnan(observed) if values.shape == observed.shape else np.zeros_like(values, bool)
        )
        if not (values.size and np.isfinite(values[~is_missing]).all()):
            return None
        arrays[name] = np.where(is_missing, np.nan, values)
    return Dataset(arrays, observed_data.design)
