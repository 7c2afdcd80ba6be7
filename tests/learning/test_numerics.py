"""The parts of the neural scheme and of the learned distance, against SciPy and closed forms."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

from abcboard_worker.learning.diagnostics import check_calibration, compute_disagreement
from abcboard_worker.learning.likelihood import EnsembleLikelihood
from abcboard_worker.learning.network import MixtureNetwork
from abcboard_worker.learning.preprocessing import Coordinates, prepare_training_set
from abcboard_worker.proposals.mixture import GaussianMixture
from abcboard_worker.proposals.tempering import temper_points
from abcboard_worker.summaries.columns import find_independent_columns
from abcboard_worker.summaries.exchangeability import detect_exchangeable_rows
from abcboard_worker.summaries.features import FeatureExtractor
from abcboard_worker.summaries.ridge import fit_ridge


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_network_density_integrates_to_one(rng):
    network = MixtureNetwork(1, 2)
    predictions = network.predict(np, network.initialize_weights(rng), np.zeros((1, 1)))
    predictions = predictions + 0.3 * rng.standard_normal(predictions.shape)
    axis = np.linspace(-14, 14, 401)
    grid = np.stack(np.meshgrid(axis, axis), axis=2).reshape(-1, 2)
    log_density = network.compute_log_density(np, predictions.repeat(len(grid), axis=0), grid)
    assert np.exp(log_density).sum() * (axis[1] - axis[0]) ** 2 == pytest.approx(1, abs=1e-3)


def test_tempering_finds_the_masses_of_narrow_modes(rng):
    def compute_log_target(points):
        first = stats.norm.logpdf(points, -1, 0.02).sum(axis=1) + np.log(0.8)
        return np.logaddexp(first, stats.norm.logpdf(points, 1.5, 0.05).sum(axis=1) + np.log(0.2))

    points = temper_points(
        GaussianMixture.standard_normal(2), compute_log_target, 3000, 5000, 12, rng
    )
    is_second = points[:, 0] > 0
    assert is_second.mean() == pytest.approx(0.2, abs=0.025)
    assert points[~is_second].std(axis=0) == pytest.approx(0.02, rel=0.05)
    assert points[is_second].std(axis=0) == pytest.approx(0.05, rel=0.1)


def test_ridge_agrees_with_scikit_learn(rng):
    design, weights = rng.standard_normal((500, 4)), rng.random(500)
    targets = design @ rng.standard_normal((4, 2)) + 3 + 0.01 * rng.standard_normal((500, 2))
    expected = Ridge(1e-4).fit(design, targets, weights).predict(design)
    np.testing.assert_allclose(
        fit_ridge(design, targets, weights)[0].apply(design), expected, atol=0.01
    )


def test_held_out_prediction_does_not_reveal_its_target(rng):
    """A leave-one-out prediction has a correlation near -1 here, which narrows a posterior."""
    targets = rng.standard_normal((1000, 1))
    _, predictions = fit_ridge(rng.standard_normal((1000, 3)), targets, np.ones(1000))
    assert abs(np.corrcoef(predictions.T, targets.T)[0, 1]) < 0.15


def test_dependent_and_constant_columns_are_dropped(rng):
    values = rng.lognormal(0, 3, (200, 3))
    values[0] *= 1e12
    columns = find_independent_columns(
        np.column_stack([values, 5 - values.sum(axis=1), np.ones(200)])
    )
    assert len(columns) == 3
    assert 4 not in columns


def test_sample_features_ignore_row_order_and_are_bounded(rng):
    table = rng.standard_normal((5000, 2))
    extractor = FeatureExtractor(table.ravel(), np.ones(table.shape, bool))
    layout = extractor.layout
    (features,) = extractor.compute_features(rng.permutation(table).reshape(1, -1))
    np.testing.assert_allclose(features[layout.sample], layout.observed[layout.sample], atol=1e-12)
    assert len(features) < 600


@pytest.mark.parametrize("row_count", [12, 900])
@pytest.mark.parametrize(
    ("simulate", "expected"),
    [
        (lambda theta, noise: theta + np.exp(theta * noise), True),
        (lambda theta, noise: np.round(theta + noise), True),
        (lambda theta, noise: theta * np.linspace(-1, 1, noise.shape[1]) + noise, False),
        (lambda theta, noise: noise.cumsum(axis=1), False),
        (lambda theta, noise: noise + np.tanh(2 * theta) * np.roll(noise, 1, axis=1), False),
        (lambda theta, noise: np.sort(noise), False),
    ],
    ids=["skewed", "tied", "trend", "walk", "moving average", "sorted"],
)
def test_exchangeability_is_detected(rng, simulate, expected, row_count):
    theta = rng.standard_normal((300, 1))
    outputs = simulate(theta, rng.standard_normal((300, row_count)))
    extractor = FeatureExtractor(outputs[0], np.ones((row_count, 1), bool))
    features = extractor.compute_features(outputs)
    assert detect_exchangeable_rows(features, theta, extractor.layout) == expected


@pytest.mark.parametrize("sd_ratio", [1, 0.5])
def test_calibration_measures_overconfidence(rng, sd_ratio):
    """An untrained network is the right Gaussian here. Its sd is then multiplied by `sd_ratio`."""
    latent = rng.standard_normal((3000, 11))
    outputs = latent + 2 * rng.standard_normal(latent.shape)
    coordinates = Coordinates(np.zeros(11, bool), np.zeros(11))
    data, standardization = prepare_training_set(
        latent, coordinates, np.ones(3000, bool), outputs, outputs[0], np.ones(3000), rng
    )
    network = MixtureNetwork(11, 11)
    weights = network.initialize_weights(rng)
    network.split_layers(weights)[-1][1][13:24] = -np.log(sd_ratio)
    likelihood = EnsembleLikelihood(network, [weights], standardization, False)
    calibration = check_calibration(likelihood, data, [np.arange(3000)], 300, rng)
    assert calibration.exponent == pytest.approx(sd_ratio**2, rel=0.2)
    assert (calibration.coverage > 0.87) == (sd_ratio == 1)


def test_disagreement_is_total_variation_from_the_average():
    grid = np.linspace(-10, 10, 2001)
    log_weights = stats.norm.logpdf(grid, np.array([[-1], [1]]))
    assert compute_disagreement(log_weights) == pytest.approx(stats.norm.cdf(1) - 0.5, abs=1e-3)
