"""The statistics that the engine reports during a run."""

from typing import Literal

from abcboard_core.api_model import ApiModel
from abcboard_core.evidence import Evidence

StopReason = Literal[
    "max_simulations",
    "max_generations",
    "min_epsilon",
    "max_seconds",
    "min_acceptance_rate",
    "min_ess",
    "script",  # a rule of a pyABC script that a spec does not have
    "exact_match",  # every particle is at distance 0
    "thresholds",  # the spec's list of thresholds is exhausted
]

AbortCause = Literal["error", "timeout", "crash"]
"""Why a simulation returned no output at all."""
FailureCause = Literal["non_finite", "empty", AbortCause]
FAILURE_DESCRIPTIONS: dict[FailureCause, str] = {
    "non_finite": "NaN or infinite output",
    "empty": "empty output",
    "error": "an exception",
    "timeout": "a timeout",
    "crash": "a crash",
}
SummaryFailure = Literal["replaced", "extrapolated"]


class NeuralDiagnostics(ApiModel):
    """The checks of the networks behind one generation of the neural scheme."""

    held_out_simulations: int
    held_out_coverage: float
    """How often a network's 90% interval holds the true value of a simulation that it never saw."""
    widening: float
    """The factor by which the likelihood was widened, because it was overconfident on those."""
    disagreement: float
    """The mean total variation distance of each network's posterior from their average."""
    atypicality: float
    """How far out the data is, as a multiple of the 98th percentile of nearby simulations."""
    exchangeable: bool
    """Whether the order of the rows was ignored."""
    learned_summaries: bool
    """Whether the likelihood is that of learned summaries, and not of each number."""


class Generation(ApiModel):
    """One finished generation. In the pooled and neural schemes, one round."""

    t: int
    epsilon: float
    """The threshold. In the neural scheme, how far the posterior moved in this round, in sds.

    In the importance scheme, the likelihood's temperature, which is 1 for the exact posterior.
    """
    simulations: int
    """The number of simulations in this generation only."""
    ess: float
    """The effective sample size, (sum w)^2 / sum w^2."""
    walltime_s: float
    failed_simulations: int = 0
    """Simulations with any status but ok, which are rejected."""
    acceptance_rate: float | None = None
    """The fraction of this generation's simulations that were within its threshold."""
    model_s: float | None = None
    """The wall time spent in the model."""
    distance_s: float | None = None
    """The wall time spent in the distance."""
    model_probabilities: list[float] | None = None
    """In a model choice, in the order of the candidates."""
    candidate_counts: list[tuple[int, int]] | None = None
    """In a model choice, each candidate's simulations and failures in this generation."""
    evidence: list[Evidence] | None = None
    """In the importance scheme, one estimate for each model."""
    neural: NeuralDiagnostics | None = None
    summary_failure: SummaryFailure | None = None
    """Set if the data is unlike a learned distance's simulations. "replaced" means Euclidean."""


class SlowSimulation(ApiModel):
    """A simulation that is still running after far longer than the others took."""

    parameters: str
    """Its parameter values, as text."""
    elapsed_s: float
    typical_s: float | None
    """The mean duration of the finished simulations, if there are any."""
    suggested_timeout_s: float


class Progress(ApiModel):
    """The progress of the current generation."""

    t: int
    """-1 while a distance is learned, or the classic scheme calibrates its first threshold."""
    fraction: float
    """From 0 to 1."""
    simulations: int
    slots: int | None = None
    """The number of simulations that the run may have at once."""
    slow_simulation: SlowSimulation | None = None
    """Reported only while the run has no `simulation_timeout_s`."""
    waiting: str | None = None
    """Why no simulation can run, such as a cluster without workers."""


class RunStatistics(ApiModel):
    """A run's cumulative statistics."""

    simulations: int = 0
    """Every simulation that the run used, with calibration and an unfinished generation."""
    failed_simulations: int = 0
    failure_counts: dict[FailureCause, int] = {}
    """`failed_simulations` by status."""
    empty_outputs: int = 0
    """Outputs with no numbers, including those that a summary or custom distance could score."""
    unrepeatable: bool = False
    """Whether the model's noise ignores the seed, so that a rerun gives other particles."""
    walltime_s: float = 0
    calibration_simulations: int = 0
    """Simulations before generation 0: the repeatability check, and a distance's calibration."""
    check_simulations: int = 0
    """The part of `calibration_simulations` that tested whether the noise follows the seed."""
    calibration_s: float = 0
    slot_s: float = 0
    """The wall time, multiplied by the number of slots that the run had."""
    busy_s: float = 0
    """The part of `slot_s` in the model and the distance."""
    idle_share: float | None = None
    """The rest of `slot_s`, from 0 to 1."""
    batch_size: int | None = None
    """1 if the model's simulate_batch proved slow, so that each call gets one row."""
    warmup_s: float = 0
    """How much longer a process's first call takes, as for compilation. A timeout allows for it."""
    reused_simulations: int = 0
    """The stored simulations of other runs that it started from. `simulations` excludes them."""
    stored_simulations: int = 0
    """The run's own simulations that are kept, to download or reuse."""
    stored_bytes: int = 0
    generations: list[Generation] = []
    progress: Progress | None = None
    model_probabilities: list[float] | None = None
    """In a model choice, the probabilities in the last generation."""

    @property
    def total_simulations(self) -> int:
        """The cost of the result: the run's own simulations and the reused ones."""
        return self.simulations + self.reused_simulations
