"""The inputs of a fit: its spec, models and data."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from abcboard_core.dataset import Dataset
from abcboard_core.script import Analysis
from abcboard_core.simulations.rounds import StoredRound
from abcboard_core.spec.run import MAX_SEED, ResolvedSpec
from abcboard_core.store.content_digest import compute_digest


@dataclass(frozen=True)
class ModelSource:
    """The location and entry point of a model's code."""

    name: str
    directory: Path
    file: str
    """The entry file, relative to `directory`."""
    function: str | None = None
    """The simulator's name; by default simulate_batch, simulate or model."""
    analysis: Analysis | None = None
    """Set where the file is a pyABC script."""
    model_index: int = 0
    """The model's index among those of the analysis."""


@dataclass(frozen=True)
class Problem:
    """A spec with the models and the data that it references."""

    spec: ResolvedSpec
    models: tuple[ModelSource, ...]
    """One model, or the candidates of a model choice in the spec's order."""
    dataset: Dataset | None
    """None where the first model's observed() gives the data."""
    reused_rounds: tuple[StoredRound, ...] = ()
    """The stored simulations of the runs in the spec's `reuse`."""
    reused_dataset: Dataset | None = None
    """What observed() gave those runs. It is not called again, since it may call the model."""

    @cached_property
    def stream_seed(self) -> int:
        """The seed of new proposals and simulations, which differs from each reused round's."""
        if not self.reused_rounds:
            return self.spec.seed
        reused_seeds = sorted({each.metadata.stream_seed for each in self.reused_rounds})
        return int(compute_digest([repr([self.spec.seed, reused_seeds]).encode()]), 16) & MAX_SEED
