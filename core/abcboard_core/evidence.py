"""The marginal likelihood that the importance scheme estimates, with its diagnostics."""

from abcboard_core.api_model import ApiModel

MIN_TRUSTED_ESS = 200


class Evidence(ApiModel):
    """One model's estimate, from all of its simulations up to a generation."""

    log_evidence: float | None = None
    """The natural log of the marginal likelihood. Null if every likelihood was 0."""
    log_evidence_error: float | None = None
    """Its Monte Carlo standard error, which is too small if `ess` is small."""
    ess: float = 0
    """The effective sample size of the exact posterior, before `population_size` limits it."""
    tail_index: float | None = None
    """The Pareto shape of the largest weights. Above 0.7 is unsafe; null if none stands out."""
    max_log_likelihood: float | None = None
    """The largest log-likelihood of any simulation."""
    is_searching: bool
    """Whether the proposals are still moving from the prior to the posterior."""
