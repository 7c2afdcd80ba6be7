"""The directory that the server and its workers share."""

import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from abcboard_core.errors import ConflictError, InputError, NotFoundError
from abcboard_core.run import Comparison, RunRecord
from abcboard_core.store.files import (
    create_directory_atomically,
    require_flock,
    try_lock,
    write_text_atomically,
)
from abcboard_core.store.job_directory import JobDirectory
from abcboard_core.store.run_directory import RunDirectory

FORMAT_VERSION = 2
"""Version 2 adds stored simulations, and histories that hold a carried-over output once."""

_ID_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")
_SUBDIRECTORIES = ("models", "datasets", "runs", "comparisons", "jobs", "workers")


def generate_id() -> str:
    return secrets.token_hex(6)


def is_valid_id(text: str) -> bool:
    return _ID_PATTERN.fullmatch(text) is not None


def list_ids(parent: Path) -> list[str]:
    """List the ids of the complete subdirectories of `parent`, in arbitrary order."""
    with os.scandir(parent) as entries:
        return [entry.name for entry in entries if is_valid_id(entry.name) and entry.is_dir()]


def resolve_resource_path(parent: Path, resource_id: str, resource_name: str) -> Path:
    """Return `parent / resource_id`. Raise NotFoundError if the id is invalid or unknown."""
    if not (is_valid_id(resource_id) and (parent / resource_id).is_dir()):
        raise NotFoundError(f"There is no {resource_name} with the id {resource_id[:100]!r}.")
    return parent / resource_id


@dataclass(frozen=True)
class DataDirectory:
    """Each model, data set, run, comparison and job is a directory that is named by its id."""

    path: Path

    @classmethod
    def open(cls, path: Path) -> Self:
        """Create the directory with mode 0700, or validate an existing one's format version."""
        data_directory = cls(path.expanduser().resolve())
        data_directory.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(data_directory.path.iterdir()):
            with suppress(PermissionError):  # a mounted volume may belong to another user
                data_directory.path.chmod(0o700)
        if not data_directory._format_file.exists():
            data_directory._initialize()
        try:
            version = int(json.loads(data_directory._format_file.read_bytes())["version"])
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{data_directory._format_file} is corrupt: it has no valid version."
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{data_directory.path} has format version {version}, written by a newer abcboard. "
                f"This one reads version {FORMAT_VERSION}. Upgrade abcboard, or choose another "
                "directory."
            )
        require_flock(
            data_directory.path
        )  # After the version check: a newer format is left unchanged.
        if version < FORMAT_VERSION:  # its runs stay valid, but an older abcboard misreads new ones
            data_directory._write_format(data_directory.id)
        for name in _SUBDIRECTORIES:
            (data_directory.path / name).mkdir(mode=0o700, exist_ok=True)
        return data_directory

    def _initialize(self) -> None:
        require_flock(self.path)
        with try_lock(self.path / "format.lock", timeout_s=10):
            if not self._format_file.exists():
                self._write_format(generate_id())

    def _write_format(self, directory_id: str) -> None:
        content = {"version": FORMAT_VERSION, "id": directory_id}
        write_text_atomically(self._format_file, json.dumps(content) + "\n", durable=True)

    @property
    def _format_file(self) -> Path:
        return self.path / "format.json"

    @cached_property
    def id(self) -> str:
        """An identifier that is the same on every machine that mounts the directory."""
        return str(json.loads(self._format_file.read_bytes()).get("id", "default"))

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def comparisons(self) -> Path:
        return self.path / "comparisons"

    @property
    def jobs(self) -> Path:
        return self.path / "jobs"

    @property
    def workers(self) -> Path:
        return self.path / "workers"

    @property
    def local_queue(self) -> Path:
        """The SQLite broker file, used when no Redis URL is configured."""
        return self.path / "queue.db"

    def get_run_directory(self, run_id: str) -> RunDirectory:
        return RunDirectory(resolve_resource_path(self.runs, run_id, "run"))

    def get_job_directory(self, job_id: str) -> JobDirectory:
        return JobDirectory(resolve_resource_path(self.jobs, job_id, "job"))

    def read_comparison(self, comparison_id: str) -> Comparison:
        """Read a comparison, omitting the ids of deleted runs."""
        file = (
            resolve_resource_path(self.comparisons, comparison_id, "comparison") / "comparison.json"
        )
        try:
            comparison = Comparison.model_validate_json(file.read_bytes())
        except ValueError:
            raise ConflictError(f"The comparison is corrupt: {file.name} cannot be read.") from None
        comparison.runs = [run_id for run_id in comparison.runs if (self.runs / run_id).is_dir()]
        return comparison

    def add_comparison(self, comparison: Comparison) -> None:
        with create_directory_atomically(self.comparisons / comparison.id) as directory:
            (directory / "comparison.json").write_text(
                comparison.model_dump_json(), encoding="utf-8"
            )

    def list_run_ids(self) -> list[str]:
        return list_ids(self.runs)

    @contextmanager
    def create_run_directory(self, run_id: str, record: RunRecord) -> Iterator[RunDirectory]:
        """Yield a temporary directory that becomes run `run_id` if the block raises no error."""
        with create_directory_atomically(self.runs / run_id) as temporary_directory:
            run_directory = RunDirectory(temporary_directory)
            run_directory.write_record(record)
            yield run_directory
