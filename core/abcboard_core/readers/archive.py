"""Extracts zip archives within the size limits, and only into the output directory."""

import shutil
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from abcboard_core.errors import InputError
from abcboard_core.hidden_files import collapse_hidden_paths, is_hidden
from abcboard_core.limits import MAX_ARCHIVE_FILES, MAX_UNPACKED_BYTES, MEGABYTE, check_size

MAX_DIRECTORY_DEPTH = 50

_IGNORED_ENTRIES = {"__MACOSX", "__pycache__"}


@contextmanager
def wrap_parse_errors(format_name: str) -> Iterator[None]:
    """Convert any exception to InputError: binary parsers raise arbitrary types on corruption."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error)[:200] or type(error).__name__
        raise InputError(f"The file cannot be read as {format_name}: {cause}") from None


def open_zip(
    file: IO[bytes], limit: int = MAX_UNPACKED_BYTES, max_file_count: int = MAX_ARCHIVE_FILES
) -> zipfile.ZipFile:
    """Open an archive whose declared sizes, which `zipfile` enforces, total at most `limit`."""
    file_count_error = InputError(f"The archive is over the limit of {max_file_count:,} files.")
    # zipfile lists every member first, at 500 bytes each. Counting signatures gives a fast upper
    # bound, which includes the members of any nested archive.
    file.seek(0)
    chunks = iter(partial(file.read, MEGABYTE), b"")
    if sum(chunk.count(b"PK\1\2") for chunk in chunks) > max_file_count + 9 * MAX_ARCHIVE_FILES:
        raise file_count_error
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    if len(members) > max_file_count:
        raise file_count_error
    check_size("Unpacked, the file", sum(member.file_size for member in members), limit)
    for member in members:
        if member.flag_bits & 1:
            raise InputError("The archive has a password. Zip it again without one.")
        # zipfile inflates the other methods with no bound on memory.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("The archive's compression is not Deflate. Zip it again.")
    return archive


def extract_archive(
    file: IO[bytes],
    output_directory: Path,
    limit: int = MAX_UNPACKED_BYTES,
    *,
    max_file_count: int = MAX_ARCHIVE_FILES,
    max_depth: int = MAX_DIRECTORY_DEPTH,
    skip_hidden: bool = True,
) -> list[str]:
    """Extract into the empty output_directory, and return the hidden paths that were skipped.

    Programs stay executable.
    """
    skipped_paths = []
    with wrap_parse_errors("a zip archive"), open_zip(file, limit, max_file_count) as archive:
        for member in archive.infolist():
            path = PurePosixPath(member.filename.replace("\\", "/"))
            mode = member.external_attr >> 16
            if path.is_absolute() or ".." in path.parts or path.as_posix()[1:2] == ":":
                raise InputError(
                    f"{member.filename!r} points outside the archive's root directory."
                )
            if len(path.parts) > max_depth:
                raise InputError(f"The archive is nested more than {max_depth} levels deep.")
            if _IGNORED_ENTRIES.intersection(path.parts):
                continue
            if skip_hidden and is_hidden(path):
                skipped_paths.append(path)
                continue
            if stat.S_ISLNK(mode):
                raise InputError(f"{member.filename!r} is a link. Zip the file itself.")
            output_path = output_directory / path
            if member.filename.endswith(("/", "\\")):
                output_path.mkdir(parents=True, exist_ok=True)
                continue
            output_path.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, output_path.open("wb") as target:
                shutil.copyfileobj(source, target)
            if mode & stat.S_IXUSR:
                output_path.chmod(0o755)
    return collapse_hidden_paths(skipped_paths)
