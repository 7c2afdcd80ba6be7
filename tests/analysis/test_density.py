import numpy as np
import pytest
from scipy import stats
from scipy.integrate import trapezoid
from scipy.interpolate import RegularGridInterpolator
from scipy.signal import find_peaks

from abcboard_core.analysis.density import (
    CONTOUR_MASSES,
    Marginal,
    compute_prior_curve,
    estimate_joint_density,
)
from abcboard_core.spec import priors

SAMPLE_SIZE = 4000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_l1_distance(curve, density):
    """Integrate |curve - density|: 0 for equal densities, 2 for disjoint ones."""
    return trapezoid(np.abs(curve.y - density(curve.x)), curve.x)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_weighted_marginal_matches_target_and_scipy_kde(rng, scale):
    draws = rng.normal(0, 2, SAMPLE_SIZE)
    weights = stats.norm.pdf(draws, 1, 0.7) / stats.norm.pdf(draws, 0, 2)
    curve = Marginal(draws * scale, weights).compute_curve()
    assert trapezoid(curve.y, curve.x) == pytest.approx(1, abs=0.01)
    assert compute_l1_distance(curve, stats.norm(scale, 0.7 * scale).pdf) < 0.08
    assert compute_l1_distance(curve, stats.gaussian_kde(draws * scale, weights=weights)) < 0.08


def test_bounded_marginal_stays_in_support_without_boundary_bias(rng):
    prior = priors.UniformPrior(low=10, high=50)
    marginal = Marginal(rng.uniform(10, 50, SAMPLE_SIZE), rng.gamma(5, size=SAMPLE_SIZE), prior)
    curve = marginal.compute_curve()
    assert (curve.x[0], curve.x[-1]) == (10, 50)
    assert curve.y == pytest.approx(1 / 40, rel=0.2)
    surface = estimate_joint_density(marginal, marginal)
    assert 10 <= surface.x.min() < surface.x.max() <= 50


def test_marginal_resolves_small_narrow_mode(rng):
    is_in_small_mode = rng.random(SAMPLE_SIZE) < 0.1
    draws = np.where(
        is_in_small_mode, rng.normal(3, 0.02, SAMPLE_SIZE), rng.normal(-3, 0.2, SAMPLE_SIZE)
    )
    curve = Marginal(draws, np.ones(SAMPLE_SIZE)).compute_curve()
    is_near = np.abs(curve.x - 3) < 0.15
    assert trapezoid(curve.y[is_near], curve.x[is_near]) == pytest.approx(
        is_in_small_mode.mean(), abs=0.01
    )
    assert curve.y[np.abs(curve.x) < 2].max() < 1e-3


def test_marginal_with_log_prior_is_density_per_decade(rng):
    prior = priors.LogUniformPrior(low=1e-8, high=1e4)
    curve = Marginal(
        10 ** rng.normal(-2, 1, SAMPLE_SIZE), np.ones(SAMPLE_SIZE), prior
    ).compute_curve()
    assert curve.scale == "log"
    assert curve.y == pytest.approx(stats.norm.pdf(np.log10(curve.x), -2), abs=0.04)
    assert compute_prior_curve(prior).y == pytest.approx(1 / 12)


def test_integer_marginal_has_weighted_bars():
    prior = priors.IntegerPrior(low=1, high=20)
    curve = Marginal(np.array([3.0, 5, 3]), np.array([1.0, 6, 1]), prior).compute_curve()
    assert (curve.scale, list(curve.x), list(curve.y)) == ("integer", [3, 5], [0.25, 0.75])
    assert list(compute_prior_curve(prior).x) == list(range(1, 21))


@pytest.mark.parametrize(
    "prior",
    [
        priors.NormalPrior(mean=2, sd=3),
        priors.TruncatedNormalPrior(mean=0, sd=1, low=0.5),
        priors.GammaPrior(shape=3, rate=2),
        priors.BetaPrior(alpha=2, beta=5),
        priors.LogNormalPrior(mu=1, sigma=2),
    ],
)
def test_prior_curve_integrates_to_one(prior):
    curve = compute_prior_curve(prior)
    axis = np.log10(curve.x) if curve.scale == "log" else curve.x
    assert trapezoid(curve.y, axis) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("values", "weights"),
    [
        ([0.5], [1]),
        ([0.5] * 50, [1] * 50),
        ([1e-3, 0.9], [1, 1e-300]),
        ([1.0, 1.0], [1, 1]),
        ([0.3, 0.3 + 1e-16] * 20, [1] * 40),
        ([0.1, 0.2, 0.3], [90, 5, 5]),
    ],
)
@pytest.mark.parametrize("prior", [None, priors.LogUniformPrior(low=1e-3, high=1)])
def test_degenerate_sample_has_finite_positive_density(values, weights, prior):
    marginal = Marginal(np.array(values), np.array(weights, dtype=float), prior)
    with np.errstate(divide="raise", invalid="raise"):
        curve, surface = marginal.compute_curve(), estimate_joint_density(marginal, marginal)
    for heights in (curve.y, surface.z):
        assert np.isfinite(heights).all()
        assert heights.max() > 0


@pytest.mark.parametrize("correlation", [0, 0.98, 0.998])
def test_contours_enclose_nominal_fraction_of_new_draws(rng, correlation):
    target = stats.multivariate_normal([0, 5], [[1, 3 * correlation], [3 * correlation, 9]])
    draws, weights = target.rvs(SAMPLE_SIZE, rng), rng.gamma(5, size=SAMPLE_SIZE)
    surface = estimate_joint_density(*(Marginal(column, weights) for column in draws.T))
    density = RegularGridInterpolator((surface.x, surface.y), surface.z.T, bounds_error=False)
    heights = density(target.rvs(20_000, rng))
    enclosed = [np.mean(heights >= level) for level in surface.levels]
    assert enclosed == pytest.approx(CONTOUR_MASSES, abs=0.04)
    if correlation < 0.99:  # a thinner ridge is finer than the grid
        assert surface.z.max() == pytest.approx(target.pdf([0, 5]), rel=0.25)


def count_visible_modes(curve):
    return len(find_peaks(np.pad(curve.y, 1), prominence=0.02 * curve.y.max())[0])


def test_marginal_shows_spurious_modes_rarely_and_real_modes_always(rng):
    mode_counts = []
    for _ in range(40):
        values, weights = rng.normal(size=1000), rng.lognormal(0, 1, 1000)
        separated = values + 4 * (rng.random(1000) < 0.3)
        curves = (Marginal(each, weights).compute_curve() for each in (values, separated))
        mode_counts.append([count_visible_modes(curve) for curve in curves])
    unimodal_counts, bimodal_counts = np.transpose(mode_counts)
    assert np.mean(unimodal_counts == 1) >= 0.95
    assert bimodal_counts.min() == 2
