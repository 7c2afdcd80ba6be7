"""The immutable values that the engine's parts exchange."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from abcboard_core.arrays import Bools, Floats, Ints
from abcboard_core.evidence import Evidence
from abcboard_core.run_statistics import FailureCause, NeuralDiagnostics, SummaryFailure
from abcboard_core.simulations.shards import OutputBlock, OutputLayout
from abcboard_worker.numerics import LatentDistribution
from abcboard_worker.proposals.mixture import GaussianMixture

EncodedOutput = dict[str, bytes]
"""A simulation's output as the history stores it: one .npy file per array."""

State = dict[str, Any]
"""Named arrays. A number or a string is read back as an array with no axes."""

Proposal = Callable[[int], tuple[Ints, Floats]]
"""Maps n to model indices (n,) and latent points (n, k), padded to the largest model's k."""

ProposalDensity = Callable[[int, Floats], Floats]
"""Maps a model's index and latent points (n, its k) to the proposal's (n,) log density, normalized
for that model. It is called once the plan is sampled, before `update_population`."""


@dataclass(frozen=True)
class AcceptanceCriteria:
    """Which simulations a task returns, and with what."""

    threshold: float
    output_threshold: float
    """Only simulations within this distance are returned with their output."""
    distance_state: Any = None
    """What the distance has fitted to simulations: a scale, or learned summaries."""
    returns_features: bool = False
    """Whether simulations are returned with the features that `fit_state` takes."""


@dataclass(frozen=True)
class OutputQuota:
    """Which outputs a task appends to the simulation store."""

    directory: Path | None
    """None where the task runs on another machine, and so returns the outputs instead."""
    stop_index: float
    """Only simulations with `index + 1 <= stop_index` are written."""
    max_bytes: float
    """A bound for one task, in case the outputs are larger than `stop_index` assumes."""


class SimulationRows(Protocol):
    """Consecutive simulations of one model in round `t`, at `values` (B, k)."""

    @property
    def model(self) -> int: ...
    @property
    def t(self) -> int: ...
    @property
    def start(self) -> int: ...
    @property
    def values(self) -> Floats: ...


@dataclass(frozen=True)
class AcceptedSimulations:
    """The simulations within a threshold, in order, as parallel arrays."""

    indices: Ints
    """Their positions within the generation."""
    distances: Floats
    features: Floats
    """(n, L), where L is 0 unless the criteria request features."""
    outputs: list[EncodedOutput]

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        parts = [part for part in parts if len(part.indices)]
        if not parts:
            return cls(np.empty(0, np.int64), np.empty(0), np.empty((0, 0)), [])
        return cls(
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.distances for part in parts]),
            np.concatenate([part.features for part in parts]),
            [output for part in parts for output in part.outputs],
        )


@dataclass(frozen=True)
class TaskResult:
    """The result of simulating the indices from `start` up to `stop`."""

    start: int
    stop: int
    accepted: AcceptedSimulations
    failures: dict[FailureCause, Ints] = field(default_factory=dict)
    """The indices of the failed simulations. In a journal of format 1 each is -1."""
    messages: dict[FailureCause, str] = field(default_factory=dict)
    """The description of one failure of each cause that has one."""
    empty_count: int = 0
    """Outputs with no numbers, failed or not."""
    output_size: int = 0
    """The count of numbers in the largest output."""
    model_s: float = 0
    distance_s: float = 0
    blocks: list[OutputBlock] = field(default_factory=list)
    """Where the outputs of its leading simulations are stored."""
    unstored_outputs: list[tuple[OutputLayout, Floats]] = field(default_factory=list)
    """Those outputs themselves, if the quota had no directory."""

    @classmethod
    def from_failure(cls, index: int, cause: FailureCause, message: str) -> Self:
        accepted = AcceptedSimulations.concatenate([])
        return cls(index, index + 1, accepted, {cause: np.array([index])}, {cause: message})

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Join consecutive results."""
        if len(parts) == 1:
            return parts[0]
        causes = dict.fromkeys(cause for part in parts for cause in part.failures)
        return cls(
            parts[0].start,
            parts[-1].stop,
            AcceptedSimulations.concatenate([part.accepted for part in parts]),
            {c: np.concatenate([p.failures[c] for p in parts if c in p.failures]) for c in causes},
            {cause: text for part in reversed(parts) for cause, text in part.messages.items()},
            sum(part.empty_count for part in parts),
            max(part.output_size for part in parts),
            sum(part.model_s for part in parts),
            sum(part.distance_s for part in parts),
            cls.list_leading_blocks(parts),
        )

    @staticmethod
    def list_leading_blocks(parts: "Sequence[TaskResult]") -> list[OutputBlock]:
        """List the blocks of consecutive results, up to the first simulation that has none."""
        blocks = []
        for part in parts:
            blocks += part.blocks
            if sum(block.row_count for block in part.blocks) < part.stop - part.start:
                break
        return blocks


@dataclass(frozen=True)
class ParticleBatch:
    """Accepted simulations with their proposals, as parallel arrays."""

    indices: Ints
    """Their positions among the generation's proposals."""
    models: Ints
    latent: Floats
    distances: Floats
    features: Floats
    outputs: NDArray[np.object_]
    """An EncodedOutput each, which is empty where it is not needed."""

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        parts = [part for part in parts if len(part)] or parts[:1]
        names = [each.name for each in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True)
class AcceptancePlan:
    """Sample until `accepted_count` simulations meet the criteria."""

    proposal: Proposal
    log_density: ProposalDensity
    criteria: AcceptanceCriteria
    accepted_count: int
    expected_rate: float = 1
    """An estimate of the acceptance rate. One that is too low wastes simulations."""


@dataclass(frozen=True)
class BatchPlan:
    """Simulate the next batch of a generation that has `generation_size` simulations."""

    proposal: Proposal
    log_density: ProposalDensity
    criteria: AcceptanceCriteria
    generation_size: int
    retained_distances: Floats
    """Those of earlier simulations that can be in the population, and count toward min_epsilon."""


@dataclass(frozen=True)
class ReusePlan:
    """Score the stored simulations of the spec's `reuse`. It calls no model and uses no budget."""

    criteria: AcceptanceCriteria | None
    """None scores nothing, and gives only `Sample.reused_rounds`."""
    rows: slice = field(default_factory=lambda: slice(None))
    """The draws to select within each stored round."""
    excluded_rows: slice = field(default_factory=lambda: slice(0))
    """The draws of each stored round that are never selected, whatever `rows` is."""
    rounds: tuple[int, ...] | None = None
    """The indices of the rounds to select from; by default all."""
    closest_count: int | None = None
    """Return only this many of the accepted: the closest, and any that tie with the last."""


SamplingPlan = AcceptancePlan | BatchPlan | ReusePlan


@dataclass(frozen=True)
class ReusedRound:
    """The selected draws of one stored round that are inside the prior, failed ones included."""

    rows: Ints
    """(n,) their ascending positions in the stored round."""
    latent: Floats
    """(n, k), in the latent space of the scheme's prior."""
    log_proposal: Floats
    """(n,) the log density of the round's proposal in that space."""
    draw_count: int
    """The number of selected draws, including those outside the prior."""


@dataclass(frozen=True)
class Sample:
    """The result of a plan."""

    particles: ParticleBatch
    simulation_count: int
    accepted_count: int
    """It can exceed the number of particles, since an acceptance plan drops the excess."""
    is_truncated: bool
    """Whether a stop rule ended the sampling."""
    unfiltered_features: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """Those of the first batch, accepted or not, where the criteria request features."""
    reused_rounds: tuple[ReusedRound, ...] = ()
    """For a ReusePlan, every stored round. `particles.indices` index their concatenation."""
    is_last: bool = False
    """Whether a limit ends the run if this sample completes its generation."""


@dataclass(frozen=True)
class RoundPlan:
    """A round under asynchronous scheduling, which starts before earlier ones have finished."""

    proposal: GaussianMixture
    """In the latent space of the scheme's prior."""
    size: int
    max_size: int
    """It may grow to this size while the scheme is busy in its `MapFunction`."""
    criteria: AcceptanceCriteria
    """Without the distance's state, which is the scheme's `distance_state`."""
    retained_distances: Floats = field(default_factory=lambda: np.empty(0))
    """Those of all earlier simulations that had finished, which count toward min_epsilon."""


@dataclass(frozen=True)
class RoundSample:
    """Simulations of a `RoundPlan`: those that have finished, or the round's leading ones."""

    proposal: LatentDistribution
    """That of the plan, restricted to what the prior's constraint allows."""
    latent: Floats
    """(n, k), failed and rejected ones included."""
    particles: ParticleBatch
    """The accepted, whose indices are rows of `latent`."""


@dataclass(frozen=True)
class WeightedPopulation:
    """One generation of a scheme."""

    particles: ParticleBatch
    weights: Floats
    """They sum to 1 over all models."""
    epsilon: float
    accepted_count: int | None
    """The number of this generation's own simulations that are within `epsilon`, if it accepts."""
    diagnostics: NeuralDiagnostics | None = None
    summary_failure: SummaryFailure | None = None
    evidence: list[Evidence] | None = None
