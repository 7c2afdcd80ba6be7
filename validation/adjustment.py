"""Measures the accuracy and coverage of regression adjustment, and when it is withheld."""

import time
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from abcboard_core.weighted import compute_weighted_quantile
from abcboard_worker.adjustment.errors import AdjustmentNotApplicableError
from validation.cases import TUNED, WITH_LIKELIHOOD, WRONG_MODELS
from validation.parallel import map_in_processes
from validation.reference_implementations import exact_posterior, marginal_error, sample_prior


def fit_and_adjust(case, data, budget, should_adjust=True, **spec):
    """Return raw values (n, k), adjusted values or None if withheld, weights, and seconds."""
    with TemporaryDirectory() as directory:
        fit = case.fit(directory, data, **spec).run(max_simulations=budget)
        particles, start = fit.read_particles(), time.perf_counter()
        try:
            adjusted = fit.adjust_particles() if should_adjust else None
        except AdjustmentNotApplicableError:
            adjusted = None
        return particles.values, adjusted, particles.weights, time.perf_counter() - start


def compute_errors(case, seed, budget=30_000):
    """Return the raw, adjusted and raw-at-10x-`budget` errors, and the adjustment's seconds."""
    data = case.data(seed)
    exact = exact_posterior(case, data, case.truth, np.random.default_rng(seed))
    raw, adjusted, weights, seconds = fit_and_adjust(case, data, budget, seed=seed)
    long_run, _, long_run_weights, _ = fit_and_adjust(case, data, 10 * budget, False, seed=seed)
    return (
        marginal_error(raw, weights, exact),
        np.nan if adjusted is None else marginal_error(adjusted, weights, exact),
        marginal_error(long_run, long_run_weights, exact),
        seconds,
    )


def check_intervals(case, budget, seed, **spec):
    """Return whether each 90% interval (k,) covers a prior sample; None if withheld."""
    (truth,) = sample_prior(case, 1, np.random.default_rng([seed, 3]))
    data = replace(case, truth=truth).data(seed)
    _, adjusted, weights, _ = fit_and_adjust(case, data, budget, seed=seed, **spec)
    if adjusted is None:
        return None
    low, high = (compute_weighted_quantile(adjusted, weights, level) for level in (0.05, 0.95))
    return (low <= truth) & (truth <= high)


def compute_coverage(case, seeds, budget=30_000, **spec):
    """Return the (n, k) coverage indicators of the `seeds` whose adjustment is not withheld."""
    results = map_in_processes(partial(check_intervals, case, budget, **spec), seeds)
    return np.reshape(
        [is_covered for is_covered in results if is_covered is not None], (-1, len(case.priors))
    )


def report_accuracy(first_seed):
    print("| Model | Raw, 30,000 | Adjusted, 30,000 | Raw, 300,000 | Withheld | Slowest |")
    print("|---|--:|--:|--:|--:|--:|")
    match_count = 0
    for name, case in WITH_LIKELIHOOD.items():
        results = np.array(
            map_in_processes(partial(compute_errors, case), range(first_seed, first_seed + 5))
        )
        withheld = np.isnan(results[:, 1])
        results[withheld, 1] = results[withheld, 0]  # fall back to the raw error
        raw, adjusted, long_run, _ = np.median(results, axis=0)
        print(
            f"| {name} | {raw:.2f} | {adjusted:.2f} | {long_run:.2f} "
            f"| {withheld.sum()} of 5 | {results[:, 3].max():.2f} s |"
        )
        match_count += adjusted <= long_run
    return match_count >= 4


def report_coverage(first_seed):
    print("| Model | Adjusted, of 200 | 90% intervals that hold the truth, by parameter |")
    print("|---|--:|--:|")
    passed = True
    for name, case in WITH_LIKELIHOOD.items():
        is_covered = compute_coverage(case, range(first_seed, first_seed + 200))
        fractions = ", ".join(f"{fraction:.0%}" for fraction in is_covered.mean(axis=0))
        print(f"| {name} | {len(is_covered)} | {is_covered.mean():.0%} ({fractions}) |")
        passed &= is_covered.mean() >= 0.86
    return passed


def report_withholding(first_seed):
    print("| Case | Withheld, of 10 |\n|---|--:|")
    passed = True
    for name, (fitted_case, data_case) in (
        WRONG_MODELS | {"Two moons": (TUNED["Two moons"],) * 2}
    ).items():
        seeds = range(first_seed, first_seed + 10)
        withheld = sum(
            fit_and_adjust(fitted_case, data_case.data(seed), 30_000, seed=seed)[1] is None
            for seed in seeds
        )
        print(f"| {name} | {withheld} |")
        passed &= withheld == 10
    return passed
