"""One round of sequential neural likelihood estimation (Papamakarios et al. 2019)."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import logsumexp

from abcboard_core.analysis.neural_findings import MAX_DISAGREEMENT
from abcboard_core.arrays import Floats, Ints
from abcboard_core.run_statistics import NeuralDiagnostics
from abcboard_worker.learning import diagnostics
from abcboard_worker.learning.likelihood import EnsembleLikelihood
from abcboard_worker.learning.network import MixtureNetwork
from abcboard_worker.learning.preprocessing import (
    Coordinates,
    Standardization,
    TrainingSet,
    prepare_training_set,
)
from abcboard_worker.numerics import LatentDistribution
from abcboard_worker.parallel import MapFunction
from abcboard_worker.priors.rejection import LatentConstraint, RestrictedDistribution
from abcboard_worker.proposals.focus import Focus
from abcboard_worker.proposals.tempering import LogDensity, temper_points
from abcboard_worker.summaries.columns import find_independent_columns
from abcboard_worker.summaries.exchangeability import detect_exchangeable_rows
from abcboard_worker.summaries.features import FeatureLayout
from abcboard_worker.summaries.simulations import SimulationSet
from abcboard_worker.summaries.summarizer import fit_summarizer, select_feature_groups
from abcboard_worker.summaries.typicality import compute_atypicality

MEMBER_COUNT = 4
_VALIDATION_STRIDE, _MAX_VALIDATION_SIZE = 10, 2000
_MAX_DIRECT_SIZE = 50  # a larger output goes through learned summaries
_TAIL_INDEX = 10  # heavy tails keep a poor early fit from excluding the right region
_MAX_CHUNK_SIZE = 5000
_EXCLUDED_LOG_DENSITY = -1e30  # finite, because tempering takes differences of log densities


@dataclass(frozen=True)
class LearningProblem:
    layout: FeatureLayout
    coordinates: Coordinates
    is_exchangeable: bool | None
    """None to decide from the simulations."""
    constraint: LatentConstraint | None = None


@dataclass(frozen=True)
class RoundResult:
    points: Floats
    """(n, k) latent draws from the posterior."""
    focus: Focus
    diagnostics: NeuralDiagnostics


@dataclass(frozen=True)
class _PreparedRound:
    data: TrainingSet
    standardization: Standardization
    is_exchangeable: bool
    uses_summaries: bool


def run_round(
    problem: LearningProblem,
    simulations: SimulationSet,
    focus: Focus,
    draw_count: int,
    is_last: bool,
    rng: np.random.Generator,
    map_function: MapFunction,
) -> RoundResult:
    """Train an ensemble on `simulations`, and return at least `draw_count` posterior draws.

    The last round trains for longer. All heavy work goes through `map_function`.
    """
    (prepared,) = map_function(
        [partial(_prepare_round, problem, simulations, focus, is_last, *rng.spawn(1))]
    )
    data = prepared.data
    network = MixtureNetwork(data.inputs.shape[1], data.residuals.shape[1])
    size = data.weights.sum()
    step_count = int(np.clip(0.8 * size, 1200, 6000) if is_last else np.clip(size / 2, 200, 700))
    stride = max(_VALIDATION_STRIDE, len(simulations) // _MAX_VALIDATION_SIZE)
    validation_rows = [np.arange(index, len(simulations), stride) for index in range(MEMBER_COUNT)]
    members = map_function(
        [
            partial(_train_member, network, data, rows, step_count, *rng.spawn(1))
            for rows in validation_rows
        ]
    )
    likelihood = EnsembleLikelihood(
        network, members, prepared.standardization, bool(data.signs.any())
    )
    calibrate = partial(diagnostics.check_calibration, likelihood, data, validation_rows)
    (new_focus, disagreement, log_evidences), calibration = map_function(
        [
            partial(
                _explore_posterior,
                likelihood,
                problem.constraint,
                focus,
                len(simulations),
                is_last,
                *rng.spawn(1),
            ),
            partial(calibrate, 150 if is_last else 30, *rng.spawn(1)),
        ]
    )
    # Only a significant overconfidence widens the posterior.
    exponent = min(calibration.exponent + 2 * calibration.exponent_error, 1)
    is_mixture = disagreement > MAX_DISAGREEMENT
    target = partial(
        _compute_log_posterior, likelihood, exponent, log_evidences if is_mixture else None
    )
    chunk_count = math.ceil(draw_count / _MAX_CHUNK_SIZE)
    sample = partial(
        _sample_posterior,
        target,
        problem.constraint,
        new_focus.proposal,
        math.ceil(draw_count / chunk_count),
        is_last,
    )
    groups = select_feature_groups(problem.layout, prepared.is_exchangeable)
    columns = np.concatenate(groups if prepared.uses_summaries else groups[:1])
    check = partial(compute_atypicality, simulations, new_focus, problem.layout, columns)
    *chunks, atypicality = map_function(
        [*(partial(sample, each) for each in rng.spawn(chunk_count)), partial(check, *rng.spawn(1))]
    )
    result = NeuralDiagnostics(
        held_out_simulations=calibration.held_out_count,
        held_out_coverage=calibration.coverage,
        widening=exponent**-0.5,
        disagreement=disagreement,
        atypicality=atypicality,
        exchangeable=prepared.is_exchangeable,
        learned_summaries=prepared.uses_summaries,
    )
    return RoundResult(rng.permutation(np.vstack(chunks)), new_focus, result)


def _prepare_round(
    problem: LearningProblem,
    simulations: SimulationSet,
    focus: Focus,
    is_last: bool,
    rng: np.random.Generator,
) -> _PreparedRound:
    layout, is_ok, weights = problem.layout, simulations.is_ok, simulations.compute_weights(focus)
    features, parameters = (
        simulations.features[is_ok],
        problem.coordinates.compute(simulations.latent[is_ok]),
    )
    is_exchangeable = problem.is_exchangeable
    if is_exchangeable is None:
        is_exchangeable = detect_exchangeable_rows(features, parameters, layout)
    uses_summaries = is_exchangeable or layout.output_size > _MAX_DIRECT_SIZE
    if uses_summaries:
        fit = fit_summarizer(
            features, layout, is_exchangeable, parameters, weights[is_ok], is_last, rng
        )
        outputs, observed = fit.summaries, fit.observed
    else:
        outputs, observed = features[:, layout.cells], layout.observed[layout.cells]
    # If every column is constant, one remains, and its likelihood is flat.
    columns = columns if (columns := find_independent_columns(outputs)).size else np.zeros(1, int)
    data, standardization = prepare_training_set(
        simulations.latent,
        problem.coordinates,
        is_ok,
        outputs[:, columns],
        observed[columns],
        weights,
        rng,
    )
    return _PreparedRound(data, standardization, is_exchangeable, uses_summaries)


def _train_member(
    network: MixtureNetwork,
    data: TrainingSet,
    rows: Ints,
    step_count: int,
    rng: np.random.Generator,
) -> Floats:
    from abcboard_worker.learning.training import train_network  # loads JAX in this process only

    return train_network(network, data, rows, step_count, rng)


def _compute_log_prior(latent: Floats) -> Floats:
    return np.asarray(-(latent**2).sum(axis=1) / 2)


def _restrict_sampling(
    start: LatentDistribution,
    target: LogDensity,
    constraint: LatentConstraint | None,
    rng: np.random.Generator,
) -> tuple[LatentDistribution, LogDensity]:
    if constraint is None:
        return start, target
    return (
        RestrictedDistribution(start, constraint, rng),
        lambda latent: np.where(constraint(latent), target(latent), _EXCLUDED_LOG_DENSITY),
    )


def _explore_posterior(
    likelihood: EnsembleLikelihood,
    constraint: LatentConstraint | None,
    focus: Focus,
    simulation_count: int,
    is_last: bool,
    rng: np.random.Generator,
) -> tuple[Focus, float, Floats]:
    """Sample a cautious posterior that covers every member's.

    Returns the next focus, the members' disagreement, and each member's relative log evidence.
    """
    exponent = 0.9 * simulation_count / (simulation_count + 50)

    def compute_log_likelihood(latent: Floats) -> Floats:
        members = likelihood.compute_log_likelihoods(latent, _TAIL_INDEX)
        return np.asarray(exponent * logsumexp(members, axis=0))

    def compute_log_target(latent: Floats) -> Floats:
        return _compute_log_prior(latent) + compute_log_likelihood(latent)

    count = 2000 if is_last else 1000
    start, target = _restrict_sampling(focus.broad_proposal, compute_log_target, constraint, rng)
    points = temper_points(start, target, count, count, 3, rng)
    log_weights = likelihood.compute_log_likelihoods(points) - compute_log_likelihood(points)
    disagreement = diagnostics.compute_disagreement(log_weights)
    return focus.update(points, 1.1, rng), disagreement, logsumexp(log_weights, axis=1)


def _compute_log_posterior(
    likelihood: EnsembleLikelihood, exponent: float, log_evidences: Floats | None, latent: Floats
) -> Floats:
    """Average the members' log likelihoods, or with `log_evidences` their posterior densities."""
    members = likelihood.compute_log_likelihoods(latent)
    if log_evidences is None:
        return np.asarray(_compute_log_prior(latent) + exponent * members.mean(axis=0))
    mixture = logsumexp(members - log_evidences[:, None], axis=0)
    return np.asarray(_compute_log_prior(latent) + exponent * mixture)


def _sample_posterior(
    target: LogDensity,
    constraint: LatentConstraint | None,
    start: LatentDistribution,
    count: int,
    is_last: bool,
    rng: np.random.Generator,
) -> Floats:
    start, target = _restrict_sampling(start, target, constraint, rng)
    if is_last:
        return temper_points(start, target, 3000, count, 12, rng)
    return temper_points(start, target, 1000, count, 2, rng)
