"""Tests on simulations whether the order of a table's rows carries information.

Either wrong answer costs accuracy, not validity: the posterior is conditional on the features used.
"""

import numpy as np
from scipy.stats import rankdata

from abcboard_core.arrays import Floats
from abcboard_worker.summaries.features import FeatureLayout

_MAX_Z_SCORE = 5
_MAX_SIMULATION_COUNT = 500


def detect_exchangeable_rows(features: Floats, inputs: Floats, layout: FeatureLayout) -> bool:
    """Return whether the rows look exchangeable in `features` (n, F), given `inputs` (n, k).

    Under exchangeability, the ranks within a simulation's column are a uniform permutation. They
    then depend on neither the row, nor the parameters, nor the previous row.
    """
    if not layout.sample_count:
        return False
    features, inputs = features[:_MAX_SIMULATION_COUNT], inputs[:_MAX_SIMULATION_COUNT]
    basis = np.linalg.qr(np.column_stack([np.ones(len(inputs)), rankdata(inputs, axis=0)]))[0]
    for column in np.unique(layout.cell_columns):
        cells = features[:, layout.cells][:, layout.cell_columns == column]
        # The last block of a long column can average fewer rows than the others.
        cells = cells[:, :-1] if layout.output_size > len(layout.cell_columns) else cells
        ranks = rankdata(cells, axis=1) - (cells.shape[1] + 1) / 2
        for scores in (ranks, np.abs(ranks) - np.abs(ranks).mean(axis=1, keepdims=True)):
            if max(_compute_z_scores(scores, basis)) > _MAX_Z_SCORE:
                return False
    return True


def _compute_z_scores(scores: Floats, basis: Floats) -> list[float]:
    """Compare centered `scores` (n, rows) with random permutations of each simulation's rows."""

    def compute_statistics(scores: Floats) -> list[float]:
        lagged = (scores[:, 1:] * scores[:, :-1]).sum(axis=1)
        explained = (basis.T @ scores) ** 2
        return [explained[0].sum(), explained[1:].sum(), abs(lagged.sum()), (lagged**2).sum()]

    rng = np.random.default_rng(0)
    null = np.sqrt([compute_statistics(rng.permuted(scores, axis=1)) for _ in range(16)])
    excess = np.sqrt(compute_statistics(scores)) - null.mean(axis=0)
    return list(excess / (null.std(axis=0) + 1e-9))
