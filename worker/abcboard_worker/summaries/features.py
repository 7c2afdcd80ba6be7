"""Fixed features of an output, from which summaries are learned.

A feature depends on its own simulation alone, and their number is bounded for any output.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from abcboard_core.arrays import Bools, Floats, Ints

MIN_SAMPLE_ROWS, MAX_SAMPLE_COLUMNS = 10, 20
"""A shorter or wider table is described by its cells alone."""

_MAX_CELL_FEATURES, _MAX_PAIRED_COLUMNS = 400, 6
_QUANTILE_EDGES = np.array([0, 1, 4, 10, 20, 32, 44, 56, 68, 80, 90, 96, 99, 100]) / 100
_LAGS = (1, 2, 3, 5, 8)
_TINY = 1e-300


@dataclass(frozen=True)
class FeatureLayout:
    """What a learner needs to know about the features, which are cells, sample, then serial."""

    observed: Floats
    """(F,): the data's features."""
    cell_columns: Ints
    """The table column of each cell feature. Those of one column are consecutive, in row order."""
    sample_count: int
    """The number of features that do not depend on the order of the rows."""
    row_count: int
    output_size: int

    @property
    def cells(self) -> slice:
        return slice(len(self.cell_columns))

    @property
    def sample(self) -> slice:
        return slice(self.cells.stop, self.cells.stop + self.sample_count)

    @property
    def serial(self) -> slice:
        return slice(self.sample.stop, len(self.observed))


class FeatureExtractor:
    """Computes the features of vectors that hold the present cells of a table, row by row."""

    def __init__(self, observed: Floats, is_present: Bools) -> None:
        """`observed` (L,) has a value for each true entry of `is_present` (rows, columns)."""
        row_count, column_count = is_present.shape
        rows, columns = np.nonzero(is_present)
        self._order = np.argsort(columns, kind="stable")
        columns, is_complete = (
            columns[self._order],
            np.asarray(is_present.all(axis=1))[rows[self._order]],
        )
        self._columns: list[Ints] = []
        self._complete_columns: list[Ints] = []
        if is_present.sum(axis=0).min() >= MIN_SAMPLE_ROWS and column_count <= MAX_SAMPLE_COLUMNS:
            self._columns = [np.flatnonzero(columns == index) for index in range(column_count)]
            if is_complete.sum() >= MIN_SAMPLE_ROWS * column_count:
                self._complete_columns = [each[is_complete[each]] for each in self._columns]
        # Consecutive cells are averaged where there are too many.
        block_size = -(-len(observed) // _MAX_CELL_FEATURES)
        column_starts = np.flatnonzero(np.diff(columns, prepend=-1))
        positions = np.arange(len(columns))
        if column_count <= _MAX_CELL_FEATURES:
            positions -= np.repeat(column_starts, np.diff(column_starts, append=len(columns)))
        self._block_starts = np.flatnonzero(positions % block_size == 0)
        self._block_sizes = np.diff(self._block_starts, append=len(columns))
        groups = self._compute_groups(observed[None])
        self.layout = FeatureLayout(
            np.hstack(groups)[0],
            columns[self._block_starts],
            groups[1].size,
            row_count,
            len(observed),
        )

    def compute_features(self, vectors: Floats) -> Floats:
        """Compute the (B, F) features of `vectors` (B, L); NaN for a non-finite row."""
        features = np.hstack(self._compute_groups(vectors))
        features[~np.isfinite(vectors).all(axis=1)] = np.nan
        return features

    def _compute_groups(self, vectors: Floats) -> tuple[Floats, Floats, Floats]:
        # Clipping keeps sums of squares finite, so that a huge output is not taken for a failure.
        cells = vectors.take(self._order, axis=1).clip(-1e150, 1e150)
        sample, serial = [cells[:, :0]], [cells[:, :0]]
        for indices in self._columns:
            values = cells.take(indices, axis=1)
            sample += _compute_sample_features(values)
            serial += _compute_serial_features(values)
        columns = [_standardize_rows(cells.take(each, axis=1)) for each in self._complete_columns]
        for first, second in combinations(columns, 2):
            sample.append(np.arctanh((1 - 1e-9) * (first * second).mean(axis=1)))
            if len(columns) <= _MAX_PAIRED_COLUMNS:
                sample.append((np.sign(first) * np.sign(second)).mean(axis=1))
                serial += [
                    _compute_correlation(first, second, 1),
                    _compute_correlation(second, first, 1),
                ]
        means = np.add.reduceat(cells, self._block_starts, axis=1) / self._block_sizes
        return means, np.column_stack(sample), np.column_stack(serial)


def _standardize_rows(values: Floats) -> Floats:
    centered = values - values.mean(axis=1, keepdims=True)
    return np.asarray(centered / (np.sqrt((centered**2).mean(axis=1, keepdims=True)) + _TINY))


def _compute_correlation(first: Floats, second: Floats, lag: int) -> Floats:
    return np.asarray((first[:, lag:] * second[:, :-lag]).mean(axis=1))


def _compute_sample_features(values: Floats) -> list[Floats]:
    """Describe each sample of (B, n) by its moments, extremes and binned quantiles."""
    ordered = np.sort(values, axis=1)
    edges = np.unique(np.round(_QUANTILE_EDGES * values.shape[1]).astype(int))
    bins = np.add.reduceat(ordered, edges[:-1], axis=1) / np.diff(edges)
    gaps = np.maximum(np.diff(bins, axis=1), 0)
    extremes = [ordered[:, 0], ordered[:, -1]]
    zero_fraction = (ordered == 0).mean(axis=1)
    return [ordered.mean(axis=1), ordered.std(axis=1), zero_fraction, *extremes, bins, gaps]


def _compute_serial_features(values: Floats) -> list[Floats]:
    """Describe each series of (B, n) by its autocorrelations and its roughness."""
    scores, steps = _standardize_rows(values), np.diff(values, axis=1)
    magnitudes = _standardize_rows(np.abs(scores))
    lags = [lag for lag in _LAGS if 4 * lag <= values.shape[1]]
    return [
        *(_compute_correlation(scores, scores, lag) for lag in lags),
        *(_compute_correlation(magnitudes, magnitudes, lag) for lag in lags[:2]),
        (_standardize_rows(steps) ** 2 * _standardize_rows(steps)).mean(axis=1),
        steps.std(axis=1),
        (values[:, 1:] + values[:, :-1]).std(axis=1),
        np.diff(steps, axis=1).std(axis=1),
    ]
