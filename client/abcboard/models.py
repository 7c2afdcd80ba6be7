"""Upload of a model: a file, a directory or a function."""

import ast
import io
import logging
import os
import shlex
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from abcboard.errors import check_field_size
from abcboard_core.errors import InputError
from abcboard_core.hidden_files import collapse_hidden_paths, format_omitted_files, is_hidden
from abcboard_core.limits import (
    MAX_ARCHIVE_FILES,
    MAX_SOURCE_BYTES,
    MAX_UNPACKED_BYTES,
    MAX_UPLOAD_BYTES,
)
from abcboard_core.notebook import convert_notebook
from abcboard_core.petab_files import PETAB_SUFFIXES, list_problem_files

if TYPE_CHECKING:
    from abcboard.connection import Connection

Function = Callable[..., Any]

CODE_SUFFIXES = (".py", ".ipynb")

log = logging.getLogger("abcboard")


@dataclass(frozen=True)
class Model:
    """A model with options. Without options, a spec accepts the path or function directly."""

    source: str | os.PathLike[str] | Function
    """A file, a directory, or the simulator. A Python file's path may end in `:function`."""
    _: KW_ONLY
    entry: str | None = None
    """A file's simulator, or a directory's `main.py` or `main.py:function`."""
    include: Sequence[str] = ()
    """Glob patterns of extra files, relative to the model file. Imported modules are implied."""
    name: str | None = None
    summary: Function | None = None
    """A hook for a simulator that is a function, as are `distance` and `observed`."""
    distance: Function | None = None
    observed: Function | None = None
    constraint: Function | None = None
    derived: Function | None = None
    command: str | None = None
    """Runs a simulator in another language, as in `Rscript model.R`."""
    persistent: bool = False
    """Whether one process of `command` answers many simulations."""
    build: str | None = None
    """A command that runs once before the simulations, such as a compiler."""
    output: str | None = None
    """The file that `command` writes. By default its standard output is read."""

    def upload(self, connection: "Connection") -> str:
        """Store the model on the server, and return its id."""
        hooks = {"summary": self.summary, "distance": self.distance, "observed": self.observed}
        hooks |= {"constraint": self.constraint, "derived": self.derived}
        options = {
            name: getattr(self, name) for name in ("command", "persistent", "build", "output")
        }
        options = {name: value for name, value in options.items() if value}
        hooks = {name: hook for name, hook in hooks.items() if hook is not None}
        if not isinstance(self.source, str | os.PathLike):
            from abcboard.functions import generate_model_source

            if self.entry or self.include or options:
                raise InputError(
                    "entry, include and command are for a file, not for a function.", field="model"
                )
            source, entry = generate_model_source(self.source, hooks)
            model = {"name": self.name or entry, "source": source, "entry": entry}
            return str(connection.post("/models", model)["id"])
        if hooks:
            raise InputError(f"define {', '.join(hooks)} in the model's file.", field="model")

        path_text, _, function_name = os.fspath(self.source).partition(".py:")
        path = Path(f"{path_text}.py" if function_name else path_text)
        if path.is_dir():
            directory, files, entry = path, set(_iterate_files(path)), self.entry or ""
        elif not path.is_file():
            raise InputError(f"there is no file or directory {path}.", field="model")
        elif not options and path.suffix not in (*CODE_SUFFIXES, *PETAB_SUFFIXES, ".toml"):
            raise InputError(
                f"{path} is not a Python file, whose name ends in .py or .ipynb, nor a PEtab "
                "problem. For another language, also give the command that runs it.",
                field="model",
            )
        elif path.name.startswith("."):
            raise InputError(
                f"{path} is a hidden file, which is never uploaded. Rename it.", field="model"
            )
        elif options or path.suffix == ".toml":
            directory, files = path.parent, _collect_command_files(path, options)
            entry = self.entry or ("" if options else path.name)
        elif path.suffix in PETAB_SUFFIXES:
            directory, files, entry = _collect_petab_files(path)
        else:
            directory, files = path.parent, _collect_imported_files(path)
            files.update(_find_script_data(files, directory))
            entry = f"{path.name}:{function_name or self.entry or ''}"
        for pattern in [self.include] if isinstance(self.include, str) else self.include:
            files.update(_iterate_matching_files(directory, pattern))
        if omitted_files := collapse_hidden_paths(file.relative_to(directory) for file in files):
            log.warning("%s: %s", path, format_omitted_files(omitted_files))
        files = {file for file in files if not is_hidden(file.relative_to(directory))}
        fields = {"entry": entry, "name": self.name or path.resolve().stem} | options
        upload = {"file": ("model.zip", _build_zip(directory, files))}
        return str(connection.post("/models/archive", data=fields, files=upload)["id"])


def _iterate_files(directory: Path) -> Iterator[Path]:
    """Yield files and hidden paths, without entering hidden directories, caches or environments."""
    for path in directory.iterdir():
        if path.name == "__pycache__":
            continue
        if path.name.startswith(".") or path.is_file():
            yield path
        elif path.is_dir() and not any(
            (path / marker).exists() for marker in ("pyvenv.cfg", "conda-meta")
        ):
            yield from _iterate_files(path)


def _iterate_matching_files(directory: Path, pattern: str) -> Iterator[Path]:
    if Path(pattern).is_absolute() or ".." in Path(pattern).parts or not Path(pattern).parts:
        raise InputError(
            f"{pattern!r} must name files within the model's directory.", field="model.include"
        )
    if not (paths := list(directory.glob(pattern))):
        raise InputError(f"nothing in {directory} matches {pattern!r}.", field="model.include")
    for path in paths:
        is_visible_directory = path.is_dir() and not is_hidden(path.relative_to(directory))
        yield from _iterate_files(path) if is_visible_directory else [path]


def _collect_petab_files(path: Path) -> tuple[Path, set[Path], str]:
    """Return the directory that holds all files of the problem at `path`, those, and the entry."""
    names = [path.name, *(name for each in list_problem_files(path).values() for name in each)]
    files = [Path(os.path.normpath(path.absolute().parent / name)) for name in names]
    if missing_files := [file for file in files if not file.is_file()]:
        raise InputError(f"{path} names {missing_files[0]}, which does not exist.", field="model")
    directory = Path(os.path.commonpath([file.parent for file in files]))
    return directory, set(files), files[0].relative_to(directory).as_posix()


def _collect_command_files(path: Path, options: dict[str, Any]) -> set[Path]:
    """Collect `path`, and the files beside it that the command's settings name."""
    from abcboard_core.command_file import parse_command_settings, read_command_settings

    settings = parse_command_settings(options) if options else read_command_settings(path)
    files = {path}
    for word in shlex.split(f"{settings.command} {settings.build or ''}"):
        if not Path(word).is_absolute() and ".." not in Path(word).parts:
            with suppress(OSError):  # too long to be a path
                files.update(filter(Path.is_file, [path.parent / word]))
    if settings.functions and (path.parent / settings.functions).is_file():
        files |= _collect_imported_files(path.parent / settings.functions)
    return files


def _collect_imported_files(entry_file: Path) -> set[Path]:
    """Collect `entry_file` and the sibling modules and packages that it imports, transitively."""
    collected_files, pending_files = {entry_file}, [entry_file]
    while pending_files:
        for name in _iterate_imported_names(pending_files.pop()):
            package, module = entry_file.parent / name, entry_file.parent / f"{name}.py"
            is_package = package.is_dir() and any(package.glob("*.py"))
            files = {
                *(_iterate_files(package) if is_package else ()),
                *filter(Path.is_file, [module]),
            }
            pending_files += [file for file in files - collected_files if file.match("[!.]*.py")]
            collected_files |= files
    return collected_files


def _parse_code(file: Path) -> list[ast.AST]:
    """List the syntax nodes of a Python file or notebook. The server reports an invalid one."""
    is_notebook = file.suffix == ".ipynb"
    if file.stat().st_size > (MAX_UPLOAD_BYTES if is_notebook else MAX_SOURCE_BYTES):
        return []
    try:
        source = convert_notebook(file.read_text("utf-8")) if is_notebook else file.read_bytes()
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return []


def _find_script_data(files: set[Path], directory: Path) -> Iterator[Path]:
    """Yield the files in `directory` that a pyABC script names in a string literal."""
    nodes = [node for file in files if file.suffix in CODE_SUFFIXES for node in _parse_code(file)]
    if not any("ABCSMC" in (getattr(node, "id", ""), getattr(node, "attr", "")) for node in nodes):
        return
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            relative_path = Path(node.value)
            if not relative_path.is_absolute() and ".." not in relative_path.parts:
                with suppress(OSError):  # too long to be a path
                    yield from filter(Path.is_file, [directory / relative_path])


def _iterate_imported_names(file: Path) -> Iterator[str]:
    for node in _parse_code(file):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _build_zip(directory: Path, files: set[Path]) -> bytes:
    if len(files) > MAX_ARCHIVE_FILES:
        raise InputError(
            f"{directory} is over the limit of {MAX_ARCHIVE_FILES:,} files.", field="model"
        )
    check_field_size(
        "model", str(directory), sum(file.stat().st_size for file in files), MAX_UNPACKED_BYTES
    )
    content = io.BytesIO()
    with zipfile.ZipFile(
        content, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for file in sorted(files):
            archive.write(file, file.relative_to(directory))
            check_field_size("model", f"zipped, {directory}", content.tell(), MAX_UPLOAD_BYTES)
    return content.getvalue()
