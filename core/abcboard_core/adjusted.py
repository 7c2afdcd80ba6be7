"""The request and result of the regression adjustment job."""

from pydantic import BaseModel

from abcboard_core.job import JobKind


class AdjustRequest(BaseModel):
    run: str
    t: int
    model: int = 0
    method_version: int = 2
    """Part of the job's cache key. Increment it when the method or its checks change."""


class Adjustment(BaseModel):
    """The adjusted particles, or the reason why the adjustment is not applicable."""

    values: list[list[float]] | None = None
    """Shape (particles, parameters), in the history's order."""
    reason: str | None = None


ADJUST = JobKind("adjust", AdjustRequest, Adjustment, timeout_s=120)
