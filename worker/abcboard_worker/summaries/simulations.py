"""The simulations that a scheme learns from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from abcboard_core.arrays import Bools, Floats, Ints
from abcboard_worker.proposals.focus import Focus

MIN_SUCCESS_COUNT = 20
"""Nothing is learned from fewer successful simulations."""

_MAX_ROW_COUNT, _MAX_VALUE_COUNT = 100_000, 2**24


def get_max_row_count(feature_count: int) -> int:
    """Return how many simulations a set retains, which bounds its memory."""
    return min(_MAX_ROW_COUNT, _MAX_VALUE_COUNT // feature_count)


@dataclass(frozen=True)
class SimulationSet:
    latent: Floats
    """(n, k), standard normal under the prior."""
    log_proposal: Floats
    """(n,): the density of the proposal that each was drawn from."""
    features: Floats
    """(n, F); NaN for a failed simulation."""

    @classmethod
    def create_empty(cls, dimension: int, feature_count: int) -> Self:
        return cls(np.empty((0, dimension)), np.empty(0), np.empty((0, feature_count)))

    def __len__(self) -> int:
        return len(self.latent)

    def __getitem__(self, rows: Ints | Bools) -> Self:
        return type(self)(self.latent[rows], self.log_proposal[rows], self.features[rows])

    @property
    def is_ok(self) -> Bools:
        return np.asarray(np.isfinite(self.features).all(axis=1))

    @property
    def can_learn(self) -> bool:
        return bool(self.is_ok.sum() >= MIN_SUCCESS_COUNT)

    def append(self, latent: Floats, log_proposal: Floats, ok_rows: Ints, features: Floats) -> Self:
        """Add draws at `latent` (m, k). Those at `ok_rows` succeeded, and have `features`."""
        all_features = np.full((len(latent), self.features.shape[1]), np.nan)
        all_features[ok_rows] = features.reshape(len(ok_rows), self.features.shape[1])
        return type(self)(
            np.vstack([self.latent, latent]),
            np.append(self.log_proposal, log_proposal),
            np.vstack([self.features, all_features]),
        )

    def compute_weights(self, focus: Focus) -> Floats:
        return focus.compute_weights(self.latent, self.log_proposal, self.is_ok)

    def limit_size(self, focus: Focus) -> Self:
        """Drop the simulations with the least weight under `focus`, beyond the size limit."""
        if len(self) <= (count := get_max_row_count(self.features.shape[1])):
            return self
        return self[np.sort(np.argsort(self.compute_weights(focus), kind="stable")[-count:])]
