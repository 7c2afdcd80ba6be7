"""The directory of one run: its record, state, inputs, history and log."""

import json
import re
import tokenize
from pathlib import Path

from abcboard_core.api_model import ApiModel
from abcboard_core.errors import ConflictError
from abcboard_core.hidden_files import find_hidden_paths
from abcboard_core.problem import Problem
from abcboard_core.run import ENDED_STATUSES, Run, RunRecord, RunState, Status
from abcboard_core.simulations.rounds import StoredRound, get_store_directory, list_rounds
from abcboard_core.store.files import write_text_atomically
from abcboard_core.store.inputs import read_dataset, read_model
from abcboard_core.store.task_directory import TaskDirectory

MAX_CRASH_COUNT = 5
_MAX_LOG_TAIL_BYTES = 2**20
_LEGACY_REPLICATE_NAME = re.compile(r"(?P<group>.*), seed \d+", re.DOTALL)


class FrozenModel(ApiModel):
    """A run's copy of a model."""

    name: str
    file: str
    """The entry file, relative to the model's directory."""
    function: str | None
    source: str
    """The text of the entry file."""
    hidden_files: list[str] = []
    """The hidden files and directories that an export omits."""


class RunDirectory(TaskDirectory):
    """The backend writes `record.json` and the inputs, such as `models/`; the worker the rest."""

    @property
    def record_file(self) -> Path:
        return self.path / "record.json"

    @property
    def history(self) -> Path:
        return self.path / "history.db"

    @property
    def versions(self) -> Path:
        """A JSON object with the versions of Python and the libraries that last ran it."""
        return self.path / "versions.json"

    @property
    def dataset(self) -> Path:
        """The copy of the data set's directory; absent if the model's observed() gives the data."""
        return self.path / "dataset"

    @property
    def simulations(self) -> Path:
        """The run's own stored simulations."""
        return get_store_directory(self.history)

    @property
    def reused(self) -> Path:
        """Hard links to the stored simulations of the runs in the spec's `reuse`."""
        return self.path / "reused"

    @property
    def reused_dataset(self) -> Path:
        """The data that observed() gave the reused runs, if the run has no data set."""
        return self.reused / "dataset"

    def list_stored_rounds(self) -> list[StoredRound]:
        """List the rounds that the run reused, then its own."""
        return list_rounds(self.reused) + list_rounds(self.simulations)

    def get_model_directory(self, index: int) -> Path:
        """Return the directory with the run's copy of model `index`."""
        return self.path / "models" / str(index)

    def read_record(self) -> RunRecord:
        record = RunRecord.model_validate_json(self.record_file.read_bytes())
        if record.spec and "execution_allowed" not in record.model_fields_set:
            record.execution_allowed = not self._has_imported_state()
        # Version 0.1.0 stored the replicate group only as part of the name.
        if "replicate_group" not in record.model_fields_set and (
            match := _LEGACY_REPLICATE_NAME.fullmatch(record.name)
        ):
            record.replicate_group, record.replicate_name = match["group"], record.name
        return record

    def _has_imported_state(self) -> bool:
        """Recognize an import by version 0.1.0, whose records lack execution_allowed.

        That import clears `worker` and ends the run. A local run can end without a worker only by
        being cancelled in the queue, which leaves the cancel marker.
        """
        try:
            state = self.read_state()
        except ValueError:  # The run index reports a corrupt state.json.
            return False
        return (
            state.status in ENDED_STATUSES
            and state.worker is None
            and not self.cancel_marker.exists()
        )

    def write_record(self, record: RunRecord) -> None:
        write_text_atomically(self.record_file, record.model_dump_json())

    def read_state(self) -> RunState:
        try:
            text = self.state_file.read_bytes()
        except FileNotFoundError:
            return RunState()
        # A power failure can leave the file empty. The state is then rebuilt from the history.
        return RunState.model_validate_json(text) if text else RunState(status="interrupted")

    def write_state(self, state: RunState) -> None:
        write_text_atomically(self.state_file, state.model_dump_json())

    def get_status(self) -> Status:
        return self.read_state().status

    def reconcile_status(
        self, cause: str = "It may need more memory than the machine has."
    ) -> Status:
        stored_state = self.read_state()
        state = stored_state.model_copy()
        if state.status not in ENDED_STATUSES and self.cancel_marker.exists():
            state.status, state.progress = "cancelled", None
        elif state.status == "running":
            state.status, state.progress = "interrupted", None
            state.deaths += 1
            if state.deaths >= MAX_CRASH_COUNT:
                state.status = "failed"
                state.error = (
                    f"The run was killed {MAX_CRASH_COUNT} times without making progress. {cause}"
                )
        if state != stored_state:
            self.write_state(state)
        return state.status

    def record_cancellation(self) -> None:
        state = self.read_state()
        self.write_state(state.model_copy(update={"status": "cancelled", "progress": None}))

    def read_run(self) -> Run:
        return Run(id=self.id, **dict(self.read_record()), **dict(self.read_state()))

    def read_log(self) -> str:
        """Read the last `_MAX_LOG_TAIL_BYTES` of the log."""
        try:
            with self.log.open("rb") as log:
                log.seek(max(0, self.log.stat().st_size - _MAX_LOG_TAIL_BYTES))
                return log.read(_MAX_LOG_TAIL_BYTES).decode(errors="replace")
        except FileNotFoundError:
            return ""

    def read_versions(self) -> dict[str, str]:
        try:
            return dict(json.loads(self.versions.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def read_model_snapshots(self) -> list[FrozenModel]:
        """Read one snapshot per model. An imported history has none."""
        spec, models = self.read_record().spec, []
        for index in range(len(spec.model_priors) if spec else 0):
            model = read_model(self.get_model_directory(index))
            hidden_paths = find_hidden_paths(model.directory, [model.directory / model.file])
            with tokenize.open(model.directory / model.file) as file:
                models.append(
                    FrozenModel(
                        name=model.name,
                        file=model.file,
                        function=model.function,
                        source=file.read(),
                        hidden_files=[path.as_posix() for path in hidden_paths],
                    )
                )
        return models

    def load_problem(self) -> Problem:
        """Load the inputs for execution. Every job, resume and copy gets the run's code here."""
        record = self.read_record()
        if (spec := record.spec) is None:
            raise ConflictError("An imported history has no model to simulate with.")
        record.require_execution_allowed(self.id)
        models = tuple(
            read_model(self.get_model_directory(index)) for index in range(len(spec.model_priors))
        )
        dataset, reused_dataset = (
            read_dataset(path) if path.exists() else None
            for path in (self.dataset, self.reused_dataset)
        )
        return Problem(spec, models, dataset, tuple(list_rounds(self.reused)), reused_dataset)
