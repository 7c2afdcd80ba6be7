"""Gaussian mixtures and the kernel transition, against SciPy and pyABC."""

import numpy as np
import pandas as pd
import pyabc
import pytest
from scipy import stats

from abcboard_worker.proposals.mixture import GaussianMixture, fit_mixture
from abcboard_worker.proposals.transition import KernelTransition

WEIGHTS, MEANS = np.array([0.25, 0.75]), np.array([[-4.0, 0], [3, 1]])
COVARIANCES = np.array([[[1, 0.8], [0.8, 1]], [[0.25, 0], [0, 2]]])
MIXTURE = GaussianMixture(WEIGHTS, MEANS, np.linalg.cholesky(COVARIANCES))


def test_log_density_equals_scipy_also_far_in_the_tails():
    points = np.random.default_rng(0).normal(0, 8, (700, 2))
    logs = [stats.multivariate_normal(*each).logpdf(points) for each in zip(MEANS, COVARIANCES)]  # noqa: B905
    expected = np.logaddexp(*(np.log(WEIGHTS)[:, None] + logs))
    np.testing.assert_allclose(MIXTURE.compute_log_density(points), expected, rtol=1e-12)


def test_draws_have_the_mixture_moments():
    draws = MIXTURE.sample(100_000, np.random.default_rng(0))
    between = np.cov(MEANS.T, aweights=WEIGHTS, bias=True)
    np.testing.assert_allclose(draws.mean(axis=0), WEIGHTS @ MEANS, atol=0.04)
    np.testing.assert_allclose(
        np.cov(draws.T), between + np.tensordot(WEIGHTS, COVARIANCES, 1), atol=0.15
    )


def test_fit_recovers_the_components_from_importance_weights():
    rng = np.random.default_rng(0)
    proposal = MIXTURE.scale_covariances(2)
    points = proposal.sample(4000, rng)
    weights = np.exp(MIXTURE.compute_log_density(points) - proposal.compute_log_density(points))
    weights /= weights.sum()
    fitted = fit_mixture(points, weights, 1 / (weights @ weights), 8, rng)
    order = np.argsort(fitted.means[:, 0])
    np.testing.assert_allclose(fitted.weights[order], WEIGHTS, atol=0.03)
    np.testing.assert_allclose(fitted.means[order], MEANS, atol=0.15)
    np.testing.assert_allclose(fitted.factors[order], MIXTURE.factors, atol=0.1)


def test_combination_and_pruning_keep_a_normalized_density():
    combined = GaussianMixture.combine((0.9, MIXTURE), (0.1, GaussianMixture.standard_normal(2)))
    assert combined.weights == pytest.approx([0.225, 0.675, 0.1])
    assert combined.prune_components(0.2).weights == pytest.approx(WEIGHTS)


def test_kernel_transition_density_equals_pyabc():
    rng = np.random.default_rng(0)
    points, weights = MIXTURE.sample(60, rng), rng.dirichlet(np.full(60, 5))
    reference = pyabc.MultivariateNormalTransition()
    reference.fit(pd.DataFrame(points, columns=["a", "b"]), weights)
    queries = MIXTURE.sample(20, rng)
    expected = reference.pdf(pd.DataFrame(queries, columns=["a", "b"]))
    actual = np.exp(KernelTransition(points, weights).compute_log_density(queries))
    np.testing.assert_allclose(actual, expected, rtol=1e-8)
