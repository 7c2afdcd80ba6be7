"""The job kinds of the results that need a model or POT."""

from pydantic import BaseModel

from abcboard_core.analysis.reports import FitCheck, Predictive
from abcboard_core.job import JobKind


class GenerationRequest(BaseModel):
    """One model's particles in one generation of a run."""

    run: str
    t: int
    model: int


class ReferenceRequest(BaseModel):
    """The distance from a run's generations to a reference run, or else to uploaded draws."""

    run: str
    model: int
    generations: list[int]
    reference: GenerationRequest | None
    draws: str | None
    """The id of a data set."""


class ReferenceResult(BaseModel):
    distances: dict[int, float]
    """By generation; empty where the run lacks one of the reference's parameters."""
    missing: list[str]


PREDICTIVE = JobKind("predictive", GenerationRequest, Predictive, timeout_s=300)
FIT_CHECK = JobKind("fit_check", GenerationRequest, FitCheck, timeout_s=300)
REFERENCE = JobKind("reference", ReferenceRequest, ReferenceResult)
