"""The distance that a model file defines."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from abcboard_core.arrays import Bools, Floats
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_core.store.content_digest import compute_values_digest
from abcboard_worker.distances.base import BatchDistance, make_simulation_error
from abcboard_worker.models.conversion import OutputError, copy_output, to_float_array
from abcboard_worker.models.observed import build_observed_like
from abcboard_worker.models.outputs import Batch, flatten_observed
from abcboard_worker.models.simulator import Simulator


class UserDistance(BatchDistance):
    """Calls distance(simulated, observed) with the model's output, and the data in that form."""

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator.dataset)
        simulator.keeps_raw_outputs = True
        self._code = simulator.code
        self._script = script = simulator.script
        self._function: Any = (
            script.distance_function if script else self._code.get_attribute("distance")
        )
        if not callable(self._function):
            raise RunError("A custom distance needs distance(simulated, observed) in the model.")
        # The models of one analysis share its distance.
        self._fingerprint = None if script else self._code.get_fingerprint(self._function)
        uses_script_data = script and _have_equal_values(script.dataset, self.dataset)
        self._observed = script.observed if script and uses_script_data else None
        self._design = {name: self.dataset.arrays[name] for name in self.dataset.design}
        self._has_missing_values = bool(np.isnan(flatten_observed(self.dataset)).any())

    def compute_distances(self, batch: Batch, threshold: float) -> Floats:
        distances = np.full(len(batch), np.nan)
        observed = self._observed
        for index in np.flatnonzero(self._find_valid_rows(batch)).tolist():
            output = batch.raw_outputs[index]
            try:
                if observed is None:
                    observed = build_observed_like(output, batch[index], self.dataset)
                # Pass copies, because the user's function may modify its arguments in place.
                pair = (
                    self._prepare_argument(copy_output(argument)) for argument in (output, observed)
                )
                value = self._code.call_function("The model's distance()", self._function, *pair)
                distances[index] = _validate_distance(value, allows_negative=bool(self._script))
            except RunError as error:
                # An error on an empty output only rejects that simulation.
                if batch.size or self._script:
                    raise make_simulation_error(error, batch, index, "distance") from None
        return distances

    def is_equivalent(self, other: Self) -> bool:
        """Compare the fingerprints of the two distance() functions."""
        return bool(self._fingerprint == other._fingerprint)

    def _find_valid_rows(self, batch: Batch) -> Bools:
        """Return the (B,) mask of simulations to pass to distance().

        If the data has missing values, outputs that are only partly NaN are passed too.
        """
        if self._script:  # pyABC passes every output to the function
            return np.ones(len(batch), bool)
        if not self._has_missing_values:
            return batch.finite
        masks = [np.isfinite(array).reshape(len(batch), -1) for array in batch.arrays.values()]
        return np.asarray(np.hstack(masks).any(axis=1) | batch.finite)

    def _prepare_argument(self, value: Any) -> Any:
        """Convert lists of numbers in `value` to arrays, and add the design columns to a dict."""
        if self._script:
            return value
        if isinstance(value, list | tuple):
            return np.array(value)
        if isinstance(value, Mapping):
            converted = {
                key: np.array(item)
                for key, item in value.items()
                if isinstance(item, list | tuple)
                and (len(value) == 1 or key in self.dataset.arrays)
            }
            if converted or self._design:
                is_keyed = self.dataset.fitted.keys() <= value.keys()
                return (copy_output(self._design) if is_keyed else {}) | dict(value) | converted
        return value


def _have_equal_values(first: Dataset, second: Dataset) -> bool:
    return compute_values_digest(first.fitted) == compute_values_digest(second.fitted)


def _validate_distance(value: Any, allows_negative: bool) -> float:
    if not isinstance(value, float):
        array = to_float_array(value)
        if array.size != 1:
            raise OutputError(f"{array.size} numbers, but a distance must be a scalar")
        value = array.item()
    if -np.inf < value < 0 and not allows_negative:
        raise OutputError(f"{value:g}, but a distance cannot be negative")
    return float(value) if abs(value) < np.inf else np.nan
