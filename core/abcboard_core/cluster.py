"""How a worker reaches a Dask cluster, and what it reports about it."""

import ipaddress
import os
import socket
import ssl
import tomllib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from abcboard_core.api_model import ApiModel
from abcboard_core.errors import InputError

if TYPE_CHECKING:
    from distributed import Security

CLIENT_NAME = "abcboard-run"
"""The name of each Dask client that has simulations to run."""
DEFAULT_PORT = 8786
_VALIDITY = timedelta(days=3650)


@dataclass(frozen=True)
class ClusterConnection:
    address: str
    credentials: Path | None
    """None for a loopback address without TLS, or where Dask's own configuration has them."""
    slot_count: int = 0
    """The slots that the cluster has, or will have once its batch jobs run."""

    def create_security(self) -> "Security":
        from distributed import Security

        if self.credentials is None:
            return Security(require_encryption=self.address.startswith("tls://"))
        roles = ("client", "scheduler", "worker")
        files = {f"tls_{role}_cert": str(self.credentials) for role in roles}
        return Security(require_encryption=True, tls_ca_file=str(self.credentials), **files)


class SimulationWorker(ApiModel):
    """One Dask worker."""

    name: str
    host: str
    slots: int
    busy_slots: int


class ClusterStatus(ApiModel):
    address: str | None = None
    error: str | None = None
    """Why the scheduler cannot be reached, or a batch job could not be submitted."""
    batch_jobs: int | None = None
    """The number of submitted jobs, where the worker starts them."""
    workers: list[SimulationWorker] = []


class BatchSettings(BaseModel):
    """The file of `--cluster`. Other keys are options of dask-jobqueue's job class."""

    model_config = ConfigDict(extra="allow", strict=True)

    kind: Literal["slurm", "pbs", "lsf"]
    jobs: int = Field(ge=1, le=10_000)
    cores: int = Field(ge=1)
    memory: str
    idle_timeout_s: float = Field(30, ge=0)
    scheduler_host: str | None = None
    scheduler_port: int = Field(0, ge=0, le=65535)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(**tomllib.loads(path.read_text("utf-8-sig")))
        except ValidationError as error:
            details = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise InputError(f"{path}: {'; '.join(details)}.") from None
        except ValueError as error:
            raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None

    @property
    def job_options(self) -> dict[str, Any]:
        options = {key.replace("-", "_"): value for key, value in (self.model_extra or {}).items()}
        return options | {"cores": self.cores, "memory": self.memory}


class ClusterOptions(BaseModel):
    """What the command passes to its worker: an address, or batch settings."""

    address: str = ""
    credentials: Path | None
    batch: BatchSettings | None = None


def is_loopback(host: str) -> bool:
    try:
        addresses = {info[4][0] for info in socket.getaddrinfo(host, None)}
    except OSError:
        return False
    return all(ipaddress.ip_address(address).is_loopback for address in addresses)


def resolve_connection(address: str, credentials: Path, must_exist: bool) -> ClusterConnection:
    """Validate an address. The default is TLS, except on loopback without `credentials`.

    Unless `must_exist`, Dask's own TLS configuration is used where `credentials` is missing.
    """
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port or DEFAULT_PORT
    except ValueError:
        host = None
    if not host or parts.scheme not in ("", "tcp", "tls"):
        raise InputError(f"Expected a Dask address such as tls://head:8786, but got {address!r}.")
    protocol = parts.scheme or ("tcp" if is_loopback(host) and not credentials.is_file() else "tls")
    address = f"{protocol}://{f'[{host}]' if ':' in host else host}:{port}"
    if protocol == "tcp":
        if not is_loopback(host):
            raise InputError(
                f"{address} is neither on loopback nor encrypted, so anybody on the network could "
                "run code on the cluster. Start its scheduler with `abcboard scheduler --host "
                f"{host}`, which makes the certificate, and give the address with tls://."
            )
        return ClusterConnection(address, None)
    if credentials.is_file():
        _validate_credentials(credentials)
        return ClusterConnection(address, credentials.resolve())
    import dask.config

    if not must_exist and dask.config.get("distributed.comm.tls.ca-file", None):
        return ClusterConnection(address, None)
    raise InputError(
        f"{address} needs the scheduler's credentials, but {credentials} does not exist. Copy the "
        "file that `abcboard scheduler` made, and give it with --credentials."
    )


def _validate_credentials(path: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(path)
    except ssl.SSLError:
        raise InputError(f"{path} does not hold a key and its certificate in PEM format.") from None


def create_credentials(path: Path) -> Path:
    """Unless `path` exists, write a key and its self-signed certificate, which every role uses."""
    if path.exists():
        _validate_credentials(path)
        return path
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "abcboard cluster")])
    certificate = x509.CertificateBuilder(
        name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(1),
        now + _VALIDITY,
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    content = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content + certificate.public_bytes(pem))
    return path
