"""Reads a PEtab problem's YAML file. It loads no heavy library, so that the client can use it."""

import os
from pathlib import Path
from typing import Any

from abcboard_core.errors import InputError
from abcboard_core.limits import MAX_SOURCE_BYTES, check_size

PETAB_SUFFIXES = (".yaml", ".yml")
_REQUIRED_KEYS = ("sbml_files", "condition_files", "measurement_files", "observable_files")


def list_problem_files(path: Path) -> dict[str, list[str]]:
    """Return the paths that the problem at `path` needs, relative to it, by their key.

    Raises InputError for a problem that is invalid or not supported.
    """
    import yaml

    check_size(path.name, path.stat().st_size, MAX_SOURCE_BYTES)
    try:
        problem = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path.name} cannot be read as YAML: {error}") from None
    if not isinstance(problem, dict) or "format_version" not in problem:
        raise InputError(f"{path.name} is not a PEtab problem: it has no format_version.")
    version = problem["format_version"]
    if not isinstance(version, int | float | str) or str(version).partition(".")[0] != "1":
        label = version if isinstance(version, int | float | str) else "of this form"
        raise InputError(f"PEtab format_version {label} is not supported; version 1 is.")
    if problem.get("extensions"):
        raise InputError("PEtab extensions are not supported.")
    entries = problem.get("problems")
    if not isinstance(entries, list) or len(entries) != 1 or not isinstance(entries[0], dict):
        raise InputError(f"{path.name} must list one entry in problems; several are not supported.")
    for key in ("model_files", "mapping_files"):
        if entries[0].get(key):
            raise InputError(f"{key} is not supported; give one SBML model in sbml_files.")
    files = {key: _list_paths(entries[0], key) for key in _REQUIRED_KEYS}
    if len(files["sbml_files"]) > 1:
        raise InputError("Several models in sbml_files are not supported.")
    return files | {"parameter_file": _list_paths(problem, "parameter_file")}


def _list_paths(entry: dict[str, Any], key: str) -> list[str]:
    value = entry.get(key)
    paths: list[Any] = value if isinstance(value, list) else [value]
    if not paths or not all(isinstance(path, str) and path and "\0" not in path for path in paths):
        raise InputError(f"The PEtab problem must name its files in {key}.")
    for path in paths:
        if "://" in path or Path(path).is_absolute():
            raise InputError(
                f"{key} has {path!r}, but URLs and absolute paths are not supported. Give a path "
                "relative to the YAML file."
            )
    return paths


def locate_problem_files(path: Path, root: Path) -> dict[str, list[Path]]:
    """Like `list_problem_files`, with each path resolved to an existing file within `root`."""
    located: dict[str, list[Path]] = {}
    for key, names in list_problem_files(path).items():
        located[key] = [(path.parent / name[:1000]).resolve() for name in names]
        for name, file in zip(names, located[key], strict=True):
            if not (file.is_relative_to(root.resolve()) and os.path.isfile(file)):  # noqa: PTH113
                raise InputError(
                    f"{path.name} names {name!r} in {key}, but there is no such file. Upload the "
                    "YAML file together with its tables and its model."
                )
    return located
