"""Norms of the difference between two vectors of data values or of summary statistics."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import numpy as np

from abcboard_core.arrays import Bools, Floats
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_core.spec.distances import VectorDistance
from abcboard_worker.distances.base import BatchDistance, make_simulation_error, raise_unless_failed
from abcboard_worker.distances.scaling import MadScaler
from abcboard_worker.models.conversion import OutputError, copy_output
from abcboard_worker.models.labels import flatten_statistics
from abcboard_worker.models.outputs import Batch, flatten_observed
from abcboard_worker.models.simulator import Simulator

_TEST_TRANSFORMS: list[Callable[[Floats], Floats]] = [
    lambda values: 2 * values[::-1] + 1,
    lambda values: np.roll(values, 1, axis=0) // 2,
]


class NormDistance(BatchDistance):
    """The p-norm of simulated minus observed."""

    def __init__(
        self, spec: VectorDistance, dataset: Dataset, simulator: Simulator | None = None
    ) -> None:
        """Precompute the observed vector, with the summary() of `simulator` if it has one."""
        super().__init__(dataset)
        self._scaler = MadScaler(spec.p, is_adaptive=False)
        self._on_summary = spec.on == "summary"
        has_summary = self._on_summary and simulator and simulator.has_summary
        self._simulator = simulator if has_summary else None
        self._is_present = ~np.isnan(flatten_observed(dataset))
        self._is_complete = bool(self._is_present.all())
        table = dataset.table
        if self._on_summary and table is None and not self._simulator:
            raise RunError("This data has no columns to average: define summary() in the model.")
        arrays = dataset.fitted if table is None else {"table": table}
        observed = Batch({name: array[None] for name, array in arrays.items()}, dataset)
        if self._simulator:
            (self._summary_input,), _ = self._get_summary_inputs(observed)
            self._observed_summary = copy_output(
                self._simulator.compute_summary(self._summary_input)
            )
            try:
                self._observed = flatten_statistics(self._observed_summary, self._observed_summary)
            except OutputError as error:
                raise RunError(
                    f"The model's summary() of the data returned {error.description}."
                ) from None
        else:
            self._observed = self._compute_vectors(observed)[0]
        if not (self._observed.size and np.isfinite(self._observed).all()):
            raise RunError(f"The data's summary must be finite, but is {self._observed}.")

    @property
    def observed(self) -> Floats:
        return self._observed

    def compute_distances(self, batch: Batch, threshold: float) -> Floats:
        return self.evaluate_batch(batch, threshold, None)[0]

    def evaluate_batch(
        self, batch: Batch, threshold: float, state: Floats | None
    ) -> tuple[Floats, Floats]:
        residuals = self.compute_residuals(batch)
        return self._scaler.compute_distances(residuals, state), residuals

    def is_equivalent(self, other: Self) -> bool:
        """Compare summaries on the data and on transformed copies, to detect chance agreement."""
        actual, expected = self._summarize_test_inputs(), other._summarize_test_inputs()
        return actual.shape == expected.shape and np.allclose(
            actual, expected, rtol=1e-9, atol=0, equal_nan=True
        )

    def _summarize_test_inputs(self) -> Floats:
        vectors = [self._observed]
        if self._simulator:
            self._simulator.code.activate()
            for transform in _TEST_TRANSFORMS:
                data = self._summary_input
                is_table = isinstance(data, np.ndarray)
                transformed = (
                    transform(data) if is_table else {key: transform(data[key]) for key in data}
                )
                with suppress(RunError), np.errstate(all="ignore"):
                    statistics = self._simulator.compute_summary(transformed)
                    vectors.append(flatten_statistics(statistics, self._observed_summary))
        return np.concatenate(vectors)

    def compute_residuals(self, batch: Batch) -> Floats:
        """Compute simulated minus observed (B, L); NaN for a failed simulation."""
        return self.compute_vectors(batch) - self._observed

    def compute_vectors(self, batch: Batch) -> Floats:
        """Compute the compared values (B, L); NaN for a failed simulation."""
        try:
            return self._compute_vectors(batch)
        except OutputError as error:
            raise_unless_failed(error, batch)
            return np.full((len(batch), len(self._observed)), np.nan)

    def _compute_vectors(self, batch: Batch) -> Floats:
        if not self._on_summary:
            elements = batch.cells
            return elements if self._is_complete else elements.compress(self._is_present, axis=1)
        if self._simulator:
            return self._compute_summaries(self._simulator, batch)
        missing = self._get_missing_mask(batch)
        tables = np.where(missing, 0, batch.table) if missing.any() else batch.table
        columns = np.ascontiguousarray(tables.transpose(0, 2, 1))
        means: Floats = columns.sum(axis=2) / (tables.shape[1] - missing.sum(axis=0))
        return means

    def _get_missing_mask(self, batch: Batch) -> Bools:
        """Return the data's NaN mask if the simulations have its shape, else an all-False mask."""
        observed = self.dataset.table
        assert observed is not None
        is_aligned = not self._is_complete and batch.table.shape[1:] == observed.shape
        return np.isnan(observed) if is_aligned else np.array([[False]])

    def _get_summary_inputs(self, batch: Batch) -> tuple[list[Any], Bools]:
        """Return the argument of summary() for each simulation, and whether it is finite."""
        if self.dataset.table is None:
            return [batch[index] for index in range(len(batch))], batch.finite
        missing = self._get_missing_mask(batch)
        tables = batch.table[:, ~missing.any(axis=1)] if missing.any() else batch.table
        return list(tables), np.asarray(np.isfinite(tables).all(axis=(1, 2)))

    def _compute_summaries(self, simulator: Simulator, batch: Batch) -> Floats:
        inputs, is_finite = self._get_summary_inputs(batch)
        length = len(self._observed)
        vectors = np.full((len(batch), length), np.nan)
        for index in np.flatnonzero(is_finite).tolist():
            try:
                statistics = simulator.compute_summary(inputs[index])
                vector = flatten_statistics(statistics, self._observed_summary)
                if len(vector) == length:
                    vectors[index] = vector
                elif len(vector) != 1 or np.isfinite(vector[0]):
                    raise OutputError(f"{len(vector)} numbers, but {length} for the data")
            except RunError as error:
                if batch.size:  # an error on an empty output only rejects that simulation
                    raise make_simulation_error(error, batch, index, "summary") from None
        return vectors
