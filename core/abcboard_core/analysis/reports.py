"""The response models of checks and comparisons of runs."""

from typing import Literal

from pydantic import JsonValue

from abcboard_core.analysis.summary import Band
from abcboard_core.api_model import ApiModel

FindingKind = Literal[
    "failing_simulations",
    "unequal_failure_rates",
    "biased_rejections",
    "dominant_particle",
    "few_effective_particles",
    "earlier_collapse",
    "overconfident_networks",
    "networks_disagree",
    "atypical_data",
    "poor_fit",
    "stalled_threshold",
    "still_moving",
    "at_prior_bound",
    "equals_prior",
    "trade_off",
    "unrepeatable",
    "idle_cores",
]
"""In decreasing order of severity."""
Metric = Literal["simulations", "walltime_s", "ess", "contraction", "error", "reference_distance"]


class Finding(ApiModel):
    """A check that the run failed."""

    kind: FindingKind
    title: str
    text: str
    """The observation that raised the finding."""
    advice: str
    """The recommended action."""
    parameters: list[str]


class SkippedChecks(ApiModel):
    """Checks that could not run, or not in full, for one reason."""

    kinds: list[FindingKind]
    """The findings that these checks could have raised."""
    title: str
    reason: str


class Checks(ApiModel):
    """The outcome of all checks. A run has passed only if both lists are empty."""

    findings: list[Finding]
    skipped: list[SkippedChecks]


class Discrepancy(ApiModel):
    """A statistic in which the data differs significantly from the simulations."""

    statistic: str
    columns: list[str]


class FitCheck(ApiModel):
    """The rank of the data among simulations from the posterior."""

    source: Literal["accepted", "fresh"]
    simulations: int
    """The number of usable simulations."""
    p_value: float | None
    """For all statistics together; null if there were too few simulations."""
    discrepancies: list[Discrepancy]
    """The most significant first; empty if the check passed."""


class Panel(ApiModel):
    """One column of the data with its simulations.

    For a series, `x` is the time or row. For a sample, `x` is the cumulative probability, and
    the other fields hold sorted values: plot `x` against them for distribution functions.
    """

    name: str
    x_name: str
    x: list[float]
    observed: list[float | None]
    """Null for a missing value."""
    band: Band
    draws: list[list[float]]
    """Up to five individual simulations."""
    outside: float
    """The fraction of the observed values that lie outside the 95% band."""
    misfit: bool
    """Whether `outside` exceeds 0.2 and the data deviates far more than the simulations do."""


class Cloud(ApiModel):
    """The first two columns of a sample against each other."""

    names: tuple[str, str]
    observed: list[tuple[float, float]]
    simulated: list[tuple[float, float]]
    """Rows pooled from many simulations."""


class Predictive(ApiModel):
    """Posterior predictive simulations and the observed data."""

    source: Literal["accepted", "fresh", "prior"]
    """Accepted simulations were selected for their small distance, so they overstate the fit."""
    kind: Literal["series", "sample"]
    t: int
    simulations: int
    failed_simulations: int = 0
    panels: list[Panel]
    cloud: Cloud | None = None


class CostCurve(ApiModel):
    """Accuracy against cost, with one entry per generation. Costs are cumulative."""

    t: list[int]
    simulations: list[int]
    walltime_s: list[float]
    contraction: list[float | None]
    error: list[float | None]
    reference_distance: list[float | None]


class Score(ApiModel):
    """One run's row of the scoreboard. A metric that does not apply is null."""

    run: str
    name: str
    group: str
    """The label that it shares with its replicates."""
    simulations: int
    walltime_s: float
    ess: float | None = None
    contraction: float | None = None
    """1 - posterior variance / prior variance, averaged over the parameters."""
    error: float | None = None
    """The root mean square distance of the particles from the true values, in prior sds."""
    reference_distance: float | None = None
    """The 2-Wasserstein distance to the reference, in its sds, per parameter."""
    curve: CostCurve


class Spread(ApiModel):
    """A metric's statistics over replicates."""

    mean: float
    sd: float | None
    """Between seeds; null for a single run."""
    low: float
    high: float
    count: int


class Group(ApiModel):
    """Runs that differ in their seed alone."""

    label: str
    runs: list[str]
    metrics: dict[Metric, Spread]


class Verdict(ApiModel):
    """Which group is best on one metric."""

    winner: str | None
    """A group's label; null where the lead is within the spread between seeds."""
    text: str


class SpecDifference(ApiModel):
    """A field in which the runs' specs differ."""

    field: str
    """A dotted path, such as `distance.kind`."""
    values: list[JsonValue]
    """In the order of the runs; null where a run has no such field."""


class Scoreboard(ApiModel):
    """The comparison metrics of several runs."""

    scores: list[Score]
    groups: list[Group]
    verdicts: dict[Metric, Verdict]
    headline: str
    """The best group, or the reason why the groups cannot be ranked."""
    warnings: list[str]
    differences: list[SpecDifference]


class CoverageEstimate(ApiModel):
    """The cost of a coverage check, extrapolated from the run."""

    datasets: int
    simulations: int
    seconds: float


class Coverage(ApiModel):
    """The coverage of credible intervals on data sets simulated from the prior."""

    datasets: int
    """The number of data sets that were fitted."""
    skipped: int
    """The number of data sets whose fit gave no posterior."""
    levels: list[float]
    parameters: dict[str, list[float]]
    """The fraction of central intervals that contained the true value, at each level."""
    low: list[float]
    """With `high`, the 95% binomial band of a calibrated posterior."""
    high: list[float]
    overconfident: list[str]
    """The parameters whose intervals are significantly too narrow."""
    conservative: list[str]
    """The parameters whose intervals are significantly too wide."""
    text: str
