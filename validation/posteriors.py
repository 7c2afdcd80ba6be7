"""Compares both schemes with the reference ABC posterior at their last threshold."""

from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from validation.cases import POSTERIORS
from validation.parallel import map_in_processes
from validation.reference_implementations import compute_abc_moments

MIN_RETENTION_RATES = {"Mode of 10%": 0.98, "Mode of 3%": 0.9}


@dataclass
class Agreement:
    """Averaged over seeds. Arrays have an entry for each parameter."""

    offsets: np.ndarray
    """The differences from the reference means, in reference sds."""
    sd_ratios: np.ndarray
    ess: float
    mode_retention_rate: float
    """The fraction of runs with at least 1% of their weight above 0."""

    def is_within_bounds(self, case_name):
        return (
            np.abs(self.offsets).max() <= 0.1
            and np.abs(self.sd_ratios - 1).max() <= 0.04
            and self.mode_retention_rate >= MIN_RETENTION_RATES.get(case_name, 0)
        )

    def format_cells(self, case_name):
        ratios = self.sd_ratios
        ratio_range = f"{ratios.min():.2f}" + (f"-{ratios.max():.2f}" if len(ratios) > 1 else "")
        retention = f"{self.mode_retention_rate:.0%}" if case_name in MIN_RETENTION_RATES else ""
        return f"{np.abs(self.offsets).max():.2f} | {ratio_range} | {self.ess:.0f} | {retention}"


def get_run_results(case, budget, seed, source=None, **spec):
    """Fit once, and return the moments, threshold, ESS and whether the minor mode is retained.

    `source(directory, seed)` gives a finished fit whose simulations are reused.
    """
    with TemporaryDirectory() as directory:
        reuse = [source(directory, seed)] if source else ()
        fit = case.fit(directory, case.data(0), seed=seed, reuse=reuse, **spec)
        fit.run(max_simulations=budget)
        particles = fit.read_particles()
        has_mode = particles.weights @ (particles.values[:, 0] > 0) >= 0.01
        return fit.compute_moments(), fit.last_generation.epsilon, fit.last_generation.ess, has_mode


def compare_with_reference(case, seeds, sample_count=40_000, budget=100_000, **spec):
    results = map_in_processes(partial(get_run_results, case, budget, **spec), seeds)
    moments, epsilons, ess, has_mode = zip(*results, strict=True)
    (means, sds), (true_means, true_sds) = (
        np.swapaxes(pairs, 0, 1)
        for pairs in (moments, compute_abc_moments(case, epsilons, sample_count))
    )
    offsets, ratios = ((means - true_means) / true_sds).mean(0), (sds / true_sds).mean(0)
    return Agreement(offsets, ratios, np.mean(ess), np.mean(has_mode))


def report_agreement(first_seed):
    """Print the table, and return whether the pooled scheme is within its bounds."""
    print("| Case | Scheme | Worst mean, in sds | sd ratios | ESS | Mode kept |")
    print("|---|---|--:|--:|--:|--:|")
    passed = True
    for name, case in POSTERIORS.items():
        seeds = range(first_seed, first_seed + 50)
        for scheme in ("pooled", "classic"):
            agreement = compare_with_reference(case, seeds, scheme=scheme)
            label = name if scheme == "pooled" else ""
            print(f"| {label} | {scheme} | {agreement.format_cells(name)} |")
            passed &= scheme != "pooled" or agreement.is_within_bounds(name)
    return passed
