"""Decides which simulations a run keeps, and writes their round files.

The simulation processes append the outputs to shards themselves, since sending every output to
the run process would cost a cheap model more than simulating it. A shard has no meaning until a
round file names it, and only the run process writes those.
"""

import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.problem import Problem
from abcboard_core.simulations.rounds import (
    AUTO_BATCHED_LIMIT_BYTES,
    AUTO_LIMIT_BYTES,
    RoundDraws,
    RoundMetadata,
    StoredRound,
    compute_design_digest,
    compute_draw_bytes,
    list_round_files,
    list_rounds,
    write_round,
)
from abcboard_core.simulations.shards import DTYPE, OutputBlock
from abcboard_core.store.content_digest import compute_values_digest
from abcboard_worker.engine.messages import OutputQuota, ProposalDensity
from abcboard_worker.engine.progress import ProgressTracker
from abcboard_worker.priors.joint import JointPrior

_MAX_FREE_SPACE_FRACTION = 0.25  # what "auto" may take of a nearly full disk


@dataclass
class _OpenRound:
    """The leading simulations of one model under the current plan."""

    start: int
    blocks: list[OutputBlock] = field(default_factory=list)
    latent: list[Floats] = field(default_factory=list)
    has_gap: bool = False
    """Whether a simulation was not kept, after which no later one may be."""


class SimulationStore:
    """Keeps simulations in the order of proposal until the size limit, whatever their distance."""

    def __init__(
        self,
        directory: Path,
        problem: Problem,
        priors: list[JointPrior],
        reads_fitted_values: list[bool],
        is_batched: bool,
        tracker: ProgressTracker,
    ) -> None:
        """`problem.dataset` must be set. `reads_fitted_values` has an entry for each model."""
        assert problem.dataset is not None
        self._directory, self._problem, self._tracker = directory, problem, tracker
        self._priors = priors
        self._design_digest = compute_design_digest(problem.dataset)
        data_digest = compute_values_digest(problem.dataset.fitted)
        self._data_digests = [data_digest if reads else None for reads in reads_fitted_values]
        self._observed_size = sum(array.size for array in problem.dataset.fitted.values())
        self._open_rounds: dict[int, _OpenRound] = {}
        self._rounds: list[tuple[StoredRound, int]] = []
        """Each round, in the order of simulation, with the store's size up to its end."""
        self._used_bytes = 0
        self._limit_bytes: float = 0
        self._first_key = (0, 0)
        tracker.stored_count = tracker.stored_bytes = 0
        if problem.spec.keep_simulations != "none":
            directory.mkdir(exist_ok=True)
            for each in list_rounds(directory):
                self._add_round(each)
            self._limit_bytes = self._compute_limit(is_batched)

    def _compute_limit(self, is_batched: bool) -> float:
        if self._problem.spec.keep_simulations == "all":
            return math.inf
        available = _MAX_FREE_SPACE_FRACTION * shutil.disk_usage(self._directory).free
        limit = AUTO_BATCHED_LIMIT_BYTES if is_batched else AUTO_LIMIT_BYTES
        return min(limit, self._tracker.stored_bytes + available)

    def begin_plan(self, t: int, start: int) -> None:
        """Start the rounds of a plan, whose first simulation has the index `start` in round `t`."""
        self._open_rounds = {}
        self._first_key = (t, start)
        earlier = (size for each, size in reversed(self._rounds) if self._is_earlier(each))
        self._used_bytes = next(earlier, 0)

    def get_quota(self, model: int, output_size: int, first_index: int) -> OutputQuota | None:
        """Return what `model` may write, if the next simulation to append has `first_index`."""
        if model in self._open_rounds and self._open_rounds[model].has_gap:
            return None
        available = self._limit_bytes - self._used_bytes
        row_bytes = DTYPE.itemsize * (output_size or self._observed_size)
        row_count = available / (row_bytes + compute_draw_bytes(self._priors[model].dimension))
        if row_count < 1:
            return None
        return OutputQuota(self._directory, first_index + row_count, available)

    def append_batch(
        self, model: int, start: int, latent: Floats, blocks: list[OutputBlock]
    ) -> None:
        """Add the simulations from `start` at `latent` (n, k). `blocks` has their first outputs."""
        if not len(latent):
            return
        current = self._open_rounds.setdefault(model, _OpenRound(start))
        draw_bytes, kept_count = compute_draw_bytes(latent.shape[1]), 0
        for block in () if current.has_gap else blocks:
            row_bytes = block.row_bytes + draw_bytes
            count = int(min(block.row_count, (self._limit_bytes - self._used_bytes) / row_bytes))
            if count > 0:
                _extend_blocks(current.blocks, block._replace(row_count=count))
                self._used_bytes += count * row_bytes
                kept_count += count
            if count < block.row_count:
                break
        current.latent.append(latent[:kept_count].copy())
        current.has_gap |= kept_count < len(latent)

    def end_plan(self, log_density: ProposalDensity) -> None:
        """Write the plan's rounds. They replace those of an earlier attempt at the same plan."""
        if not any(current.blocks for current in self._open_rounds.values()):
            return
        while self._rounds and not self._is_earlier(self._rounds[-1][0]):
            replaced, _ = self._rounds.pop()
            replaced.path.unlink()
            self._tracker.stored_count -= replaced.metadata.row_count
        for model, current in sorted(self._open_rounds.items(), key=lambda item: item[1].start):
            if not current.blocks:
                continue
            prior, latent = self._priors[model], np.concatenate(current.latent)
            metadata = RoundMetadata.model_construct(
                stream_seed=self._problem.stream_seed,
                t=self._first_key[0],
                start=current.start,
                model=model,
                priors=self._problem.spec.model_priors[model],
                design_digest=self._design_digest,
                data_digest=self._data_digests[model],
                blocks=current.blocks,
            )
            log_ratios = log_density(model, latent) - prior.compute_log_density(latent)
            draws = RoundDraws(
                prior.to_parameters(latent), prior.to_normal_latent(latent), log_ratios
            )
            self._add_round(write_round(self._directory, metadata, draws))

    def remove_unused_files(self, journaled_blocks: Iterable[OutputBlock]) -> None:
        """Remove what a killed process or a replaced round left. No task may be running."""
        used = {path.name for path in list_round_files(each for each, _ in self._rounds)}
        used |= {block.shard for block in journaled_blocks}
        for path in self._directory.glob("*"):
            if path.name not in used:
                path.unlink()

    def _is_earlier(self, stored: StoredRound) -> bool:
        return (stored.metadata.t, stored.metadata.start) < self._first_key

    def _add_round(self, stored: StoredRound) -> None:
        size = stored.metadata.byte_count + (self._rounds[-1][1] if self._rounds else 0)
        self._rounds.append((stored, size))
        self._tracker.stored_count += stored.metadata.row_count
        self._tracker.stored_bytes = size


def _extend_blocks(blocks: list[OutputBlock], block: OutputBlock) -> None:
    """Append `block`, or merge it into the last one if it continues that in the same shard."""
    last = blocks[-1] if blocks else None
    if last and (last.shard, last.end_offset, last.layout) == (
        block.shard,
        block.offset,
        block.layout,
    ):
        blocks[-1] = last._replace(row_count=last.row_count + block.row_count)
    else:
        blocks.append(block)
