"""Runs a simulator that is a command, once for each simulation or as a long-lived process."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pandas as pd

from abcboard_core.command_file import PLACEHOLDER, CommandSettings
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_worker.models.command_table import parse_table
from abcboard_worker.models.conversion import OutputError

DESIGN_FILE = "design.csv"
_MAX_COPIED_BYTES = 2**20  # a larger file is linked into a simulation's directory
_MAX_ERROR_LENGTH = 4000


class CommandError(Exception):
    """The command could not start, or did not succeed."""


def _copy_or_link(source: str, target: str) -> None:
    is_small = Path(source).stat().st_size <= _MAX_COPIED_BYTES
    shutil.copy(source, target) if is_small else Path(target).symlink_to(source)


def _remove_directory(directory: str) -> None:
    """It is usually empty, and rmtree is then several times slower than rmdir."""
    try:
        os.rmdir(directory)  # noqa: PTH106
    except OSError:
        shutil.rmtree(directory, ignore_errors=True)


def _stop_process(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(BrokenPipeError), process:
        pass


class CommandSimulator:
    def __init__(
        self,
        settings: CommandSettings,
        directory: Path,
        names: list[str],
        dataset: Dataset,
        temporary_directory: Path,
    ) -> None:
        """`directory` is this process's copy of the model, and `names` are its parameters."""
        self._settings, self._directory, self._dataset = settings, directory, dataset
        self._temporary_directory = str(temporary_directory.resolve())
        self._process: subprocess.Popen[bytes] | None = None
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._log.close)
        for name in names:
            if name in ("seed", "directory") or set(name) & set("=\t\r\n"):
                raise RunError(f"A command cannot be given a parameter named {name!r}. Rename it.")
        if unknown_names := set(settings.placeholders) - {*names, "seed"}:
            raise RunError(f"The command has {{{min(unknown_names)}}}, which has no prior.")
        if dataset.design:
            self._write_design()
        if settings.build:
            self._run_to_end(shlex.split(settings.build), directory, self._log)

    def _write_design(self) -> None:
        path = self._directory / DESIGN_FILE
        if path.exists():
            raise RunError(f"The model has a file {DESIGN_FILE}, which the data's design needs.")
        design = {name: pd.Series(self._dataset.arrays[name]) for name in self._dataset.design}
        pd.DataFrame(design).to_csv(path, index=False)

    def simulate(self, params: Mapping[str, float], rng: np.random.Generator) -> Any:
        values = {name: repr(value) for name, value in params.items()}
        values["seed"] = str(rng.integers(1, 2**31))  # R's integers and C's int hold it
        directory = tempfile.mkdtemp(dir=self._temporary_directory)
        try:
            if self._settings.persistent:
                content = self._send_request(values | {"directory": directory})
            else:
                shutil.copytree(
                    self._directory, directory, copy_function=_copy_or_link, dirs_exist_ok=True
                )
                if self._settings.output:  # an uploaded one must not pass for the result
                    Path(directory, self._settings.output).unlink(missing_ok=True)
                stdout = self._log if self._settings.output else subprocess.PIPE
                content = self._run_to_end(self._format_arguments(values), Path(directory), stdout)
            if output := self._settings.output:
                if not Path(directory, output).is_file():
                    raise OutputError(f"no file {output} in its directory")
                content = Path(directory, output).read_bytes()
        finally:
            _remove_directory(directory)
        return parse_table(content.decode(errors="replace"), self._dataset)

    def _format_arguments(self, values: dict[str, str]) -> list[str]:
        words = shlex.split(self._settings.command)
        if self._settings.placeholders:
            return [PLACEHOLDER.sub(lambda match: values[match[1]], word) for word in words]
        return [*words, *(f"{name}={value}" for name, value in values.items())]

    def _start_process(
        self, arguments: list[str], directory: Path, stdin: int, stdout: int | IO[bytes]
    ) -> "subprocess.Popen[bytes]":
        program = directory / arguments[0]
        if "/" in arguments[0] and not Path(arguments[0]).is_absolute() and program.is_file():
            program.chmod(0o755)  # a browser's upload loses the permission
        try:
            return subprocess.Popen(
                arguments, cwd=directory, stdin=stdin, stdout=stdout, stderr=self._log
            )
        except OSError as error:
            raise CommandError(
                f"{arguments[0]!r} cannot be started on the worker: {error.strerror}. A program in "
                "the model's directory is written as ./NAME."
            ) from None

    def _run_to_end(self, arguments: list[str], directory: Path, stdout: int | IO[bytes]) -> bytes:
        with self._start_process(arguments, directory, subprocess.DEVNULL, stdout) as process:
            content = process.communicate()[0]
        if process.returncode:
            raise self._make_exit_error(process)
        self._forward_log()
        return content or b""

    def _send_request(self, values: dict[str, str]) -> bytes:
        """Write one line of fields, and read the reply up to an empty line."""
        is_started = self._process is not None
        if self._process is None:
            arguments = shlex.split(self._settings.command)
            self._process = self._start_process(
                arguments, self._directory, subprocess.PIPE, subprocess.PIPE
            )
            weakref.finalize(self, _stop_process, self._process)
        process, lines = self._process, []
        assert process.stdin is not None
        assert process.stdout is not None
        # Output beyond a reply would be taken for the next simulation's.
        os.set_blocking(process.stdout.fileno(), False)
        surplus = cast(BufferedReader, process.stdout).peek() if is_started else b""
        os.set_blocking(process.stdout.fileno(), True)
        request = "\t".join(f"{name}={value}" for name, value in values.items())
        with suppress(BrokenPipeError):
            process.stdin.write(f"{request}\n".encode())
            process.stdin.flush()
        while not surplus and (line := process.stdout.readline()).strip(b"\r\n"):
            lines.append(line)
        if not surplus and line and (lines or self._settings.output):
            self._forward_log()
            return b"".join(lines)
        self._process = None  # the next simulation starts another
        if surplus or line:
            _stop_process(process)
            raise CommandError(
                "A reply must be a table, or at least its header, and then exactly one empty line. "
                + (
                    f"The previous one went on with {surplus[:100]!r}."
                    if surplus
                    else "This one is empty."
                )
            )
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        _stop_process(process)
        raise self._make_exit_error(process, " before the empty line that ends its reply")

    def _forward_log(self) -> str:
        """Move what the command wrote to standard error into the run's log, and return it."""
        if not os.fstat(self._log.fileno()).st_size:
            return ""
        self._log.seek(0)
        text = self._log.read().decode(errors="replace")
        self._log.truncate(0)
        sys.stderr.write(text)
        return text

    def _make_exit_error(self, process: "subprocess.Popen[bytes]", suffix: str = "") -> Exception:
        code = process.returncode
        cause = f"exited with status {code}"
        if code < 0:
            cause = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        assert isinstance(process.args, list)
        details = self._forward_log()[-_MAX_ERROR_LENGTH:].strip()
        return CommandError(f"{process.args[0]} {cause}{suffix}. {details}".strip())
