"""Compares each stored distance with its formula, evaluated on the stored simulations."""

import numpy as np
import ot
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist

from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_core.spec.distances import SlicedWassersteinDistance
from abcboard_worker.distances.sliced import SlicedDistance
from tests.support.engine import Fit, compute_single_distance, normal

PRIOR = {"x": normal(0, 1)}
SUMMARY_SOURCE = "\ndef summary(data): return {'top': data.max(axis=0), 'sd': data.std()}"


def make_model_source(row_count, column_count):
    shape = (row_count, column_count)
    return f"def simulate(params, rng): return params['x'] + 3 * rng.normal(size={shape})"


def compute_wasserstein(x, y, p=2, metric="euclidean"):
    return ot.emd2([], [], cdist(x, y, metric) ** p) ** (1 / p)


def compute_energy(x, y):
    return np.sqrt(2 * cdist(x, y).mean() - cdist(x, x).mean() - cdist(y, y).mean())


def compute_mmd(x, y, bandwidth):
    xx, yy, xy = (
        np.exp(-((cdist(a, b) / bandwidth) ** 2) / 2).mean() for a, b in [(x, x), (y, y), (x, y)]
    )
    return np.sqrt(xx + yy - 2 * xy)


def embed_delays(series):
    return np.hstack([series[2:], series[1:-1], series[:-2]])[::3]


def add_time_column(series, data):
    return np.column_stack([0.5 * np.ptp(data) * np.arange(len(series)) / len(series), series])


def compute_max_and_sd(x):
    return np.append(x.max(axis=0), x.std())


WASSERSTEIN = {"kind": "wasserstein"}
CASES = {
    "euclidean": ({"kind": "euclidean"}, 24, 2, lambda x, y: np.linalg.norm(x - y)),
    "3-norm": (
        {"kind": "euclidean", "p": 3},
        24,
        2,
        lambda x, y: (abs(x - y) ** 3).sum() ** (1 / 3),
    ),
    "means": ({"kind": "summary"}, 31, 2, lambda x, y: np.linalg.norm(x.mean(0) - y.mean(0))),
    "summary": (
        {"kind": "euclidean", "on": "summary", "p": 1},
        31,
        2,
        lambda x, y: abs(compute_max_and_sd(x) - compute_max_and_sd(y)).sum(),
    ),
    "W2": (WASSERSTEIN, 24, 2, compute_wasserstein),
    "W1": (WASSERSTEIN | {"p": 1}, 31, 3, lambda x, y: compute_wasserstein(x, y, 1)),
    "W1, line": (
        WASSERSTEIN | {"p": 1},
        31,
        1,
        lambda x, y: stats.wasserstein_distance(x[:, 0], y[:, 0]),
    ),
    "W3, line": (WASSERSTEIN | {"p": 3}, 24, 1, lambda x, y: compute_wasserstein(x, y, 3)),
    "cityblock": (
        WASSERSTEIN | {"metric": "cityblock"},
        24,
        3,
        lambda x, y: compute_wasserstein(x, y, 2, "cityblock"),
    ),
    "standardised": (
        WASSERSTEIN | {"standardize": True},
        31,
        2,
        lambda x, y: compute_wasserstein(x / y.std(0), y / y.std(0)),
    ),
    "delay": (
        WASSERSTEIN | {"transform": {"kind": "delay", "lags": 2, "stride": 3}},
        24,
        1,
        lambda x, y: compute_wasserstein(embed_delays(x), embed_delays(y)),
    ),
    "curve": (
        WASSERSTEIN | {"transform": {"kind": "curve", "weight": 0.5}},
        24,
        1,
        lambda x, y: compute_wasserstein(add_time_column(x, y), add_time_column(y, y)),
    ),
    "energy": ({"kind": "energy"}, 31, 3, compute_energy),
    "energy, line": (
        {"kind": "energy"},
        31,
        1,
        lambda x, y: stats.energy_distance(x[:, 0], y[:, 0]),
    ),
    "MMD": ({"kind": "mmd"}, 31, 2, lambda x, y: compute_mmd(x, y, np.median(pdist(y)))),
    "MMD, bandwidth": ({"kind": "mmd", "bandwidth": 7}, 24, 1, lambda x, y: compute_mmd(x, y, 7)),
}


def run_and_read_results(tmp_path, source, data, distance):
    """Run three generations, and return the last one's simulations and distances."""
    fit = Fit(tmp_path, source, PRIOR, data, distance=distance, population_size=20)
    fit.run(max_generations=3)
    return [
        next(iter(output.values())) for output in fit.read_outputs()
    ], fit.read_particles().distances


@pytest.mark.parametrize("name", CASES)
def test_stored_distance_matches_formula(tmp_path, name):
    distance, row_count, column_count, formula = CASES[name]
    data = 3 * np.random.default_rng(0).normal(size=(24, column_count)) + 0.5
    source = make_model_source(row_count, column_count) + SUMMARY_SOURCE * (name == "summary")
    simulations, distances = run_and_read_results(tmp_path, source, data, distance)
    np.testing.assert_allclose(distances, [formula(x, data) for x in simulations], rtol=1e-9)


@pytest.mark.parametrize(("p", "column_count", "row_count"), [(2, 2, 24), (1, 2, 31), (3, 5, 31)])
def test_sliced_distance_matches_pot_on_same_directions(p, column_count, row_count):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(row_count, column_count)), 5 * rng.normal(size=(24, column_count))
    distance = SlicedDistance(SlicedWassersteinDistance(), Dataset.from_object(y), p, 3, seed=1)
    assert np.linalg.matrix_rank(distance.directions) == column_count
    expected = ot.sliced_wasserstein_distance(x, y, p=p, projections=distance.directions.T)
    assert compute_single_distance(distance, x) == pytest.approx(expected, rel=1e-12)


def test_missing_values_raise_by_default_and_are_excluded_if_ignored(tmp_path):
    data = np.random.default_rng(0).normal(size=(24, 2))
    data[3, 1] = data[7, 0] = np.nan
    with pytest.raises(RunError, match="2 empty cells"):
        run_and_read_results(tmp_path, make_model_source(24, 2), data, {"kind": "euclidean"})
    for kind, formula in {
        "euclidean": lambda x: np.sqrt(np.nansum((x - data) ** 2)),
        "summary": lambda x: np.linalg.norm(np.nanmean(x - data, axis=0)),
        "wasserstein": lambda x: compute_wasserstein(x, np.delete(data, [3, 7], axis=0)),
    }.items():
        results = run_and_read_results(
            tmp_path, make_model_source(24, 2), data, {"kind": kind, "missing": "ignore"}
        )
        np.testing.assert_allclose(results[1], [formula(x) for x in results[0]], rtol=1e-9)


def test_custom_distance_receives_both_arguments_in_model_output_format(tmp_path):
    source = """
        def model(params): return {"y": params["x"] + np.random.normal(size=3)}
        def distance(simulated, observed): return abs(simulated["y"] - observed["y"]).max()
    """
    simulations, distances = run_and_read_results(
        tmp_path, source, {"y": [1, 2, 3]}, {"kind": "custom"}
    )
    np.testing.assert_allclose(distances, abs(np.array(simulations) - [1, 2, 3]).max(axis=1))


def test_adaptive_distance_scales_by_previous_generation_mad(tmp_path):
    """The first statistic is the parameter itself, so only its MAD decreases."""
    source = """
        def simulate_batch(params, rng):
            return np.column_stack([params["x"], 40 * rng.normal(size=len(params["x"]))])
    """
    spec = {"distance": {"kind": "adaptive_euclidean"}, "scheme": "classic"}
    fit = Fit(tmp_path, source, PRIOR, [0, 0], population_size=2000, **spec).run(max_generations=5)
    scales = []
    for t in range(5):
        squares = np.array([output["data"] for output in fit.read_outputs(t)]) ** 2
        weights, residual, *_ = np.linalg.lstsq(squares, fit.read_particles(t).distances ** 2)
        assert residual < 1e-12
        scales.append(weights**-0.5)
    mad = stats.norm.ppf(0.75)
    np.testing.assert_allclose(scales[0], [mad, 40 * mad], rtol=0.1)
    np.testing.assert_allclose(np.array(scales)[:, 1], 40 * mad, rtol=0.1)
    # Generation 4 is scaled by generation 3's simulations, which were drawn around generation 2.
    parents = fit.read_particles(2)
    expected_scale = stats.median_abs_deviation(
        np.random.default_rng(0).choice(parents.values[:, 0], 10**5, p=parents.weights)
    )
    assert scales[4][0] == pytest.approx(expected_scale, rel=0.15)
    assert expected_scale < mad / 2
