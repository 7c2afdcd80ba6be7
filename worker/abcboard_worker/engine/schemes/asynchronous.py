"""The interface of a scheme whose rounds can overlap."""

from abc import ABC, abstractmethod
from typing import Any

from abcboard_worker.engine.messages import RoundPlan, RoundSample, WeightedPopulation


class AsynchronousScheme(ABC):
    """Rounds are planned and completed in order, but planning runs ahead."""

    @property
    def distance_state(self) -> Any:
        """What the tasks of the next round give to the distance."""
        return None

    @abstractmethod
    def plan_round(
        self, index: int, simulation_count: int, finished: list[RoundSample]
    ) -> RoundPlan:
        """Plan round `index`, which follows `simulation_count` simulations.

        `finished` has an entry for each earlier round that is not completed. It favors fast
        simulations, so it may shape the plan but no population.
        """

    @abstractmethod
    def complete_round(
        self, t: int, sample: RoundSample, is_last: bool
    ) -> WeightedPopulation | None:
        """Take the oldest round. Return None if there is still no population for generation `t`."""
