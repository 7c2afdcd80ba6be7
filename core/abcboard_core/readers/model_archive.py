"""Extracts a model from a zip archive or from loose files, and locates its entry file."""

import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

import tomli_w

from abcboard_core.command_file import COMMAND_FILE, CommandSettings
from abcboard_core.errors import InputError
from abcboard_core.hidden_files import format_omitted_files
from abcboard_core.notebook import convert_notebook
from abcboard_core.petab_files import PETAB_SUFFIXES
from abcboard_core.problem import ModelSource
from abcboard_core.readers.archive import extract_archive
from abcboard_core.store.models import list_code_files


def unpack_model(
    file: IO[bytes], directory: Path, name: str, entry: str, command: CommandSettings | None = None
) -> tuple[ModelSource, list[str]]:
    """Extract a model, and return it with the hidden paths that were omitted.

    `entry` is `main.py` or `main.py:function`; it may be empty where only one file fits.
    """
    omitted_files = extract_archive(file, directory)
    return _locate_entry(directory, name, entry, command, omitted_files), omitted_files


def collect_model(
    files: Sequence[tuple[str, IO[bytes]]],
    directory: Path,
    name: str,
    entry: str,
    command: CommandSettings | None = None,
) -> tuple[ModelSource, list[str]]:
    """Like `unpack_model`, for named files that lie side by side."""
    omitted_files = []
    for file_name, content in files:
        if (
            not file_name
            or set(file_name) & set("/\\\0")
            or len(file_name.encode(errors="replace")) > 200
            or not file_name.isprintable()
        ):
            raise InputError(f"{file_name!r:.200} is not a plain file name.", field="files")
        if file_name.startswith("."):
            omitted_files.append(file_name)
        elif (directory / file_name).exists():
            raise InputError(f"two files are named {file_name!r}.", field="files")
        else:
            with (directory / file_name).open("wb") as file:
                shutil.copyfileobj(content, file)
    return _locate_entry(directory, name, entry, command, omitted_files), omitted_files


def _is_petab_problem(path: Path) -> bool:
    if path.suffix not in PETAB_SUFFIXES:
        return False
    with path.open("rb") as file:
        return b"parameter_file" in file.read(2**20)


def _locate_entry(
    directory: Path,
    name: str,
    entry: str,
    command: CommandSettings | None,
    omitted_files: list[str],
) -> ModelSource:
    if command and entry.strip():
        raise InputError("give either an entry or a command.", field="entry")
    path, _, function = entry.strip().replace("\\", "/").partition(":")
    path = path and PurePosixPath(path).as_posix()
    # Zipping a directory, and not its files, nests them one level deeper.
    while path not in (files := list_code_files(directory)):
        children = list(directory.iterdir())
        if len(children) != 1 or not children[0].is_dir():
            break
        (directory,) = children
    if command:
        if (directory / COMMAND_FILE).exists():
            raise InputError(f"the model has a {COMMAND_FILE} already.", field="command")
        settings = command.model_dump(exclude_defaults=True)
        (directory / COMMAND_FILE).write_text(tomli_w.dumps(settings), "utf-8", errors="replace")
        return ModelSource(name, directory, COMMAND_FILE)
    scripts = [file for file in files if file.endswith(".py")]
    notebooks = [file for file in files if file.endswith(".ipynb")]
    if not (path or scripts) and len(notebooks) == 1:
        (path,) = notebooks
    if path in notebooks:
        path = _replace_notebook(directory, path)
        scripts.append(path)
    problems = [file for file in files if _is_petab_problem(directory / file)]
    if not path:
        default_files = [file for file in scripts if file in ("main.py", "model.py")]
        default_files = default_files or [file for file in files if file == COMMAND_FILE]
        default_files = default_files or scripts or problems
        path = default_files[0] if len(default_files) == 1 else ""
    if not (path or scripts or notebooks or problems):
        warning = f" {format_omitted_files(omitted_files)}" if omitted_files else ""
        raise InputError(
            "the upload has no .py file, notebook or PEtab problem. Give the command that runs it, "
            f"such as Rscript model.R.{warning}",
            field="command",
        )
    if path not in scripts and not (path in files and path.endswith((".toml", *PETAB_SUFFIXES))):
        cause = f"the archive has no Python file {path!r}" if path else "name the model's file"
        choices = ", ".join([*scripts, *notebooks, *problems][:20]) or "no .py file"
        warning = f" {format_omitted_files(omitted_files)}" if omitted_files else ""
        raise InputError(f"{cause}. It has {choices}.{warning}", field="entry")
    return ModelSource(name, directory, path, function or None)


def _replace_notebook(directory: Path, path: str) -> str:
    """Replace a notebook by its code, and return the script's path. No module can have its name."""
    notebook = directory / path
    script = convert_notebook(notebook.read_text("utf-8", errors="replace"))
    (directory / f"{path}.py").write_text(script, "utf-8", errors="replace")
    notebook.unlink()
    return f"{path}.py"
