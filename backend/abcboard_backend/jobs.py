"""Submission of worker jobs, and caching of their results."""

import asyncio
import hashlib
import threading
import time
from importlib.metadata import version

from abcboard_backend.publisher import TaskPublisher
from abcboard_core.analysis.derived import DERIVED
from abcboard_core.analysis.jobs import REFERENCE
from abcboard_core.errors import ConflictError, NotFoundError
from abcboard_core.job import Job, JobKind, JobSpec, JobState, Request, Result
from abcboard_core.run import ENDED_STATUSES
from abcboard_core.store.data_directory import DataDirectory, list_ids
from abcboard_core.store.files import remove_directory
from abcboard_core.store.job_directory import JobDirectory
from abcboard_core.workers import list_live_workers

RESULT_RETENTION_S = 30 * 24 * 3600
_NO_WORKER_TIMEOUT_S = 5
_LOCK_TIMEOUT_S = 1


class JobService:
    """Deduplicates jobs by request and `cache_key`, which identifies any other input."""

    def __init__(self, data_directory: DataDirectory, publisher: TaskPublisher) -> None:
        self._data_directory = data_directory
        self._publisher = publisher
        self._version = version("abcboard")
        self._submit_lock = threading.Lock()

    def get_job(self, kind: JobKind[Request, Result], job_id: str) -> Job[Result]:
        if not job_id.startswith(f"{kind.name}-"):
            raise NotFoundError(f"There is no {kind.name} job with the id {job_id[:100]!r}.")
        return _read_job(kind, self._data_directory.get_job_directory(job_id))

    def get_job_id(self, kind: JobKind[Request, Result], request: Request, cache_key: str) -> str:
        return self._get_job_directory(kind, request, cache_key).id

    def find_job(
        self, kind: JobKind[Request, Result], request: Request, cache_key: str = ""
    ) -> Job[Result] | None:
        """Return the job's current state, or None if it was never submitted."""
        job_directory = self._get_job_directory(kind, request, cache_key)
        return _read_job(kind, job_directory) if job_directory.path.is_dir() else None

    def submit_job(
        self, kind: JobKind[Request, Result], request: Request, cache_key: str = ""
    ) -> Job[Result]:
        """Start the job unless it is finished or active. A failed job is retried."""
        # The worker checks this too. Checking here returns a 409 instead of a failed job.
        if kind is not REFERENCE and (run_id := getattr(request, "run", None)):
            record = self._data_directory.get_run_directory(run_id).read_record()
            record.require_execution_allowed(run_id)
            if record.spec and record.spec.scheme == "pyabc" and kind is not DERIVED:
                raise ConflictError("This needs the fast engine, but stock pyABC ran the analysis.")
        job_directory = self._get_job_directory(kind, request, cache_key)
        with self._submit_lock:
            job = _read_job(kind, job_directory)
            is_active = job.status not in ENDED_STATUSES and self._publisher.is_tracking(job.id)
            if job.status == "finished" or (is_active and not job_directory.cancel_marker.exists()):
                return job
            job_directory.path.mkdir(exist_ok=True)
            with job_directory.acquire_lock(_LOCK_TIMEOUT_S) as is_locked:
                if is_locked:
                    request_json = request.model_dump_json()
                    job_directory.write_spec(
                        JobSpec(
                            kind=kind.name,
                            request=request_json,
                            seconds=kind.timeout_s,
                            long=kind.is_long_running,
                        )
                    )
                    job_directory.cancel_marker.unlink(missing_ok=True)
                    job_directory.state_file.unlink(missing_ok=True)
            self._publish_job(job_directory)
            return _read_job(kind, job_directory)

    async def wait_for_result(
        self, kind: JobKind[Request, Result], request: Request, cache_key: str = ""
    ) -> Result:
        """Submit the job and wait for it. Raises ConflictError with the cause if it fails."""
        job = await asyncio.to_thread(self.submit_job, kind, request, cache_key)
        if job.status not in ENDED_STATUSES:
            job_directory = self._data_directory.get_job_directory(job.id)
            await self._wait_until_ended(job_directory)
            job = await asyncio.to_thread(_read_job, kind, job_directory)
        if job.result is None:
            raise ConflictError(job.error or "The job was cancelled.")
        return job.result

    def recover_jobs(self) -> None:
        """Republish the previous server's unfinished jobs, and delete expired results."""
        for job_id in list_ids(self._data_directory.jobs):
            job_directory = self._data_directory.get_job_directory(job_id)
            try:
                if job_directory.get_status() not in ENDED_STATUSES:
                    self._publish_job(job_directory)
                elif time.time() - job_directory.state_file.stat().st_mtime > RESULT_RETENTION_S:
                    remove_directory(job_directory.path)
            except (FileNotFoundError, ValueError):
                remove_directory(job_directory.path)

    async def _wait_until_ended(self, job_directory: JobDirectory) -> None:
        start_time = last_check_time = time.monotonic()
        while (status := job_directory.get_status()) not in ENDED_STATUSES:
            now = time.monotonic()
            if status != "running" and now - last_check_time > _NO_WORKER_TIMEOUT_S:
                last_check_time = now
                if not (
                    self._publisher.broker_reachable
                    and list_live_workers(self._data_directory.workers)
                ):
                    raise ConflictError("This needs a worker, and none can be reached.")
            await asyncio.sleep(min(0.005 + (now - start_time) / 20, 0.25))

    def _publish_job(self, job_directory: JobDirectory) -> None:
        self._publisher.publish(
            "long_jobs" if job_directory.read_spec().long else "jobs", job_directory
        )

    def _get_job_directory(
        self, kind: JobKind[Request, Result], request: Request, cache_key: str
    ) -> JobDirectory:
        content = "\n".join([self._version, cache_key, request.model_dump_json()])
        digest = hashlib.sha256(content.encode()).hexdigest()[:24]
        return JobDirectory(self._data_directory.jobs / f"{kind.name}-{digest}")


def _read_job(kind: JobKind[Request, Result], job_directory: JobDirectory) -> Job[Result]:
    state, result = job_directory.read_state(), None
    if state.status == "finished":
        try:
            result = kind.result.model_validate_json(job_directory.result_file.read_bytes())
        except (FileNotFoundError, ValueError):
            state = JobState(
                status="failed", error="The stored result is corrupt. Retry the request."
            )
    job_class: type[Job[Result]] = Job[kind.result]  # type: ignore[name-defined]
    return job_class(id=job_directory.id, result=result, **dict(state))
