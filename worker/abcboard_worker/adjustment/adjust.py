"""Reads a stored generation and returns its adjusted particles, if they pass every check."""

import time
from pathlib import Path

import numpy as np

from abcboard_core.adjusted import ADJUST
from abcboard_core.arrays import Floats
from abcboard_core.checkpoint import read_observed_dataset
from abcboard_core.history import OBSERVED_GENERATION, open_history, read_outputs, read_particles
from abcboard_core.problem import Problem
from abcboard_core.spec.distances import SumDistance
from abcboard_core.spec.priors import select_free_priors
from abcboard_core.weighted import compute_ess
from abcboard_worker.adjustment.errors import AdjustmentNotApplicableError
from abcboard_worker.adjustment.features import compute_feature_differences, compute_sum_differences
from abcboard_worker.adjustment.modes import has_separate_modes
from abcboard_worker.adjustment.population import adjust_population
from abcboard_worker.adjustment.support import restrict_to_constraint, restrict_to_support
from abcboard_worker.adjustment.transforms import ParameterTransform
from abcboard_worker.models.simulator import Simulator
from abcboard_worker.priors.constraint import may_have_constraint

_MIN_ESS = 50


def adjust_generation(
    problem: Problem,
    history: Path,
    t: int,
    model: int,
    temporary_directory: Path,
    *,
    run_has_failures: bool = True,
    timeout_s: float = 0.75 * ADJUST.timeout_s,
) -> Floats:
    """Return the adjusted values (particles, parameters) of generation `t`; weights are unchanged.

    `run_has_failures` is whether any simulation of the run failed. Simulations stop `timeout_s`
    after this call begins. Raises AdjustmentNotApplicableError with the reason for withholding.
    """
    deadline = time.monotonic() + timeout_s
    spec = problem.spec
    if spec.scheme in ("neural", "importance"):
        raise AdjustmentNotApplicableError(
            f"The {spec.scheme} scheme has no threshold to correct for."
        )
    priors = select_free_priors(spec.model_priors[model])
    if integer_names := [name for name, prior in priors.items() if prior.is_integer]:
        raise AdjustmentNotApplicableError(
            f"A regression cannot shift an integer parameter ({', '.join(integer_names)})."
        )
    with open_history(history) as connection:
        particles = read_particles(connection, t, model)
        outputs = read_outputs(connection, t, model)
        (observed,) = read_outputs(connection, OBSERVED_GENERATION)
        stored_dataset = read_observed_dataset(connection)
    values, weights = particles.values, particles.weights
    if (ess := compute_ess(weights) if outputs else 0) < _MIN_ESS:
        raise AdjustmentNotApplicableError(
            f"There are too few effective particles to fit a regression: {ess:.0f}, where it "
            f"needs {_MIN_ESS}. Use a larger population."
        )
    if not priors:
        return values
    priors = {name: priors[name] for name in particles.names}
    points = [
        ParameterTransform.make_unbounded(prior).forward(column)
        for prior, column in zip(priors.values(), values.T, strict=True)
    ]
    if has_separate_modes(np.column_stack(points), weights):
        raise AdjustmentNotApplicableError(
            "The posterior has separate modes, which a regression would merge."
        )

    def load_simulator() -> Simulator:
        source, model_priors = problem.models[model], spec.model_priors[model]
        return Simulator(
            source, model_priors, problem.dataset or stored_dataset, temporary_directory
        )

    differences = (
        compute_sum_differences(spec.distance, outputs, load_simulator())
        if isinstance(spec.distance, SumDistance)
        else compute_feature_differences(spec.distance, outputs, observed, load_simulator)
    )
    if not np.isfinite(differences).all():
        raise AdjustmentNotApplicableError(
            "Some accepted simulations have missing values that the data does not have."
        )
    adjusted = adjust_population(priors, values, differences, weights)
    # The simulator takes its columns in the spec's order, which a history need not keep.
    order = [particles.names.index(name) for name in select_free_priors(spec.model_priors[model])]
    if may_have_constraint(problem.models[model]):
        adjusted[:, order] = restrict_to_constraint(adjusted[:, order], weights, load_simulator())
    remaining_s = max(deadline - time.monotonic(), 0)
    adjusted[:, order] = restrict_to_support(
        adjusted[:, order], weights, spec, load_simulator, run_has_failures, remaining_s
    )
    return adjusted
