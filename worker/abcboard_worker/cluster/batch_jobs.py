"""Keeps batch jobs with Dask workers submitted while there is work, and none otherwise."""

import asyncio
import re
import secrets
import shlex
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dask_jobqueue.lsf import LSFJob
from dask_jobqueue.pbs import PBSJob
from dask_jobqueue.slurm import SLURMJob

from abcboard_core.cluster import BatchSettings
from abcboard_core.errors import InputError
from abcboard_worker.cluster.launch import WORKER_ENVIRONMENT, list_worker_arguments

_SYSTEMS = {
    "slurm": (SLURMJob, ["squeue", "--noheader", "--jobs"]),
    "pbs": (PBSJob, ["qstat"]),
    "lsf": (LSFJob, ["bjobs"]),
}
_ENDED_PATTERN = re.compile(
    r"^\s*$|Invalid job id|Unknown Job|has finished|not found|\b(EXIT|DONE)\b"
)
_RESERVED_OPTIONS = {"processes", "nanny", "protocol", "security", "worker_command", "scheduler"}
_LIST_OPTIONS = (
    "job_script_prologue",
    "job_extra_directives",
    "job_directives_skip",
    "worker_extra_args",
)
_RETRY_INTERVAL_S = 15


def create_job(settings: BatchSettings, address: str, credentials: Path) -> Any:
    """Raises InputError for an option that the batch system does not have."""
    options = settings.job_options
    if reserved := sorted(options.keys() & _RESERVED_OPTIONS):
        raise InputError(f"{reserved[0]} is set by abcboard. Remove it from the cluster file.")
    prologue, arguments = (
        options.get(key, []) for key in ("job_script_prologue", "worker_extra_args")
    )
    for name in _LIST_OPTIONS:
        if not isinstance(options.get(name, []), list):
            raise InputError(f"{name} must be a list of strings.")
    if settings.kind == "lsf":  # `bjobs -l` shows a job's script to every user
        path = shlex.quote(str(credentials))
    else:
        path = '"$credentials"'
        prologue = [
            *prologue,
            f"credentials=$(mktemp); trap 'rm -f {path}' EXIT; trap exit TERM",
            f"cat > {path} <<'END'\n{credentials.read_text()}END",
        ]
    options |= {
        "job_script_prologue": [
            *prologue,
            *(f"export {k}={v}" for k, v in WORKER_ENVIRONMENT.items()),
        ],
        "worker_extra_args": [*arguments, *list_worker_arguments(path)],
        "processes": 1,
        "nanny": False,
    }
    job_class, _ = _SYSTEMS[settings.kind]
    try:
        name = f"{settings.kind}-{secrets.token_hex(3)}"
        return job_class(address, name, **{"job_name": "abcboard"} | options)
    except (TypeError, ValueError) as error:
        raise InputError(f"The cluster file is not valid for {settings.kind}: {error}.") from None


def validate_settings(settings: BatchSettings, credentials: Path) -> None:
    program = shlex.split(create_job(settings, "tls://head:8786", credentials).submit_command)[0]
    if shutil.which(program) is None:
        raise InputError(
            f"{program} is not on the PATH. Start abcboard on a node that submits jobs."
        )


class BatchJobs:
    def __init__(self, settings: BatchSettings, address: str, credentials: Path) -> None:
        self._settings, self._address, self._credentials = settings, address, credentials
        self.jobs: dict[str, Any] = {}
        """By the name of the job's worker."""
        self.error: str | None = None
        self._joined_names: set[str] = set()
        self._needed_at = self._retry_at = self._inspected_at = 0.0

    async def update(self, has_work: bool, worker_names: Collection[str]) -> None:
        """Replace ended jobs, and submit or cancel the others."""
        now = time.monotonic()
        if new_names := (self.jobs.keys() & worker_names) - self._joined_names:
            self._joined_names, self.error = self._joined_names | new_names, None
        await self._cancel_jobs(self._joined_names.difference(worker_names))
        if now - self._inspected_at > _RETRY_INTERVAL_S:
            self._inspected_at = now
            await self._cancel_jobs(await self._find_failed_jobs())
        self._needed_at = now if has_work else self._needed_at
        if now - self._needed_at > self._settings.idle_timeout_s:
            await self.close()
        while has_work and len(self.jobs) < self._settings.jobs and now >= self._retry_at:
            job = create_job(self._settings, self._address, self._credentials)
            try:
                await job.start()
                self.jobs[job.name] = job
            except (RuntimeError, ValueError, OSError) as error:
                cause = str(error).rpartition("stderr:")[2].strip() or str(error)
                self._record_error(f"A batch job could not be submitted: {cause}")

    async def close(self) -> None:
        await self._cancel_jobs(list(self.jobs))

    def _record_error(self, message: str) -> None:
        self.error, self._retry_at = message, time.monotonic() + _RETRY_INTERVAL_S

    async def _cancel_jobs(self, names: Collection[str]) -> None:
        self._joined_names = self._joined_names.difference(names)
        await asyncio.gather(*(self.jobs.pop(name).close() for name in names))

    async def _find_failed_jobs(self) -> list[str]:
        """List the jobs that ended before their worker joined."""
        names, (_, command) = [], _SYSTEMS[self._settings.kind]
        for name in self.jobs.keys() - self._joined_names:
            job_id, pipe = self.jobs[name].job_id, asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(
                *command, job_id, stdout=pipe, stderr=asyncio.subprocess.STDOUT
            )
            if _ENDED_PATTERN.search((await process.communicate())[0].decode(errors="replace")):
                names.append(name)
                self._record_error(
                    f"Batch job {job_id} ended before its worker joined. See its log."
                )
        return names
