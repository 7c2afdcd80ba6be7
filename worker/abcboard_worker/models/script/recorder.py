"""Executes a script while the calls of pyabc.ABCSMC are recorded instead of run."""

import ast
import inspect
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import pyabc

from abcboard_worker.models.script.isolation import ScriptIsolation
from abcboard_worker.models.script.placeholders import (
    DeferredHistory,
    PrivateDatabases,
    append_placeholder_generations,
)
from abcboard_worker.models.script.statement_guards import GUARD_NAME, add_statement_guards

MAX_ANALYSES = 200
_MAX_SKIPPED_STATEMENTS = 10_000  # ends a loop whose exit condition is always skipped

_ABCSMC = pyabc.ABCSMC
_ORIGINAL_METHODS = {name: getattr(_ABCSMC, name) for name in ("__init__", "new", "load", "run")}
_ORIGINAL_HISTORY_INIT = pyabc.History.__init__
_RUN_SIGNATURE = inspect.signature(
    next(  # pyABC's decorator hides the signature, and keeps the function in its closure
        cell.cell_contents for cell in _ORIGINAL_METHODS["run"].__closure__
    )
)


@dataclass(frozen=True)
class RunCall:
    """One call of ABCSMC.run."""

    abc: Any
    line: int
    constructor_arguments: dict[str, Any]
    new_arguments: dict[str, Any] | None
    """None where the call continues a history, after `load` or after an earlier `run`."""
    run_arguments: dict[str, Any]
    """Only those that the script gave."""

    def list_objects(self) -> list[Any]:
        """List everything of the script's that determines the result."""
        parts = vars(self.abc) | {"history": None, "sampler": None}
        return [parts, self.run_arguments]


class _TargetReached(BaseException):
    """Ends the script at the requested analysis, past the script's own `except Exception`."""


class ScriptRecorder:
    """Executes one script. Each analysis that is not run leaves a placeholder history."""

    def __init__(
        self,
        target: int | None = None,
        *,
        on_call: Callable[[RunCall], None] = lambda call: None,
        run_earlier: Callable[[RunCall], None] | None = None,
        variant: int = 0,
    ) -> None:
        """The script ends at analysis `target`. `run_earlier` really runs those before it.

        `on_call` sees each analysis before the script can change its objects. Placeholder results
        differ by `variant`, which reveals the analyses that depend on them.
        """
        self.target, self._on_call, self._variant = target, on_call, variant
        self._run_earlier = run_earlier
        self.calls: list[RunCall] = []
        self.warnings: dict[int, str] = {}
        """The first error of each skipped statement, by line number."""
        self._constructor_arguments: dict[int, dict[str, Any]] = {}
        self._new_arguments: dict[int, dict[str, Any]] = {}
        self._is_executing, self._skipped_count = False, 0

    def execute(self, module: ModuleType, file: Path, directory: Path) -> None:
        """Execute `file` in `module`. `directory` is private, and the script may write there."""
        source = file.read_bytes()
        code = compile(
            add_statement_guards(ast.parse(source, file)), file, "exec", dont_inherit=True
        )
        self._file = str(file)
        setattr(module, GUARD_NAME, self._skip_statement)
        with ScriptIsolation(directory, b"matplotlib" in source) as self._isolation:
            self._databases = PrivateDatabases(directory, self._isolation.deleted_paths)
            for patch in self._make_patches():
                self._isolation.enter_context(patch)
            self._is_executing = True
            try:
                exec(code, vars(module))
            except _TargetReached:
                pass
            except SystemExit as error:
                if error.code and not self.calls:
                    raise
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                line = next(frame.lineno for frame in frames if frame.filename == self._file)
                self._skip_statement(line or 0)
                self.warnings[-1] = f"The script ended at line {line}."
            finally:
                self._is_executing, self._skipped_count = False, 0

    def _make_patches(self) -> list[Any]:
        def initialize(abc: Any, *args: Any, **kwargs: Any) -> None:
            _ORIGINAL_METHODS["__init__"](abc, *args, **kwargs)
            self._constructor_arguments[id(abc)] = _bind("__init__", abc, *args, **kwargs)

        def create_history(abc: Any, *args: Any, **kwargs: Any) -> Any:
            return self._record_new(abc, _bind("new", abc, *args, **kwargs))

        def load_history(abc: Any, *args: Any, **kwargs: Any) -> Any:
            self._new_arguments.pop(id(abc), None)
            return _ORIGINAL_METHODS["load"](abc, *args, **kwargs)

        def run(abc: Any, *args: Any, **kwargs: Any) -> Any:
            arguments = dict(_RUN_SIGNATURE.bind(abc, *args, **kwargs).arguments)
            del arguments["self"]
            return self._record_run(abc, arguments)

        def open_history(history: Any, db: str, *args: Any, **kwargs: Any) -> None:
            self._databases.flush()
            _ORIGINAL_HISTORY_INIT(history, self._databases.get_private_url(db), *args, **kwargs)

        methods: dict[str, Any] = {
            "__init__": initialize,
            "new": create_history,
            "load": load_history,
            "run": run,
        }
        return [
            mock.patch.multiple(_ABCSMC, **methods),
            mock.patch.object(pyabc.History, "__init__", open_history),
            mock.patch.object(sys, "argv", [self._file]),
        ]

    def _record_new(self, abc: Any, arguments: dict[str, Any]) -> Any:
        self._new_arguments[id(abc)] = arguments
        history = abc.history = DeferredHistory(self._databases, self._variant)
        abc.x_0 = arguments.get("observed_sum_stat") or {}
        snapshot = _copy_attributes(abc)

        def create() -> None:
            url = self._databases.get_private_url(arguments["db"])
            history.target = _ORIGINAL_METHODS["new"](snapshot, **arguments | {"db": url})

        self._databases.defer_write(create)
        return history

    def _record_run(self, abc: Any, arguments: dict[str, Any]) -> Any:
        if abc.history is None:
            raise ValueError("ABCSMC.run was called before ABCSMC.new or ABCSMC.load.")
        if len(self.calls) == MAX_ANALYSES:
            self.warnings[0] = f"Only the first {MAX_ANALYSES} analyses are listed."
            raise _TargetReached
        lines = [
            line
            for frame, line in traceback.walk_stack(None)
            if frame.f_code.co_filename == self._file
        ]
        call = RunCall(
            abc,
            lines[-1],
            self._constructor_arguments.get(id(abc), {}),
            self._new_arguments.pop(id(abc), None),
            arguments,
        )
        self.calls.append(call)
        self._on_call(call)
        if len(self.calls) - 1 == self.target:
            raise _TargetReached
        history, snapshot = abc.history, _copy_attributes(abc)
        if self._run_earlier:
            self._databases.flush()
            with self._isolation.pause():
                self._run_earlier(call)
        else:
            self._databases.defer_write(
                lambda: append_placeholder_generations(
                    history, snapshot, snapshot.x_0, self._variant
                )
            )
        self._isolation.disable_result_output()
        return history

    def _skip_statement(self, line: int) -> None:
        """Record the exception being handled, or raise it if no analysis came before it."""
        error = sys.exception()
        assert error is not None
        if not (self._is_executing and self.calls):
            raise error
        self._skipped_count += 1
        if self._skipped_count > _MAX_SKIPPED_STATEMENTS:
            raise _TargetReached
        with suppress(Exception):  # an exception's own __str__ can fail
            message = f"Line {line} was skipped: {type(error).__name__}: {error}"
            self.warnings.setdefault(line, message[:300])


def run_unpatched(abc: Any, **arguments: Any) -> None:
    """Call pyABC's own ABCSMC.run, even while a recorder is active."""
    _ORIGINAL_METHODS["run"](abc, **arguments)


def _bind(method: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
    arguments = dict(inspect.signature(_ORIGINAL_METHODS[method]).bind(*args, **kwargs).arguments)
    del arguments["self"]
    return arguments


def _copy_attributes(abc: Any) -> Any:
    snapshot = object.__new__(_ABCSMC)
    vars(snapshot).update(vars(abc))
    return snapshot
