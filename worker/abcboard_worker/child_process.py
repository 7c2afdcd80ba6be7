"""Calls a function in a forked process, so that the caller stays free of model code."""

import multiprocessing
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

from abcboard_core.errors import AbcboardError, RunError
from abcboard_worker.process_utils import set_parent_death_signal

T = TypeVar("T")


def call_in_child(subject: str, function: Callable[..., T], *args: Any) -> T:
    """Return `function(*args)`; only the result is pickled. A crash is blamed on `subject`."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=send_result, args=(writer, function, *args))
    child.start()
    try:
        if reader not in wait([reader, child.sentinel]):
            child.join()
            raise RunError(f"{subject} ended its process with exit code {child.exitcode}.")
        result = reader.recv()
    finally:
        child.kill()
        child.join()
    if isinstance(result, AbcboardError):
        raise result
    return cast(T, result)


def send_result(connection: Connection, function: Callable[..., Any], *args: Any) -> None:
    """In a child process, send the result of `function(*args)`, or an AbcboardError."""
    set_parent_death_signal()
    try:
        result = function(*args)
    except AbcboardError as error:
        result = RunError(str(error))
    except Exception:
        result = RunError(f"The worker could not go on:\n{traceback.format_exc()}")
    sys.stdout.flush()
    connection.send(result)
