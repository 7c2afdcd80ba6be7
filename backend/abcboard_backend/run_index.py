"""A cache of runs, invalidated when a run's files change."""

import os
import re
import sqlite3
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from abcboard_backend.publisher import TaskPublisher
from abcboard_backend.settings import Settings
from abcboard_backend.stalls import get_stall_reason
from abcboard_core.api_model import ApiModel
from abcboard_core.errors import NotFoundError
from abcboard_core.history import open_history
from abcboard_core.remaining_time import add_progress
from abcboard_core.run import Run, RunRecord, RunState, Status
from abcboard_core.store.run_directory import RunDirectory
from abcboard_core.workers import list_live_workers

FileSignature = tuple[tuple[int, int, int] | None, ...]
_MIN_ID_PREFIX_LENGTH = 6
_SIGNATURE_FILE_NAMES = ("record.json", "state.json", "history.db")


class RunQuery(ApiModel):
    """The filters, sort order and pagination of a run list."""

    q: str = Field("", max_length=200)
    """Words that must all occur in the name, notes, tags, model, data set or distance.

    A number matches only a whole number. A word of six characters or more may start the id.
    """
    status: Status | None = None
    tag: str | None = None
    model: str | None = None
    """A model's name."""
    distance: str | None = None
    """A distance's kind."""
    comparison: str | None = None
    """A comparison's id."""
    sort: Literal[
        "created", "name", "status", "model", "distance", "generations", "simulations", "walltime_s"
    ] = "created"
    order: Literal["asc", "desc"] = "desc"
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=1000)


class RunList(ApiModel):
    """One page of runs."""

    runs: list[Run]
    total: int
    """The number of runs that match, on all pages."""
    stored: int
    """The number of stored runs, before filtering."""
    tags: list[str]
    """The tags of all stored runs, as filter values. Likewise `models` and `distances`."""
    models: list[str]
    distances: list[str]


class RunIndex:
    def __init__(self, settings: Settings, publisher: TaskPublisher) -> None:
        self._data_directory = settings.data_directory
        self._has_own_worker = settings.has_own_worker
        self._no_worker_advice = (
            "Run `abcboard worker` with the server's --data and --broker."
            if settings.broker
            else "Restart `abcboard serve` without --no-worker."
        )
        self._publisher = publisher
        self._runs_path = str(settings.data_directory.runs)
        self._cache: dict[str, tuple[FileSignature, Run]] = {}

    def get_run(self, run_id: str) -> Run:
        """Return the run's current state. A corrupt run is returned with `damaged` set."""
        return self.add_wait_reasons(
            [self.get_cached_run(self._data_directory.get_run_directory(run_id).id)]
        )[0]

    def has_run(self, run_id: str) -> bool:
        return run_id in self._data_directory.list_run_ids()

    def list_runs(self) -> list[Run]:
        """List all runs, oldest first, without wait reasons."""
        run_ids, runs = self._data_directory.list_run_ids(), []
        for run_id in self._cache.keys() - run_ids:
            self._cache.pop(run_id, None)
        for run_id in run_ids:
            with suppress(NotFoundError):
                runs.append(self.get_cached_run(run_id))
        return sorted(runs, key=lambda run: run.created)

    def search_runs(self, query: RunQuery) -> RunList:
        runs = self.list_runs()
        matching_runs = [run for run in runs if _matches_query(run, query)]
        matching_runs.sort(key=lambda run: _get_sort_key(run, query.sort))
        if query.order == "desc":
            matching_runs.reverse()
        return RunList(
            runs=self.add_wait_reasons(matching_runs[query.offset : query.offset + query.limit]),
            total=len(matching_runs),
            stored=len(runs),
            tags=sorted({tag for run in runs for tag in run.tags}),
            models=sorted({name for run in runs for name in run.model_names}),
            distances=sorted({_get_distance_kind(run) for run in runs} - {""}),
        )

    def get_cached_run(self, run_id: str) -> Run:
        """Return the run of a validated `run_id`: the same object while its files are unchanged."""
        signature = tuple(
            _get_stat_signature(f"{self._runs_path}/{run_id}/{name}")
            for name in _SIGNATURE_FILE_NAMES
        )
        cache_entry = self._cache.get(run_id)
        if cache_entry is None or cache_entry[0] != signature or not any(signature):
            cache_entry = self._cache[run_id] = (
                signature,
                _read_run(self._data_directory.get_run_directory(run_id)),
            )
        return cache_entry[1]

    def add_wait_reasons(self, runs: list[Run]) -> list[Run]:
        """Return `runs` with the `waiting` field set on each waiting run."""
        directory = self._data_directory
        runs = [
            run.model_copy(update={"waiting": reason})
            if (reason := get_stall_reason(run, directory.runs, directory.workers))
            else run
            for run in runs
        ]
        if not any(run.is_waiting for run in runs):
            return runs
        workers = list_live_workers(self._data_directory.workers)
        queued_ids = self._publisher.list_task_ids("runs", waiting_only=True)
        queue_positions = {run_id: position for position, run_id in enumerate(queued_ids, 1)}

        def get_wait_reason(run_id: str) -> str:
            if not self._publisher.broker_reachable:
                return "The broker cannot be reached. The run starts when it is back."
            if not (workers or self._has_own_worker):
                return f"No worker is running. {self._no_worker_advice}"
            if not any(worker.ready for worker in workers):
                return "A worker is starting. Its very first start also compiles code."
            return f"Number {queue_positions.get(run_id, 1)} in the queue for a free worker."

        return [
            run.model_copy(update={"waiting": get_wait_reason(run.id)}) if run.is_waiting else run
            for run in runs
        ]


def _get_stat_signature(path: str) -> tuple[int, int, int] | None:
    try:
        stat = os.stat(path)  # noqa: PTH116 (Path is 3 times slower)
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


def _read_run(run_directory: RunDirectory) -> Run:
    record, current_file = None, run_directory.record_file
    try:
        record, current_file = run_directory.read_record(), run_directory.state_file
        if run_directory.history.exists():
            run_directory.state_file.stat()  # A worker writes the state first.
        state, current_file = run_directory.read_state(), run_directory.history
        if state.generations and state.status != "running":
            _validate_history(run_directory)
        return add_progress(Run(id=run_directory.id, **dict(record), **dict(state)))
    except (OSError, ValueError) as error:
        if not run_directory.path.is_dir():
            raise NotFoundError(f"The run {run_directory.id} has been deleted.") from None
        cause = "is missing" if isinstance(error, FileNotFoundError) else "cannot be read"
    state = RunState(
        status="failed", error=f"The run's directory is damaged: {current_file.name} {cause}."
    )
    created = datetime.fromtimestamp(run_directory.path.stat().st_mtime, UTC)
    record = record or RunRecord(name=run_directory.id, created=created, spec=None, model_names=[])
    return Run(id=run_directory.id, damaged=True, **dict(record), **dict(state))


def _validate_history(run_directory: RunDirectory) -> None:
    # Open it through SQLite: closing a plain file handle would release this process's POSIX locks
    # on the file.
    run_directory.history.stat()
    try:
        with open_history(run_directory.history) as connection:
            connection.execute("PRAGMA schema_version").fetchall()
            if not connection.execute("PRAGMA page_count").fetchall()[0][0]:
                raise ValueError("empty")
    except sqlite3.DatabaseError as error:
        raise ValueError(error) from None


def _get_distance_kind(run: Run) -> str:
    if run.spec is None:
        return ""
    return "neural" if run.spec.scheme == "neural" else run.spec.distance.kind


def _matches_query(run: Run, query: RunQuery) -> bool:
    words = [run.name, run.notes, run.dataset_name or "", _get_distance_kind(run)]
    text = " ".join([*words, *run.tags, *run.model_names]).casefold()
    return (
        all(_matches_word(word, text, run.id) for word in query.q.casefold().split())
        and query.status in (None, run.status)
        and query.tag in (None, *run.tags)
        and query.model in (None, *run.model_names)
        and query.distance in (None, _get_distance_kind(run))
        and query.comparison in (None, run.comparison)
    )


def _matches_word(word: str, text: str, run_id: str) -> bool:
    if word.isdecimal() and re.search(rf"(?<!\d)0*{word}(?!\d)", text):
        return True
    is_id = len(word) >= _MIN_ID_PREFIX_LENGTH and run_id.casefold().startswith(word)
    return is_id or (word in text and not word.isdecimal())


def _get_sort_key(run: Run, field: str) -> Any:
    match field:
        case "name":
            return run.name.casefold()
        case "model":
            return [name.casefold() for name in run.model_names]
        case "distance":
            return _get_distance_kind(run)
        case "generations":
            return len(run.generations)
    return getattr(run, field)
