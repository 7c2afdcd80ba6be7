"""The interface of all distances."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_worker.models.conversion import OutputError
from abcboard_worker.models.outputs import Batch
from abcboard_worker.models.simulator import format_parameters
from abcboard_worker.summaries.features import FeatureLayout


class BatchDistance(ABC):
    """A distance to a fixed dataset, with the observed terms precomputed."""

    layout: FeatureLayout | None = None
    """Describes the features, where summaries are learned from them."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    @abstractmethod
    def compute_distances(self, batch: Batch, threshold: float) -> Floats:
        """Compute the (B,) distances of `batch`; NaN for a failed simulation.

        A distance above `threshold` may be returned as infinity. A value must not depend on the
        other rows of `batch`, because batch boundaries depend on timing.
        """

    def evaluate_batch(self, batch: Batch, threshold: float, state: Any) -> tuple[Floats, Floats]:
        """Return the distances under `state`, and the (B, L) features that a state is fitted to."""
        return self.compute_distances(batch, threshold), np.empty((len(batch), 0))

    def is_equivalent(self, other: Self) -> bool:
        """Return whether `other`, built from the same spec for another model, is equivalent."""
        return True


class Likelihood(BatchDistance):
    """A negative log-likelihood. It is infinite where the likelihood is 0, which is no failure."""

    @abstractmethod
    def add_noise(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """Draw a measurement for each output. A failed simulation stays failed."""


def make_simulation_error(
    error: RunError, batch: Batch, index: int, function: str = ""
) -> RunError:
    """Add the parameter values of simulation `index` to an error of the model or its `function`."""
    parameters = format_parameters(batch.slice_rows(index, index + 1).parameters)
    parameters = parameters or "its fixed parameters"
    if not isinstance(error, OutputError):
        return RunError(f"For the simulation with {parameters}: {error}")
    subject = (
        f"The model's {function}(), for the simulation with" if function else "The model, given"
    )
    return RunError(f"{subject} {parameters}, returned {error.description}.")


def raise_unless_failed(error: OutputError, batch: Batch) -> None:
    """Raise a shape error, unless every output is empty or non-finite and so simply rejected."""
    if batch.size and batch.finite.any():
        raise make_simulation_error(error, batch, int(batch.finite.argmax())) from None
