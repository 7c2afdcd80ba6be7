"""Exceptions whose messages are shown to the user."""

import errno
import sqlite3


class AbcboardError(Exception):
    """The base class of errors that are reported by message, without a traceback."""


class InputError(AbcboardError):
    """A spec, file or request is invalid. The message names the field or cell, and the cause."""

    def __init__(self, message: str, field: str | None = None, line: int | None = None) -> None:
        """Store `message`, prefixed with `field`, a dotted path. `line` locates a syntax error."""
        super().__init__(f"{field}: {message}" if field else message)
        self.message, self.field, self.line = message, field, line


class NotFoundError(AbcboardError):
    """No resource has the requested id."""


class ConflictError(AbcboardError):
    """The request is valid, but conflicts with the run's current state."""


class RunError(AbcboardError):
    """A run or job cannot continue, usually because its model failed."""


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` is an OSError or SQLite error caused by a full disk or quota."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
