"""The base class of run and job directories: an exclusive lock and a cancel marker."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from abcboard_core.run import ENDED_STATUSES, Status
from abcboard_core.store.files import try_lock


@dataclass(frozen=True)
class TaskDirectory(ABC):
    """Only the holder of the lock writes the state."""

    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def state_file(self) -> Path:
        return self.path / "state.json"

    @property
    def cancel_marker(self) -> Path:
        return self.path / "cancel"

    @contextmanager
    def acquire_lock(self, timeout_s: float = 0) -> Iterator[bool]:
        """Try to lock the task for up to `timeout_s`. The OS releases the lock on exit."""
        with try_lock(self.path / "claim.lock", timeout_s) as is_acquired:
            yield is_acquired

    @abstractmethod
    def get_status(self) -> Status:
        """Return the stored status, which stays "running" if the lock holder has crashed."""

    @abstractmethod
    def reconcile_status(self) -> Status:
        """Record a crash of the last lock holder, or a pending cancellation. Requires the lock."""

    def record_cancellation(self) -> None:  # noqa: B027
        """Mark the task as cancelled on behalf of a lock holder that does not respond."""

    def cancel_task(self, timeout_s: float = 2) -> None:
        """Create the cancel marker, and wait up to `timeout_s` for the lock to be released."""
        if self.get_status() in ENDED_STATUSES:
            return
        self.cancel_marker.touch()
        with self.acquire_lock(timeout_s) as is_acquired:
            if is_acquired:
                self.reconcile_status()
            elif self.get_status() == "running":  # it finds the marker as soon as it goes on
                self.record_cancellation()
