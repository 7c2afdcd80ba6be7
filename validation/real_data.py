"""Fits measured data with the neural scheme and the learned distance, against exact posteriors."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from abcboard_core import gallery
from abcboard_core.dataset import Dataset
from tests.support.engine import Fit, normal
from validation.cases import INFLUENZA
from validation.grid_posteriors import sample_grid_posterior
from validation.parallel import map_in_processes
from validation.reference_implementations import marginal_error

GALLERY = Path(gallery.__file__).parent
NEURAL = {"scheme": "neural", "distance": {"kind": "learned"}}

LYNX_HARE_MODEL = """
    import gallery_model

    def simulate_batch(params, rng, observed):
        exact = gallery_model.simulate_batch(params | {"sigma": 0 * params["alpha"]}, rng, observed)
        sds = np.column_stack([params["hare_sd"], params["lynx_sd"]])[:, None]
        return exact * rng.lognormal(0, sds, exact.shape)
"""
# Exact-likelihood MCMC from posteriordb, in the order of the priors.
LYNX_HARE_MEANS = (0.547, 0.0277, 0.800, 0.0241, 34.0, 5.94, 0.25, 0.25)
LYNX_HARE_SDS = (0.063, 0.0042, 0.089, 0.0035, 2.9, 0.53, 0.043, 0.043)


def _compare_moments(fit, means, sds):
    """Return the errors of the means in exact sds, and the ratios of the sds."""
    actual_means, actual_sds = fit.compute_moments()
    return (actual_means - means) / sds, actual_sds / sds


def fit_influenza(budget, spec, seed):
    data = INFLUENZA.data(seed)
    exact = sample_grid_posterior(INFLUENZA, data, np.random.default_rng(seed))
    with TemporaryDirectory() as directory:
        fit = INFLUENZA.fit(directory, data, seed=seed, **spec).run(max_simulations=budget)
        return _compare_moments(fit, exact.mean(axis=0), exact.std(axis=0))


def fit_lynx_and_hare(path, seed):
    """`path` is a CSV of the Hudson's Bay Company pelts, with the columns year, hare and lynx."""
    source = GALLERY / "lotka_volterra"
    defaults = gallery.load_gallery()["lotka_volterra"].comparison.priors
    priors = {name: prior for name, prior in defaults.items() if name != "sigma"}
    priors |= dict.fromkeys(("hare_sd", "lynx_sd"), defaults["sigma"])
    table = pd.read_csv(path, dtype=float)
    data = Dataset({name: column.to_numpy() for name, column in table.items()}, ("year",))
    files = {"model.py": LYNX_HARE_MODEL, "gallery_model.py": (source / "model.py").read_text()}
    with TemporaryDirectory() as directory:
        fit = Fit(directory, files, priors, data, seed=seed, population_size=4000, **NEURAL)
        return _compare_moments(fit.run(max_simulations=30_000), LYNX_HARE_MEANS, LYNX_HARE_SDS)


def compute_bivariate_errors(seed):
    """Return the errors of a neural fit of 2,000 simulations and of a summary fit of 20,000."""
    source, rng = GALLERY / "bivariate_normal", np.random.default_rng(seed)
    prior_means, covariance = np.array([-0.7, 0.1]), np.array([[1, 0.5], [0.5, 1]])
    data = rng.multivariate_normal(rng.normal(prior_means, 0.25), covariance, 100)
    precision = 100 * np.linalg.inv(covariance)
    exact_covariance = np.linalg.inv(precision + np.eye(2) / 0.25**2)
    exact_mean = exact_covariance @ (precision @ data.mean(axis=0) + prior_means / 0.25**2)
    exact = rng.multivariate_normal(exact_mean, exact_covariance, 50_000)
    priors = {f"p{index}": normal(mean, 0.25) for index, mean in enumerate(prior_means)}
    summary = {"distance": {"kind": "summary"}}
    errors = []
    for spec, budget in ((NEURAL, 2000), (summary, 20_000)):
        with TemporaryDirectory() as directory:
            model = (source / "model.py").read_text()
            fit = Fit(directory, model, priors, data, seed=seed, population_size=1000, **spec)
            particles = fit.run(max_simulations=budget).read_particles()
        errors.append(marginal_error(particles.values, particles.weights, exact))
    return errors


def report_fits(first_seed, pelts_path=None, seed_count=3):
    seeds = range(first_seed, first_seed + seed_count)
    learned = {"distance": {"kind": "learned", "training_simulations": 12_000}}
    neural = NEURAL | {"population_size": 4000}
    cases = [
        ("Influenza, neural, 3,000", partial(fit_influenza, 3000, neural), 0.5, (0.9, 1.1)),
        ("Influenza, learned, 100,000", partial(fit_influenza, 100_000, learned), 0.5, (0.9, 1.4)),
    ]
    if pelts_path:
        fit = partial(fit_lynx_and_hare, pelts_path)
        cases.append(("Lynx and hare, neural, 30,000", fit, 0.5, (0, np.inf)))
    print("| Fit | Largest error of a mean, by seed | Sd ratios |\n|---|--:|--:|")
    passed = True
    for name, fit, max_error, (low, high) in cases:
        errors, ratios = np.transpose(map_in_processes(fit, seeds), (1, 0, 2))
        cells = ", ".join(f"{each:.2f}" for each in np.abs(errors).max(axis=1))
        print(f"| {name} | {cells} | {ratios.min():.2f}-{ratios.max():.2f} |")
        passed &= np.abs(errors).max() <= max_error and low <= ratios.min() <= ratios.max() <= high
    seeds = range(first_seed, first_seed + 2 * seed_count)
    neural_error, summary_error = np.mean(map_in_processes(compute_bivariate_errors, seeds), axis=0)
    print(f"\nBivariate normal, W1 error in sds: {neural_error:.3f} against {summary_error:.3f}")
    return passed and neural_error <= summary_error
