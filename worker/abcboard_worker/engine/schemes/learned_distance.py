"""Learns the distance during calibration, and then runs an ABC scheme with it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from abcboard_core.run_statistics import SummaryFailure
from abcboard_core.spec.distances import LearnedDistance
from abcboard_core.spec.run import ResolvedSpec
from abcboard_worker.engine.messages import (
    EncodedOutput,
    ReusePlan,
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
from abcboard_worker.parallel import MapFunction
from abcboard_worker.proposals.focus import Focus
from abcboard_worker.summaries.features import FeatureLayout
from abcboard_worker.summaries.metric import SummaryMetric, fit_metric
from abcboard_worker.summaries.simulations import SimulationSet

_MAX_ROUND_COUNT, _MIN_ROUND_SIZE = 6, 300
_REUSED_FIT_COUNT, _MIN_REUSED_STRIDE = 4, 3


class LearnedDistanceScheme(Scheme, AsynchronousScheme):
    """No simulation that trained the distance is ever accepted, so overfitting cannot bias it."""

    def __init__(
        self, spec: ResolvedSpec, inner: Scheme, layout: FeatureLayout, map_function: MapFunction
    ) -> None:
        super().__init__(spec)
        assert isinstance(spec.distance, LearnedDistance)
        assert spec.distance.training_simulations
        self.priors, self._inner, self._layout, self._map = (
            inner.priors,
            inner,
            layout,
            map_function,
        )
        self._is_exchangeable = spec.distance.exchangeable
        self._training_count = spec.distance.training_simulations
        self._metric: SummaryMetric | None = None
        self._focus = Focus.from_prior(self.priors[0].dimension)
        self._failure: SummaryFailure | None = None
        self._stride = 0
        """Under reuse, the step between the stored simulations that trained the distance."""
        self._has_inner_state = False
        self._training = PlanSequence(self._train_metric())

    def get_state(self) -> State:
        state = flatten_state(self._metric, "metric") | flatten_state(self._focus, "focus")
        state |= {"failure": self._failure or ""}
        state |= {"stride": self._stride, "has_inner_state": self._has_inner_state}
        return state | (self._inner.get_state() if self._has_inner_state else {})

    def set_state(self, state: State, read_outputs: Callable[[], list[EncodedOutput]]) -> None:
        self._metric = restore_state(SummaryMetric, state, "metric")
        self._focus, self._stride = restore_state(Focus, state, "focus"), int(state["stride"])
        self._failure = state["failure"].item() or None
        self._suggest_proposal()
        self._has_inner_state = bool(state["has_inner_state"])
        if self._has_inner_state:
            self._inner.set_state(state, read_outputs)

    def needs_calibration(self) -> bool:
        return self._metric is None or self._inner.needs_calibration()

    def plan_generation(self, t: int, simulation_count: int) -> SamplingPlan:
        if self._metric is None:
            return self._training.plan
        plan = self._inner.plan_generation(t, self._exclude_training(simulation_count))
        if isinstance(plan, ReusePlan):
            plan = replace(plan, excluded_rows=slice(None, None, self._stride))
        if plan.criteria is None or self.distance_state is None:
            return plan
        return replace(plan, criteria=replace(plan.criteria, distance_state=self._metric))

    def update_population(self, t: int, sample: Sample) -> WeightedPopulation | None:
        if self._metric is not None:
            return self._record_population(self._inner.update_population(t, sample))
        if not sample.is_truncated and self._training.send(sample):
            self._metric = self._training.result
            self._suggest_proposal()
        return None

    @property
    def distance_state(self) -> SummaryMetric | None:
        return None if self._failure == "replaced" else self._metric

    def plan_round(
        self, index: int, simulation_count: int, finished: list[RoundSample]
    ) -> RoundPlan:
        assert isinstance(self._inner, AsynchronousScheme)
        return self._inner.plan_round(index, self._exclude_training(simulation_count), finished)

    def complete_round(
        self, t: int, sample: RoundSample, is_last: bool
    ) -> WeightedPopulation | None:
        assert isinstance(self._inner, AsynchronousScheme)
        return self._record_population(self._inner.complete_round(t, sample, is_last))

    def _exclude_training(self, simulation_count: int) -> int:
        return simulation_count if self._stride else max(simulation_count - self._training_count, 0)

    def _record_population(
        self, population: WeightedPopulation | None
    ) -> WeightedPopulation | None:
        self._has_inner_state |= population is not None
        return replace(population, summary_failure=self._failure) if population else None

    def _suggest_proposal(self) -> None:
        if not self._failure:
            self._inner.suggest_proposal(self._focus.broad_proposal)

    def _train_metric(self) -> Steps[SummaryMetric]:
        """Retrain in a few rounds, each on simulations nearer to the data."""
        prior, rng = self.priors[0], np.random.default_rng([self._spec.seed, 0, 3])
        simulations = SimulationSet.create_empty(prior.dimension, len(self._layout.observed))
        round_count = int(np.clip(self._training_count // _MIN_ROUND_SIZE, 1, _MAX_ROUND_COUNT))
        if self._spec.reuse:
            count = yield from training_data.count_stored_simulations()
            self._stride = max(math.ceil(count / self._training_count), _MIN_REUSED_STRIDE)
            rows, round_count = slice(None, None, self._stride), _REUSED_FIT_COUNT
            simulations, _ = yield from training_data.collect_stored_simulations(
                simulations, prior, rows
            )
        for index in range(1, round_count + 1):
            stop = self._training_count * index // round_count
            if not self._spec.reuse and len(simulations) < stop:
                simulations, _ = yield from training_data.collect_new_simulations(
                    simulations, prior, self._focus.proposal, range(len(simulations), stop), rng
                )
            fit = partial(fit_metric, simulations, self._focus, self._layout, self._is_exchangeable)
            metric: SummaryMetric
            ((metric, self._focus, self._failure),) = self._map(
                [partial(fit, index == round_count, rng.spawn(1)[0])]
            )
        return metric
