"""Responses that stream a temporary file."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fastapi.responses import StreamingResponse


def get_download_route_options(*media_types: str) -> dict[str, Any]:
    """Return the decorator options of a route that streams a file of one of `media_types`."""
    content = {name: {"schema": {"type": "string", "format": "binary"}} for name in media_types}
    return {"response_class": StreamingResponse, "responses": {200: {"content": content}}}


def make_download_response(
    write_file: Callable[[Path], object], filename: str, media_type: str
) -> StreamingResponse:
    """Stream the file that `write_file` creates. It is unlinked first, so it cannot leak."""
    with tempfile.TemporaryDirectory(prefix="abcboard-") as temporary_directory:
        path = Path(temporary_directory, filename)
        write_file(path)
        file = path.open("rb")

    def read_chunks() -> Iterator[bytes]:
        with file:
            while chunk := file.read(2**20):
                yield chunk

    headers = {
        "Content-Disposition": f'attachment; filename="{filename}"',
        "Content-Length": str(os.fstat(file.fileno()).st_size),
    }
    return StreamingResponse(read_chunks(), media_type=media_type, headers=headers)
