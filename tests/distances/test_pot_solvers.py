"""POT's private solvers against its public API. These fail when an upgrade changes them."""

import numpy as np
import ot
import pytest

from abcboard_core.errors import RunError
from abcboard_worker.distances.pot_solvers import solve_dense, solve_sparse

COSTS = np.random.default_rng(0).random((6, 4))
A, B = np.full(6, 2.0), np.full(4, 3.0)


def test_dense_plan_equals_the_public_one():
    np.testing.assert_equal(solve_dense(A, B, COSTS), ot.emd(A, B, COSTS))


def test_sparse_plan_equals_the_public_one():
    rows, columns = np.indices(COSTS.shape, np.uint64).reshape(2, -1)
    sources, targets, flows = solve_sparse(A, B, rows, columns, COSTS.ravel())
    plan = np.zeros_like(COSTS)
    plan[sources, targets] = flows
    np.testing.assert_equal(plan, ot.emd(A, B, COSTS))


def test_infeasible_problem_raises():
    edges = np.zeros(1, np.uint64)
    with pytest.raises(RunError, match="no optimal transport plan"):
        solve_sparse(A, B, edges, edges, np.ones(1))
