"""Discovery of the server that runs on a data directory. Imports no heavy dependency."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from abcboard_core.errors import ConflictError
from abcboard_core.store.files import try_lock, write_text_atomically

TOKEN_VARIABLE = "ABCBOARD_TOKEN"
BROKER_VARIABLE = "ABCBOARD_BROKER"
DATA_VARIABLE = "ABCBOARD_DATA"
DEFAULT_DATA_DIRECTORY = Path("~/.abcboard")


@dataclass(frozen=True)
class LocalServer:
    url: str
    pid: int
    token: str | None = field(repr=False)
    """ABCBOARD_TOKEN, or else the stored token. A server never stores ABCBOARD_TOKEN."""


def get_default_data_directory() -> Path:
    return Path(os.environ.get(DATA_VARIABLE) or DEFAULT_DATA_DIRECTORY).expanduser()


def find_server(data_directory: Path) -> LocalServer | None:
    """Return the server on `data_directory`, if any. It queues connections until it has loaded."""
    with try_lock(data_directory / "server.lock") as is_acquired, suppress(FileNotFoundError):
        if not is_acquired:
            address = json.loads((data_directory / "server.json").read_bytes())
            return LocalServer(address["url"], address["pid"], _read_token(data_directory))
    return None


@contextmanager
def acquire_server_lock(data_directory: Path) -> Iterator[None]:
    """Hold the exclusive server lock of `data_directory`, or raise ConflictError."""
    with try_lock(data_directory / "server.lock", timeout_s=0.5) as is_acquired:
        if not is_acquired:
            running_server = find_server(data_directory)
            location = (
                f", at {running_server.url} (process {running_server.pid})"
                if running_server
                else ""
            )
            raise ConflictError(
                f"A server is already running on {data_directory}{location}. "
                "Use that one, stop it, or choose another directory with --data."
            )
        (data_directory / "server.json").unlink(missing_ok=True)
        try:
            yield
        finally:
            (data_directory / "server.json").unlink(missing_ok=True)


def record_address(data_directory: Path, url: str) -> None:
    write_text_atomically(
        data_directory / "server.json", json.dumps({"url": url, "pid": os.getpid()})
    )


def load_server_token(data_directory: Path) -> str:
    """Return the configured or stored token, or else create a token file with mode 0600."""
    if token := _read_token(data_directory):
        return token
    token = secrets.token_urlsafe(32)
    (data_directory / "token").touch(mode=0o600)
    (data_directory / "token").write_text(f"{token}\n", encoding="ascii")
    return token


def _read_token(data_directory: Path) -> str | None:
    with suppress(FileNotFoundError):
        environment_token = os.environ.get(TOKEN_VARIABLE, "").strip()
        return (
            environment_token
            or (data_directory / "token").read_text(encoding="ascii").strip()
            or None
        )
    return None
