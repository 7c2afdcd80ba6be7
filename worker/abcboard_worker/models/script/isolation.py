"""Keeps a script away from the user's screen and files. It is no sandbox, only a safeguard."""

import importlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
_CACHE_DIRECTORIES = {"__pycache__", ".cache", ".config"}


class ScriptIsolation(ExitStack):
    """Inside this context no window opens, and nothing outside `directory` is deleted."""

    def __init__(self, directory: Path, uses_matplotlib: bool) -> None:
        super().__init__()
        self._directory = directory
        self._uses_matplotlib = uses_matplotlib
        self._blocks_writes = False
        self.deleted_paths: set[Path] = set()
        """The paths outside `directory` that the script tried to delete."""

    def __enter__(self) -> "ScriptIsolation":
        temporary_directory = tempfile.mkdtemp(prefix=".tmp", dir=self._directory)
        self.enter_context(mock.patch.object(tempfile, "tempdir", temporary_directory))
        for name in ("DISPLAY", "WAYLAND_DISPLAY"):
            os.environ.pop(name, None)
        os.environ.update(MPLBACKEND="Agg", PLOTLY_RENDERER="json", BROWSER="true")
        if self._uses_matplotlib:
            self.enter_context(mock.patch("matplotlib.use"))
        for module, name in ((os, "remove"), (os, "unlink"), (shutil, "rmtree")):
            self.enter_context(
                mock.patch.object(module, name, self._confine(getattr(module, name)))
            )
        self.callback(setattr, self, "_blocks_writes", False)
        return self

    def disable_result_output(self) -> None:
        """Skip plots, and reject writes that could replace the user's results with placeholders."""
        if self._blocks_writes:
            return
        visualization = importlib.import_module("pyabc.visualization")
        for name in dir(visualization):
            if name.startswith("plot_"):
                self.enter_context(mock.patch.object(visualization, name))
        for target in ("matplotlib.pyplot.savefig", "matplotlib.figure.Figure.savefig"):
            self.enter_context(mock.patch(target))
        for target in ("matplotlib.pyplot.show", "matplotlib.pyplot.pause"):
            self.enter_context(mock.patch(target))
        self._blocks_writes = True
        sys.addaudithook(self._check_write)

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Allow writes while an analysis really runs, since its simulator may need them."""
        blocked, self._blocks_writes = self._blocks_writes, False
        try:
            yield
        finally:
            self._blocks_writes = blocked

    def _is_private(self, path: Any) -> bool:
        return Path(os.fsdecode(path)).resolve().is_relative_to(self._directory)

    def _confine(self, delete: Callable[..., None]) -> Callable[..., None]:
        def delete_if_private(path: Any, *args: Any, **kwargs: Any) -> None:
            if kwargs.get("dir_fd") is not None or self._is_private(path):
                delete(path, *args, **kwargs)
            else:
                self.deleted_paths.add(Path(os.fsdecode(path)).resolve())

        return delete_if_private

    def _check_write(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._blocks_writes:
            return
        if event == "open" and args[2] & _WRITE_FLAGS:
            paths = args[:1]
        elif event == "os.rename":
            paths = args[:2]
        else:
            return
        for path in paths:
            if isinstance(path, int) or path == os.devnull or self._is_private(path):
                continue
            if not _CACHE_DIRECTORIES.intersection(Path(os.fsdecode(path)).parts):
                raise PermissionError(
                    f"{path} is outside the script's directory, so it is not written"
                )
