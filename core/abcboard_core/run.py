"""The stored record and state of a run, and its API representation."""

from datetime import datetime
from typing import Literal, Self

from pydantic import model_validator

from abcboard_core.api_model import ApiModel
from abcboard_core.errors import ConflictError
from abcboard_core.run_statistics import RunStatistics, StopReason
from abcboard_core.spec.run import ResolvedSpec

Status = Literal["queued", "running", "finished", "cancelled", "failed", "interrupted"]
ENDED_STATUSES: frozenset[Status] = frozenset({"finished", "cancelled", "failed"})


def format_replicate_name(group_name: str, seed: int) -> str:
    return f"{group_name}, seed {seed}"


class RunRecord(ApiModel):
    """The fields of a run that the backend writes."""

    name: str
    created: datetime
    spec: ResolvedSpec | None
    """None for an imported pyABC history."""
    model_names: list[str]
    dataset_name: str | None = None
    data_digest: str | None = None
    """A hash of the observed values, equal for runs that fit the same data."""
    scheme_reason: str | None = None
    """Why the run uses another scheme than its spec selected, or what its scheme overrides."""
    comparison: str | None = None
    """The id of the comparison that launched it."""
    replicate_group: str | None = None
    """The name that it shares with the other replicates of its comparison."""
    replicate_name: str | None = None
    """The run name to which `replicate_group` applies. `name` differs after a rename."""
    notes: str = ""
    tags: list[str] = []
    execution_allowed: bool = True
    """False for an imported run until a user allows its model's code to execute."""
    omitted_files: list[str] = []
    """The hidden files and directories that its export or import omitted."""

    @property
    def group_name(self) -> str:
        """The name of the run's replicate group, or its own if it has none or was renamed."""
        if self.replicate_group is not None and self.name == self.replicate_name:
            return self.replicate_group
        return self.name

    def require_execution_allowed(self, run_id: str) -> None:
        """Raise ConflictError if the run has imported code that no user has allowed to execute."""
        if not self.execution_allowed:
            raise ConflictError(
                "This needs the run's imported model, whose code is not allowed to execute. "
                'If you trust its author, choose "Allow code execution" on the run\'s page, or '
                f"run `abcboard allow-execution {run_id}`."
            )


class RunState(RunStatistics):
    """The fields of a run that the worker writes."""

    status: Status = "queued"
    stop_reason: StopReason | None = None
    error: str | None = None
    """The error message, if the run failed."""
    is_simulation_error: bool = False
    """Whether one simulation caused `error`, so that `on_error = "reject"` would get past it."""
    worker: str | None = None
    """The id of the worker that last ran it."""
    starts: int = 0
    """The number of attempts: more than one after an interruption or a resume."""
    deaths: int = 0
    """The number of crashes since it last made progress."""


class Run(RunState, RunRecord):
    """One ABC-SMC fit."""

    id: str
    waiting: str | None = None
    """Why a queued or interrupted run is not running, or a running one makes no progress."""
    completed_fraction: float | None = None
    """The progress toward the nearest limit, from 0 to 1. Null if no stop rule is a limit."""
    remaining_s: float | None = None
    """The estimated time until a running run reaches that limit. Null if there is no estimate."""
    damaged: bool = False
    """Whether its directory is corrupt. The status is then "failed", and `error` has the cause."""

    @model_validator(mode="after")
    def _resolve_batch_size(self) -> Self:
        """Complete the spec with what the worker measured, so that it reproduces the run."""
        if self.batch_size and self.spec and self.spec.batch_size is None:
            self.spec = self.spec.model_copy(update={"batch_size": self.batch_size})
        return self

    @property
    def is_waiting(self) -> bool:
        return self.status in ("queued", "interrupted")


class Comparison(ApiModel):
    """Runs that were launched together."""

    id: str
    name: str
    created: datetime
    runs: list[str]
    """The run ids, ordered by distance and then by replicate."""
    replicates: int
