"""The interface of a sampling scheme."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from abcboard_core.spec.run import ResolvedSpec
from abcboard_worker.distances.registry import build_scaler
from abcboard_worker.engine.messages import (
    EncodedOutput,
    Sample,
    SamplingPlan,
    State,
    WeightedPopulation,
)
from abcboard_worker.priors.joint import JointPrior
from abcboard_worker.priors.rejection import LatentConstraint
from abcboard_worker.proposals.mixture import GaussianMixture

CALIBRATION = -1
"""The generation that precedes the first population, where a scheme needs one."""


class Scheme(ABC):
    """Decides where to simulate, and weights the results.

    The engine alternates `plan_generation` and `update_population` until the latter returns a
    population or a stop rule truncates the sample.
    """

    priors: list[JointPrior]
    """One per model. They define the latent space of the proposals."""

    def __init__(self, spec: ResolvedSpec) -> None:
        self._spec = spec
        self._scaler = build_scaler(spec.distance)

    def needs_calibration(self) -> bool:
        """Whether generation CALIBRATION must be sampled next. Its population is not stored."""
        return False

    def set_constraints(self, constraints: Sequence[LatentConstraint | None]) -> None:
        """Restrict each model's prior, before the first plan."""
        for prior, constraint in zip(self.priors, constraints, strict=False):
            prior.constraint = constraint

    def suggest_proposal(self, proposal: GaussianMixture) -> None:  # noqa: B027
        """Take a guess of the posterior, in normal latent space, before generation 0."""

    @abstractmethod
    def plan_generation(self, t: int, simulation_count: int) -> SamplingPlan:
        """Plan the next sample of generation `t`; earlier ones used `simulation_count` in all."""

    @abstractmethod
    def update_population(self, t: int, sample: Sample) -> WeightedPopulation | None:
        """Take the result of the last plan. Return None while generation `t` has no population."""

    @abstractmethod
    def get_state(self) -> State:
        """Return all that the next generation depends on, besides the spec and the outputs."""

    @abstractmethod
    def set_state(self, state: State, read_outputs: Callable[[], list[EncodedOutput]]) -> None:
        """Restore a result of `get_state`. `read_outputs` gives those of the last population."""

    def _make_rng(self, t: int) -> np.random.Generator:
        """Create the random stream of generation t's proposals."""
        return np.random.default_rng([self._spec.seed, t + 1, 1])
