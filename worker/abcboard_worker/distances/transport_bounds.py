"""Dual lower bounds that prune transport problems whose cost exceeds a threshold.

Any potentials with u_i + v_j <= c_ij give the lower bound mean(u) + mean(v). The potentials are
initialized from 1-D problems along a few directions, made feasible by c-transforms, and increased
by each shortest augmenting path until the bound exceeds the threshold or the plan is complete. In
the latter case they also identify the edges that an optimal plan can use, and POT solves the sparse
problem on those edges.

Costs are rounded down to 32-bit integers, so the potentials have no rounding error and the inner
loops compile to SIMD instructions.
"""

import math

import numpy as np
from numpy import int32, int64, uint32
from numpy.typing import NDArray

from abcboard_core.arrays import Floats, Ints
from abcboard_worker.compiled import compile_inline, compile_kernel

Int32s = NDArray[np.int32]

EXCEEDS = -1
"""Result code: the optimal cost exceeds the threshold."""
UNDECIDED = -2
"""Result code: the bound is inconclusive, so POT must solve the dense problem."""

_MAX_COST = 2**27  # potentials and path lengths stay within a small multiple of this
_INT_INFINITY = 2**30
_CONTINUE_FRACTION = 0.9  # past max_steps, continue only if bound >= this fraction of limit
_SIMD_WIDTH = 16  # cost rows are padded to a multiple of this
# Column flags, OR-ed into 2 * path length to form the priority key of the search.
_UNSATURATED, _SATURATED, _VISITED = 0, 1, -1


@compile_inline
def _compute_cost_row(
    point: Floats, targets_transposed: Floats, p: float, cityblock: bool, out: Floats
) -> None:
    """Write metric(point, y_j)^p to `out` (m,) for each column y_j of `targets_transposed`."""
    m = targets_transposed.shape[1]
    for j in range(m):
        out[j] = 0.0
    for axis in range(len(point)):
        x = point[axis]
        if cityblock:
            for j in range(m):
                out[j] += abs(x - targets_transposed[axis, j])
        else:
            for j in range(m):
                out[j] += (x - targets_transposed[axis, j]) * (x - targets_transposed[axis, j])
    exponent = p if cityblock else p / 2
    if exponent == 0.5:
        for j in range(m):
            out[j] = math.sqrt(out[j])
    elif exponent == 1.5:
        for j in range(m):
            out[j] *= math.sqrt(out[j])
    elif exponent == 2:
        for j in range(m):
            out[j] *= out[j]
    elif exponent != 1:
        for j in range(m):
            out[j] **= exponent


@compile_kernel
def compute_cost_matrix(
    points: Floats, targets_transposed: Floats, p: float, cityblock: bool
) -> Floats:
    """Compute the (n, m) costs metric^p between `points` (n, d) and `targets_transposed` (d, m)."""
    costs = np.empty((len(points), targets_transposed.shape[1]))
    for i in range(len(points)):
        _compute_cost_row(points[i], targets_transposed, p, cityblock, costs[i])
    return costs


@compile_kernel
def _compute_1d_potentials(simulated: Floats, observed: Floats, order: Ints) -> Floats:
    """Sum the (m,) 1-D potentials of the observed points over K directions, for squared distance.

    `simulated` (K, n) and `observed` (K, m) are sorted projections, and `order` (K, m) is the
    argsort of the observed ones. Between adjacent observed points y and z the potential changes by
    (x - z)^2 - (x - y)^2, where x is the simulated quantile at which the plan switches from y to z.
    """
    n, m = simulated.shape[1], observed.shape[1]
    potentials = np.zeros(m)
    for k in range(len(observed)):
        potential = 0.0
        for j in range(1, m):
            position = j * (n / m)
            x = simulated[k, int(position - 1e-9)] + simulated[k, min(int(position + 1e-9), n - 1)]
            potential += (observed[k, j] - observed[k, j - 1]) * (
                observed[k, j] + observed[k, j - 1] - x
            )
            potentials[order[k, j]] += potential
    return potentials


@compile_inline
def _compute_row_minimum(costs: Int32s, i: int, v: Int32s) -> int32:
    minimum = int32(_INT_INFINITY)
    for j in range(costs.shape[1]):
        minimum = min(minimum, int32(costs[i, j] - v[j]))
    return minimum


@compile_inline
def _relax_row(
    costs: Int32s,
    i: int,
    offset: int32,
    v: Int32s,
    path_lengths: Int32s,
    predecessors: Int32s,
    flags: Int32s,
) -> int64:
    """Relax the edges of row `i`, and return the nearest unvisited column.

    Ties are broken in favor of unsaturated columns.
    """
    min_key = int64(2**62)
    for j in range(costs.shape[1]):
        length = int32(int32(costs[i, j] - v[j]) + offset)
        previous_length, predecessor = path_lengths[j], predecessors[j]
        predecessors[j] = int32(i) if length < previous_length else predecessor
        length = min(length, previous_length)
        path_lengths[j] = length
        min_key = min(min_key, (int64(uint32(int32(length << 1) | flags[j])) << 24) | j)
    return min_key & (2**24 - 1)


@compile_inline
def _find_nearest_column(path_lengths: Int32s, flags: Int32s) -> int64:
    min_key = int64(2**62)
    for j in range(len(path_lengths)):
        min_key = min(min_key, (int64(uint32(int32(path_lengths[j] << 1) | flags[j])) << 24) | j)
    return min_key & (2**24 - 1)


@compile_kernel
def _run_dual_ascent(
    costs: Int32s, m: int, u: Int32s, v: Int32s, bound: int, limit: float, max_steps: int
) -> int:
    """Update the potentials `u` and `v` by successive shortest paths until `bound` > `limit`.

    Each row supplies m / gcd(n, m) units and each column demands n / gcd(n, m). Return the optimal
    value in these units, EXCEEDS, or UNDECIDED if `bound` is below _CONTINUE_FRACTION * `limit`
    after `max_steps` steps.
    """
    n, width = costs.shape
    divisor = math.gcd(n, m)
    supply, demand = m // divisor, n // divisor
    remaining_demand = np.full(m, demand)
    column_states = np.full(width, _VISITED, int32)
    column_states[:m] = _UNSATURATED
    path_lengths, predecessors, flags = (
        np.empty(width, int32),
        np.zeros(width, int32),
        np.empty(width, int32),
    )
    # The plan's edges form one linked list per column. `free_edge` is the head of the free list.
    capacity = 4 * (n + m)
    first_edge, next_edge = np.full(m, -1), np.arange(1, capacity + 1)
    edge_row, edge_column, flow = np.empty((3, capacity), int64)
    free_edge = 0
    rows, row_lengths, row_edge = np.empty((3, n), int64)
    last_search_id, columns, search_id = np.zeros(n, int64), np.empty(m, int64), 0

    for source in range(n):
        remaining_supply = supply
        while remaining_supply:
            search_id += 1
            for j in range(width):
                path_lengths[j], flags[j] = _INT_INFINITY - 1, column_states[j]
            rows[0], row_lengths[source], last_search_id[source] = source, 0, search_id
            row_count, column_count = 1, 0
            column = _relax_row(
                costs, source, int32(-u[source]), v, path_lengths, predecessors, flags
            )
            while remaining_demand[column] == 0:
                flags[column], columns[column_count] = _VISITED, column
                column_count += 1
                length, edge, column = path_lengths[column], first_edge[column], int64(-1)
                while edge >= 0:
                    i = edge_row[edge]
                    if last_search_id[i] != search_id:
                        rows[row_count], last_search_id[i] = i, search_id
                        row_lengths[i], row_edge[i] = length, edge
                        row_count += 1
                        column = _relax_row(
                            costs, i, int32(length - u[i]), v, path_lengths, predecessors, flags
                        )
                    edge = next_edge[edge]
                if column < 0:
                    column = _find_nearest_column(path_lengths, flags)
            length = path_lengths[column]
            for index in range(row_count):
                i = rows[index]
                u[i] += length - row_lengths[i]
                bound += supply * (length - row_lengths[i])
            for index in range(column_count):
                j = columns[index]
                v[j] -= length - path_lengths[j]
                bound -= demand * (length - path_lengths[j])
            if bound > limit:
                return EXCEEDS
            max_steps -= row_count + column_count
            if max_steps < 0 and bound < _CONTINUE_FRACTION * limit:
                return UNDECIDED

            bottleneck, i = min(remaining_supply, remaining_demand[column]), predecessors[column]
            while i != source:
                bottleneck = min(bottleneck, flow[row_edge[i]])
                i = predecessors[edge_column[row_edge[i]]]
            remaining_supply -= bottleneck
            remaining_demand[column] -= bottleneck
            if remaining_demand[column] == 0:
                column_states[column] = _SATURATED
            while True:
                i, edge = predecessors[column], first_edge[column]
                while edge >= 0 and edge_row[edge] != i:
                    edge = next_edge[edge]
                if edge < 0:
                    if free_edge == capacity:
                        return UNDECIDED
                    edge, free_edge = free_edge, next_edge[free_edge]
                    edge_row[edge], edge_column[edge], flow[edge] = i, column, 0
                    next_edge[edge], first_edge[column] = first_edge[column], edge
                flow[edge] += bottleneck
                if i == source:
                    break
                edge = row_edge[i]
                column = edge_column[edge]
                flow[edge] -= bottleneck
                if flow[edge] == 0:
                    if first_edge[column] == edge:
                        first_edge[column] = next_edge[edge]
                    else:
                        previous_edge = first_edge[column]
                        while next_edge[previous_edge] != edge:
                            previous_edge = next_edge[previous_edge]
                        next_edge[previous_edge] = next_edge[edge]
                    next_edge[edge], free_edge = free_edge, edge
    return bound


@compile_kernel
def _bound_transport_cost(
    points: Floats,
    targets_transposed: Floats,
    p: float,
    cityblock: bool,
    initial_potentials: Floats,
    threshold: float,
    max_steps: int,
    edges: NDArray[np.uint64],
    edge_costs: Floats,
) -> int:
    """Bound the transport cost from `points` (n, d) to `targets_transposed` (d, m).

    `initial_potentials` (m,) affect only the running time. Return EXCEEDS if the optimal mean cost
    exceeds `threshold`. Otherwise fill `edges` (2, E) and `edge_costs` (E,) with a superset of an
    optimal plan's support and return the edge count, or return UNDECIDED.
    """
    n, m = len(points), targets_transposed.shape[1]
    supply, demand = m // math.gcd(n, m), n // math.gcd(n, m)
    mass = n * supply
    span = 0.0
    for axis in range(len(targets_transposed)):
        low, high = math.inf, -math.inf  # array reductions would take seconds to compile
        for i in range(n + m):
            x = points[i, axis] if i < n else targets_transposed[axis, i - n]
            low, high = min(low, x), max(high, x)
        span += high - low if cityblock else (high - low) ** 2
    # Cap costs at 2 * mass * threshold: one unit of flow at that cost exceeds the threshold.
    cost_cap = min(span ** (p if cityblock else p / 2), 2 * mass * threshold)
    if not 1e-280 < cost_cap < 1e280:
        return UNDECIDED
    scale = _MAX_COST / cost_cap
    limit = threshold * scale * mass * (1 + 1e-9)

    width = -(-m // _SIMD_WIDTH) * _SIMD_WIDTH
    costs, cost_row = np.empty((n, width), int32), np.empty(m)
    u, v = np.empty(n, int32), np.zeros(width, int32)
    column_minima = np.full(width, _INT_INFINITY, int32)
    max_potential, bound = -math.inf, 0 * m  # a literal 0 would compile its callee twice
    for j in range(m):
        max_potential = max(max_potential, initial_potentials[j])
    for j in range(m):
        start = (initial_potentials[j] - max_potential) * scale
        v[j] = int32(start) if start > -_MAX_COST else -_MAX_COST
    for i in range(n):
        _compute_cost_row(points[i], targets_transposed, p, cityblock, cost_row)
        for j in range(m):
            costs[i, j] = int32(min(cost_row[j] * scale, float(_MAX_COST)))
        for j in range(m, width):
            costs[i, j] = 4 * _MAX_COST
        min_slack = u[i] = _compute_row_minimum(costs, i, v)
        bound += supply * min_slack
        for j in range(width):
            column_minima[j] = min(column_minima[j], int32(costs[i, j] - min_slack))
    for j in range(m):  # a slice assignment would take seconds to compile
        v[j] = column_minima[j]
        bound += demand * v[j]
    if bound > limit:
        return EXCEEDS
    result = _run_dual_ascent(costs, m, u, v, bound, limit, max_steps)
    if result < 0:
        return result

    # The integer plan uses no capped cost, so it is within `mass` of the true optimum. An edge
    # whose slack exceeds `mass` therefore has no flow in an optimal plan.
    edge_count = 0
    for i in range(n):
        max_slack = int32(min(u[i] + mass + 1, _INT_INFINITY))
        for start in range(0, m, _SIMD_WIDTH):
            min_slack = int32(_INT_INFINITY)
            for j in range(_SIMD_WIDTH):
                min_slack = min(min_slack, int32(costs[i, start + j] - v[start + j]))
            if min_slack > max_slack:
                continue
            for j in range(start, min(start + _SIMD_WIDTH, m)):
                if costs[i, j] - v[j] <= max_slack:
                    if edge_count == len(edge_costs):
                        return UNDECIDED
                    edges[0, edge_count], edges[1, edge_count] = i, j
                    _compute_cost_row(
                        points[i], targets_transposed[:, j : j + 1], p, cityblock, cost_row
                    )
                    edge_costs[edge_count] = cost_row[0]
                    edge_count += 1
    return edge_count


@compile_kernel
def find_first_unpruned(
    candidates: Ints,
    clouds: Floats,
    projections: Floats,
    slopes: Floats,
    observed: tuple[Floats, Floats, Ints],
    cost: tuple[float, bool],
    threshold: float,
    max_steps: int,
    edges: NDArray[np.uint64],
    edge_costs: Floats,
) -> tuple[int, int]:
    """Return the first unpruned position in `candidates`, and its `_bound_transport_cost` result.

    `candidates` indexes `clouds` (B, n, d), their sorted `projections` (B, K, n) and `slopes` (B,),
    which rescale the potentials from p = 2 to this cost. `observed` holds the transposed observed
    points (d, m), their sorted projections (K, m) and the argsort (K, m). `cost` is (p, cityblock).
    Return (len(candidates), EXCEEDS) if every candidate is pruned.
    """
    (targets_transposed, observed_projections, order), (p, cityblock) = observed, cost
    for position, index in enumerate(candidates):
        initial_potentials = slopes[index] * _compute_1d_potentials(
            projections[index], observed_projections, order
        )
        result = _bound_transport_cost(
            clouds[index],
            targets_transposed,
            p,
            cityblock,
            initial_potentials,
            threshold,
            max_steps,
            edges,
            edge_costs,
        )
        if result != EXCEEDS:
            return position, result
    return len(candidates), EXCEEDS
