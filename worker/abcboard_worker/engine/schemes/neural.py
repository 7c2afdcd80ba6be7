"""The neural scheme: each generation is a round of simulations, and draws from a new posterior."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import ndtri

from abcboard_core.spec.distances import LearnedDistance
from abcboard_core.spec.run import ResolvedSpec
from abcboard_worker.engine.messages import (
    EncodedOutput,
    ParticleBatch,
    RoundPlan,
    RoundSample,
    Sample,
    SamplingPlan,
    State,
    WeightedPopulation,
)
from abcboard_worker.engine.schemes import training_data
from abcboard_worker.engine.schemes.asynchronous import AsynchronousScheme
from abcboard_worker.engine.schemes.base import Scheme
from abcboard_worker.engine.schemes.state import flatten_state, restore_state
from abcboard_worker.engine.schemes.steps import PlanSequence, Steps
from abcboard_worker.learning.preprocessing import Coordinates
from abcboard_worker.learning.rounds import LearningProblem, RoundResult, run_round
from abcboard_worker.parallel import MapFunction
from abcboard_worker.priors.joint import JointPrior
from abcboard_worker.proposals.focus import Focus
from abcboard_worker.summaries.features import FeatureLayout
from abcboard_worker.summaries.simulations import SimulationSet, get_max_row_count

_MIN_ROUND_SIZE, _ROUND_GROWTH = 100, 0.5  # the latter as a fraction of all earlier simulations
_REUSED_FIT_COUNT = 3
_MIN_DRAW_COUNT = 1000
_RETRAINING_GROWTH = 1.1
_QUANTILE_LEVELS = (np.arange(50) + 0.5) / 50


def _get_round_size(simulation_count: int) -> int:
    return max(_MIN_ROUND_SIZE, math.ceil(_ROUND_GROWTH * simulation_count))


def _append_round(simulations: SimulationSet, sample: RoundSample) -> SimulationSet:
    log_proposal, particles = sample.proposal.compute_log_density(sample.latent), sample.particles
    return simulations.append(sample.latent, log_proposal, particles.indices, particles.features)


class NeuralScheme(Scheme, AsynchronousScheme):
    """The networks are trained anew in each round, so the state holds only simulations.

    The rounds do not depend on the budget, so an extended run equals one with the larger budget.
    """

    def __init__(
        self, spec: ResolvedSpec, layout: FeatureLayout, map_function: MapFunction
    ) -> None:
        super().__init__(spec)
        assert isinstance(spec.distance, LearnedDistance)
        prior = JointPrior(spec.model_priors[0])
        self.priors, self._map = [prior], map_function
        coordinates = Coordinates.from_priors(list(prior.marginals.values()))
        self._problem = LearningProblem(layout, coordinates, spec.distance.exchangeable)
        self._simulations = SimulationSet.create_empty(prior.dimension, len(layout.observed))
        self._focus = Focus.from_prior(prior.dimension)
        self._quantiles = np.tile(ndtri(_QUANTILE_LEVELS)[:, None], prior.dimension)
        """Those of the last posterior's latent coordinates."""
        self._generation: PlanSequence[WeightedPopulation | None] | None = None
        self._planning_focus: Focus | None = None
        self._planning_count = 0
        """The simulations that `_planning_focus` was fitted to, under asynchronous scheduling."""

    def get_state(self) -> State:
        state = flatten_state(self._simulations, "simulations") | flatten_state(
            self._focus, "focus"
        )
        return state | {"quantiles": self._quantiles}

    def set_state(self, state: State, read_outputs: Callable[[], list[EncodedOutput]]) -> None:
        self._simulations = restore_state(SimulationSet, state, "simulations")
        self._focus, self._quantiles = restore_state(Focus, state, "focus"), state["quantiles"]

    def plan_generation(self, t: int, simulation_count: int) -> SamplingPlan:
        if self._generation is None:
            self._generation = PlanSequence(self._run_generation(t, simulation_count))
        return self._generation.plan

    def update_population(self, t: int, sample: Sample) -> WeightedPopulation | None:
        assert self._generation is not None
        if not self._generation.send(sample):
            return None
        population, self._generation = self._generation.result, None
        return population

    def plan_round(
        self, index: int, simulation_count: int, finished: list[RoundSample]
    ) -> RoundPlan:
        simulations = reduce(_append_round, finished, self._simulations)
        focus = self._planning_focus or self._focus
        if not finished and self._focus.update_count:
            focus = self._focus  # it is fitted to everything already
        elif simulations.can_learn and len(simulations) > _RETRAINING_GROWTH * self._planning_count:
            rng = np.random.default_rng([self._spec.seed, index, 1, 4])
            problem = replace(self._problem, constraint=self.priors[0].constraint)
            training_set = simulations.limit_size(focus)
            focus = run_round(
                problem, training_set, focus, _MIN_DRAW_COUNT, False, rng, self._map
            ).focus
            self._planning_count = len(simulations)
        self._planning_focus, size = focus, _get_round_size(simulation_count)
        return RoundPlan(focus.proposal, size, 2 * size, training_data.FEATURES_ONLY)

    def complete_round(
        self, t: int, sample: RoundSample, is_last: bool
    ) -> WeightedPopulation | None:
        self._simulations = _append_round(self._simulations, sample)
        if not self._simulations.can_learn:
            return None
        self._simulations = self._simulations.limit_size(self._focus)
        result = self._train_ensemble([t, 0], is_last)
        population = self._create_population(result)
        self._move_focus(result)
        return population

    def _move_focus(self, result: RoundResult) -> None:
        self._focus = result.focus
        self._quantiles = np.quantile(result.points, _QUANTILE_LEVELS, axis=0)

    def _run_generation(self, t: int, simulation_count: int) -> Steps[WeightedPopulation | None]:
        prior, simulations = self.priors[0], self._simulations
        if is_reused := bool(t == 0 and self._spec.reuse):
            count = yield from training_data.count_stored_simulations()
            stride = math.ceil(max(count, 1) / get_max_row_count(simulations.features.shape[1]))
            steps = training_data.collect_stored_simulations(
                simulations, prior, slice(None, None, stride)
            )
        else:
            indices = range(_get_round_size(simulation_count))
            steps = training_data.collect_new_simulations(
                simulations, prior, self._focus.proposal, indices, self._make_rng(t)
            )
        simulations, sample = yield from steps
        if not simulations.can_learn:
            return None
        self._simulations = simulations.limit_size(self._focus)
        # Stored simulations were steered by something else, so the focus first has to converge.
        for index in range(_REUSED_FIT_COUNT * is_reused):
            self._focus = self._train_ensemble([t, 2 + index], is_last=False).focus
        is_last = sample.is_last or sample.is_truncated
        result = self._train_ensemble([t, 0], is_last)
        population = self._create_population(result)
        if not sample.is_truncated:
            # An extension continues from the state of a run that had not ended here.
            self._move_focus(self._train_ensemble([t, 0], is_last=False) if is_last else result)
        return population

    def _train_ensemble(self, key: list[int], is_last: bool) -> RoundResult:
        rng = np.random.default_rng([self._spec.seed, *key, 4])
        count = max(self._spec.population_size, _MIN_DRAW_COUNT)
        problem = replace(self._problem, constraint=self.priors[0].constraint)
        return run_round(problem, self._simulations, self._focus, count, is_last, rng, self._map)

    def _create_population(self, result: RoundResult) -> WeightedPopulation:
        """Its epsilon is the largest Wasserstein-1 distance of a marginal from the last, in sds."""
        shifts = np.abs(np.quantile(result.points, _QUANTILE_LEVELS, axis=0) - self._quantiles)
        change = float((shifts.mean(axis=0) / (result.points.std(axis=0) + 1e-12)).max())
        size = self._spec.population_size
        outputs = np.fromiter(({} for _ in range(size)), object, size)
        particles = ParticleBatch(
            np.arange(size),
            np.zeros(size, np.int64),
            result.points[:size],
            np.zeros(size),
            np.empty((size, 0)),
            outputs,
        )
        return WeightedPopulation(
            particles, np.full(size, 1 / size), change, None, result.diagnostics
        )
