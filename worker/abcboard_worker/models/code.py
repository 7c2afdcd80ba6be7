"""A model's code, imported from a private copy of its directory."""

import importlib.util
import os
import re
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from abcboard_core.command_file import read_command_settings
from abcboard_core.errors import RunError
from abcboard_core.petab_files import PETAB_SUFFIXES
from abcboard_core.problem import ModelSource
from abcboard_core.source_analysis import mentions_abcsmc
from abcboard_worker.models.fingerprint import get_value_fingerprint
from abcboard_worker.models.script.recorder import RunCall, ScriptRecorder
from abcboard_worker.models.seeding import find_generators

T = TypeVar("T")

_WORKER_PACKAGE_DIRECTORY = str(Path(__file__).parent.parent)


class ModelCode:
    """Imports and calls a model. The copy is the working directory, so relative paths work."""

    _active: ClassVar["ModelCode | None"] = None
    _last_preloaded_module: str
    """The name of the last module that was imported before any model."""

    def __init__(self, source: ModelSource, temporary_directory: Path) -> None:
        self._root = Path(tempfile.mkdtemp(dir=temporary_directory)).resolve()
        shutil.copytree(source.directory, self._root, dirs_exist_ok=True)
        self._entry_file = self._root / source.file
        self.directory = self._entry_file.parent
        self._search_path = [str(self._entry_file.parent), str(self._root)]
        self._modules: dict[str, ModuleType] = {}
        self._last_preloaded_module = (
            self._active._last_preloaded_module if self._active else next(reversed(sys.modules))
        )
        self.activate()
        self._module = ModuleType(self._entry_file.stem)

    def import_module(self) -> None:
        """Import the entry file as a module. A pyABC run in it is skipped.

        A command's file may name the module to import, and a PEtab problem has none.
        """
        if self._entry_file.suffix == ".toml":
            functions = read_command_settings(self._entry_file).functions
            self._entry_file = self._entry_file.parent / (functions or self._entry_file.name)
        if self._entry_file.suffix in (".toml", *PETAB_SUFFIXES):
            return
        name = self._entry_file.stem
        self._register_module(f"abcboard_model_{name}" if name in sys.modules else name)
        source = self._entry_file.read_bytes()

        def execute_module() -> None:
            if mentions_abcsmc(source):
                ScriptRecorder().execute(self._module, self._entry_file, self._root)
            else:
                exec(
                    compile(source, self._entry_file, "exec", dont_inherit=True), vars(self._module)
                )

        self.call_function(f"Importing {self._entry_file.name}", execute_module)

    def execute_script(self, recorder: ScriptRecorder) -> None:
        """Execute the entry file as `python FILE` would, under `recorder`."""
        self._register_module("__main__")
        # The key "__main__" keeps its old position, before the modules that are tracked.
        sys.modules[f"abcboard_script_{self._root.name}"] = self._module
        action = f"Executing {self._entry_file.name}"
        self.call_function(action, recorder.execute, self._module, self._entry_file, self._root)

    def execute_to_analysis(self, recorder: ScriptRecorder) -> RunCall:
        """Execute the script up to the recorder's target analysis."""
        self.execute_script(recorder)
        if len(recorder.calls) - 1 != recorder.target:
            details = self.hide_directory(" ".join(recorder.warnings.values()))
            raise RunError(f"The script ended before analysis {recorder.target}. {details}")
        return recorder.calls[-1]

    def _register_module(self, name: str) -> None:
        spec = importlib.util.spec_from_file_location(name, self._entry_file)
        if spec is None:
            raise RunError(f"{self._entry_file.name} is not a Python file.")
        self._module = sys.modules[name] = importlib.util.module_from_spec(spec)

    def hide_directory(self, text: str) -> str:
        """Make the paths in `text` relative to the model's directory."""
        return re.sub(rf"{re.escape(str(self._root))}/?", "", text)

    def activate(self) -> None:
        """Install this model's modules, search path and working directory in the process.

        The active model is deactivated first, because module names can collide between models.
        """
        if ModelCode._active is not self:
            ModelCode.deactivate()
            sys.modules.update(self._modules)
            sys.path[:0] = self._search_path
            os.chdir(self.directory)
            ModelCode._active = self

    @classmethod
    def deactivate(cls) -> None:
        """Remove the active model's modules and search path from the process."""
        if (active := cls._active) is not None:
            active._modules = active._get_model_modules()
            for name in active._modules:
                del sys.modules[name]
            sys.path[:] = [entry for entry in sys.path if entry not in active._search_path]
            cls._active = None

    def _get_imported_modules(self) -> dict[str, ModuleType]:
        # Skip the preloaded modules: updating their reference counts in a forked process would
        # trigger copy-on-write of their pages.
        new_items = takewhile(
            lambda item: item[0] != self._last_preloaded_module, reversed(sys.modules.items())
        )
        return {
            name: module for name, module in reversed(list(new_items)) if type(module) is ModuleType
        }

    def _get_model_modules(self) -> dict[str, ModuleType]:
        return {
            name: module
            for name, module in self._get_imported_modules().items()
            if (vars(module).get("__file__") or "").startswith(str(self._root))
        }

    def find_generators(self, roots: Sequence[object] = ()) -> list[Any]:
        """Find the random generators in `roots`, the model and the libraries that it imported."""
        model_modules = self._get_model_modules()
        imported = self._get_imported_modules()
        libraries = [imported[name] for name in sorted(imported.keys() - model_modules.keys())]
        return find_generators(list(model_modules.values()), libraries, roots)

    def get_fingerprint(self, value: object) -> Any:
        """Identify a function or object of the model, to compare it with another copy's."""
        names = {module.__name__ for module in self._get_model_modules().values()}
        return get_value_fingerprint(value, names)

    def get_attribute(self, name: str) -> Any:
        """Return the entry module's attribute at the dotted path `name`, or None."""
        value: Any = self._module
        for key in name.split("."):
            value = getattr(value, key, None)
        return value

    def call_function(self, action: str, function: Callable[..., T], *args: Any) -> T:
        """Call `function(*args)`, and wrap any exception in a RunError that names `action`."""
        try:
            return function(*args)
        except RunError:
            raise
        except (Exception, SystemExit) as error:
            raise self.make_error(action, error) from None

    def make_error(self, action: str, error: BaseException) -> RunError:
        """Build a RunError for `action` from `error`, without the worker's traceback frames."""
        exception = traceback.TracebackException.from_exception(error)
        exception.stack[:] = [
            frame
            for frame in exception.stack
            if not frame.filename.startswith((_WORKER_PACKAGE_DIRECTORY, "<fro"))
        ]
        details = self.hide_directory("".join(exception.format()))
        cause = f"{type(error).__name__}: {error}"[:500]
        if isinstance(error, ModuleNotFoundError):
            cause = (
                f"the package {error.name!r} is not installed for the worker's Python, "
                f"{sys.executable}. Install it there."
            )
        return RunError(f"{action} failed: {cause}\n\n{details[-20_000:]}")
