"""A mixture density network for p(output | parameters).

Each function takes its array library as `xp`, so JAX differentiates the same code that NumPy
evaluates. The weights are one flat float32 vector.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

Array = Any
"""A NumPy or JAX array."""

_WIDTH, _RESIDUAL_LAYER_COUNT = 64, 3
_COMPONENT_COUNTS = ((3, 10), (6, 4), (10, 2))  # by the largest output size; 1 beyond
_MAX_FULL_COVARIANCE_SIZE, _BANDWIDTH = 20, 4
_MAX_LOG_PRECISION = 7.0  # bounds the density of a deterministic output
# A smaller scale makes that output learn more slowly, and penalizes it more.
_HEAD_SCALE, _COUPLING_SCALE, _STATUS_SCALE = 0.25, 0.5, 4.0


@dataclass(frozen=True)
class MixtureNetwork:
    """Maps inputs to a Gaussian mixture, and to the log odds that the simulation succeeds."""

    input_size: int
    output_size: int

    @cached_property
    def component_count(self) -> int:
        return next((count for size, count in _COMPONENT_COUNTS if self.output_size <= size), 1)

    @cached_property
    def _pair_selectors(self) -> tuple[Array, Array]:
        """One-hot rows and columns (P, D) of the off-diagonal entries of a precision factor."""
        size = self.output_size
        rows, columns = np.tril_indices(size, -1)
        is_free = (rows - columns <= _BANDWIDTH) | (size <= _MAX_FULL_COVARIANCE_SIZE)
        identity = np.eye(size, dtype=np.float32)
        return identity[rows[is_free]], identity[columns[is_free]]

    @cached_property
    def _layer_shapes(self) -> list[tuple[int, int]]:
        component_size = 1 + 2 * self.output_size + len(self._pair_selectors[0])
        hidden = [(_WIDTH, _WIDTH)] * _RESIDUAL_LAYER_COUNT
        head = (_WIDTH, 1 + self.component_count * component_size)
        return [(self.input_size, _WIDTH), *hidden, head]

    def split_layers(self, weights: Array) -> list[tuple[Array, Array]]:
        """Return the matrix and the bias of each layer."""
        layers, start = [], 0
        for rows, columns in self._layer_shapes:
            stop = start + rows * columns
            matrix = weights[start:stop].reshape(rows, columns)
            start = stop + columns
            layers.append((matrix, weights[stop:start]))
        return layers

    def initialize_weights(self, rng: np.random.Generator) -> Array:
        """Start close to a standard normal that does not depend on the inputs."""
        size = sum((rows + 1) * columns for rows, columns in self._layer_shapes)
        weights = np.zeros(size, np.float32)
        *hidden, (_, head_bias) = self.split_layers(weights)
        for matrix, _ in hidden:
            matrix[:] = rng.normal(0, 1 / math.sqrt(len(matrix)), matrix.shape)
        if (count := self.component_count) > 1:  # equal components would never separate
            components, size = head_bias[1:].reshape(count, -1), self.output_size
            components[:, 1 : 1 + size] = rng.normal(0, 0.5 / math.sqrt(size), (count, size))
            components[:, 1 + size : 1 + 2 * size] = np.linspace(-1, 2, count)[:, None] / size
        return weights

    def predict(self, xp: ModuleType, weights: Array, inputs: Array) -> Array:
        """Compute the (n, H) distribution parameters for `inputs` (n, k)."""
        (matrix, bias), *residual_layers, (head, head_bias) = self.split_layers(weights)
        hidden = _apply_silu(xp, inputs @ matrix + bias)
        for matrix, bias in residual_layers:
            hidden = hidden + _apply_silu(xp, hidden @ matrix + bias)
        return hidden @ head * _HEAD_SCALE + head_bias

    def compute_log_density(
        self, xp: ModuleType, predictions: Array, outputs: Array, tail_index: float | None = None
    ) -> Array:
        """Compute the (n,) log density of `outputs` (n, D) under `predictions` (n, H).

        With `tail_index`, each component is a Student t with those degrees of freedom, and the
        result lacks a constant.
        """
        size, count = self.output_size, self.component_count
        components = predictions[:, 1:].reshape(len(predictions), count, -1)
        logits, means = components[..., 0], components[..., 1 : 1 + size]
        log_precisions = xp.minimum(components[..., 1 + size : 1 + 2 * size], _MAX_LOG_PRECISION)
        scores = ((outputs[:, None] - means) * xp.exp(log_precisions)).reshape(-1, size)
        if size > 1:
            rows, columns = self._pair_selectors
            couplings = components[..., 1 + 2 * size :].reshape(len(scores), -1)
            scores = scores + (couplings * _COUPLING_SCALE * (scores @ columns.T)) @ rows
        squares = (scores**2).sum(axis=1).reshape(-1, count)
        if tail_index:
            squares = (tail_index + size) * xp.log1p(squares / tail_index)
        terms = log_precisions.sum(axis=2) - squares / 2
        log_density = _compute_log_sum(xp, logits + terms) - _compute_log_sum(xp, logits)
        return log_density - size * math.log(2 * math.pi) / 2

    def compute_log_likelihood(
        self,
        xp: ModuleType,
        predictions: Array,
        outputs: Array,
        signs: Array,
        tail_index: float | None = None,
    ) -> Array:
        """Add the log probability of each simulation's status to `compute_log_density`.

        `signs` (n,) is 1 for a success, -1 for a failure, and 0 where the model never fails.
        """
        log_density = self.compute_log_density(xp, predictions, outputs, tail_index)
        log_status = -xp.logaddexp(0, -signs * _STATUS_SCALE * predictions[:, 0])
        return xp.where(signs < 0, 0, log_density) + xp.abs(signs) * log_status


def _apply_silu(xp: ModuleType, values: Array) -> Array:
    halves = values * 0.5
    return halves + halves * xp.tanh(halves)


def _compute_log_sum(xp: ModuleType, terms: Array) -> Array:
    largest = terms.max(axis=1)
    return largest + xp.log(xp.exp(terms - largest[:, None]).sum(axis=1))
