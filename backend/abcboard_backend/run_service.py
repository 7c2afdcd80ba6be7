"""Operations on runs: launch, resume, edit and delete."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from abcboard_backend.publisher import TaskPublisher
from abcboard_backend.stalls import is_frozen
from abcboard_core.errors import ConflictError
from abcboard_core.resolve import ResolvedRun, resolve_run
from abcboard_core.resolve_datasets import resolve_all_runs
from abcboard_core.run import Comparison, Run, RunRecord, RunState
from abcboard_core.scheduling import validate_scheduling_fields
from abcboard_core.scheme_validation import validate_scheme_fields
from abcboard_core.script import ScriptCapture
from abcboard_core.spec.base import SpecModel
from abcboard_core.spec.run import ComparisonSpec, RunSpec, StopRules
from abcboard_core.stop_policy import StopPolicy
from abcboard_core.store.content_digest import compute_digest
from abcboard_core.store.data_directory import DataDirectory, generate_id
from abcboard_core.store.files import remove_directory
from abcboard_core.store.run_directory import RunDirectory

Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]

_MAX_TAG_COUNT = 50
_RESUME_LOCK_TIMEOUT_S = 2
_DELETE_LOCK_TIMEOUT_S = 5


class OriginalValues(SpecModel):
    """The values that an edit started from."""

    name: str | None = None
    notes: str | None = None
    tags: list[str] | None = None


class RunEdit(SpecModel):
    """Changes to a run's metadata. Omitted fields are unchanged."""

    name: Label | None = None
    notes: str | None = Field(None, max_length=20_000)
    tags: list[Label] | None = Field(None, max_length=_MAX_TAG_COUNT)
    original: OriginalValues = OriginalValues()
    """A name or notes that changed since then give a 409. Changes to the tags are merged."""


class RunService:
    def __init__(self, data_directory: DataDirectory, publisher: TaskPublisher) -> None:
        self._data_directory = data_directory
        self._publisher = publisher
        # Serializes the read-modify-write of run records.
        self._edit_lock = threading.Lock()
        self._launch_lock = threading.Lock()

    def launch_run(
        self, spec: RunSpec, capture: ScriptCapture | None, idempotency_key: str | None = None
    ) -> str:
        """Store and queue a run, and return its id."""
        with self._reserve_id(spec, idempotency_key) as run_id:
            if not (self._data_directory.runs / run_id).exists():
                run = resolve_run(spec, self._data_directory.path, capture)
                self._store_and_publish(run, run_id)
        return run_id

    def launch_comparison(
        self,
        spec: ComparisonSpec,
        capture: ScriptCapture | None,
        idempotency_key: str | None = None,
    ) -> Comparison:
        with self._reserve_id(spec, idempotency_key) as comparison_id:
            if (self._data_directory.comparisons / comparison_id).exists():
                return self._data_directory.read_comparison(comparison_id)
            runs = resolve_all_runs(spec, self._data_directory.path, capture)
            comparison = Comparison(
                id=comparison_id,
                name=spec.name or runs[0].title,
                created=datetime.now(UTC),
                runs=[generate_id() for _ in runs],
                replicates=spec.replicates,
            )
            self._data_directory.add_comparison(comparison)
            siblings: dict[str | None, RunDirectory] = {}  # A sibling has the same data set.
            for run, run_id in zip(runs, comparison.runs, strict=True):
                sibling = siblings.get(dataset := run.spec.dataset)
                siblings[dataset] = self._store_and_publish(run, run_id, comparison.id, sibling)
        return comparison

    @contextmanager
    def _reserve_id(self, spec: SpecModel, idempotency_key: str | None) -> Iterator[str]:
        """Yield a new id, or the same one for each request with this key and spec."""
        if idempotency_key is None:
            yield generate_id()
            return
        with self._launch_lock:
            yield compute_digest([idempotency_key.encode(), spec.model_dump_json().encode()])[:12]

    def _store_and_publish(
        self,
        run: ResolvedRun,
        run_id: str,
        comparison_id: str | None = None,
        sibling: RunDirectory | None = None,
    ) -> RunDirectory:
        with self._data_directory.create_run_directory(
            run_id, run.build_record(comparison_id)
        ) as temporary_directory:
            run.copy_inputs(temporary_directory, sibling)
        run_directory = self._data_directory.get_run_directory(run_id)
        self._publisher.publish("runs", run_directory)
        return run_directory

    def resume_run(self, run: Run, stop: StopRules | None, changes: dict[str, Any]) -> None:
        """Requeue an ended run. `stop`, if given, and `changes` replace fields of its spec.

        The engine rebuilds a corrupt state from the history, and a missing history from the spec.
        """
        if run.spec is None:
            raise ConflictError(
                run.error if run.damaged else "An imported run has no model to run."
            )
        run.require_execution_allowed(run.id)
        run_directory = self._data_directory.get_run_directory(run.id)
        # A run that has just ended may still hold its lock briefly.
        with (
            run_directory.acquire_lock(
                0 if run.status == "running" else _RESUME_LOCK_TIMEOUT_S
            ) as is_locked,
            self._edit_lock,
        ):
            state = RunState(status="failed") if run.damaged else run_directory.read_state()
            if not is_locked and state.status == "cancelled":
                raise ConflictError(
                    f"Cannot resume run {run.id!r}: its process does not respond, and still holds "
                    "its lock. Restart its worker."
                )
            if not is_locked or state.status == "queued":
                raise ConflictError(
                    f"Cannot resume run {run.id!r}: it is queued or running. "
                    "Cancel it first to change its stop rules."
                )
            _validate_stop_rules(state, run.spec.stop, stop)
            if stop is not None or changes:
                spec = run.spec.model_copy(update={"stop": stop or run.spec.stop} | changes)
                validate_scheduling_fields(spec)
                validate_scheme_fields(spec)
                run_directory.write_record(
                    run_directory.read_record().model_copy(update={"spec": spec})
                )
            run_directory.cancel_marker.unlink(missing_ok=True)
            state.status, state.stop_reason, state.error, state.deaths = "queued", None, None, 0
            run_directory.write_state(state)
        self._publisher.publish("runs", run_directory)

    def edit_run(self, run_directory: RunDirectory, edit: RunEdit) -> None:
        with self._edit_lock:
            run_directory.write_record(_apply_edit(run_directory.read_record(), edit))

    def allow_execution(self, run_directory: RunDirectory) -> None:
        with self._edit_lock:
            record = run_directory.read_record()
            run_directory.write_record(record.model_copy(update={"execution_allowed": True}))

    def delete_run(self, run_directory: RunDirectory) -> None:
        """Cancel the run if it is active, then delete its directory."""
        with run_directory.acquire_lock() as is_locked:
            if not is_locked:
                run_directory.cancel_marker.touch()
        with run_directory.acquire_lock(_DELETE_LOCK_TIMEOUT_S) as is_locked:
            if not (is_locked or is_frozen(run_directory)):  # that process exits if it goes on
                raise ConflictError(
                    f"Cannot delete run {run_directory.id!r}: its lock was not released within "
                    f"{_DELETE_LOCK_TIMEOUT_S} s. Retry the request."
                )
            remove_directory(run_directory.path)


def _apply_edit(record: RunRecord, edit: RunEdit) -> RunRecord:
    """Merge the stored record, the edit and the edit's original values (a three-way merge)."""
    changes = edit.model_dump(include={"name", "notes"}, exclude_none=True)
    conflicts = [
        f"{field}: another edit was saved meanwhile. The stored value is now: {stored_value}"
        for field, original_value in edit.original.model_dump(exclude_none=True).items()
        if field in changes
        and (stored_value := getattr(record, field)) not in (original_value, changes[field])
    ]
    if conflicts:
        raise ConflictError("\n".join(conflicts))
    if (tags := edit.tags) is not None:
        if (original_tags := edit.original.tags) is not None:
            removed_tags = set(original_tags) - set(tags)
            added_tags = [tag for tag in tags if tag not in original_tags]
            tags = [tag for tag in record.tags if tag not in removed_tags] + added_tags
        changes["tags"] = list(dict.fromkeys(tags))
        if (tag_count := len(changes["tags"])) > _MAX_TAG_COUNT:
            raise ConflictError(
                f"tags: merging gives {tag_count} tags, but the maximum is {_MAX_TAG_COUNT}."
            )
    return record.model_copy(update=changes)


def _validate_stop_rules(
    state: RunState, old_rules: StopRules, new_rules: StopRules | None
) -> None:
    """Raise ConflictError if the resumed run would stop immediately."""
    if state.stop_reason == "exact_match":
        raise ConflictError("Every particle matches the data exactly, so the run cannot continue.")
    if state.stop_reason == "thresholds":
        raise ConflictError("The run has used all of its thresholds, so it cannot continue.")
    if new_rules is None and state.status != "finished":
        return
    stop = new_rules or old_rules
    met_rules = StopPolicy(stop).find_met_rules(state)
    met_rules.pop("exact_match", None)
    # A rule can end a run just short of its limit, as when the time limit truncates a generation.
    if state.stop_reason == "max_seconds" and stop.max_seconds == old_rules.max_seconds:
        met_rules.setdefault("max_seconds", state.walltime_s)
    for rule, value in met_rules.items():
        advice = (
            "smaller one" if rule.startswith("min_") else "larger one: it is a total for the run"
        )
        raise ConflictError(
            f"stop.{rule}: the run has already met this rule, at {value:.10g}. Give a {advice}."
        )
