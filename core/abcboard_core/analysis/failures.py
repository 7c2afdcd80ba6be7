"""Where a run's simulations fail, and whether their rejection may bias its posterior."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from abcboard_core.analysis.population import Population
from abcboard_core.analysis.reports import Finding
from abcboard_core.api_model import ApiModel
from abcboard_core.arrays import Bools, Floats
from abcboard_core.failures import FailureSample
from abcboard_core.history import open_history
from abcboard_core.run import Run
from abcboard_core.run_statistics import FAILURE_DESCRIPTIONS, FailureCause
from abcboard_core.spec.priors import select_free_priors
from abcboard_core.store.run_directory import RunDirectory
from abcboard_core.weighted import compute_weighted_quantile

_SIGNIFICANCE = 0.002
_MIN_NEARBY_COUNT = 5
_MIN_DEPENDENT_RATE, _MIN_RATE = 0.005, 0.1


class FailureGroup(ApiModel):
    cause: FailureCause
    count: int
    """Of all models, in a model choice."""
    message: str | None
    """One failure's parameter values and traceback."""
    parameters: dict[str, list[float]]
    """A sample of where it occurred."""


class Failures(ApiModel):
    """The rejected simulations of a run."""

    groups: list[FailureGroup]
    proposals: dict[str, list[float]]
    """A sample of all parameter values that were proposed, for comparison."""


def read_failures(run_directory: RunDirectory, run: Run, model: int) -> Failures:
    sample = _read_sample(run_directory, run)
    names = list(select_free_priors(run.spec.model_priors[model])) if run.spec else []

    def name_columns(values: Floats | None) -> dict[str, list[float]]:
        return {} if values is None else dict(zip(names, values.T.tolist(), strict=True))

    groups = [
        FailureGroup(
            cause=cause,
            count=count,
            message=sample.messages.get(cause),
            parameters=name_columns(sample.get_values((model, cause))),
        )
        for cause, count in run.failure_counts.items()
    ]
    return Failures(groups=groups, proposals=name_columns(sample.get_values((model, "all"))))


def check_failure_bias(
    run_directory: RunDirectory, run: Run, population: Population, model: int
) -> Iterator[Finding]:
    """Rejections at a constant rate leave a posterior unchanged; those that vary near it do not.

    NaN is not tested: it is how a model says that parameter values are impossible.
    """
    sample = _read_sample(run_directory, run)
    if (proposals := sample.get_values((model, "all"))) is None or run.spec is None:
        return
    names = list(select_free_priors(run.spec.model_priors[model]))
    if not names:
        return
    low, high = np.transpose(
        [
            [
                compute_weighted_quantile(population.get_column(name), population.weights, level)
                for level in (0.005, 0.995)
            ]
            for name in names
        ]
    )

    def select_nearby(values: Floats) -> Floats:
        margin = (high - low) / 4
        is_nearby: Bools = ((low - margin <= values) & (values <= high + margin)).all(axis=1)
        return values[is_nearby]

    nearby_proposals = select_nearby(proposals)
    for cause in ("timeout", "crash", "error"):
        if (values := sample.get_values((model, cause))) is None or not len(nearby_proposals):
            continue
        if len(nearby := select_nearby(values)) < _MIN_NEARBY_COUNT:
            continue
        rate = run.failure_counts.get(cause, 0) / max(run.simulations, 1)
        rate = min(rate * len(nearby) / len(values) * len(proposals) / len(nearby_proposals), 1)
        p_values = stats.ks_2samp(nearby, nearby_proposals, axis=0, method="asymp").pvalue
        dependent = [
            n for n, p in zip(names, p_values, strict=True) if p < _SIGNIFICANCE / len(names)
        ]
        if rate >= (_MIN_DEPENDENT_RATE if dependent else _MIN_RATE):
            yield _describe_bias(cause, rate, dependent)


def _describe_bias(cause: FailureCause, rate: float, dependent_names: list[str]) -> Finding:
    text = (
        f"About {rate:.1%} of the simulations near the posterior gave {FAILURE_DESCRIPTIONS[cause]}"
    )
    if dependent_names:
        text += f", at a rate that depends on {', '.join(dependent_names)}. The posterior has "
        text += "too little weight where they fail."
    else:
        text += ". If those would have fitted better or worse than the rest, the posterior is off."
    return Finding(
        kind="biased_rejections",
        title="Rejected simulations may bias the posterior",
        text=text,
        advice="Run again with a larger simulation_timeout_s, and compare."
        if cause == "timeout"
        else "Fix the cause that the run's page shows, unless those values are impossible.",
        parameters=dependent_names,
    )


def _read_sample(run_directory: RunDirectory, run: Run) -> FailureSample:
    if not (run.failed_simulations and run_directory.history.exists()):
        return FailureSample()
    with open_history(run_directory.history) as connection:
        return FailureSample.read(connection)
