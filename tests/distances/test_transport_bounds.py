"""Pruning by transport lower bounds must not change any accepted distance."""

import numpy as np
import ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from abcboard_core.dataset import Dataset
from abcboard_core.spec.distances import WassersteinDistance
from abcboard_worker.distances.wasserstein import ExactDistance
from abcboard_worker.models.outputs import Batch
from tests.support.engine import Fit, assert_same_run, compute_single_distance, normal

CLOUD_GENERATORS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "lattice": lambda rng, size: rng.integers(3, size=size).astype(float),
    "duplicates": lambda rng, size: rng.normal(size=(3, size[1]))[rng.integers(3, size=size[0])],
    "outliers": lambda rng, size: rng.standard_cauchy(size) ** 3,
    "line": lambda rng, size: np.repeat(rng.normal(size=(size[0], 1)), size[1], axis=1),
    "one point": lambda rng, size: np.ones(size),
}


def compute_pot_distance(x, y, p, metric="euclidean"):
    costs = cdist(x, y, metric) ** p
    max_cost = costs.max() or 1
    return (max_cost * ot.emd2([], [], costs / max_cost, numItermax=10**8)) ** (1 / p)


@st.composite
def draw_transport_problem(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, dimension = draw(st.integers(1, 70)), draw(st.integers(2, 6))
    m = draw(st.just(n) | st.integers(1, 70))
    shape = draw(st.sampled_from(list(CLOUD_GENERATORS)))
    y = CLOUD_GENERATORS[shape](rng, (m, dimension))
    x = CLOUD_GENERATORS[draw(st.just(shape) | st.sampled_from(list(CLOUD_GENERATORS)))](
        rng, (n, dimension)
    )
    if draw(st.booleans()):  # a shifted copy, for which the lower bounds are tight
        x = rng.permutation(y) + draw(st.sampled_from([0, 1e-7, 0.3, 50])) * np.eye(dimension)[0]
    unit, origin = 10.0 ** draw(st.integers(-9, 9)), draw(st.sampled_from([0, 1e3, -1e7]))
    spec = WassersteinDistance(
        p=draw(st.sampled_from([1, 1.5, 2, 2, 3, 4.5])),
        metric=draw(st.sampled_from(["euclidean", "cityblock"])),
    )
    return unit * (x + origin), unit * (y + origin), spec


@pytest.mark.extended
@settings(max_examples=1500, derandomize=True, deadline=None)
@given(draw_transport_problem())
def test_lower_bounds_never_prune_distance_within_threshold(problem):
    x, y, spec = problem
    dataset = Dataset.from_object(y)
    distance, batch = ExactDistance(spec, dataset), Batch({"data": x[None]}, dataset)
    distance.use_lower_bounds = False
    (exact,) = distance.compute_distances(batch, np.inf)
    distance.use_lower_bounds = True
    # POT's own tolerance is relative to the largest cost.
    tolerance = 1e-11 * cdist(x, y, spec.metric).max() ** spec.p
    assert exact**spec.p == pytest.approx(
        compute_pot_distance(x, y, spec.p, spec.metric) ** spec.p, 1e-9, tolerance
    )
    for threshold in (exact, np.nextafter(exact, np.inf), exact * 1.001, exact * 30, np.inf):
        assert distance.compute_distances(batch, threshold)[0] == pytest.approx(
            exact, rel=1e-12, abs=0
        )
        assert distance.compute_distances(batch, threshold)[0] <= threshold
    for threshold in (np.nextafter(exact, 0), exact * (1 - 1e-9), exact / 2, 0) if exact else ():
        assert distance.compute_distances(batch, threshold)[0] > threshold


@pytest.mark.parametrize("use_lower_bounds", [True, False])
def test_exact_distance_stays_accurate_with_outlier(use_lower_bounds):
    """The distance to a shifted copy equals the shift. ot.emd2 is inaccurate on this input."""
    y = np.random.default_rng(0).normal(size=(40, 2))
    y[0] = 1e6
    distance = ExactDistance(WassersteinDistance(p=4), Dataset.from_object(y))
    distance.use_lower_bounds = use_lower_bounds
    assert compute_single_distance(distance, y[::-1] + np.array([0.3, 0])) == pytest.approx(
        0.3, rel=1e-8
    )


@pytest.mark.extended
@pytest.mark.parametrize("scheme", ["pooled", "classic"])
@pytest.mark.parametrize(
    ("options", "rows", "decimals"),
    [({}, 30, 15), ({"p": 1}, 21, 15), ({"p": 1, "metric": "cityblock"}, 30, 0), ({}, 30, 0)],
)
def test_run_is_identical_without_lower_bounds(
    tmp_path, monkeypatch, scheme, options, rows, decimals
):
    source = f"""
        def simulate_batch(params, rng):
            x = params["x"][:, None, None]
            return (x + rng.normal(size=(len(x), {rows}, 2))).round({decimals})
    """
    data = np.random.default_rng(0).normal(size=(30, 2)).round(decimals)
    spec = {"scheme": scheme, "distance": {"kind": "wasserstein"} | options, "population_size": 50}
    pruned = Fit(tmp_path, source, {"x": normal(0, 1)}, data, **spec).run(max_simulations=2000)
    monkeypatch.setattr(ExactDistance, "use_lower_bounds", False)
    unpruned = Fit(tmp_path, source, {"x": normal(0, 1)}, data, **spec).run(max_simulations=2000)
    assert_same_run(pruned, unpruned)
