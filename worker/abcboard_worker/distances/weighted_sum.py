"""A weighted sum of distances, each on its own columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset
from abcboard_core.spec.distances import SumDistance
from abcboard_worker.distances.base import BatchDistance, raise_unless_failed
from abcboard_worker.distances.scaling import MadScaler
from abcboard_worker.models.conversion import OutputError
from abcboard_worker.models.outputs import Batch

_RELATIVE_MARGIN = 1e-9  # keeps rounding from pruning a sum that equals the threshold


@dataclass(frozen=True)
class SumScaler(MadScaler):
    """Its features (B, T) are the terms' distances."""

    weights: tuple[float, ...]

    @classmethod
    def from_spec(cls, spec: SumDistance) -> Self:
        return cls(1, spec.scale == "adaptive", tuple(term.weight for term in spec.terms))

    def get_coefficients(self, state: Floats | None) -> Floats:
        return np.asarray(np.divide(self.weights, 1 if state is None else state))

    def compute_distances(self, features: Floats, state: Floats | None) -> Floats:
        return np.asarray((features * self.get_coefficients(state)).sum(axis=1))


def select_batch_columns(batch: Batch, dataset: Dataset) -> Batch:
    """Keep the outputs for the fitted columns of `dataset`, which are among the batch's."""
    names = list(batch.dataset.fitted)
    if list(dataset.fitted) == names:
        return batch
    if list(batch.arrays) == names:
        arrays = {name: batch.arrays[name] for name in dataset.fitted}
    elif batch.dataset.table is None:
        raise OutputError(f"the keys {list(batch.arrays)[:20]}, but the data has {names[:20]}")
    else:
        arrays = {name: batch.table[:, :, names.index(name)] for name in dataset.fitted}
    return Batch(arrays, dataset, parameters=batch.parameters)


class WeightedSumDistance(BatchDistance):
    def __init__(self, spec: SumDistance, dataset: Dataset, terms: list[BatchDistance]) -> None:
        super().__init__(dataset)
        self._scaler, self._terms = SumScaler.from_spec(spec), terms

    def compute_distances(self, batch: Batch, threshold: float) -> Floats:
        return self.evaluate_batch(batch, threshold, None)[0]

    def evaluate_batch(
        self, batch: Batch, threshold: float, state: Floats | None
    ) -> tuple[Floats, Floats]:
        # No term is negative, so one that alone exceeds the threshold need not be exact.
        thresholds = threshold * (1 + _RELATIVE_MARGIN) / self._scaler.get_coefficients(state)
        features = np.full((len(batch), len(self._terms)), np.nan)
        for index, term in enumerate(self._terms):
            try:
                selected = select_batch_columns(batch, term.dataset)
            except OutputError as error:
                raise_unless_failed(error, batch)
            else:
                features[:, index] = term.compute_distances(selected, float(thresholds[index]))
        return self._scaler.compute_distances(features, state), features

    def is_equivalent(self, other: Self) -> bool:
        return all(a.is_equivalent(b) for a, b in zip(self._terms, other._terms, strict=True))
