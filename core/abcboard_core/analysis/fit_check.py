"""Test whether the data could be one of the posterior's simulations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Literal

import numpy as np

from abcboard_core.analysis.discrepancies import (
    Statistic,
    compute_centered_ranks,
    compute_dependence_statistics,
    compute_marginal_statistics,
    compute_residual_statistics,
    compute_serial_statistics,
)
from abcboard_core.analysis.population import StoredGeneration
from abcboard_core.analysis.predictive import align_simulation, read_observed_data
from abcboard_core.analysis.rank_test import compute_tail_scores, run_rank_test
from abcboard_core.analysis.reports import Discrepancy, FitCheck
from abcboard_core.arrays import Arrays, Floats, Ints
from abcboard_core.dataset import Dataset
from abcboard_core.history import open_history, read_outputs
from abcboard_core.spec.distances import (
    CloudDistance,
    Distance,
    LearnedDistance,
    LikelihoodDistance,
    VectorDistance,
)
from abcboard_core.weighted import compute_ess

LEVEL = 0.005
MIN_SIMULATION_COUNT = 99
"""With fewer than 199 simulations the level is 1 / (count + 1), so this keeps it at most 1%."""
_MAX_RETAINED_VALUES = 20_000
"""Per simulation. Larger data is subsampled by row, which bounds the memory."""
_MIN_RETAINED_ROWS = 20
_MIN_ESS = 50


def choose_simulation_count(data: Dataset) -> int:
    value_count = sum(array.size for array in data.fitted.values())
    return int(np.clip(400_000 // max(value_count, 1), 199, 999))


def temper_weights(weights: Floats) -> Floats:
    """Flatten weights (n,) until their ESS is at least min(50, n / 2).

    Simulations from a few dominant particles would understate the posterior's spread, and reject
    a correct model.
    """
    target_ess = min(_MIN_ESS, np.count_nonzero(weights) / 2)
    while compute_ess(weights) < target_ess:
        weights = weights**0.8
    return np.asarray(weights / weights.sum())


def check_accepted_fit(generation: StoredGeneration) -> FitCheck:
    """Test against the stored simulations, which needs no model but has less power."""
    weights, data = (
        temper_weights(generation.load_population().weights),
        read_observed_data(generation.run_directory),
    )
    # Without replacement, since a duplicate is no further evidence of the simulations' range.
    keys = weights / np.random.default_rng(0).exponential(size=len(weights))
    indices = np.argsort(-keys)[: choose_simulation_count(data)].tolist()
    chunk_size = max(1, 10**7 // max(sum(array.size for array in data.fitted.values()), 1))

    def read_simulations() -> Iterator[Arrays]:
        for start in range(0, len(indices), chunk_size):
            with open_history(generation.run_directory.history) as connection:
                chunk = indices[start : start + chunk_size]
                outputs = read_outputs(connection, generation.t, generation.model, chunk)
            yield from outputs

    distance = generation.spec.distance if generation.spec else None
    return check_fit(data, read_simulations(), "accepted", distance)


def check_fit(
    data: Dataset,
    simulations: Iterable[Arrays],
    source: Literal["accepted", "fresh"],
    distance: Distance | None = None,
) -> FitCheck:
    """Rank the data among equally weighted simulations, consuming only as many as needed."""
    groups = _group_columns(data)
    usable = filter(None, (align_simulation(simulation, data) for simulation in simulations))
    count = 0
    for columns in islice(usable, choose_simulation_count(data)):
        count += 1
        for group in groups:
            group.append(columns)
    if count < MIN_SIMULATION_COUNT or not groups:
        return FitCheck(source=source, simulations=count, p_value=None, discrepancies=[])

    scores, discrepancies = [], []
    with np.errstate(all="ignore"):  # an undefined statistic is NaN
        for group in groups:
            for statistic in group.compute_statistics(distance):
                feature_scores = compute_tail_scores(statistic.features, statistic.two_sided)
                scores.append(feature_scores.max(axis=1))
                discrepancies.append(_build_discrepancy(statistic, feature_scores, group.names))
    result = run_rank_test(scores, max(LEVEL, 1 / (count + 1)))
    return FitCheck(
        source=source,
        simulations=count,
        p_value=result.p_value,
        discrepancies=[discrepancies[index] for index in result.significant],
    )


def _build_discrepancy(statistic: Statistic, scores: Floats, names: list[str]) -> Discrepancy:
    """Name the columns of the features in which the data, row 0 of `scores`, is most extreme."""
    threshold = min(scores[0].max(), np.quantile(scores.max(axis=1), 1 - LEVEL))
    indices = np.flatnonzero(scores[0] >= threshold)
    if statistic.columns is not None:
        indices = np.unique(statistic.columns[indices])
    return Discrepancy(statistic=statistic.name, columns=[names[index] for index in indices])


@lru_cache(maxsize=64)
def _choose_rows(row_count: int, retained_count: int) -> Ints:
    """Choose a fixed random subset in random order, so that any prefix is a random subset too."""
    return np.random.default_rng(0).choice(row_count, min(row_count, retained_count), replace=False)


@dataclass
class _Subsample:
    """The retained rows and the extremes of one dataset's columns."""

    row_count: int
    values: Floats
    """(columns, retained rows), padded with NaN"""
    extremes: Floats
    """(2 * columns,): the minima and maxima of all rows"""


class _ColumnGroup:
    """Fitted arrays of one size, such as a table's columns, in the data and each simulation."""

    def __init__(self, data: Dataset, names: list[str], max_rows: int) -> None:
        self.names = names
        observed = np.stack([data.fitted[name].ravel() for name in names])
        self._is_missing = ~np.isfinite(observed)
        self._row_count = observed.shape[1]
        self._rows = _choose_rows(self._row_count, max_rows)
        design = (data.arrays[name].ravel() for name in data.design)
        self._design = [array[self._rows] for array in design if array.size == self._row_count]
        self._subsamples: list[_Subsample] = []
        self.append(data.fitted)

    def append(self, columns: Arrays) -> None:
        arrays = [columns[name].ravel() for name in self.names]
        row_count = max(map(len, arrays))
        table = np.full((len(arrays), row_count), np.nan)
        for column, array in zip(table, arrays, strict=True):
            column[: len(array)] = array
        if row_count == self._row_count:
            table[self._is_missing] = np.nan
        retained = np.full((len(arrays), len(self._rows)), np.nan)
        retained[:, :row_count] = table[:, _choose_rows(row_count, len(self._rows))]
        extremes = np.concatenate([np.fmin.reduce(table, axis=1), np.fmax.reduce(table, axis=1)])
        self._subsamples.append(_Subsample(row_count, retained, extremes))

    def compute_statistics(self, distance: Distance | None) -> Iterator[Statistic]:
        row_counts = np.array([subsample.row_count for subsample in self._subsamples])
        values = np.stack([subsample.values for subsample in self._subsamples])
        column_indices = np.arange(len(self.names))
        # Equal sample sizes give the data and the simulations the same sampling noise.
        values = values[:, :, : int(np.median(row_counts))]
        yield from compute_marginal_statistics(values)
        yield from compute_dependence_statistics(values, "the dependence between columns")
        if np.ptp(row_counts):
            if np.ptp(row_counts[1:]) and not isinstance(distance, CloudDistance):
                yield Statistic("the number of rows", row_counts[:, None].astype(float))
            return
        if len(self._rows) < self._row_count:
            extremes = np.stack([subsample.extremes for subsample in self._subsamples])
            yield Statistic("the extreme values", extremes, np.tile(column_indices, 2)[:, None])
        if self._row_count == 1:
            # A single row is a vector of statistics, whose residuals are compared with each other.
            if len(self.names) > 1:
                for statistic in compute_residual_statistics(values.transpose(0, 2, 1)):
                    yield replace(statistic, columns=np.empty((1, 0), dtype=np.int64))
            return
        ordered = values[:, :, self._sort_rows()]
        has_transform = isinstance(distance, CloudDistance) and distance.transform is not None
        is_elementwise = isinstance(distance, LikelihoodDistance) or (
            isinstance(distance, VectorDistance | LearnedDistance) and distance.on == "data"
        )
        if self._design or has_transform or _is_row_order_modeled(ordered, is_elementwise):
            yield from compute_residual_statistics(ordered)
            yield from compute_serial_statistics(ordered)

    def _sort_rows(self) -> Ints:
        """Order the retained rows by the design columns, labels first, or else as in the data.

        Rows with equal design values stay in random order, since a file may sort them by value.
        """
        design = sorted(self._design, key=lambda array: array.dtype.kind != "U")
        return np.asarray(np.lexsort(design[::-1] or [self._rows]))


def _group_columns(data: Dataset) -> list[_ColumnGroup]:
    names_by_size: dict[int, list[str]] = {}
    for name, array in data.fitted.items():
        if np.isfinite(array).any():
            names_by_size.setdefault(array.size, []).append(name)
    column_count = sum(len(names) for size, names in names_by_size.items() if size > 1)
    max_rows = max(_MAX_RETAINED_VALUES // max(column_count, 1), _MIN_RETAINED_ROWS)
    return [_ColumnGroup(data, names, max_rows) for names in names_by_size.values()]


def _is_row_order_modeled(values: Floats, is_elementwise: bool) -> bool:
    """Return whether rows of (datasets, columns, rows) correspond between data and simulations.

    They do not where the model draws exchangeable rows, since the data may then be sorted. Nor do
    they where the model sorts or groups its rows, the data does not, and the distance allows that.
    """
    ranks = compute_centered_ranks(values[: MIN_SIMULATION_COUNT + 1])
    observed, simulated = ranks[0], ranks[1:]
    row_count = values.shape[2]
    profile = simulated.mean(axis=0)
    # For exchangeable rows, the squared norm of the profile has mean 1 / MIN_SIMULATION_COUNT.
    profile_norms = np.linalg.norm(profile, axis=1)
    if (has_profile := profile_norms**2 > 0.15).any():
        agreement = (observed * profile).sum(axis=1)[has_profile] / profile_norms[has_profile]
        return is_elementwise or bool(agreement.mean() > min(3.5 / np.sqrt(row_count), 0.8))
    autocorrelations = np.einsum("dcr,dcr->dc", simulated[..., 1:], simulated[..., :-1])
    bias = np.abs(autocorrelations.mean(axis=0) + 1 / row_count)
    return bool((bias > max(0.6 / np.sqrt(row_count), 0.05)).any())
