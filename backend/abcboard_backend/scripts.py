"""Capture of a pyABC script's analyses by a worker job."""

import asyncio

from abcboard_backend.jobs import JobService
from abcboard_core.errors import ConflictError, InputError, NotFoundError
from abcboard_core.run import ENDED_STATUSES
from abcboard_core.script import CAPTURE, CaptureRequest, ScriptCapture
from abcboard_core.spec.run import CommonSpec
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.models import ModelStore


async def capture_model(
    model_id: str, data_directory: DataDirectory, job_service: JobService
) -> ScriptCapture:
    """Return the model's analyses, which are empty unless it is a pyABC script."""
    metadata = await asyncio.to_thread(ModelStore(data_directory.path).get_metadata, model_id)
    if not metadata.is_script:
        return ScriptCapture(analyses=[], warnings=[])
    request = CaptureRequest(model=model_id)
    try:
        return await job_service.wait_for_result(CAPTURE, request)
    except ConflictError as error:
        job = await asyncio.to_thread(job_service.find_job, CAPTURE, request)
        if job is None or job.status not in ENDED_STATUSES:  # No worker is available.
            raise
        raise InputError(str(error), field="model") from None


async def capture_spec(
    spec: CommonSpec, data_directory: DataDirectory, job_service: JobService
) -> ScriptCapture | None:
    """Capture the script that `spec` names. Candidates from several files are plain models."""
    model_ids = {candidate.model for candidate in spec.candidates or []} or {spec.model or ""}
    selects_analysis = getattr(spec, "analysis", None) is not None or getattr(
        spec, "analyses", None
    )
    if len(model_ids) > 1 or (spec.candidates and not selects_analysis):
        return None
    try:
        return await capture_model(model_ids.pop(), data_directory, job_service)
    except NotFoundError:
        return None  # Spec resolution reports this error with the field name.
