"""Evaluates a trained ensemble as a likelihood, in NumPy."""

from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_worker.learning.network import MixtureNetwork
from abcboard_worker.learning.preprocessing import Standardization

_CHUNK_SIZE = 512  # rows whose activations fit in the CPU cache


@dataclass(frozen=True)
class EnsembleLikelihood:
    network: MixtureNetwork
    members: list[Floats]
    """The weights of each network."""
    standardization: Standardization
    can_fail: bool

    def compute_log_likelihoods(self, latent: Floats, tail_index: float | None = None) -> Floats:
        """Compute each member's log likelihood (M, n) at `latent` (n, k), up to a constant."""
        network, standardization = self.network, self.standardization
        all_inputs = standardization.compute_inputs(latent)
        result = np.empty((len(self.members), len(latent)))
        for start in range(0, len(latent), _CHUNK_SIZE):
            inputs = all_inputs[start : start + _CHUNK_SIZE]
            residuals = standardization.observed - standardization.compute_baseline(inputs)
            signs = np.full(len(inputs), self.can_fail, np.float32)
            for index, weights in enumerate(self.members):
                predictions = network.predict(np, weights, inputs)
                result[index, start : start + _CHUNK_SIZE] = network.compute_log_likelihood(
                    np, predictions, residuals, signs, tail_index
                )
        return np.nan_to_num(result, nan=-1e30, neginf=-1e30)
