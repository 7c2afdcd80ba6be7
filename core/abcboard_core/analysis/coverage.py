"""Tests whether credible intervals have their nominal coverage (Prangle et al. 2014)."""

import numpy as np
from pydantic import Field

from abcboard_core.analysis.reports import Coverage, CoverageEstimate
from abcboard_core.arrays import Floats
from abcboard_core.errors import ConflictError
from abcboard_core.job import JobKind
from abcboard_core.run import ENDED_STATUSES, Run
from abcboard_core.spec.base import SpecModel
from abcboard_core.spec.run import Seed

LEVELS = np.round(np.r_[0.1:0.95:0.1, 0.95, 0.99], 2)
_FALSE_POSITIVE_RATE = 0.01
"""The probability that any parameter of a calibrated posterior is reported as overconfident."""


class CoverageOptions(SpecModel):
    """The options of a coverage check."""

    datasets: int = Field(100, ge=10, le=2000)
    """The number of data sets to simulate from the prior and fit."""
    max_simulations: int | None = Field(None, ge=1, le=10**12)
    """The budget of each fit. By default, the run's number of simulations."""
    model: int = Field(0, ge=0)
    """In a model choice, the candidate to check."""
    seed: Seed = 0


class CoverageRequest(CoverageOptions):
    """A coverage check of one run."""

    run: str


COVERAGE = JobKind(
    "coverage", CoverageRequest, Coverage, timeout_s=30 * 24 * 3600, is_long_running=True
)


def estimate_coverage_cost(run: Run, options: CoverageOptions) -> CoverageEstimate:
    """Extrapolate the check's cost from `run`. Raise ConflictError if it cannot be checked."""
    if run.spec is None:
        raise ConflictError("An imported history has no model to simulate with.")
    if run.status not in ENDED_STATUSES or not run.generations:
        raise ConflictError("A coverage check needs a run that has ended with a generation.")
    simulations = options.datasets * (options.max_simulations or run.total_simulations)
    seconds = run.walltime_s * simulations / (run.simulations or run.total_simulations or 1)
    return CoverageEstimate(datasets=options.datasets, simulations=simulations, seconds=seconds)


def compute_true_value_ranks(
    values: Floats, weights: Floats, true_values: Floats, tie_breaks: Floats
) -> Floats:
    """Compute the posterior mass (k,) below `true_values` (k,), which is uniform if calibrated.

    `values` is (n, k) and `weights` is (n,). The mass at a discrete true value is split by
    `tie_breaks`, (k,) uniform draws, to keep its rank uniform.
    """
    return np.asarray(
        weights @ (values < true_values) + tie_breaks * (weights @ (values == true_values))
    )


def compute_coverage(names: list[str], ranks: Floats, skipped: int = 0) -> Coverage:
    """Compute the coverage at `LEVELS` from the true values' `ranks` (data sets, parameters)."""
    from scipy.stats import binom

    dataset_count = len(ranks)
    covered_counts = (2 * np.abs(ranks - 0.5)[:, :, None] <= LEVELS).sum(axis=0)
    # Exact binomial tails, with Bonferroni's correction for the levels and the parameters.
    significance_level = _FALSE_POSITIVE_RATE / covered_counts.size
    is_too_narrow = (binom.cdf(covered_counts, dataset_count, LEVELS) < significance_level).any(
        axis=1
    )
    is_too_wide = (binom.sf(covered_counts - 1, dataset_count, LEVELS) < significance_level).any(
        axis=1
    ) & ~is_too_narrow
    overconfident = [name for name, flag in zip(names, is_too_narrow, strict=True) if flag]
    conservative = [name for name, flag in zip(names, is_too_wide, strict=True) if flag]
    messages = []
    if overconfident:
        min_coverage = covered_counts[is_too_narrow][:, LEVELS == 0.9].min() / dataset_count
        messages.append(
            f"Overconfident for {', '.join(overconfident)}: 90% intervals held the truth as seldom "
            f"as {min_coverage:.0%} of the time. Try another distance or a larger population."
        )
    if conservative:
        messages.append(
            f"The intervals of {', '.join(conservative)} are wider than necessary, which is "
            "safe. More simulations would narrow them."
        )
    if not messages:
        messages.append("The intervals held the truth at their nominal rate, within chance.")
    if skipped:
        messages.append(f"{skipped} of the fits gave no posterior and are left out.")
    low, high = binom.ppf([[0.025], [0.975]], dataset_count, LEVELS) / dataset_count
    return Coverage(
        datasets=dataset_count,
        skipped=skipped,
        levels=LEVELS.tolist(),
        parameters=dict(zip(names, (covered_counts / dataset_count).tolist(), strict=True)),
        low=low.tolist(),
        high=high.tolist(),
        overconfident=overconfident,
        conservative=conservative,
        text=" ".join(messages),
    )
