"""The kinds of job, each with the function that computes its result."""

from collections.abc import Callable
from typing import Any

from abcboard_core import preflight as preflight_schemas
from abcboard_core.adjusted import ADJUST
from abcboard_core.analysis.coverage import COVERAGE
from abcboard_core.analysis.derived import DERIVED
from abcboard_core.analysis.jobs import FIT_CHECK, PREDICTIVE, REFERENCE
from abcboard_core.analysis.predictions import PREDICTION
from abcboard_core.job import JobKind
from abcboard_core.script import CAPTURE
from abcboard_worker.jobs import (
    adjust,
    capture,
    coverage,
    derived,
    fit_check,
    prediction,
    predictive,
    preflight,
    reference,
)
from abcboard_worker.jobs.context import JobContext

JobHandler = Callable[[Any, JobContext], Any]

_HANDLERS: list[tuple[JobKind[Any, Any], JobHandler]] = [
    (ADJUST, adjust.run_job),
    (CAPTURE, capture.run_job),
    (COVERAGE, coverage.run_job),
    (DERIVED, derived.run_job),
    (FIT_CHECK, fit_check.run_job),
    (PREDICTION, prediction.run_job),
    (PREDICTIVE, predictive.run_job),
    (preflight_schemas.PREFLIGHT, preflight.run_job),
    (REFERENCE, reference.run_job),
]
JOBS = {kind.name: (kind, handler) for kind, handler in _HANDLERS}
