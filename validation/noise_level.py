"""Is a shown adjustment ever worse than raw, with an unknown noise level or a failure region?"""

from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_worker.adjustment.adjust import adjust_generation
from abcboard_worker.adjustment.errors import AdjustmentNotApplicableError
from validation.cases import BIRTH_DEATH, UNKNOWN_NOISE_HELD_OUT, UNKNOWN_NOISE_TUNED, Case
from validation.grid_posteriors import sample_grid_posterior
from validation.parallel import map_in_processes
from validation.reference_implementations import marginal_error, sample_prior

_SEED_COUNT = 20
_MAX_ERROR_INCREASE = 0.2  # in exact posterior sds; smaller differences are Monte Carlo error
_MAX_WORSE_FRACTION = 0.02


def compute_errors(case: Case, seed: int) -> Floats:
    """(generations, 2, k): raw and adjusted marginal errors; adjusted is NaN where withheld.

    The generations are a quarter, half and all of the way through one run. Odd seeds draw the true
    parameters from the prior, unless the case has real data.
    """
    rng = np.random.default_rng([seed, 3])
    data = case.data(seed) if case.observed or seed % 2 == 0 else np.array([np.nan])
    while np.isnan(data).any():
        data = replace(case, truth=sample_prior(case, 1, rng)[0]).data(seed)
    exact = sample_grid_posterior(case, data, rng)
    errors = np.full((3, 2, len(case.priors)), np.nan)
    with TemporaryDirectory() as directory:
        fit = case.fit(directory, data, seed=seed).run(max_simulations=100_000)
        for row, t in zip(
            errors,
            (fit.last_generation.t // 4, fit.last_generation.t // 2, fit.last_generation.t),
            strict=True,
        ):
            particles = fit.read_particles(t)
            row[0] = _compute_marginal_errors(particles.values, particles.weights, exact)
            try:
                adjusted = adjust_generation(fit.problem, fit.history, t, 0, fit.directory)
            except AdjustmentNotApplicableError:
                continue
            assert np.isfinite(case.simulate(adjusted, rng)).all(), f"NaN output at seed {seed}"
            row[1] = _compute_marginal_errors(adjusted, particles.weights, exact)
    return errors


def _compute_marginal_errors(values: Floats, weights: Floats, exact: Floats) -> list[float]:
    return [marginal_error(values[:, [i]], weights, exact[:, [i]]) for i in range(exact.shape[1])]


def report_adjustment_errors(first_seed: int) -> bool:
    print("| Model | Tuned on | Shown | Raw error | Adjusted error | Worse than raw |")
    print("|---|---|--:|--:|--:|--:|")
    cases = UNKNOWN_NOISE_TUNED | {"Birth and death": BIRTH_DEATH} | UNKNOWN_NOISE_HELD_OUT
    seeds, worse_count, shown_count = range(first_seed, first_seed + _SEED_COUNT), 0, 0
    for name, case in cases.items():
        errors = np.concatenate(map_in_processes(partial(compute_errors, case), seeds))
        shown = errors[~np.isnan(errors[:, 1, 0])]
        is_worse = (shown[:, 1] - shown[:, 0] > _MAX_ERROR_INCREASE).any(axis=1)
        medians = np.median(shown.mean(axis=2), axis=0) if len(shown) else (np.nan, np.nan)
        raw, adjusted = (f"{median:.2f}".replace("nan", "") for median in medians)
        print(
            f"| {name} | {'no' if name in UNKNOWN_NOISE_HELD_OUT else 'yes'} "
            f"| {len(shown)} of {len(errors)} | {raw} | {adjusted} | {is_worse.sum()} |"
        )
        worse_count, shown_count = worse_count + is_worse.sum(), shown_count + len(shown)
    return bool(shown_count > 0 and worse_count <= _MAX_WORSE_FRACTION * shown_count)
