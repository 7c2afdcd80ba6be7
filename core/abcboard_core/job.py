"""Jobs: cached computations for a page that a worker runs, because they need a model or POT."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import BaseModel

from abcboard_core.api_model import ApiModel
from abcboard_core.run import Status

Request = TypeVar("Request", bound=BaseModel)
Result = TypeVar("Result", bound=BaseModel)


@dataclass(frozen=True)
class JobKind(Generic[Request, Result]):
    """A job type. `abcboard_worker.jobs.<name>` defines it as `KIND`, with the job's function."""

    name: str
    request: type[Request]
    result: type[Result]
    timeout_s: float = 60
    """The time limit, counted from when a worker starts it."""
    is_long_running: bool = False
    """Whether it may use all cores for minutes. Such jobs run serially in a separate queue."""


class JobSpec(BaseModel):
    """The stored request for a job. `seconds` and `long` are those of its `JobKind`."""

    kind: str
    request: str
    """The request, serialized as JSON."""
    seconds: float
    long: bool


class JobState(ApiModel):
    """The status and progress of a job."""

    status: Status = "queued"
    progress: float = 0
    """From 0 to 1."""
    error: str | None = None
    """The error message, if the job failed."""


class Job(JobState, Generic[Result]):
    """A job, with its result once it has finished."""

    id: str
    result: Result | None = None
