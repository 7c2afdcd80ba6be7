"""Measure how often the fit check rejects correct and misspecified models."""

from dataclasses import replace
from itertools import cycle
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import binomtest

from abcboard_core.analysis.reports import FitCheck
from abcboard_worker.jobs.fit_check import check_fresh_fit
from abcboard_worker.models.simulator import Simulator
from tests.support.engine import Fit
from validation.findings_cases import CORRECT_MODELS, EUCLIDEAN, MISFITS, SLICED, SUMMARY, FitCase

MAX_FALSE_ALARM_RATE = 0.02
POPULATION_SIZES = (20, 100, 200)
SIMULATIONS_PER_PARTICLE = 30


def fit_and_check(case: FitCase, seed: int, population_size: int) -> FitCheck:
    """Draw a data set, fit it, and run the fit check on fresh simulations."""
    data = case.draw_dataset(np.random.default_rng([seed, 11]))
    spec = {"distance": case.distance, "seed": seed, "population_size": population_size}
    if case.distance["kind"] == "adaptive_euclidean":
        spec["scheme"] = "classic"
    with TemporaryDirectory() as directory:
        fit = Fit(directory, case.source, case.priors, data, **spec)
        fit.run(max_simulations=SIMULATIONS_PER_PARTICLE * population_size)
        priors = fit.problem.spec.model_priors[0]
        simulator = Simulator(fit.models[0], priors, data, fit.directory)
        return check_fresh_fit(simulator, fit.problem.spec, fit.read_particles())


def count_rejections(case: FitCase, seeds: range) -> int:
    checks = [fit_and_check(case, *pair) for pair in zip(seeds, cycle(POPULATION_SIZES))]
    assert all(check.p_value is not None for check in checks)
    return sum(bool(check.discrepancies) for check in checks)


def report_error_rates(first_seed: int, replicate_count: int = 150) -> bool:
    """Print both tables, and return whether false alarms are under 2% and every misfit is found."""
    print("| Correct model | Distance | `poor_fit` |\n|---|---|--:|")
    false_alarm_count = 0
    for index, (name, case) in enumerate(CORRECT_MODELS.items()):
        start = first_seed + index * replicate_count
        count = count_rejections(case, range(start, start + replicate_count))
        false_alarm_count += count
        print(f"| {name} | {case.distance['kind']} | {count} of {replicate_count} |")
    total = replicate_count * len(CORRECT_MODELS)
    upper_limit = binomtest(false_alarm_count, total).proportion_ci().high
    print(f"| All | | {false_alarm_count / total:.2%}, 95% upper limit {upper_limit:.2%} |")

    print("\n| Misfit | Euclidean | Summary | Sliced Wasserstein |\n|---|--:|--:|--:|")
    seeds, miss_count = range(first_seed, first_seed + 12), 0
    for name, case in MISFITS.items():
        counts = [
            count_rejections(replace(case, distance=distance), seeds)
            for distance in (EUCLIDEAN, SUMMARY, SLICED)
        ]
        miss_count += sum(len(seeds) - count for count in counts)
        print(f"| {name} | {' | '.join(f'{count} of {len(seeds)}' for count in counts)} |")
    return upper_limit < MAX_FALSE_ALARM_RATE and miss_count == 0
