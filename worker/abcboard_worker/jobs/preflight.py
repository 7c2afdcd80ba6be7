"""Simulates from the prior for a few seconds, and times the model and each distance."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from abcboard_core.analysis.predictive import compute_predictive_check, get_simulation_count
from abcboard_core.arrays import Arrays, Floats
from abcboard_core.dataset import Dataset
from abcboard_core.preflight import (
    MIN_SIMULATION_COUNT,
    PREFLIGHT,
    Preflight,
    PreflightRequest,
    Trial,
    find_uncovered_columns,
)
from abcboard_core.preview import get_series_advice
from abcboard_core.resolve import resolve_run
from abcboard_core.resolve_noise import get_double_noise_note
from abcboard_core.scheduling import predict_idle_warning
from abcboard_core.spec.distances import CloudDistance
from abcboard_core.spec.run import ResolvedSpec
from abcboard_worker.distances.base import BatchDistance, Likelihood
from abcboard_worker.distances.registry import build_distance
from abcboard_worker.jobs.context import JobContext
from abcboard_worker.jobs.estimates import estimate_run_time, recommend_scheme
from abcboard_worker.jobs.guarded_simulator import create_simulator
from abcboard_worker.models.outputs import Batch
from abcboard_worker.models.repeatability import MAX_TRIAL_COUNT, find_varying_trial
from abcboard_worker.models.simulator import Simulator
from abcboard_worker.priors.constraint import build_prior
from abcboard_worker.priors.joint import JointPrior

_MODEL_TIME_BUDGET_S = 4.0  # for all candidates together
_DISTANCE_TIME_BUDGET_S = 0.3  # for each distance
_MIN_SINGLY_TIMED_S = 0.005
_MAX_VALUE_COUNT = 20_000_000
_ENGINE_OVERHEAD_S = 5e-6  # per simulation
_TYPICAL_ACCEPTANCE_RATE = 0.1
_MAX_FAILURE_RATE = 0.2
_DETERMINISTIC_ADVICE = (
    "The model is deterministic: other seeds give the same output. With a distance alone, the "
    "posterior shrinks to a point as the threshold falls, and its width says nothing about the "
    'uncertainty. Give a noise model instead, such as noise = { kind = "normal", sd = "sigma" } '
    "with a prior for sigma."
)


@dataclass(frozen=True)
class _PriorSimulations:
    batches: list[Batch]
    seconds_per_simulation: float
    durations_s: list[float]
    """Those of single simulations, if the model is slow."""

    def list_outputs(self) -> list[Arrays]:
        return [batch[index] for batch in self.batches for index in range(len(batch))]


def run_job(request: PreflightRequest, context: JobContext) -> Preflight:
    resolved_run = resolve_run(request.specs[0], context.data_directory.path, request.capture)
    spec, sources = resolved_run.spec, resolved_run.problem.models
    dataset = resolved_run.problem.dataset
    trials, warnings, costs_s = [], [], np.zeros(len(request.specs))
    for index in range(len(sources)):
        simulator = create_simulator(
            resolved_run.problem, index, dataset, context.temporary_directory
        )
        dataset = simulator.dataset
        distances = [
            build_distance(run_spec.distance, simulator, spec.seed) for run_spec in request.specs
        ]

        def report_progress(fraction: float, model_index: int = index) -> None:
            context.report_progress((model_index + fraction) / len(sources))

        prior = build_prior(simulator)
        prior_simulations = _simulate_from_prior(
            simulator,
            prior,
            spec.seed,
            _MODEL_TIME_BUDGET_S / len(sources),
            report_progress,
        )
        values = prior.sample_parameters(MAX_TRIAL_COUNT, np.random.default_rng(spec.seed))
        max_trial_count = (
            _MODEL_TIME_BUDGET_S / len(sources) / prior_simulations.seconds_per_simulation / 2
        )
        varying_trial, _ = find_varying_trial(
            partial(simulator.run_trial, values, spec.seed), int(min(len(values), max_trial_count))
        )
        costs_s += [
            _ENGINE_OVERHEAD_S
            + prior_simulations.seconds_per_simulation
            + _time_distance(distance, prior_simulations)
            for distance in distances
        ]
        if isinstance(distances[0], Likelihood):
            rng = np.random.default_rng(spec.seed)
            noisy = [
                batch if batch.is_aborted else distances[0].add_noise(batch, rng)
                for batch in prior_simulations.batches
            ]
            prior_simulations = replace(prior_simulations, batches=noisy)
        trials.append(
            trial := _build_trial(
                resolved_run.models[index].label, dataset, prior_simulations, spec
            )
        )
        prefix = f"{trial.model}: " if spec.candidates else ""
        warnings += [
            prefix + warning for warning in _generate_warnings(trial, dataset, prior_simulations)
        ]
        if varying_trial is None:
            trial.is_deterministic = _is_deterministic(simulator, values[: int(max_trial_count)])
        else:
            trial.is_deterministic = False
        if trial.is_deterministic and any(each.scheme != "importance" for each in request.specs):
            warnings.append(prefix + _DETERMINISTIC_ADVICE)
        if not trial.is_deterministic and (
            note := get_double_noise_note(spec.noise, [resolved_run.models[index]])
        ):
            warnings.append(note)
        if warning := predict_idle_warning(spec, prior_simulations.durations_s, context.cores):
            warnings.append(warning)
        if varying_trial is not None:
            warnings.append(
                f"{prefix}The same seed gave two different outputs, so a run is not repeatable, "
                "and it fails if its processes would replay each other's noise. Draw the noise "
                "from rng, or seed the model's own generator from rng in each call."
            )

    ignores_row_order = (
        isinstance(run_spec.distance, CloudDistance) and not run_spec.distance.transform
        for run_spec in request.specs
    )
    if dataset and any(ignores_row_order) and (advice := get_series_advice(dataset)):
        warnings.append(advice)
    estimates = [
        estimate_run_time(run_spec, cost / len(sources), context.cores, request.replicates)
        for run_spec, cost in zip(request.specs, costs_s, strict=True)
    ]
    return Preflight(
        trials=trials,
        estimates=estimates,
        cores=context.cores,
        warnings=warnings,
        recommendation=recommend_scheme(spec, trials[0].seconds_per_simulation, context.cores),
    )


def _is_deterministic(simulator: Simulator, values: Floats) -> bool | None:
    """Simulate each row of `values` with two seeds. Return None if that cannot tell."""
    pairs = [
        [simulator.run_trial(values, seed, trial) for seed in (0, 1)]
        for trial in range(len(values))
    ]
    if any(not np.array_equal(first, second, equal_nan=True) for first, second in pairs):
        return False
    outputs = np.concatenate([np.empty(0), *(first for first, _ in pairs)])
    # A few small counts may be equal by chance.
    outputs = np.unique(outputs[np.isfinite(outputs)])
    return True if len(outputs) >= MAX_TRIAL_COUNT or (outputs % 1).any() else None


def _simulate_from_prior(
    simulator: Simulator,
    prior: JointPrior,
    seed: int,
    time_budget_s: float,
    report_progress: Callable[[float], None],
) -> _PriorSimulations:
    """Simulate in growing batches until the count, memory or `time_budget_s` limit is reached."""
    values = prior.sample_parameters(
        get_simulation_count(simulator.dataset), np.random.default_rng(seed)
    )
    batches: list[Batch] = []
    timings: list[tuple[int, float]] = []
    simulation_count, batch_size, value_count = 0, 1, 0
    while batch_size > 0 and value_count < _MAX_VALUE_COUNT:
        start_time = time.perf_counter()
        batches += simulator.iterate_batches(
            values[simulation_count : simulation_count + batch_size],
            (seed, 0, simulation_count),
            block=batch_size,
        )
        timings.append((batch_size, time.perf_counter() - start_time))
        simulation_count, value_count = (
            simulation_count + batch_size,
            sum(len(batch) * batch.size for batch in batches),
        )
        # Exclude the first call from the budget and the timing, because it may import or compile.
        elapsed_s = sum(duration_s for _, duration_s in timings[1:])
        max_batch_size = (
            (time_budget_s - elapsed_s) * batch_size / timings[-1][1] if elapsed_s else 1
        )
        batch_size = int(min(4 * batch_size, len(values) - simulation_count, max_batch_size))
        if not simulator.is_batched and timings[-1][1] > _MIN_SINGLY_TIMED_S * timings[-1][0]:
            batch_size = min(batch_size, 1)
        if timings[0][1] > PREFLIGHT.timeout_s / 4 / _MODEL_TIME_BUDGET_S * time_budget_s:
            batch_size = 0
        report_progress(min(1, max(simulation_count / len(values), elapsed_s / time_budget_s)))
    selected_timings = (
        [max(timings)] if simulator.is_batched and simulation_count > 2 else timings[1:] or timings
    )
    return _PriorSimulations(
        batches,
        sum(duration_s for _, duration_s in selected_timings)
        / sum(count for count, _ in selected_timings),
        [duration_s for count, duration_s in selected_timings if count == 1],
    )


def _iterate_chunks(prior_simulations: _PriorSimulations, batch_size: int) -> Iterator[Batch]:
    for batch in sorted(prior_simulations.batches, key=len, reverse=True):
        for start in range(0, 0 if batch.is_aborted else len(batch), batch_size):
            yield batch.slice_rows(start, start + batch_size)


def _time_distance(distance: BatchDistance, prior_simulations: _PriorSimulations) -> float:
    """Measure the seconds per simulation of `distance`, at the typical acceptance rate."""

    def run_timed_pass(batch_size: int, threshold: float) -> tuple[list[float], float]:
        distances: list[float] = []
        start_time = time.perf_counter()
        for chunk in _iterate_chunks(prior_simulations, batch_size):
            with np.errstate(all="ignore"):
                distances += distance.compute_distances(chunk, threshold).tolist()
            if time.perf_counter() - start_time > _DISTANCE_TIME_BUDGET_S:
                break
        return distances, (time.perf_counter() - start_time) / max(len(distances), 1)

    distances, mean_s = run_timed_pass(1, np.inf)
    finite_distances = [value for value in distances if np.isfinite(value)]
    if not finite_distances or mean_s > _DISTANCE_TIME_BUDGET_S:
        return mean_s
    threshold = float(np.quantile(finite_distances, _TYPICAL_ACCEPTANCE_RATE))
    return run_timed_pass(int(_DISTANCE_TIME_BUDGET_S / mean_s), threshold)[1]


def _build_trial(
    model_label: str, dataset: Dataset, prior_simulations: _PriorSimulations, spec: ResolvedSpec
) -> Trial:
    check = compute_predictive_check(
        dataset, prior_simulations.list_outputs(), "prior", distance=spec.distance
    )
    # Do not count a NaN at a missing value of the data, or a shape that only a custom distance
    # accepts, as a failure.
    failed_count = min(
        check.failed_simulations,
        sum(int((~batch.finite).sum()) for batch in prior_simulations.batches),
    )
    return Trial(
        model=model_label,
        simulations=check.simulations,
        failed_simulations=failed_count,
        seconds_per_simulation=prior_simulations.seconds_per_simulation,
        predictive=check,
    )


def _generate_warnings(
    trial: Trial, dataset: Dataset, prior_simulations: _PriorSimulations
) -> Iterator[str]:
    failed_count, simulation_count = trial.failed_simulations, trial.simulations
    if failed_count > _MAX_FAILURE_RATE * simulation_count:
        yield (
            f"{failed_count} of {simulation_count} simulations gave NaN or infinity. A run "
            "rejects those: check the model, narrow the priors, or define constraint(params)."
        )
    if empty_count := sum(len(batch) for batch in prior_simulations.batches if not batch.size):
        yield (
            f"{empty_count} of {simulation_count} simulations gave an empty output. A run rejects "
            "those, unless summary() or distance() gives them a finite value."
        )
    row_count = 0 if dataset.table is None else len(dataset.table)
    sizes = {batch.size for batch in prior_simulations.batches if batch.finite.any()}
    if dataset.table is not None and row_count > 1 and sizes == {dataset.table.shape[1]}:
        yield (
            f"Each simulation is one {'number' if sizes == {1} else 'row'}, but the data has "
            f"{row_count} rows, so the posterior will be wrong. Simulate {row_count} rows."
        )
    if simulation_count - failed_count < MIN_SIMULATION_COUNT:
        yield "There are too few simulations to check whether the prior predictive covers the data."
    elif uncovered_columns := find_uncovered_columns(dataset, prior_simulations.list_outputs()):
        yield (
            f"The data lies outside the prior predictive. {' '.join(uncovered_columns[:3])} "
            "Widen the priors, or check the units and the order of the columns."
        )
