"""Passwords and TLS in the broker's URL, against a real Redis on loopback."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest
import redis

from tests.support.servers import Program, Server, Worker, find_free_port, wait_until
from tests.support.user import command, execute

PASSWORD = "Zq1/Zq2?Zq3#Zq4@Zq5:Zq6;Zq7[Zq8] Zq9%zz+%ffü"


@dataclass
class Broker:
    directory: Path
    port: int
    tls_port: int

    def has_queued_run(self) -> bool:
        with redis.Redis("127.0.0.1", self.port, password=PASSWORD) as connection:
            return bool(connection.keys("abcboard.runs.*"))


@pytest.fixture
def broker(tmp_path_factory) -> Iterator[Broker]:
    """A Redis on TCP, a Unix socket and TLS, whose self-signed certificate names 127.0.0.1."""
    directory = tmp_path_factory.mktemp("redis")
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    execute("openssl", *request.split(), "-keyout", key, "-out", certificate)
    broker = Broker(directory, find_free_port(), find_free_port())
    options = {
        "bind": "127.0.0.1",
        "port": broker.port,
        "tls-port": broker.tls_port,
        "tls-cert-file": certificate,
        "tls-key-file": key,
        "tls-auth-clients": "no",
        "unixsocket": directory / "socket",
        "requirepass": PASSWORD,
        "dir": directory,
        "save": "",
    }
    arguments = [part for name, value in options.items() for part in (f"--{name}", value)]
    with Program(["redis-server", *arguments], directory / "redis.log") as program:
        wait_until(lambda: "ready to accept connections" in program.log.read_text().lower())
        yield broker


def assert_password_not_logged(log: str) -> None:
    # The random login ticket can contain the password's marker by chance.
    assert "Zq" not in re.sub(r"/login\?token=[\w-]{32}", "", log)


def publish_run(broker: Broker, data_directory: Path, url: str, **environment: str) -> str:
    """Submit a run, wait until it is in Redis or has failed to get there, and return the log."""
    with Server(data_directory, "--no-worker", "--broker", url, env=environment) as server:
        server.submit()
        wait_until(lambda: broker.has_queued_run() or "cannot be reached" in server.log.read_text())
    log = server.log.read_text()
    assert_password_not_logged(log)
    return log


@pytest.mark.extended
def test_worker_runs_over_verified_tls_with_unescaped_password(broker, tmp_path):
    query = f"ssl_ca_certs={broker.directory}/certificate.pem"
    url = f"rediss://:{PASSWORD}@127.0.0.1:{broker.tls_port}/0?{query}"
    with (
        Server(tmp_path / "data", "--no-worker", "--broker", url) as server,
        Worker(server.data, url) as worker,
    ):
        assert len(server.run_to_completion(stop={"max_generations": 1})["generations"]) == 1
    assert_password_not_logged(server.log.read_text() + worker.log.read_text())


@pytest.mark.extended
@pytest.mark.parametrize(
    "template",
    [
        "redis://:{encoded}@127.0.0.1:{port}/0",
        "redis://default:{raw}@127.0.0.1:{port}",
        "redis+socket://:{raw}@{directory}/socket",
        "rediss://:{raw}@127.0.0.1:{tls_port}/0?ssl_cert_reqs=none",
    ],
)
def test_server_connects_with_each_url_form(broker, tmp_path, template):
    url = template.format(raw=PASSWORD, encoded=quote(PASSWORD, safe=""), **vars(broker))
    publish_run(broker, tmp_path / "data", url)
    assert broker.has_queued_run()


@pytest.mark.extended
@pytest.mark.parametrize(
    "address",
    ["127.0.0.1:{tls_port}/0", "localhost:{tls_port}/0?ssl_ca_certs={directory}/certificate.pem"],
    ids=["unknown authority", "wrong host name"],
)
def test_tls_rejects_unverified_certificate(broker, tmp_path, address):
    url = f"rediss://:{quote(PASSWORD, safe='')}@{address.format(**vars(broker))}"
    assert "CERTIFICATE_VERIFY_FAILED" in publish_run(broker, tmp_path / "data", url)
    assert not broker.has_queued_run()


@pytest.mark.extended
def test_celery_variables_do_not_override_broker(broker, tmp_path):
    url = f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{broker.port}"
    publish_run(broker, tmp_path / "data", f"{url}/0", CELERY_BROKER_WRITE_URL=f"{url}/1")
    assert broker.has_queued_run()


@pytest.mark.parametrize(
    "url",
    [
        "redis://:Zq1/Zq2",
        "redis://:Zq1[Zq2@127.0.0.1:port/0",
        "redis://127.0.0.1:99999/0",
        "redis://127.0.0.1:1/0?password=Zq1",
        "rediss://:Zq1@127.0.0.1:1/0?ssl_cert_reqs=yes",
    ],
)
def test_invalid_url_is_rejected_without_quoting_it(tmp_path, url):
    (tmp_path / "file").touch()  # Not a directory, so an accepted URL starts no worker either.
    stderr = command("worker", "--data", tmp_path / "file", "--broker", url, code=2).stderr
    assert "--broker" in stderr
    assert "Zq" not in stderr
