"""Atomic file operations and interprocess locks."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from abcboard_core.errors import InputError


def _make_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}")


def write_text_atomically(path: Path, text: str, *, durable: bool = False) -> None:
    write_bytes_atomically(path, text.encode(), durable=durable)


def write_bytes_atomically(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Replace the content of `path` atomically. If `durable` is set, fsync before the rename."""
    temporary_path = _make_temporary_path(path)
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Hard-link `source` as `target`, or copy it where the file system refuses the link."""
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        shutil.copy(source, target)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `path` if the block raises no error."""
    temporary_path = _make_temporary_path(path)
    temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
        temporary_path.rename(path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def remove_directory(path: Path) -> None:
    """Rename `path` atomically to a hidden name, then delete it recursively."""
    shutil.rmtree(path.rename(_make_temporary_path(path)), ignore_errors=True)


def require_flock(directory: Path) -> None:
    """Raise InputError unless flock on a file in directory excludes a second holder.

    Without flock, filelock falls back to marker files, which outlive a killed owner.
    """
    path = directory / "probe.lock"
    with path.open("a") as first_handle, path.open("a") as second_handle:
        try:
            fcntl.flock(first_handle, fcntl.LOCK_EX)
            fcntl.flock(second_handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        except OSError as error:
            cause = error.strerror
        else:
            cause = "two exclusive locks were granted at once"
    raise InputError(
        f"Cannot use {directory} as the data directory: flock does not work on its file system "
        f"({cause}). Mount it with flock support, or choose another directory with --data."
    )


@contextmanager
def try_lock(path: Path, timeout_s: float = 0) -> Iterator[bool]:
    """Try to lock `path` for up to `timeout_s`, and yield whether the lock was acquired."""
    lock = FileLock(path, thread_local=False)
    with suppress(Timeout):
        if path.parent.is_dir():  # filelock would recreate a deleted directory
            lock.acquire(timeout_s, poll_interval=0.002)
    try:
        yield lock.is_locked
    finally:
        lock.release()
