"""The lifetime of a browser's session on the server."""

import os
import time

import httpx
import pytest

from tests.support.servers import Server


def log_in(server: Server) -> dict[str, str]:
    """Return the Cookie header of a new session."""
    response = httpx.post(f"{server.url}/login", data={"token": server.token}, trust_env=False)
    return {"Cookie": response.headers["set-cookie"].partition(";")[0]}


def get_status_code(server: Server, cookie: dict[str, str]) -> int:
    return httpx.get(f"{server.url}/api/v1/runs", headers=cookie, trust_env=False).status_code


@pytest.mark.extended
def test_session_survives_restart_until_logout_expiry_or_token_change(tmp_path):
    data_directory = tmp_path / "data"
    with Server(data_directory, "--no-worker") as server:
        expired = log_in(server)
        for path in data_directory.glob("sessions/*"):
            os.utime(path, (0, time.time() - 31 * 24 * 3600))
        revoked, active = log_in(server), log_in(server)
        httpx.post(f"{server.url}/logout", headers=revoked, trust_env=False)
        assert [get_status_code(server, cookie) for cookie in (revoked, active)] == [401, 200]
    with Server(data_directory, "--no-worker") as server:
        status_codes = [get_status_code(server, cookie) for cookie in (expired, revoked, active)]
        assert status_codes == [401, 401, 200]
    with Server(data_directory, "--no-worker", token="another-token") as server:
        assert get_status_code(server, active) == 401


def test_logout_without_session_redirects_browser_to_login(server_without_worker):
    response = httpx.post(
        f"{server_without_worker.url}/logout", headers={"Accept": "text/html"}, trust_env=False
    )
    assert (response.status_code, response.headers.get("location")) == (303, "/login")
