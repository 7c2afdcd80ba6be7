"""Compares runs that reuse stored simulations with the reference ABC posterior."""

from dataclasses import replace
from functools import partial

from validation.cases import POSTERIORS
from validation.posteriors import compare_with_reference

CHANGES = ("distance", "data", "prior")
_SOURCE_BUDGET = 50_000


def widen_prior(prior):
    if prior["kind"] == "normal":
        return prior | {"mean": prior["mean"] + prior["sd"] / 2, "sd": 1.5 * prior["sd"]}
    is_probability = (prior["low"], prior["high"]) == (0, 1)
    return prior if is_probability else prior | {"high": 2 * prior["high"] - prior["low"]}


def run_source(case, change, budget, directory, seed):
    """Fit `case` with another distance, other data or a wider prior, and with the same seed."""
    data = case.data(0)
    if change == "distance":
        case = replace(case, distance={"kind": "euclidean", "p": 1, "scale": "mad"})
    elif change == "prior":
        case = replace(case, priors={name: widen_prior(p) for name, p in case.priors.items()})
    else:
        data = data + 1  # one sd of the noise in most cases, and 20 in the thin ridge
    return case.fit(directory, data, seed=seed, keep_simulations="all").run(max_simulations=budget)


def report_agreement(first_seed, seed_count=30):
    """Print the table, and return whether reused runs are within the pooled scheme's bounds."""
    print("| Case | Other | New simulations | Worst mean, in sds | sd ratios | ESS | Mode kept |")
    print("|---|---|--:|--:|--:|--:|--:|")
    passed = True
    seeds = range(first_seed, first_seed + seed_count)
    for name, case in POSTERIORS.items():
        for change in CHANGES:
            source = partial(run_source, case, change, _SOURCE_BUDGET)
            for budget in (0, _SOURCE_BUDGET):
                agreement = compare_with_reference(case, seeds, budget=budget, source=source)
                print(f"| {name} | {change} | {budget:,} | {agreement.format_cells(name)} |")
                passed &= agreement.is_within_bounds(name)
    return passed
