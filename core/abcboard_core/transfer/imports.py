"""Imports an uploaded file as one or more runs, atomically."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import IO

from abcboard_core.errors import InputError
from abcboard_core.readers.archive import wrap_parse_errors
from abcboard_core.store.data_directory import DataDirectory, generate_id
from abcboard_core.store.run_directory import RunDirectory
from abcboard_core.transfer.pyabc_history import convert_history_run, list_history_runs
from abcboard_core.transfer.run_zip import ZIP_MAGIC, read_zip
from abcboard_core.transfer.untrusted import SQLITE_MAGIC


def import_file(data_directory: DataDirectory, file: IO[bytes], filename: str) -> list[str]:
    """Import a pyABC history or an exported run, detected by content. Return the new run ids."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    magic = file.read(len(SQLITE_MAGIC))
    file.seek(0)
    with tempfile.TemporaryDirectory(prefix=".import-", dir=data_directory.runs) as name:
        temporary_directory = Path(name)
        if magic == SQLITE_MAGIC:
            with (temporary_directory / "upload").open("wb") as copy:
                shutil.copyfileobj(file, copy)
            with wrap_parse_errors("a pyABC history"):
                run_directories = _convert_history(
                    temporary_directory / "upload", Path(filename).stem[:180], temporary_directory
                )
        elif magic.startswith(ZIP_MAGIC):
            run_directories = [_create_run_directory(temporary_directory)]
            with wrap_parse_errors("an exported run"):
                read_zip(file, size, temporary_directory / "upload", run_directories[0])
        else:
            raise InputError(
                "this is neither a pyABC history (an SQLite file, often named .db) nor a "
                "run that was exported as a zip.",
                field="file",
            )
        for run_directory in run_directories:
            run_directory.path.rename(data_directory.runs / run_directory.id)
    return [run_directory.id for run_directory in run_directories]


def _create_run_directory(temporary_directory: Path) -> RunDirectory:
    run_directory = RunDirectory(temporary_directory / generate_id())
    run_directory.path.mkdir()
    return run_directory


def _convert_history(upload_path: Path, name: str, temporary_directory: Path) -> list[RunDirectory]:
    version, history_ids = list_history_runs(upload_path)
    run_directories = [_create_run_directory(temporary_directory) for _ in history_ids]
    for history_id, run_directory in zip(history_ids, run_directories, strict=True):
        label = name if len(history_ids) == 1 else f"{name}, run {history_id}"
        convert_history_run(upload_path, version, history_id, label, run_directory)
    return run_directories
