"""Decides when a run stops. Every stop rule is evaluated here and nowhere else."""

import math
from dataclasses import dataclass
from typing import Self

from abcboard_core.arrays import Floats
from abcboard_core.run_statistics import Generation, RunStatistics, StopReason
from abcboard_core.spec.run import ResolvedSpec, StopRules


@dataclass(frozen=True)
class EarlyStopCondition:
    """min_epsilon is met once `required_count` more simulations are within `epsilon`."""

    epsilon: float
    required_count: int


@dataclass(frozen=True)
class StopPolicy:
    rules: StopRules
    threshold_count: float = math.inf
    """The length of the spec's list of thresholds, if it has one."""

    @classmethod
    def from_spec(cls, spec: ResolvedSpec) -> Self:
        thresholds = spec.epsilon.thresholds if spec.epsilon else None
        return cls(spec.stop, len(thresholds) if thresholds else math.inf)

    def find_met_rules(
        self, totals: RunStatistics, generations: list[Generation] | None = None
    ) -> dict[StopReason, float]:
        """Map each rule that is met to the value that meets it, in order of precedence.

        `generations` replaces those of `totals` where the last one is provisional.
        """
        rules = self.rules
        generations = totals.generations if generations is None else generations
        if rules.finish_generation and not generations:
            return {}
        epsilon = generations[-1].epsilon if generations else math.inf
        rate = generations[-1].acceptance_rate if generations else None
        rate, count = 1 if rate is None else rate, len(totals.generations)
        evidence = (generations[-1].evidence if generations else None) or []
        ess = min((0 if each.is_searching else each.ess for each in evidence), default=0)
        checks: dict[StopReason, tuple[float, bool]] = {
            "min_epsilon": (
                epsilon,
                rules.min_epsilon is not None and epsilon <= rules.min_epsilon,
            ),
            "min_ess": (ess, ess >= (rules.min_ess or math.inf)),
            "exact_match": (epsilon, epsilon == 0),
            "max_generations": (count, count >= (rules.max_generations or math.inf)),
            "thresholds": (len(generations), len(generations) >= self.threshold_count),
            "min_acceptance_rate": (rate, rate < (rules.min_acceptance_rate or 0)),
            "max_simulations": (
                totals.simulations,
                rules.max_simulations is not None
                and totals.simulations >= rules.max_simulations
                # Reused simulations give a first population without any budget.
                and bool(generations or not totals.reused_simulations),
            ),
            "max_seconds": (
                totals.walltime_s,
                totals.walltime_s >= (rules.max_seconds or math.inf),
            ),
        }
        return {rule: value for rule, (value, is_met) in checks.items() if is_met}

    def find_stop_reason(
        self, totals: RunStatistics, generations: list[Generation] | None = None
    ) -> StopReason | None:
        """Return the first rule of `find_met_rules`, if any."""
        return next(iter(self.find_met_rules(totals, generations)), None)

    def is_last_generation(self, totals: RunStatistics) -> bool:
        """Return whether a limit ends the run if the current generation ends with `totals`."""
        current = Generation(t=0, epsilon=math.inf, simulations=0, ess=0, walltime_s=0)
        completed = totals.model_copy(update={"generations": [*totals.generations, current]})
        return self.find_stop_reason(completed) is not None

    def allows_round(self, simulation_count: int, generation_count: int) -> bool:
        """Return whether another round may start after that many simulations and generations."""
        budget = math.inf if self.rules.max_simulations is None else self.rules.max_simulations
        max_generations = self.rules.max_generations or math.inf
        is_required = bool(self.rules.finish_generation and not generation_count)
        return is_required or (simulation_count < budget and generation_count < max_generations)

    def get_remaining_simulations(self, used_count: int) -> float:
        """Return how many more simulations may start within the current generation."""
        limit = self.rules.max_simulations
        limit = None if self.rules.finish_generation and limit != 0 else limit
        return math.inf if limit is None else max(limit - used_count, 0)

    def is_out_of_time(self, elapsed_s: float) -> bool:
        """Return whether max_seconds must interrupt the current generation."""
        limit = None if self.rules.finish_generation else self.rules.max_seconds
        return limit is not None and elapsed_s >= limit

    def get_early_stop_condition(
        self, retained_distances: Floats, population_size: int
    ) -> EarlyStopCondition | None:
        """Return what min_epsilon still requires, once a third of a population is within it."""
        if (epsilon := self.rules.min_epsilon) is None:
            return None
        count = int((retained_distances <= epsilon).sum())
        is_near = 3 * count >= population_size
        return EarlyStopCondition(epsilon, population_size - count) if is_near else None
