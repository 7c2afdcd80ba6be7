"""POT's compiled solvers, which are not part of its public API.

The checks and conversions of ot.emd cost several times as much as solving a sparse problem of 100
points, or a dense one of 10. tests/distances/test_pot_solvers.py fails when these calls change.
"""

import numpy as np
from numpy.typing import NDArray
from ot.lp.emd_wrap import emd_c, emd_c_sparse

from abcboard_core.arrays import Floats
from abcboard_core.errors import RunError

EdgeIndices = NDArray[np.uint64]

_OPTIMAL = 1
_MAX_ITERATIONS = 2**62


def solve_dense(a: Floats, b: Floats, costs: Floats) -> Floats:
    """Return the optimal plan (n, m) between masses `a` (n,) and `b` (m,) with equal sums."""
    plan, _, _, _, result_code = emd_c(a, b, costs, _MAX_ITERATIONS, 1, None, None)
    _check_result_code(result_code)
    return np.asarray(plan)


def solve_sparse(
    a: Floats, b: Floats, rows: EdgeIndices, columns: EdgeIndices, costs: Floats
) -> tuple[EdgeIndices, EdgeIndices, Floats]:
    """Return the rows, columns and flows of the optimal plan over the given edges."""
    sources, targets, flows, *_, result_code = emd_c_sparse(
        a, b, rows, columns, costs, _MAX_ITERATIONS
    )
    _check_result_code(result_code)
    return sources, targets, flows


def _check_result_code(result_code: int) -> None:
    if result_code != _OPTIMAL:
        raise RunError(f"POT found no optimal transport plan: its result code is {result_code}.")
