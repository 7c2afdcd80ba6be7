"""Finds the analyses of a pyABC script."""

from abcboard_core.script import CaptureRequest, ScriptCapture
from abcboard_core.store.models import ModelStore
from abcboard_worker.jobs.context import JobContext
from abcboard_worker.scripts.capture import capture_script


def run_job(request: CaptureRequest, context: JobContext) -> ScriptCapture:
    return capture_script(
        ModelStore(context.data_directory.path).get_source(request.model),
        context.temporary_directory,
    )
