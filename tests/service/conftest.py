import pytest

from tests.support.servers import Server


@pytest.fixture(scope="package")
def server_without_worker(tmp_path_factory):
    """Start a server without a worker, so that its runs stay queued."""
    with Server(tmp_path_factory.mktemp("no-worker") / "data", "--no-worker") as server:
        yield server
