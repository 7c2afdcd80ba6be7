"""Identifies hidden files, which often hold credentials and are never uploaded or exported."""

import shutil
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePath

WARNING_HEADER = "Abcboard-Warning"
"""The response header with a message that the pages and the client show to the user."""

_MAX_LISTED_PATHS = 10
_MAX_LISTED_PATH_LENGTH = 100


def is_hidden(relative_path: PurePath) -> bool:
    """Return whether the name of the file, or of a directory above it, starts with a dot."""
    return any(part.startswith(".") for part in relative_path.parts)


def collapse_hidden_paths(relative_paths: Iterable[PurePath]) -> list[str]:
    """Return the sorted hidden paths, with a hidden directory in place of all its contents."""
    roots = set()
    for path in filter(is_hidden, relative_paths):
        index = next(index for index, part in enumerate(path.parts) if part.startswith("."))
        roots.add("/".join(path.parts[: index + 1]))
    return sorted(roots)


def find_hidden_paths(directory: Path, entry_files: Collection[Path] = ()) -> list[Path]:
    """Return the hidden paths relative to directory, without descending into hidden directories.

    entry_files and their parent directories are exempt, because a model that an earlier version
    stored may have a hidden entry file, without which its run cannot be imported.
    """
    exempt_paths = {path for file in entry_files for path in (file, *file.parents)}
    hidden_paths, pending_directories = [], [directory]
    while pending_directories:
        for path in pending_directories.pop().iterdir():
            relative_path = path.relative_to(directory)
            if is_hidden(relative_path) and path not in exempt_paths:
                hidden_paths.append(relative_path)
            elif path.is_dir():
                pending_directories.append(path)
    return sorted(hidden_paths)


def remove_hidden_paths(directory: Path, entry_files: Collection[Path] = ()) -> list[str]:
    """Delete the paths that find_hidden_paths returns, and return them."""
    hidden_paths = find_hidden_paths(directory, entry_files)
    for path in (directory / relative_path for relative_path in hidden_paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return [path.as_posix() for path in hidden_paths]


def format_omitted_files(paths: Sequence[str]) -> str:
    """Return a warning of bounded length in printable ASCII, which is a valid header value."""
    listed = ", ".join(ascii(path)[:_MAX_LISTED_PATH_LENGTH] for path in paths[:_MAX_LISTED_PATHS])
    remainder = len(paths) - _MAX_LISTED_PATHS
    suffix = f" and {remainder} more" if remainder > 0 else ""
    return f"Hidden files were left out, because they may hold secrets: {listed}{suffix}."
