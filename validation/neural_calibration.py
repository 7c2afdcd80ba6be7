"""Compares neural posteriors with exact ones, on data sets drawn from the prior."""

from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from abcboard_core.analysis.neural_findings import check_networks
from validation.cases import HELD_OUT, TUNED, UNKNOWN_NOISE_HELD_OUT, WITH_LIKELIHOOD, WRONG_MODELS
from validation.grid_posteriors import sample_grid_posterior
from validation.parallel import map_in_processes
from validation.reference_implementations import exact_posterior, sample_prior

CASES = {name: case for name, case in HELD_OUT.items() if name in WITH_LIKELIHOOD} | {
    name: UNKNOWN_NOISE_HELD_OUT[name] for name in ("Peak, 7 points", "Logistic growth, 12 points")
}
"""No setting of the neural scheme was chosen on these."""

WRONG_FITS = {name: pair for name, pair in WRONG_MODELS.items() if name.startswith("Normal")} | {
    "Weibull fitted to a normal mixture": (
        HELD_OUT["Weibull"],
        replace(TUNED["Normal mixture"], truth=(0.4, 4, 9)),
    ),
    "Decay fitted to an oscillation": (
        HELD_OUT["Exponential decay (series)"],
        UNKNOWN_NOISE_HELD_OUT["Damped oscillation, 40 points"],
    ),
}
"""Pairs of the fitted case and the case whose leading rows are the data."""


def fit_neural(case, data, budget, cores=1, **spec):
    """Return the posterior draws (n, k), and the run's statistics."""
    with TemporaryDirectory() as directory:
        fit = case.fit(directory, data, scheme="neural", distance={"kind": "learned"}, **spec)
        return fit.run(cores, max_simulations=budget).read_particles().values, fit.statistics


def list_findings(statistics):
    return [finding.kind for finding in check_networks(statistics.generations[-1].neural)]


def sample_exact_posterior(case, data, truth, rng):
    if case in WITH_LIKELIHOOD.values():
        with np.errstate(all="ignore"):
            return exact_posterior(case, data, truth, rng)
    return sample_grid_posterior(case, data, rng)


def check_dataset(case, budget, seed):
    """Return the share of 90% intervals that hold the truth, the least sd ratio, and findings."""
    rng, data = np.random.default_rng([seed, 3]), np.array(np.nan)
    while not np.isfinite(data).all():
        (truth,) = sample_prior(case, 1, rng)
        data = replace(case, truth=truth).data(seed)
    values, statistics = fit_neural(case, data, budget, seed=seed)
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    ratios = values.std(axis=0) / sample_exact_posterior(case, data, truth, rng).std(axis=0)
    coverage = ((low <= truth) & (truth <= high)).mean()
    return coverage, ratios.min(), np.median(ratios), bool(list_findings(statistics))


def report_calibration(first_seed, dataset_count=100, budgets=(1000, 10_000)):
    print("| Model | Simulations | Coverage | Median sd ratio | Findings | Narrow, with none |")
    print("|---|--:|--:|--:|--:|--:|")
    passed = True
    for budget in budgets:
        tables = []
        for index, (name, case) in enumerate(CASES.items()):
            seeds = first_seed + index * dataset_count + np.arange(dataset_count)
            results = map_in_processes(partial(check_dataset, case, budget), seeds.tolist())
            tables.append(np.array(results, float))
            _print_row(name, budget, tables[-1])
        coverage, silent_fraction = _print_row("All", budget, np.vstack(tables))
        passed &= 0.86 <= coverage <= 0.96 and silent_fraction < 0.05
    return passed


def _print_row(name, budget, table):
    coverage, least_ratio, ratio, has_finding = table.T
    is_silent = (least_ratio < 0.75) & (has_finding == 0)
    print(
        f"| {name} | {budget:,} | {coverage.mean():.0%} | {np.median(ratio):.2f} "
        f"| {has_finding.sum():.0f} of {len(table)} | {is_silent.sum()} |"
    )
    return coverage.mean(), is_silent.mean()


def _find_wrong_model_findings(seed, name):
    fitted_case, data_case = WRONG_FITS[name]
    row_count = len(replace(fitted_case, truth=[1] * len(fitted_case.priors)).data(seed))
    data = data_case.data(seed)[:row_count]
    return list_findings(fit_neural(fitted_case, data, 1000, seed=seed)[1])


def report_wrong_models(first_seed):
    results = map_in_processes(partial(_find_wrong_model_findings, first_seed), WRONG_FITS)
    print("| Case, 1,000 simulations | Findings |\n|---|---|")
    for name, kinds in zip(WRONG_FITS, results, strict=True):
        print(f"| {name} | {', '.join(kinds)} |")
    return all("atypical_data" in kinds for kinds in results)
