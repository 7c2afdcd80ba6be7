"""Compares the importance scheme's posteriors and evidences with closed forms and grids."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from abcboard_core import gallery
from abcboard_core.dataset import Dataset
from tests.support import noise
from tests.support.engine import Fit
from validation import simulators
from validation.cases import INFLUENZA
from validation.grid_posteriors import sample_grid_posterior
from validation.parallel import map_in_processes
from validation.real_data import GALLERY, LYNX_HARE_MEANS, LYNX_HARE_SDS

_SEED_COUNT, _BUDGET = 5, 20_000
_MAX_MEAN_ERROR, _MAX_SD_ERROR, _MAX_EVIDENCE_ERROR = 0.1, 0.1, 0.06

INFLUENZA_MODEL = f"""{Path(simulators.__file__).read_text()}
def simulate_batch(params, rng):
    return compute_sir_curve(params["a"][:, None], params["b"][:, None])
"""
LYNX_HARE_MODEL = """
    import gallery_model

    def simulate_batch(params, rng, observed):
        return gallery_model.simulate_batch(params | {"sigma": 0 * params["alpha"]}, rng, observed)
"""


def fit_case(name, seed):
    """Return the errors of `noise.compute_errors`, the evidence's stated error, and the ESS."""
    with TemporaryDirectory() as directory:
        if name == "stochastic model":
            fit, exact = noise.build_latent_case(directory, seed)
        elif name == "constrained prior":
            source, spec = (
                noise.format_ordered_model("constraint", 0),
                {"kind": "normal", "sd": noise.ORDERED_SD},
            )
            fit = noise.build_noise_fit(
                directory, source, noise.ORDERED_PRIORS, noise.ORDERED_DATA, spec, seed=seed
            )
            exact = noise.integrate_ordered_model()
        else:
            fit, exact = noise.build_decay_case(directory, name, seed)
        (evidence,) = fit.run(max_simulations=_BUDGET).last_generation.evidence
        return (*noise.compute_errors(fit, exact), evidence.log_evidence_error, evidence.ess)


def choose_model(scheme, seed):
    """Return the probability of a constrained model, whose rival is equivalent: 0.3 exactly."""
    sources = [
        noise.format_ordered_model(m, noise.ORDERED_SD * (scheme == "classic"))
        for m in ("constraint", "sort")
    ]
    arguments = (sources, [noise.ORDERED_PRIORS] * 2, noise.ORDERED_DATA)
    with TemporaryDirectory() as directory:
        if scheme == "classic":
            fit = Fit(directory, *arguments, scheme=scheme, seed=seed, population_size=4000)
        else:
            spec = {"kind": "normal", "sd": noise.ORDERED_SD}
            fit = noise.build_noise_fit(directory, *arguments, spec, seed=seed)
        for candidate, probability in zip(fit.spec["candidates"], (0.3, 0.7), strict=True):
            candidate["prior_probability"] = probability
        return fit.run(max_simulations=3 * _BUDGET).statistics.model_probabilities[0]


def report_agreement(first_seed):
    seeds = range(first_seed, first_seed + _SEED_COUNT)
    print("| Case | Mean error | Sd error | Log evidence error | Stated error | ESS |")
    print("|---|--:|--:|--:|--:|--:|")
    passed, scores = True, []
    for name in (*noise.NOISE_CASES, "stochastic model", "constrained prior"):
        results = np.array(map_in_processes(partial(fit_case, name), seeds))
        mean_error, sd_error, evidence_error, stated_error, _ = np.abs(results).max(axis=0)
        print(
            f"| {name} | {mean_error:.3f} | {sd_error:.1%} | {evidence_error:.3f} "
            f"| {stated_error:.3f} | {results[:, 4].min():,.0f} |"
        )
        scores += list(results[:, 2] / results[:, 3])
        passed &= mean_error <= _MAX_MEAN_ERROR and sd_error <= _MAX_SD_ERROR
        passed &= evidence_error <= _MAX_EVIDENCE_ERROR
    score_rms = np.sqrt(np.mean(np.square(scores)))
    print(f"\nRoot mean square of the log evidence's error over its stated error: {score_rms:.2f}")
    for scheme, tolerance in (("importance", 0.01), ("classic", 0.04)):
        probabilities = np.array(map_in_processes(partial(choose_model, scheme), seeds))
        print(
            f"Constrained model choice, {scheme}: {probabilities.min():.3f}-"
            f"{probabilities.max():.3f}, where 0.3 is exact"
        )
        passed &= np.abs(probabilities - 0.3).max() <= tolerance
    return passed and score_rms < 1.5


def _compare_moments(fit, means, sds):
    actual_means, actual_sds = fit.compute_moments()
    errors = np.abs((actual_means - means) / sds).max(), np.abs(actual_sds / sds - 1).max()
    return *errors, fit.last_generation.ess


def fit_influenza(seed):
    data, spec = INFLUENZA.data(seed), {"kind": "normal", "sd": "sigma"}
    exact = sample_grid_posterior(INFLUENZA, data, np.random.default_rng(seed), 400_000)
    with TemporaryDirectory() as directory:
        fit = noise.build_noise_fit(
            directory, INFLUENZA_MODEL, INFLUENZA.priors, data, spec, seed=seed
        )
        return _compare_moments(
            fit.run(max_simulations=5000), exact.mean(axis=0), exact.std(axis=0)
        )


def fit_lynx_and_hare(path, seed):
    """`path` is a CSV of the Hudson's Bay Company pelts, with the columns year, hare and lynx."""
    priors = dict(gallery.load_gallery()["lotka_volterra"].comparison.priors)
    priors |= dict.fromkeys(("hare_sd", "lynx_sd"), priors.pop("sigma"))
    table = pd.read_csv(path, dtype=float)
    data = Dataset({name: table[name].to_numpy() for name in ("year", "hare", "lynx")}, ("year",))
    source = (GALLERY / "lotka_volterra" / "model.py").read_text()
    files = {"model.py": LYNX_HARE_MODEL, "gallery_model.py": source}
    spec = {name: {"kind": "log_normal", "sd": f"{name}_sd"} for name in data.fitted}
    with TemporaryDirectory() as directory:
        fit = noise.build_noise_fit(directory, files, priors, data, spec, seed=seed)
        return _compare_moments(fit.run(max_simulations=20_000), LYNX_HARE_MEANS, LYNX_HARE_SDS)


def report_real_data(first_seed, pelts_path=None):
    seeds = range(first_seed, first_seed + 20)
    cases = [("Influenza, 5,000", fit_influenza, (0.1, 0.05, 2000))]
    if pelts_path:
        cases.append(
            ("Lynx and hare, 20,000", partial(fit_lynx_and_hare, pelts_path), (0.15, 0.1, 0))
        )
    print("| Fit | Seeds within bounds | Largest mean error | Largest sd error | ESS |")
    print("|---|--:|--:|--:|--:|")
    passed = True
    for name, fit, (max_mean_error, max_sd_error, min_ess) in cases:
        mean_errors, sd_errors, sizes = np.transpose(map_in_processes(fit, seeds))
        count = (
            (mean_errors <= max_mean_error) & (sd_errors <= max_sd_error) & (sizes >= min_ess)
        ).sum()
        print(
            f"| {name} | {count} of {len(seeds)} | {mean_errors.max():.3f} | {sd_errors.max():.1%} "
            f"| {sizes.min():,.0f}-{sizes.max():,.0f} |"
        )
        passed &= count >= len(seeds) - 1
    return passed
