"""The checks of importance weights, and of what biases a model choice."""

import math
from collections.abc import Iterator

from abcboard_core.analysis.reports import Finding
from abcboard_core.evidence import MIN_TRUSTED_ESS, Evidence
from abcboard_core.run import Run

_MAX_TAIL_INDEX, _MAX_TAIL_CHECK_ESS = 0.7, 1000
_MIN_SUCCESS_RATIO, _MIN_Z_SCORE = 1.1, 4


def describe_unreliable_weights(evidence: Evidence) -> str | None:
    """Complete the sentence "Its weights are unreliable: ...", or return None if they are not."""
    if evidence.log_evidence is None:
        return "no simulation has a positive likelihood"
    if evidence.ess < MIN_TRUSTED_ESS:
        return f"the effective sample size is {evidence.ess:.0f}, and needs to be {MIN_TRUSTED_ESS}"
    if evidence.is_searching:
        return "the search for the posterior has not ended, so a better region may yet be found"
    tail_index = evidence.tail_index or 0
    if tail_index > _MAX_TAIL_INDEX and evidence.ess < _MAX_TAIL_CHECK_ESS:
        return (
            f"the largest weights have a heavy tail (Pareto k = {tail_index:.2f}), so the "
            f"effective sample size of {evidence.ess:.0f} is overstated"
        )
    return None


def check_importance_weights(run: Run) -> Iterator[Finding]:
    """Check every candidate, since each one's evidence enters all the probabilities."""
    last = run.generations[-1]
    sentences = []
    for index, (name, evidence) in enumerate(
        zip(run.model_names, last.evidence or [], strict=False), 1
    ):
        if cause := describe_unreliable_weights(evidence):
            subject = f" of candidate {index}, {name}," if run.model_probabilities else ""
            sentences.append(f"The posterior and the evidence{subject} cannot be trusted: {cause}.")
    if last.epsilon > 1:
        sentences.append(
            f"The particles are wider than the posterior: their likelihood has a temperature of "
            f"{last.epsilon:.3g}, and 1 is exact."
        )
    if sentences:
        yield Finding(
            kind="few_effective_particles",
            title="The effective sample is too small to trust",
            text=" ".join(sentences),
            advice="Extend the run with twice the simulations. If the model is stochastic and the "
            "measurement noise is small beside its own, few simulations ever fit: add the noise in "
            "the model, and use the neural scheme or a distance.",
            parameters=[],
        )


def check_candidate_failures(run: Run) -> Iterator[Finding]:
    """Compare the candidates' failure rates under their priors, which generation 0 samples."""
    counts = run.generations[0].candidate_counts if run.generations else None
    rates = [
        (1 - failed_count / count, count, f"candidate {index}, {name},")
        for index, (name, (count, failed_count)) in enumerate(
            zip(run.model_names, counts or [], strict=False), 1
        )
        if count
    ]
    if len(rates) < 2:
        return
    (low, low_count, worst), (high, high_count, best) = min(rates), max(rates)
    pooled = (low * low_count + high * high_count) / (low_count + high_count)
    error = math.sqrt(max(pooled * (1 - pooled), 0) * (1 / low_count + 1 / high_count))
    if high > _MIN_SUCCESS_RATIO * low and high - low > _MIN_Z_SCORE * error:
        yield Finding(
            kind="unequal_failure_rates",
            title="The candidates fail at different rates",
            text=f"Under its prior, {worst} fails in {1 - low:.0%} of its simulations, and {best} "
            f"in {1 - high:.0%}. A failure counts against its model, so this alone multiplies the "
            f"odds of the first by {low / high:.2g}.",
            advice="If a model returns NaN to rule out parameter values, define constraint(params) "
            "instead, which normalizes its prior. Otherwise fix the failures.",
            parameters=[],
        )
