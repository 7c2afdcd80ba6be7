"""The gallery's models match reference implementations, and their suggested settings work."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from abcboard_core.gallery import load_gallery
from tests.inputs.example_data import generate_example_data, simulate_gallery_model
from tests.inputs.posteriors import compute_sd, interval

SLOW_MODELS = {"ar1", "bivariate_g_and_k", "cosine", "g_and_k", "lotka_volterra"}
# Past 2 or so the skewness hardly changes a sample, so Wasserstein bounds it from below only.
WEAKLY_IDENTIFIED = {("g_and_k", "g"), ("bivariate_g_and_k", "g2")}


def fit_with_suggested_settings(server, name, **overrides):
    suggested = load_gallery()[name].comparison
    settings = suggested.model_dump(include={"model", "population_size", "stop"})
    run = server.wait(server.submit(**settings, **overrides), timeout_s=280)
    return server.get(f"/runs/{run['id']}/posterior")


def simulate_at_true_values(name, count, **overrides):
    values = load_gallery()[name].comparison.true_values | overrides
    batch = {parameter: np.full(count, value) for parameter, value in values.items()}
    return simulate_gallery_model(name, batch, np.random.default_rng(0))


@pytest.mark.extended
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_MODELS))
        for name in load_gallery()
    ],
)
def test_suggested_settings_recover_true_values(server, name):
    posterior = fit_with_suggested_settings(server, name)
    suggested = load_gallery()[name].comparison
    for parameter, prior in suggested.priors.items():
        # Of the gallery's 35 parameters, 95% intervals would miss one or two by chance.
        low, high = interval(posterior, parameter, 0.99)
        assert low < suggested.true_values[parameter] < high, parameter
        if (name, parameter) not in WEAKLY_IDENTIFIED:
            assert compute_sd(posterior, parameter) < 0.6 * prior.to_scipy().std(), parameter


@pytest.mark.extended
def test_ar1_needs_delay_embedding_to_identify_phi_and_sigma(server):
    plain, delayed, _ = load_gallery()["ar1"].comparison.distances
    plain, delayed = (
        fit_with_suggested_settings(server, "ar1", distance=distance.model_dump())
        for distance in (plain, delayed)
    )
    # Without the row order, only the stationary variance is identified.
    phi, log_sigma = (np.array(plain["parameters"][name]) for name in ("phi", "log_sigma"))
    variance = np.exp(2 * log_sigma) / (1 - phi**2)
    data = load_gallery()["ar1"].load_dataset().arrays["y"]
    assert np.median(variance) == pytest.approx(data.var(), rel=0.15)
    assert compute_sd(plain, "phi") > 2 * compute_sd(delayed, "phi")
    assert compute_sd(plain, "log_sigma") > 2 * compute_sd(delayed, "log_sigma")
    low, high = interval(delayed, "phi")
    assert 0.4 < low < 0.7 < high < 0.9


@pytest.mark.parametrize("name", load_gallery())
def test_example_data_equals_simulation_at_true_values(name):
    stored = load_gallery()[name].load_dataset().arrays
    for column, values in generate_example_data(name).items():
        np.testing.assert_allclose(stored[column], values, rtol=1e-6)


def test_mg1_queue_matches_sequential_simulation():
    rng, interdeparture_times = np.random.default_rng(1), []
    arrival, departure = np.zeros((2, 4000))
    for _ in range(50):
        arrival += rng.exponential(1 / 0.15, 4000)
        interdeparture_times.append(np.maximum(arrival - departure, 0) + rng.uniform(4, 7, 4000))
        departure += interdeparture_times[-1]
    levels = [0.1, 0.5, 0.9, 0.99]
    actual = np.quantile(simulate_at_true_values("mg1_queue", 4000), levels)
    assert actual == pytest.approx(np.quantile(interdeparture_times, levels), rel=0.02)


def test_lotka_volterra_matches_scipy_solution():
    def compute_derivatives(_, counts):
        hare, lynx = counts
        return (0.55 - 0.028 * lynx) * hare, (0.024 * hare - 0.8) * lynx

    exact = solve_ivp(compute_derivatives, (0, 20), [34, 6], t_eval=range(21), rtol=1e-9).y.T
    (actual,) = simulate_at_true_values("lotka_volterra", 1, sigma=0)
    np.testing.assert_allclose(actual, exact, rtol=1e-3)


def test_ar1_is_stationary_from_first_value():
    first, second = simulate_at_true_values("ar1", 4000)[:, :2, 0].T
    exact = np.exp(2 * 0.9) / (1 - 0.7**2) * np.array([[1, 0.7], [0.7, 1]])
    np.testing.assert_allclose(np.cov(first, second), exact, rtol=0.08)
