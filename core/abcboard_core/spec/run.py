"""The run spec, as submitted and with every default resolved."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, StringConstraints, model_validator

from abcboard_core.spec.base import SpecModel
from abcboard_core.spec.distances import Distance, format_distance_label, is_adaptive
from abcboard_core.spec.joint_priors import MAX_PARAMETERS, ParameterName, Priors
from abcboard_core.spec.noise import Noise
from abcboard_core.spec.priors import Prior

MAX_POPULATION = 100_000
MAX_CANDIDATES = 20
MAX_GENERATIONS = 10_000
MAX_REUSED_RUNS = 100
MAX_SEED = 2**53 - 1  # the largest integer that JavaScript represents exactly
SIMULATIONS_PER_PARTICLE = 100  # the budget where a spec has no stop rules
NEURAL_BUDGET = 10_000  # the same for the neural scheme
IMPORTANCE_BUDGET, IMPORTANCE_POPULATION = 50_000, 5000  # the defaults under a noise model

Scheme = Literal["pooled", "classic", "neural", "importance", "pyabc"]
Name = Annotated[str, StringConstraints(max_length=200)]
ErrorPolicy = Literal["fail", "reject"]
SimulationTimeout = Annotated[float, Field(gt=0, le=10**7)]
AnalysisIndex = Annotated[int, Field(ge=0, le=10_000)]
Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]


class StopRules(SpecModel):
    """The first rule that is met ends the run. All are totals for the whole run."""

    max_simulations: int | None = Field(None, ge=0, le=10**12)
    """The maximum number of new simulations. It may be 0 in a run that reuses stored ones."""
    max_generations: int | None = Field(None, ge=1, le=MAX_GENERATIONS)
    """Stop after this many generations."""
    min_epsilon: NonNegativeFloat | None = None
    """Stop after the first generation whose threshold is at most this."""
    max_seconds: PositiveFloat | None = None
    """Stop after running for this long."""
    min_acceptance_rate: float | None = Field(None, gt=0, le=1)
    """Stop after the first generation that accepts a smaller fraction of its simulations."""
    min_ess: float | None = Field(None, gt=0, le=10**6)
    """With a noise model, stop once the exact posterior has this effective sample size."""
    finish_generation: bool | None = None
    """Check max_simulations and max_seconds only between generations, as pyABC does."""

    @model_validator(mode="after")
    def _validate_rules(self) -> Self:
        rules = [name for name in type(self).model_fields if name != "finish_generation"]
        if all(getattr(self, rule) is None for rule in rules):
            raise ValueError(f"give at least one of {', '.join(rules)}")
        return self


class EpsilonSchedule(SpecModel):
    """How the classic scheme sets its thresholds."""

    quantile: float | None = Field(None, gt=0, lt=1)
    """Each threshold is this weighted quantile of the last generation's distances."""
    thresholds: list[NonNegativeFloat] | None = Field(None, min_length=1, max_length=10_000)
    """Explicit thresholds, one per generation."""
    initial: NonNegativeFloat | None = None
    """With quantile, the first threshold. By default a sample from the prior sets it."""
    multiplier: PositiveFloat | None = None
    """With quantile, a factor on each quantile."""
    keep_ties: bool | None = None
    """With quantile, let the threshold stay on tied distances, as pyABC does."""

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        if (self.quantile is None) == (self.thresholds is None):
            raise ValueError("give either quantile or thresholds")
        if self.thresholds and (self.initial is not None or self.multiplier):
            raise ValueError("initial and multiplier apply to quantile, not to thresholds")
        if self.thresholds and self.keep_ties is not None:
            raise ValueError("keep_ties applies to quantile, not to thresholds")
        for index, (earlier, later) in enumerate(pairwise(self.thresholds or []), start=1):
            if later > earlier:
                raise ValueError(
                    f"thresholds must be non-increasing, but thresholds[{index}]={later:g} > "
                    f"thresholds[{index - 1}]={earlier:g}"
                )
        return self


class Candidate(SpecModel):
    """One of the models in a model choice."""

    model: Name
    """The id of an uploaded model, or the name of a gallery model."""
    priors: Priors | None = None
    """By parameter name. A gallery model has default priors."""
    prior_probability: PositiveFloat | None = None
    """Relative to those of the other candidates. By default all are equal."""


class CommonSpec(SpecModel):
    """The fields that a run and a comparison share."""

    name: Name | None = None
    model: Name | None = None
    """The id of an uploaded model, or the name of a gallery model."""
    priors: Priors | None = None
    """By parameter name. A gallery model has default priors."""
    candidates: list[Candidate] | None = Field(None, min_length=2, max_length=MAX_CANDIDATES)
    """For model choice, instead of model and priors."""
    dataset: Name | None = None
    """The id of a data set. Without it: the gallery's example, or the model's observed()."""
    true_values: dict[ParameterName, float] | None = Field(None, max_length=MAX_PARAMETERS)
    """Known parameter values, to show in the figures and score against."""
    scheme: Scheme = "pooled"
    """Pooled is the fastest ABC, and classic is pyABC's. Neural needs the fewest simulations.

    A noise model always runs on importance.
    """
    noise: Noise | None = None
    """In place of a distance: one noise model, or one for each fitted column by its name."""
    epsilon: EpsilonSchedule | None = None
    """The classic scheme's thresholds. By default each is the median of the last distances."""
    population_size: int = Field(1000, ge=2, le=MAX_POPULATION)
    """The number of particles in a generation. With a noise model, their limit: 5,000."""
    seed: Seed | None = None
    """The same spec and seed give the same particles. Without one, one is drawn."""
    stop: StopRules | None = None
    """By default 100 simulations per particle; 10,000 for neural, and 50,000 for a noise model."""
    keep_simulations: Literal["auto", "all", "none"] = "auto"
    """Which simulations are stored. Auto keeps the first 256 MB, or 16 MB of a batched model's."""
    reuse: list[Name] | None = Field(None, min_length=1, max_length=MAX_REUSED_RUNS)
    """The ids of runs of the same model and design, whose stored simulations this starts from."""
    simulation_timeout_s: SimulationTimeout | None = None
    """A simulation that takes longer is ended, rejected and counted."""
    on_error: ErrorPolicy = "fail"
    """Whether an exception or a crash in a simulation ends the run, or rejects that simulation."""
    scheduling: Literal["reproducible", "asynchronous"] = "reproducible"
    """Asynchronous does not wait for a round's slowest simulation. A rerun gives other draws."""
    threads: int = Field(1, ge=1, le=1024)
    """The number of threads, and so of cores, that each simulation gets."""
    batch_size: Annotated[int, Field(ge=1, le=2**16)] | Literal["adaptive"] | None = None
    """The rows in each call of simulate_batch. By default 1 for a slow model, else adaptive."""

    @model_validator(mode="after")
    def _validate_model_fields(self) -> Self:
        if self.candidates is None and self.model is None:
            raise ValueError("model is required (or candidates, for model choice)")
        if self.candidates is not None and (self.model is not None or self.priors is not None):
            raise ValueError("give either candidates, or model and priors")
        if len({each.prior_probability is None for each in self.candidates or []}) > 1:
            raise ValueError("give a prior_probability for every candidate, or for none")
        return self


class RunSpec(CommonSpec):
    """The spec of a run, as submitted."""

    distance: Distance | None = None
    """By default a gallery model's, else the file's distance(), its summary(), or learned."""
    analysis: AnalysisIndex | None = None
    """Which analysis of a pyABC script, from 0. Required where it has several."""


class ComparisonSpec(CommonSpec):
    """Runs that differ in their distance or analysis, and in their seed across replicates."""

    distances: list[Distance] | None = Field(None, min_length=1, max_length=20)
    """Required, unless there is a noise model, or the model is a script or a PEtab problem."""
    analyses: list[AnalysisIndex] | None = Field(None, min_length=1, max_length=50)
    """The analyses of a pyABC script to run, from 0. By default all of them."""
    replicates: int = Field(1, ge=1, le=50)
    """The number of runs per distance, with consecutive seeds from the comparison's."""
    datasets: list[Name] | None = Field(None, min_length=1, max_length=1000)
    """The ids of data sets, in place of dataset. Each gets its own runs, in this order."""
    split_by: Name | None = None
    """A column of the data set. The rows of each of its values get their own runs."""

    @model_validator(mode="after")
    def _validate_dataset_fields(self) -> Self:
        if self.datasets and self.dataset:
            raise ValueError("give either dataset or datasets")
        if self.split_by is not None and not self.dataset:
            raise ValueError("split_by needs the table to split, as dataset")
        return self


class ResolvedSpec(RunSpec):
    """A run's spec with every default resolved. Submitting it again reproduces the run."""

    distance: Distance
    seed: Seed
    stop: StopRules

    @property
    def model_priors(self) -> list[dict[str, Prior]]:
        """The priors of each model: one entry, unless the run is a model choice."""
        if self.candidates is None:
            return [self.priors or {}]
        return [candidate.priors or {} for candidate in self.candidates]

    @property
    def prior_probabilities(self) -> list[float]:
        """The prior probability of each model. They sum to 1."""
        weights = [each.prior_probability or 1.0 for each in self.candidates or []] or [1.0]
        return [weight / sum(weights) for weight in weights]


def format_method_label(spec: ResolvedSpec) -> str:
    """Name the distance, or the neural scheme, with its non-default settings."""
    return format_distance_label(spec.distance, "Neural" if spec.scheme == "neural" else None)


def get_classic_scheme_reason(spec: RunSpec) -> str | None:
    """Return why the pooled scheme cannot run `spec`, or None if it can."""
    if spec.scheme == "importance":
        return None
    if spec.candidates is not None:
        return "Model choice runs on the classic scheme, because pooling needs a single model."
    if is_adaptive(spec.distance):
        return "Adaptive distances run on the classic scheme, because pooling needs a fixed one."
    if spec.epsilon is not None:
        return "A threshold schedule runs on the classic scheme, because pooling sets its own."
    return None
