"""Server configuration."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from abcboard_core.store.data_directory import DataDirectory

API_PREFIX = "/api/v1"


@dataclass(frozen=True)
class Settings:
    data_directory: DataDirectory
    token: str = field(repr=False)
    broker: str | None = field(default=None, repr=False)
    """The broker URL. If None, the queue is a file in the data directory."""
    host: str = "127.0.0.1"
    """The address that the server listens on."""
    public_url: str = ""
    """The server's URL behind a reverse proxy, such as https://lab.example.org/abc."""
    allowed_hosts: tuple[str, ...] = ()
    """Additional host names to accept in the Host header."""
    has_own_worker: bool = False
    """Whether the server keeps a worker running."""

    @property
    def prefix(self) -> str:
        return urlsplit(self.public_url).path.rstrip("/")
