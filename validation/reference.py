"""The example comparison against its closed form, on a fresh data set for each seed."""

from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.cases import REFERENCE
from tests.support.engine import Fit
from validation.parallel import map_in_processes


def make_reference_fit(directory, name, seed, data_seed=0, **spec):
    case = REFERENCE[name]
    spec |= {"distance": {"kind": case.distance}, "seed": seed}
    return Fit(
        directory, case.source, case.priors, case.generate_data(data_seed), case.entry, **spec
    )


def _compute_moment_errors(name, scheme, seed):
    with TemporaryDirectory() as directory:
        fit = make_reference_fit(directory, name, seed, data_seed=seed, scheme=scheme)
        mean, sd = fit.run(max_simulations=20_000).compute_moments()
    exact_mean, exact_sd = REFERENCE[name].compute_exact_posterior(
        REFERENCE[name].generate_data(seed)
    )
    return (mean - exact_mean) / exact_sd, sd / exact_sd


def compare_with_closed_form(name, scheme, seeds):
    """Return the mean offsets in exact sds and the sd ratios, (2, k), averaged over `seeds`."""
    return np.mean(map_in_processes(partial(_compute_moment_errors, name, scheme), seeds), axis=0)


def matches_published_result(name, offsets, ratios):
    if name == "Euclidean":
        return (ratios > 1.5).all()
    return np.abs(offsets).max() < 1 / 3 and ((ratios > 0.85) & (ratios < 1.2)).all()


def report_agreement(first_seed):
    print("| Distance | Scheme | Worst mean, in sds | sd ratios |\n|---|---|--:|--:|")
    passed = True
    for name in REFERENCE:
        for scheme in ("pooled", "classic"):
            offsets, ratios = compare_with_closed_form(
                name, scheme, range(first_seed, first_seed + 30)
            )
            label, max_offset = name if scheme == "pooled" else "", np.abs(offsets).max()
            print(
                f"| {label} | {scheme} | {max_offset:.2f} | {ratios.min():.2f}-{ratios.max():.2f} |"
            )
            passed &= matches_published_result(name, offsets, ratios)
    return passed
