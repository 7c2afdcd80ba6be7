"""The Euclidean distance between learned summaries."""

from typing import Any

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.errors import RunError
from abcboard_core.spec.distances import EuclideanDistance, LearnedDistance
from abcboard_worker.distances.base import BatchDistance
from abcboard_worker.distances.vector import NormDistance
from abcboard_worker.models.outputs import Batch
from abcboard_worker.models.simulator import Simulator
from abcboard_worker.numerics import compute_norms
from abcboard_worker.summaries.features import MAX_SAMPLE_COLUMNS, MIN_SAMPLE_ROWS, FeatureExtractor


class SummaryLearningDistance(BatchDistance):
    """Its state is a `SummaryMetric`. Without one it is the Euclidean distance, with features."""

    def __init__(self, spec: LearnedDistance, simulator: Simulator) -> None:
        super().__init__(simulator.dataset)
        self._norm = NormDistance(EuclideanDistance(on=spec.on), self.dataset, simulator)
        observed, table = self._norm.observed, self.dataset.table
        is_table = spec.on == "data" and table is not None
        is_present = ~np.isnan(table if is_table and table is not None else observed[None])
        self._extractor = FeatureExtractor(observed, is_present)
        self.layout = self._extractor.layout
        if spec.exchangeable and not self.layout.sample_count:
            raise RunError(
                f"An exchangeable sample needs a table with at least {MIN_SAMPLE_ROWS} values in "
                f"each of at most {MAX_SAMPLE_COLUMNS} columns, but the compared values have the "
                f'shape {is_present.shape}. Use the distance "learned" without exchangeable.'
            )

    def compute_distances(self, batch: Batch, threshold: float) -> Floats:
        return self._norm.compute_distances(batch, threshold)

    def evaluate_batch(self, batch: Batch, threshold: float, state: Any) -> tuple[Floats, Floats]:
        vectors = self._norm.compute_vectors(batch)
        features = self._extractor.compute_features(vectors)
        if state is None:
            return compute_norms(vectors - self._norm.observed, 2), features
        distances, is_ok = np.full(len(batch), np.nan), np.isfinite(features).all(axis=1)
        distances[is_ok] = state.compute_distances(features[is_ok])
        return distances, features
