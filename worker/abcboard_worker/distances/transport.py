"""Exact optimal transport by POT, guarded against its silent failures."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_worker.distances.pot_solvers import EdgeIndices, solve_dense, solve_sparse
from abcboard_worker.numerics import get_power_of_two_scale


def compute_transport_cost(cost: Floats, a: Floats, b: Floats) -> float:
    """Compute the minimum mean `cost` (n, m) of moving the masses `a` (n,) onto `b` (m,).

    Returns NaN where a cost is not finite, which POT would report as 0.
    """
    if not np.isfinite(cost).all():
        return math.nan
    a_mask, b_mask = a > 0, b > 0
    if not (a_mask.all() and b_mask.all()):
        cost, a, b = cost[np.ix_(a_mask, b_mask)], a[a_mask], b[b_mask]
    total_mass = float(a.sum())
    a, b = np.ascontiguousarray(a), b * (total_mass / b.sum())

    def solve(scaled_costs: Floats) -> tuple[Any, Floats]:
        plan = solve_dense(a, b, scaled_costs)
        return (is_used := plan > 0), plan[is_used]

    return _minimize_total_cost(cost, solve) / total_mass


def compute_sparse_transport_cost(
    rows: EdgeIndices, columns: EdgeIndices, costs: Floats, a: Floats, b: Floats
) -> float:
    """Do the same over the given edges, which are finite and sorted by row, then by column."""
    width = np.uint64(len(b))

    def solve(scaled_costs: Floats) -> tuple[Any, Floats]:
        sources, targets, flows = solve_sparse(a, b, rows, columns, scaled_costs)
        return (rows * width + columns).searchsorted(sources * width + targets), flows

    return _minimize_total_cost(costs, solve) / float(a.sum())


def _minimize_total_cost(costs: Floats, solve: Callable[[Floats], tuple[Any, Floats]]) -> float:
    """`solve` returns an index into `costs` of the plan's edges, and their flows.

    POT's tolerance is absolute and grows with the largest cost. Costs are therefore scaled to about
    1, and where one exceeds the plan's total a hundredfold they are capped and solved again.
    """
    minimum, capped_costs = math.inf, costs
    while True:
        scale = get_power_of_two_scale(capped_costs)
        edges, flows = solve(np.ascontiguousarray(capped_costs / scale))
        # An exactly rounded sum has the same bits for any order of the edges.
        minimum = min(minimum, math.fsum((flows * costs[edges]).tolist()))
        if not 0 < minimum < scale / 100:
            return minimum
        capped_costs = np.minimum(costs, 2 * minimum)
