"""Drives a scheme through the loop of pyabc.ABCSMC. No other part of the engine extends pyABC."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyabc

from abcboard_core.history import Particles
from abcboard_core.problem import Problem
from abcboard_core.run_statistics import RunStatistics, StopReason
from abcboard_core.weighted import compute_ess
from abcboard_worker.engine.messages import ReusePlan, WeightedPopulation
from abcboard_worker.engine.sampling.assembler import BatchAssembler
from abcboard_worker.engine.sampling.asynchronous import AsynchronousSampler
from abcboard_worker.engine.sampling.rescorer import Rescorer
from abcboard_worker.engine.sampling.sampler import Sampler
from abcboard_worker.engine.schemes.asynchronous import AsynchronousScheme
from abcboard_worker.engine.schemes.base import CALIBRATION, Scheme
from abcboard_worker.engine.storage import checkpoint
from abcboard_worker.engine.storage.history import HistoryWriter, ModelPopulation


class _UnusedHistory:
    """ABCSMC.run calls `done` after a failure too, so the end time is written elsewhere."""

    def done(self, end_time: object) -> None:
        pass


class SchemeAdapter(pyabc.ABCSMC):
    """Overrides the three public steps that ABCSMC.run calls."""

    def __init__(
        self, problem: Problem, scheme: Scheme, assembler: BatchAssembler, writer: HistoryWriter
    ) -> None:
        """`problem.dataset` must be set."""
        # The models, the distance and the acceptor are in the executor's processes.
        super().__init__(
            models=[pyabc.Model(source.name) for source in problem.models],
            parameter_priors=scheme.priors,
            distance_function=pyabc.NoDistance(),
            population_size=problem.spec.population_size,
            sampler=pyabc.SingleCoreSampler(),
        )
        self.history = _UnusedHistory()
        self.stop_reason: StopReason | None = None
        scheduler, tracker = assembler.scheduler, assembler.tracker
        self._spec, self._dataset, self._policy = problem.spec, problem.dataset, assembler.policy
        self._scheme, self._scheduler, self._tracker = scheme, scheduler, tracker
        self._writer, self._array_sampler = writer, Sampler(assembler)
        self._asynchronous: AsynchronousSampler | None = None
        if problem.spec.scheduling == "asynchronous":
            assert isinstance(scheme, AsynchronousScheme)
            self._asynchronous = AsynchronousSampler(assembler, scheme, writer, problem.stream_seed)
        self._rescorer = Rescorer(problem.reused_rounds, scheme.priors[0], scheduler, tracker)

    def feed_slots(self) -> None:
        """Keep an asynchronous run simulating while its scheme trains."""
        if self._asynchronous:
            self._asynchronous.feed_slots()

    def initialize_components_before_run(self, **unused: Any) -> int:
        """Restore the checkpoint, and return the index of the next generation."""
        t = len(self._tracker.committed.generations)
        if (state := checkpoint.read_scheme_state(self._writer)) is not None:
            self._scheduler.output_size = int(state["output_size"])
            if self._asynchronous:
                self._asynchronous.next_round = int(state["next_round"])
            self._scheme.set_state(state, lambda: self._writer.restore_outputs(t - 1))
        return t

    def run_generation(self, t: int) -> dict[str, Any]:
        if self.check_terminate(t - 1):  # a resumed run may have met a rule already
            return {"successful": False}
        if self._scheme.needs_calibration():
            self._run_calibration()
        if population := self._sample_population(t):
            self._store_population(population)
        return {"successful": True, "acceptance_rate": None}

    def check_terminate(self, t: int, acceptance_rate: float | None = None) -> bool:
        truncated_by = self._scheduler.stop_reason
        provisional = self._tracker.provisional if truncated_by else None
        generations = provisional.generations if provisional else None
        met_rule = self._policy.find_stop_reason(self._tracker.get_totals(), generations)
        self.stop_reason = met_rule or truncated_by
        return self.stop_reason is not None

    def _sample_population(self, t: int) -> WeightedPopulation | None:
        """Return None if a stop rule leaves generation `t` without a population."""
        population = None
        while not (population or self._scheduler.stop_reason):
            if self._asynchronous and not (t == 0 and self._spec.reuse):
                self._tracker.t = t
                population = self._asynchronous.sample_population(t)
            else:
                population = self._run_plan(t)
        return population

    def _run_plan(self, t: int) -> WeightedPopulation | None:
        self._tracker.t = t
        plan = self._scheme.plan_generation(t, self._tracker.sampled_count)
        if isinstance(plan, ReusePlan):
            sample = self._rescorer.sample(plan)
        else:
            sample = self._array_sampler.sample(plan)
        is_last = self._policy.is_last_generation(self._tracker.get_totals())
        return self._scheme.update_population(t, replace(sample, is_last=is_last))

    def _run_calibration(self) -> None:
        while self._scheme.needs_calibration() and not self._scheduler.stop_reason:
            self._run_plan(CALIBRATION)
        if not self._scheduler.stop_reason:
            totals = self._tracker.get_totals_with_calibration()
            self._writer.store_calibration(totals)
            self._commit_generation(totals)

    def _store_population(self, population: WeightedPopulation) -> None:
        """Queue a generation and the checkpoint after it, which are committed together."""
        particles, weights, priors = population.particles, population.weights, self._scheme.priors
        model_weights = np.bincount(particles.models, weights, len(priors))
        probabilities = model_weights / model_weights.sum()
        models = []
        for model in np.flatnonzero(probabilities).tolist():
            prior, mask = priors[model], particles.models == model
            values = prior.to_parameters(particles.latent[mask, : prior.dimension])
            normalized = weights[mask] / weights[mask].sum()
            stored = Particles(prior.names, values, normalized, particles.distances[mask])
            outputs = particles.outputs[mask].tolist()
            models.append(ModelPopulation(model, probabilities[model], stored, outputs))
        totals = self._tracker.get_totals_with_generation(
            population.epsilon,
            compute_ess(weights),
            population.accepted_count,
            probabilities.tolist() if len(priors) > 1 else None,
            population.diagnostics,
            population.summary_failure,
        )
        totals.generations[-1].evidence = population.evidence
        if self._tracker.t == 0 and self._dataset and particles.outputs[0]:
            self._writer.store_observed(self._dataset, particles.outputs[0])
        self._writer.store_generation(totals.generations[-1], models)
        if self._scheduler.stop_reason:
            checkpoint.store_statistics(self._writer, totals, is_provisional=True)
            self._tracker.provisional = totals
        else:
            self._commit_generation(totals)

    def _commit_generation(self, totals: RunStatistics) -> None:
        next_round = len(totals.generations)
        if sampler := self._asynchronous:  # it is ahead if a round gave no population
            next_round = sampler.next_round = max(sampler.next_round, next_round)
        state = {"output_size": self._scheduler.output_size, "next_round": next_round}
        checkpoint.store_checkpoint(
            self._writer, self._scheme.get_state() | state, totals, next_round
        )
        self._tracker.commit_generation(totals)
        self._scheduler.journal.discard_rounds(next_round)
