"""Selects the stored simulations that a new run reuses, and links them into its directory."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from abcboard_core.checkpoint import read_observed_dataset
from abcboard_core.errors import InputError, NotFoundError
from abcboard_core.history import open_history
from abcboard_core.problem import ModelSource, Problem
from abcboard_core.simulations.compatibility import validate_data, validate_priors
from abcboard_core.simulations.rounds import StoredRound, list_round_files
from abcboard_core.spec.distances import CustomDistance, list_component_distances
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.files import link_or_copy
from abcboard_core.store.inputs import read_model
from abcboard_core.store.models import compute_code_digest
from abcboard_core.store.run_directory import RunDirectory


def attach_reused_rounds(problem: Problem, root: Path) -> Problem:
    """Return `problem` with the rounds of the runs in its spec's `reuse`, in data directory `root`.

    Raises InputError, with the reason, if a run's simulations are not valid for `problem`.
    """
    sources = []
    for index, run_id in enumerate(problem.spec.reuse or []):
        try:
            source = DataDirectory(root).get_run_directory(run_id)
            sources.append(_read_compatible_rounds(source, problem))
        except (InputError, NotFoundError) as error:
            raise InputError(f"cannot reuse run {run_id!r}: {error}", f"reuse.{index}") from None
        if problem.dataset is None and problem.reused_dataset is None:
            with open_history(source.history) as connection:
                problem = replace(problem, reused_dataset=read_observed_dataset(connection))
    return replace(problem, reused_rounds=select_independent_rounds(sources))


def select_independent_rounds(sources: list[list[StoredRound]]) -> tuple[StoredRound, ...]:
    """Count each random stream once: of the sources that share one, the longest sample is taken.

    Generation t of two runs with one seed has the same noise, even where the proposals differ.
    """
    selected: dict[tuple[int, int], list[StoredRound]] = {}
    for rounds in sources:
        streams = defaultdict(list)
        for each in rounds:
            streams[each.metadata.stream_seed, each.metadata.t].append(each)
        for key, group in streams.items():
            selected[key] = max(selected.get(key, []), group, key=count_rows)
    return tuple(each for key in sorted(selected) for each in selected[key])


def count_rows(rounds: list[StoredRound] | tuple[StoredRound, ...]) -> int:
    return sum(each.metadata.row_count for each in rounds)


def link_rounds(rounds: tuple[StoredRound, ...], directory: Path) -> None:
    """Hard-link the files of `rounds` into `directory`, so that it outlives their runs.

    A round file is replaced and a shard is appended to, so neither changes what a link names.
    """
    directory.mkdir()
    for path in list_round_files(rounds):
        # A running source may have replaced a round. Two sources may hold links to one shard.
        with suppress(FileNotFoundError, FileExistsError):
            link_or_copy(path, directory / path.name)


def _read_compatible_rounds(source: RunDirectory, problem: Problem) -> list[StoredRound]:
    try:
        spec = source.read_record().spec
    except (OSError, ValueError):
        raise InputError("its record.json is corrupt.") from None
    if spec is None or spec.scheme == "pyabc":
        raise InputError("a run of stock pyABC keeps no simulations.")
    if spec.candidates:
        raise InputError("it is a model choice, and reuse needs a single model.")
    if not (rounds := source.list_stored_rounds()):
        cause = ': it has keep_simulations = "none"' if spec.keep_simulations == "none" else ""
        raise InputError(f"it has no stored simulations{cause}.")
    _validate_model(read_model(source.get_model_directory(0)), problem.models[0])
    metadata = [each.metadata for each in rounds]
    for priors in {repr(each.priors): each.priors for each in metadata}.values():
        validate_priors(priors, problem.spec.model_priors[0])
    if problem.dataset:  # otherwise the engine validates the result of observed()
        validate_data(metadata, problem.dataset)
    if CustomDistance() in list_component_distances(problem.spec.distance) and not all(
        block.layout.kinds or block.layout.failure for each in metadata for block in each.blocks
    ):
        raise InputError(
            "a custom distance takes each output as the model returned it, but only its fitted "
            "numbers are stored. Return an array, or a dict of the fitted arrays alone."
        )
    return rounds


def _validate_model(stored: ModelSource, model: ModelSource) -> None:
    if (stored.file, compute_code_digest(stored.directory)) != (
        model.file,
        compute_code_digest(model.directory),
    ):
        raise InputError(f"the code of its model, {stored.name}, differs from this run's model.")
    if stored.function != model.function:
        raise InputError("its model has another entry function.")
    if (stored.analysis and stored.analysis.index) != (model.analysis and model.analysis.index):
        raise InputError("it ran another analysis of the script.")
