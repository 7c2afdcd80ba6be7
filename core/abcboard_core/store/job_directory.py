"""The directory of one job. It is a cache, and may be deleted while no job runs."""

from pathlib import Path

from pydantic import ValidationError

from abcboard_core.job import JobSpec, JobState
from abcboard_core.run import ENDED_STATUSES, Status
from abcboard_core.store.files import write_text_atomically
from abcboard_core.store.task_directory import TaskDirectory


class JobDirectory(TaskDirectory):
    """The backend writes `order.json`; the worker writes the rest."""

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    def read_spec(self) -> JobSpec:
        return JobSpec.model_validate_json((self.path / "order.json").read_bytes())

    def write_spec(self, spec: JobSpec) -> None:
        write_text_atomically(self.path / "order.json", spec.model_dump_json())

    def read_state(self) -> JobState:
        try:
            return JobState.model_validate_json(self.state_file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return JobState()

    def write_state(self, state: JobState) -> None:
        write_text_atomically(self.state_file, state.model_dump_json())

    def get_status(self) -> Status:
        return self.read_state().status

    def reconcile_status(self) -> Status:
        status = self.get_status()
        if status not in ENDED_STATUSES and self.cancel_marker.exists():
            self.write_state(JobState(status="cancelled"))
        elif status == "running":
            self.write_state(JobState(status="interrupted"))
        return self.get_status()
