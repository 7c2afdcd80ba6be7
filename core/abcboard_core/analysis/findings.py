"""The individual checks of a run. Each yields its findings, and nothing if it passes."""

import math
from collections.abc import Iterator

import numpy as np

from abcboard_core.analysis.density import (
    Marginal,
    compute_prior_curve,
    compute_prior_sd,
    get_frozen_distribution,
    to_prior_scale,
)
from abcboard_core.analysis.population import Population
from abcboard_core.analysis.reports import Finding, FitCheck
from abcboard_core.arrays import Floats
from abcboard_core.run_statistics import FAILURE_DESCRIPTIONS, Generation, RunStatistics
from abcboard_core.weighted import (
    compute_weighted_correlation,
    compute_weighted_mean,
    compute_weighted_quantile,
    compute_weighted_sd,
)

MIN_ESS = 50
"""The effective sample size below which the posterior's shape is too uncertain to check."""
_MAX_BOUNDARY_EXPONENT = 1.15
_LARGER_POPULATION_ADVICE = "Run again with a larger population, and compare two seeds."


def _format_names(names: list[str]) -> str:
    items = names if len(names) <= 6 else [*names[:5], f"{len(names) - 5} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def check_failures(statistics: RunStatistics) -> Iterator[Finding]:
    fraction = statistics.failed_simulations / max(statistics.simulations, 1)
    # Later proposals avoid the failures, so the total can hide a prior that mostly fails.
    initial = sum(g.failed_simulations / max(g.simulations, 1) for g in statistics.generations[:1])
    if fraction < 0.1 and initial < 0.25:
        return
    counts = {cause: count for cause, count in statistics.failure_counts.items() if count}
    if sum(counts.values()) < statistics.failed_simulations:  # stored without the causes
        causes = "NaN, infinite or empty output"
    else:
        causes = " or ".join(
            f"{FAILURE_DESCRIPTIONS[cause]} ({count:,})" for cause, count in counts.items()
        )
    initial_text = f", and {initial:.0%} in the first generation" * (initial > fraction + 0.05)
    advice = "If those values are impossible, narrow the priors or define constraint(params)."
    advice += " Otherwise fix the model."
    if "empty" in counts:
        advice += " If an empty output is valid, use a summary or custom distance that scores it."
    yield Finding(
        kind="failing_simulations",
        title="Many simulations fail",
        text=f"{fraction:.0%} of the simulations gave {causes}{initial_text}. They are rejected, "
        "so the posterior excludes the parameter values at which the model fails.",
        advice=advice,
        parameters=[],
    )


def check_repeatability(statistics: RunStatistics) -> Iterator[Finding]:
    if statistics.unrepeatable:
        yield Finding(
            kind="unrepeatable",
            title="The run is not repeatable",
            text="The model's noise does not follow the seed, so the same seed gives other "
            "particles.",
            advice="Draw from rng, or seed the model's own generator from rng in each simulation.",
            parameters=[],
        )


def check_weights(population: Population) -> Iterator[Finding]:
    count, max_weight = len(population.weights), population.weights.max()
    if max_weight >= max(0.25, 2 / count):
        yield Finding(
            kind="dominant_particle",
            title="One particle holds much of the weight",
            text=f"A single particle holds {max_weight:.0%} of the weight, so the effective sample "
            f"size is {population.ess:.1f} of {count:,}. The summaries mostly describe that one.",
            advice=_LARGER_POPULATION_ADVICE,
            parameters=[],
        )
    elif population.ess < max(MIN_ESS, min(count / 10, 200)):
        yield Finding(
            kind="few_effective_particles",
            title="Too few effective particles",
            text=f"The effective sample size is {population.ess:.0f}, from {count:,} weighted "
            "particles. Intervals and tails will change from seed to seed.",
            advice=_LARGER_POPULATION_ADVICE,
            parameters=[],
        )


def check_earlier_collapse(generations: list[Generation]) -> Iterator[Finding]:
    """Detect a low ESS in an earlier generation. The classic scheme cannot recover a lost mode."""
    size = round(generations[0].ess)  # generation 0 has equal weights
    worst = min(generations, key=lambda generation: generation.ess)
    if worst.ess < min(MIN_ESS, size / 10) and generations[-1].ess >= MIN_ESS:
        yield Finding(
            kind="earlier_collapse",
            title="The effective sample collapsed in an earlier generation",
            text=f"It fell to {worst.ess:.0f} of {size:,} particles in generation {worst.t}. The "
            "later ones descend from those few, and may have lost a tail or a mode.",
            advice=_LARGER_POPULATION_ADVICE,
            parameters=[],
        )


def check_threshold(earlier: Generation, last: Generation) -> Iterator[Finding]:
    if 0 < 0.99 * earlier.epsilon < last.epsilon <= earlier.epsilon:
        yield Finding(
            kind="stalled_threshold",
            title="The threshold has stalled",
            text=f"It fell by {1 - last.epsilon / earlier.epsilon:.1%} since generation "
            f"{earlier.t}, to {last.epsilon:.3g}. The model comes hardly any closer to the data.",
            advice="More simulations will change little. Look at the predictive check; if the "
            "model fits, try a distance that is less sensitive to noise.",
            parameters=[],
        )


def check_convergence(earlier: Population, last: Population) -> Iterator[Finding]:
    tolerance = 3 * math.sqrt(1 / earlier.ess + 1 / last.ess)
    unconverged_names = []
    for name in (name for name in last.names if name in earlier.names):
        old, new = (
            to_prior_scale(p.get_column(name), last.priors.get(name)) for p in (earlier, last)
        )
        old_sd, new_sd = (
            compute_weighted_sd(old, earlier.weights),
            compute_weighted_sd(new, last.weights),
        )
        shift = abs(
            compute_weighted_mean(new, last.weights) - compute_weighted_mean(old, earlier.weights)
        )
        if shift > max(0.5, tolerance) * old_sd or new_sd < min(0.7, 1 - tolerance) * old_sd:
            unconverged_names.append(name)
    if unconverged_names:
        yield Finding(
            kind="still_moving",
            title="The posterior is still moving",
            text=f"Since generation {earlier.t}, the posterior of "
            f"{_format_names(unconverged_names)} has shifted by over half a standard deviation or "
            "narrowed by over 30%.",
            advice="Extend the run with twice the simulations, and see whether it converges.",
            parameters=unconverged_names,
        )


def check_prior_bounds(population: Population) -> Iterator[Finding]:
    for name, prior in population.priors.items():
        low, high = prior.bounds
        if np.isinf([low, high]).all() or (prior.is_integer and high - low < 3):
            continue
        curve = Marginal(population.get_column(name), population.weights, prior).compute_curve()
        for side, bound, end in (("lower", low, 0), ("upper", high, -1)):
            x = curve.x[end]
            if not math.isclose(x, bound, rel_tol=1e-12) or curve.y[end] < 0.8 * curve.y.max():
                continue
            # The KDE reflects at the bound, so it stays high where the density falls to 0.
            if curve.scale != "integer":
                values = to_prior_scale(np.append(population.get_column(name), bound), prior)
                offsets = np.abs(values[:-1] - values[-1])
                if estimate_boundary_exponent(offsets, population.weights) > _MAX_BOUNDARY_EXPONENT:
                    continue
            expected = compute_prior_curve(prior, (x, x), curve.scale).y
            if len(expected) and curve.y[end] > 2 * expected[0]:
                yield Finding(
                    kind="at_prior_bound",
                    title=f"{name} is concentrated at a prior bound",
                    text=f"Its posterior density is high at the {side} bound, {bound:g}, so the "
                    "data may favour values that the prior rules out.",
                    advice="Widen the prior on that side. If the bound is a natural limit, report "
                    "a one-sided interval.",
                    parameters=[name],
                )


def estimate_boundary_exponent(offsets: Floats, weights: Floats) -> float:
    """Fit the density x^(a - 1) to the smaller half of the offsets (n,) from a bound, and return a.

    The maximum likelihood estimate is -1 / mean(log(x / median)). It is 1 for a density that is
    flat at the bound, less for one that rises toward it, and 2 for one that falls linearly to 0.
    """
    median = compute_weighted_quantile(offsets, weights, 0.5)
    if median == 0:
        return 0
    is_near = offsets <= median
    # The floor bounds the influence of a single particle next to the bound.
    log_ratios = np.log(np.maximum(offsets[is_near] / median, 0.01))
    return 1 / max(-float(compute_weighted_mean(log_ratios, weights[is_near])), 1e-9)


def check_prior_change(population: Population) -> Iterator[Finding]:
    unchanged = []
    for name, prior in population.priors.items():
        values, inverse = np.unique(population.get_column(name), return_inverse=True)
        masses = np.bincount(inverse, population.weights)
        cumulative = np.cumsum(masses)
        cdf = get_frozen_distribution(prior).cdf
        below = cdf(values - 1 if prior.is_integer else values)
        # Kuiper's statistic is as sensitive to a change of scale as to a shift.
        statistic = np.max(cumulative - cdf(values)) + np.max(below - (cumulative - masses))
        if statistic < np.clip(2 / math.sqrt(population.ess), 0.05, 0.15):
            unchanged.append(name)
    if unchanged:
        yield Finding(
            kind="equals_prior",
            title="The posterior equals the prior",
            text=f"The data has not changed the distribution of {_format_names(unchanged)}.",
            advice="Check that the model uses it and that the distance is sensitive to it. "
            "Otherwise extend the run, or fix the parameter.",
            parameters=unchanged,
        )


def check_correlations(population: Population) -> Iterator[Finding]:
    """Use rank correlation, which detects a curved ridge and is lower for two separate modes."""
    if len(population.names) < 2:
        return
    ranks = np.column_stack(
        [_compute_ranks(column, population.weights) for column in population.values.T]
    )
    correlation = np.triu(compute_weighted_correlation(ranks, population.weights), 1)
    # The limit is higher where both parameters are well constrained.
    is_wide = np.array([_compute_sd_ratio(population, name) > 0.25 for name in population.names])
    limits = np.where(is_wide[:, None] | is_wide, 0.97, 0.99)
    for row, column in np.argwhere(np.abs(correlation) > limits)[:5]:
        first, second = population.names[row], population.names[column]
        yield Finding(
            kind="trade_off",
            title=f"{first} and {second} trade off",
            text=f"Their rank correlation is {correlation[row, column]:.2f}: the data constrains a "
            "combination of the two far better than either one.",
            advice="Read them together in the corner plot. Fix one, infer the combination, or add "
            "data that separates them.",
            parameters=[first, second],
        )


def _compute_sd_ratio(population: Population, name: str) -> float:
    """Divide the posterior's sd by the prior's; 1 if the prior is unknown."""
    prior = population.priors.get(name)
    values = to_prior_scale(population.get_column(name), prior)
    return (
        float(compute_weighted_sd(values, population.weights)) / compute_prior_sd(prior)
        if prior
        else 1
    )


def _compute_ranks(values: Floats, weights: Floats) -> Floats:
    inverse = np.unique(values, return_inverse=True)[1]
    masses = np.bincount(inverse, weights)
    return np.asarray((np.cumsum(masses) - masses / 2)[inverse], dtype=float)


def check_fit_result(fit: FitCheck) -> Iterator[Finding]:
    if not fit.discrepancies:
        return
    descriptions = dict.fromkeys(
        f"{discrepancy.statistic} ({_format_names(discrepancy.columns)})"
        if discrepancy.columns
        else discrepancy.statistic
        for discrepancy in fit.discrepancies
    )
    yield Finding(
        kind="poor_fit",
        title="The simulations do not reproduce the data",
        text=f"The data differs from {fit.simulations} {fit.source} simulations of the posterior "
        f"in {_format_names(list(descriptions)[:3])}, with p = {fit.p_value:.2g}.",
        advice="Inspect the predictive check. Change the model, add observation noise if it has "
        "none, or widen the priors. If the model is correct, the distance biases the posterior: "
        "compare another.",
        parameters=[],
    )
