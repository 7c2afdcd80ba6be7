"""Round files. A round is the leading draws from one proposal, so it is an importance sample.

A round file is two consecutive .npy arrays: the JSON of a `RoundMetadata`, and an (n, 2k + 1)
matrix with the columns of `RoundDraws`. The outputs are in shards beside it.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset
from abcboard_core.simulations.shards import OutputBlock
from abcboard_core.spec.priors import Prior, select_free_priors
from abcboard_core.store.content_digest import compute_digest, compute_values_digest
from abcboard_core.store.files import write_bytes_atomically

AUTO_LIMIT_BYTES = 256 * 2**20
"""The size of the store with keep_simulations = "auto"."""
AUTO_BATCHED_LIMIT_BYTES = 16 * 2**20
"""Its size for a batched model, which tends to be so fast that writing its outputs slows it."""

_ROUND_PATTERN = "round_*.npy"


class RoundMetadata(BaseModel):
    stream_seed: NonNegativeInt
    """With `t` and `start`, it fixes the random numbers of the round's simulations."""
    t: int
    start: NonNegativeInt
    """The index of the first simulation within generation `t`."""
    model: NonNegativeInt
    priors: dict[str, Prior]
    design_digest: str
    """The result of `compute_design_digest` for the data that the model was given."""
    data_digest: str | None
    """A hash of the fitted values, where the model may have read them."""
    blocks: list[OutputBlock]

    @property
    def names(self) -> list[str]:
        """The free parameters, in the order of the columns."""
        return list(select_free_priors(self.priors))

    @property
    def row_count(self) -> int:
        return sum(block.row_count for block in self.blocks)

    @property
    def byte_count(self) -> int:
        """The size of the outputs and the draws."""
        draw_bytes = compute_draw_bytes(len(self.names))
        return sum(block.row_count * (block.row_bytes + draw_bytes) for block in self.blocks)


class RoundDraws(NamedTuple):
    values: Floats
    """(n, k) values of the free parameters."""
    latent: Floats
    """(n, k) the same points as standard normal quantiles of the round's priors."""
    log_ratios: Floats
    """(n,) log(proposal / prior), which is the same in any coordinates."""


@dataclass(frozen=True)
class StoredRound:
    path: Path
    metadata: RoundMetadata

    def read_draws(self) -> RoundDraws:
        with self.path.open("rb") as file:
            np.load(file, allow_pickle=False)
            matrix = np.load(file, allow_pickle=False)[: self.metadata.row_count]
        count = len(self.metadata.names)
        if matrix.shape != (self.metadata.row_count, 2 * count + 1) or matrix.dtype != float:
            raise ValueError(f"{self.path.name} does not hold the draws that it names")
        return RoundDraws(matrix[:, :count], matrix[:, count:-1], matrix[:, -1])


def get_store_directory(history: Path) -> Path:
    """Return the directory with the simulations of the run whose history is `history`."""
    return history.absolute().with_suffix(".simulations")


def compute_draw_bytes(parameter_count: int) -> int:
    return 8 * (2 * parameter_count + 1)


def compute_design_digest(dataset: Dataset) -> str:
    """Hash all of `dataset` but its fitted values: names, shapes and design values."""
    layout = [(name, array.shape) for name, array in dataset.fitted.items()]
    design = {name: dataset.arrays[name] for name in sorted(dataset.design)}
    return compute_digest(
        [repr([layout, *design]).encode(), compute_values_digest(design).encode()]
    )


def write_round(directory: Path, metadata: RoundMetadata, draws: RoundDraws) -> StoredRound:
    """Write a round, whose shards must be complete. It replaces one with the same indices."""
    path = directory / f"round_{metadata.stream_seed}_{metadata.t}_{metadata.start}.npy"
    content = io.BytesIO()
    np.save(content, np.bytes_(metadata.model_dump_json().encode()))
    np.save(content, np.column_stack(draws))
    write_bytes_atomically(path, content.getvalue())
    return StoredRound(path, metadata)


def list_rounds(directory: Path) -> list[StoredRound]:
    """List the rounds in `directory`, by seed and then in the order of simulation.

    The files are not synchronized to the disk, so a power failure can truncate them. A round then
    ends with its last complete block, which leaves it an importance sample.
    """
    rounds = []
    for path in directory.glob(_ROUND_PATTERN):
        try:
            with path.open("rb") as file:
                text = np.load(file, allow_pickle=False).item()
                metadata = RoundMetadata.model_validate_json(text)
                draw_bytes = metadata.row_count * compute_draw_bytes(len(metadata.names))
                if path.stat().st_size - file.tell() < draw_bytes:
                    continue
        except (FileNotFoundError, EOFError, ValueError):
            continue
        metadata.blocks = _select_complete_blocks(directory, metadata.blocks)
        if metadata.blocks:
            rounds.append(StoredRound(path, metadata))
    return sorted(rounds, key=lambda r: (r.metadata.stream_seed, r.metadata.t, r.metadata.start))


def list_round_files(rounds: Iterable[StoredRound]) -> list[Path]:
    """List the round files and the shards of `rounds`."""
    paths = {
        each.path.with_name(name)
        for each in rounds
        for name in {each.path.name, *(block.shard for block in each.metadata.blocks)}
        if name
    }
    return sorted(paths)


def _select_complete_blocks(directory: Path, blocks: list[OutputBlock]) -> list[OutputBlock]:
    sizes = {"": 0}
    for shard in {block.shard for block in blocks if block.shard}:
        try:
            sizes[shard] = (directory / shard).stat().st_size
        except FileNotFoundError:
            sizes[shard] = -1
    is_incomplete = [block.end_offset > sizes[block.shard] for block in blocks]
    return blocks[: [*is_incomplete, True].index(True)]
