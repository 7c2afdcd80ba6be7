"""Exports a run directory as a zip file, and imports it."""

import json
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from abcboard_core.analysis.derived import DERIVED_FILE, read_added_quantities
from abcboard_core.analysis.population import list_model_generations
from abcboard_core.analysis.predictions import SCENARIOS_FILE, read_scenarios
from abcboard_core.dataset import is_text
from abcboard_core.errors import InputError
from abcboard_core.hidden_files import find_hidden_paths, remove_hidden_paths
from abcboard_core.history import copy_history
from abcboard_core.limits import (
    MAX_ARCHIVE_FILES,
    MAX_SOURCE_BYTES,
    MAX_TEXT_BYTES,
    MEGABYTE,
    check_counts,
    check_size,
)
from abcboard_core.readers.archive import MAX_DIRECTORY_DEPTH, extract_archive, open_zip
from abcboard_core.run import ENDED_STATUSES, RunState
from abcboard_core.spec.priors import select_free_priors
from abcboard_core.spec.run import MAX_CANDIDATES
from abcboard_core.store.data_directory import FORMAT_VERSION
from abcboard_core.store.inputs import read_dataset, read_model
from abcboard_core.store.run_directory import RunDirectory
from abcboard_core.transfer.untrusted import (
    connect_with_limits,
    make_read_only_uri,
    open_validated_history,
    read_validated_particles,
)

ZIP_MAGIC = b"PK"

# Each limit admits the export of the largest valid run.
_MAX_COMPRESSION_RATIO = 1032  # The maximum of Deflate, so only overlapping members exceed it.
_MAX_FILE_COUNT = (MAX_CANDIDATES + 1) * MAX_ARCHIVE_FILES
_MAX_DEPTH = MAX_DIRECTORY_DEPTH + len(("run", "models", "0", "code"))
_MAX_JSON_BYTES = 16 * MEGABYTE
_EXPORTED_NAMES = (
    "record.json",
    "state.json",
    "versions.json",
    "log.txt",
    DERIVED_FILE,
    SCENARIOS_FILE,
    "models",
    "dataset",
    "history.db",
    "history.simulations",
    "reused",
)


def write_zip(run_directory: RunDirectory, output_path: Path) -> list[str]:
    """Export the run, and return the hidden paths that were omitted.

    The history's snapshot is made beside `output_path`.
    """
    # Read the state first: the history may be ahead of it, but must not be behind.
    state, record = run_directory.read_state(), run_directory.read_record()
    hidden_paths = {
        path
        for path in find_hidden_paths(run_directory.path, _list_entry_files(run_directory))
        if path.parts[0] in _EXPORTED_NAMES
    }
    omitted_files = sorted(path.as_posix() for path in hidden_paths)
    record.omitted_files = sorted({*record.omitted_files, *omitted_files})
    # Also protects a recipient who extracts the archive into runs/ instead of importing it.
    record.execution_allowed = record.spec is None
    with zipfile.ZipFile(
        output_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        archive.writestr("format.json", json.dumps({"version": FORMAT_VERSION}))
        archive.writestr("state.json", state.model_dump_json())
        archive.writestr("record.json", record.model_dump_json())
        for path in (
            run_directory.versions,
            run_directory.log,
            run_directory.path / DERIVED_FILE,
            run_directory.path / SCENARIOS_FILE,
            run_directory.path / "models",
            run_directory.dataset,
        ):
            if path.exists():
                _write_tree(
                    archive, run_directory.path, path.relative_to(run_directory.path), hidden_paths
                )
        if run_directory.history.exists():
            copy_history(run_directory.history, output_path.with_suffix(".db"), checkpoint=True)
            archive.write(output_path.with_suffix(".db"), "history.db")
        # After the history, so that the shards hold every output that its journal names.
        for path in [*run_directory.simulations.glob("[!.]*"), *run_directory.reused.rglob("*")]:
            # A running run may remove a file. Deflate is slow, and gains little on random floats.
            with suppress(FileNotFoundError):
                archive.write(
                    path, path.relative_to(run_directory.simulations.parent), zipfile.ZIP_STORED
                )
    return omitted_files


def _write_tree(
    archive: zipfile.ZipFile, root: Path, relative_path: Path, excluded_paths: set[Path]
) -> None:
    """Add a file or a directory tree. Only empty directories get a member of their own."""
    if relative_path in excluded_paths or relative_path.name == "__pycache__":
        return
    path, member_count = root / relative_path, len(archive.filelist)
    for child in sorted(path.iterdir()) if path.is_dir() else ():
        _write_tree(archive, root, relative_path / child.name, excluded_paths)
    if len(archive.filelist) == member_count:
        archive.write(path, relative_path)


def _list_entry_files(run_directory: RunDirectory) -> list[Path]:
    spec = run_directory.read_record().spec
    model_count = len(spec.model_priors) if spec else 0
    models = [read_model(run_directory.get_model_directory(index)) for index in range(model_count)]
    return [model.directory / model.file for model in models]


def read_zip(
    file: IO[bytes], size: int, temporary_directory: Path, run_directory: RunDirectory
) -> None:
    """Import into the empty `run_directory`. The run is not queued, and may not execute code."""
    free_bytes = shutil.disk_usage(run_directory.path).free
    extract_archive(
        file,
        temporary_directory,
        min(100 * MEGABYTE + _MAX_COMPRESSION_RATIO * size, free_bytes),
        max_file_count=_MAX_FILE_COUNT,
        max_depth=_MAX_DEPTH,
        skip_hidden=False,  # They are removed below, once the entry files are known.
    )
    # The archive may also contain the run inside one top-level directory.
    records = [*temporary_directory.glob("record.json"), *temporary_directory.glob("*/record.json")]
    if len(records) != 1:
        raise InputError("The zip file does not hold one exported run, with its record.json.")
    root = records[0].parent
    for json_path in [
        *root.glob("*.json"),
        *root.glob("dataset/*.json"),
        *root.glob("reused/dataset/*.json"),
        *root.glob("models/*/*.json"),
    ]:
        check_size(json_path.name, json_path.stat().st_size, _MAX_JSON_BYTES)
    format_file = root / "format.json"
    if format_file.exists() and json.loads(format_file.read_bytes())["version"] > FORMAT_VERSION:
        raise InputError("The run was exported by a newer abcboard. Upgrade this one to import it.")
    for part in _EXPORTED_NAMES:
        if (root / part).exists():
            shutil.move(root / part, run_directory.path / part)

    # NaN and infinity are serialized as null, which the second validation rejects.
    state = RunState.model_validate_json(run_directory.read_state().model_dump_json())
    if state.status not in ENDED_STATUSES:
        state.status = "cancelled"
    run_directory.write_state(
        state.model_copy(update={"progress": None, "worker": None, "deaths": 0})
    )
    record = run_directory.read_record()
    hidden_files = remove_hidden_paths(run_directory.path, _list_entry_files(run_directory))
    record.omitted_files = sorted({*record.omitted_files, *hidden_files})
    record.comparison, record.execution_allowed = None, record.spec is None
    run_directory.write_record(record)
    _validate_statistics(state)
    _validate_inputs(run_directory)
    _validate_history(run_directory)
    _validate_simulations(run_directory)


def _validate_statistics(state: RunState) -> None:
    for part in (state, *state.generations):
        for field, value in part:
            if field != "epsilon" and isinstance(value, int | float) and not 0 <= value < 1e15:
                raise InputError(f"state.json holds an out-of-range number for {field}.")


def _validate_inputs(run_directory: RunDirectory) -> None:
    record = run_directory.read_record()
    if record.created.tzinfo is None:  # it could not be sorted among the other runs
        raise InputError("record.json gives no time zone for when the run was created.")
    model_count = len(record.spec.model_priors) if record.spec else 0
    if not record.model_names or (record.spec and len(record.model_names) != model_count):
        raise InputError("record.json does not name each of the run's models.")
    for index in range(model_count):
        model = read_model(run_directory.get_model_directory(index))
        entry_path = (model.directory / model.file).resolve()
        if not (entry_path.is_relative_to(model.directory.resolve()) and entry_path.is_file()):
            raise InputError(f"The model's entry file {model.file!r} is not in its directory.")
        check_size("The model's entry file", entry_path.stat().st_size, MAX_SOURCE_BYTES)
    run_directory.read_model_snapshots()
    run_directory.read_log()
    read_scenarios(run_directory)
    added = read_added_quantities(run_directory)
    if added.source and record.spec is None:
        raise InputError(f"{DERIVED_FILE} holds code, but the run has no model.")
    if not all(isinstance(version, str) for version in run_directory.read_versions().values()):
        raise InputError("versions.json does not hold versions.")
    for directory in filter(Path.exists, (run_directory.dataset, run_directory.reused_dataset)):
        _validate_dataset(directory)


def _validate_dataset(directory: Path) -> None:
    with (directory / "arrays.npz").open("rb") as file, open_zip(file) as arrays:
        byte_count = sum(member.file_size - 128 for member in arrays.infolist())
        check_counts(cells=(byte_count - MAX_TEXT_BYTES) // 8)
    data = read_dataset(directory)
    check_counts(cells=sum(array.size for array in data.arrays.values()))
    are_arrays_valid = all(
        (array.dtype == float or (is_text(array) and name in data.design))
        and array.ndim
        and array.size
        for name, array in data.arrays.items()
    )
    if not (are_arrays_valid and data.fitted and set(data.design) <= set(data.arrays)):
        raise InputError("The run's data set does not hold the columns that it names.")


def _validate_simulations(run_directory: RunDirectory) -> None:
    store = run_directory.simulations
    if store.is_file() or not all(path.is_file() for path in store.glob("*")):
        raise InputError(f"{store.name} must be a directory of files.")
    for stored in run_directory.list_stored_rounds():
        layouts = {block.layout for block in stored.metadata.blocks}
        is_valid = all(np.isfinite(column).all() for column in stored.read_draws()) and all(
            len(layout.names) == len(layout.shapes)
            and bool(layout.names) != bool(layout.failure)
            and len(layout.kinds) in (0, len(layout.names))
            for layout in layouts
        )
        if not is_valid:
            raise InputError(f"The stored simulations in {stored.path.name} are corrupt.")


def _validate_history(run_directory: RunDirectory) -> None:
    run = run_directory.read_run()
    if not (run.generations or run_directory.history.exists()):
        return
    if not run_directory.history.is_file():
        raise InputError("The zip file lacks the run's history.db.")
    model_count = len(run.model_names)
    for t, generation in enumerate(run.generations):
        probability_lists = [generation.model_probabilities or [1], run.model_probabilities or [1]]
        if generation.t != t or any(
            len(probabilities) != model_count for probabilities in probability_lists
        ):
            raise InputError(f"state.json does not describe generation {t}.")
    if not run.generations:
        # A run that ended before its first commit has a history without tables.
        with connect_with_limits(
            make_read_only_uri(run_directory.history), run_directory.history
        ) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                return
    with open_validated_history(run_directory.history) as connection:
        for model in range(model_count):
            names = set(select_free_priors(run.spec.model_priors[model])) if run.spec else None
            for t in list_model_generations(run, model):
                particles = read_validated_particles(connection, t, model)
                if not len(particles.weights) or names not in (None, set(particles.names)):
                    raise InputError(f"Generation {t} of the history does not match the run.")
