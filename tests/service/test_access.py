import mimetypes
import re
import socket
import stat

import httpx
import pytest

from abcboard_backend.app import create_app
from abcboard_backend.settings import Settings
from abcboard_core.errors import NotFoundError
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.store.models import ModelStore
from abcboard_frontend.templating import STATIC
from tests.support.servers import Server

HTML_HEADERS = {"Accept": "text/html"}


@pytest.fixture
def anonymous_client(server_without_worker):
    with httpx.Client(base_url=server_without_worker.url, trust_env=False) as client:
        yield client


def iterate_routes(router, prefix=""):
    """Yield the method and path of every route, including those absent from the schema."""
    for route in router.routes:
        if included := getattr(route, "original_router", None):
            yield from iterate_routes(included, prefix + route.include_context.prefix)
        else:
            for method in getattr(route, "methods", None) or ["GET"]:
                yield method, prefix + route.path


def test_only_health_login_and_static_routes_are_public(
    server_without_worker, anonymous_client, tmp_path
):
    routes = set(
        iterate_routes(create_app(Settings(DataDirectory.open(tmp_path), "unused")).router)
    )
    documented = server_without_worker.api.get(f"{server_without_worker.url}/openapi.json").json()[
        "paths"
    ]
    assert {path for _, path in routes} > {path for path in documented if "{" not in path}
    run = server_without_worker.submit()
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": "abcboard=wrong"}):
        public_paths = {
            path
            for method, path in routes
            if anonymous_client.request(
                method, re.sub(r"{.*?}", run, path), headers=headers
            ).status_code
            != 401
        }
        assert {path for path in public_paths if not path.startswith("/static/")} == {
            "/api/v1/health",
            "/login",
        }
    assert server_without_worker.get(f"/runs/{run}")["status"] == "queued"


def test_login_exchanges_token_for_httponly_cookie(server_without_worker, anonymous_client):
    assert (
        anonymous_client.get("/workers?a=b", headers=HTML_HEADERS)
        .headers["location"]
        .startswith("/login?next=")
    )
    assert anonymous_client.post("/login", data={"token": "wröng"}).status_code == 401
    response = anonymous_client.post(
        "/login", data={"token": server_without_worker.token, "next": "/workers?a=b"}
    )
    assert response.headers["location"] == "/workers?a=b"
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert server_without_worker.token not in cookie
    assert (
        anonymous_client.get("/api/v1/runs").json()["total"]
        == server_without_worker.get("/runs")["total"]
    )
    anonymous_client.post("/logout")
    assert anonymous_client.get("/api/v1/runs").status_code == 401


@pytest.mark.parametrize(
    "next_url", ["//other.example", "https://other.example", "/\\other.example"]
)
def test_login_does_not_redirect_to_external_url(server_without_worker, anonymous_client, next_url):
    response = anonymous_client.get(
        "/login", params={"token": server_without_worker.token, "next": next_url}
    )
    assert response.headers["location"] == "/"


def test_logged_login_link_is_single_use(server_without_worker):
    link = re.search(r"Log in: (\S+)", server_without_worker.log.read_text())[1]
    assert server_without_worker.token not in link
    assert [httpx.get(link, trust_env=False).status_code for _ in range(2)] == [303, 401]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.example"}, 400),
        ({"Host": "localhost.other.example"}, 400),
        ({"Host": "["}, 400),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # an SSH tunnel
        ({"Host": "[::1]:9000"}, 200),
    ],
)
def test_disallowed_host_or_origin_is_rejected_despite_token(
    server_without_worker, headers, status
):
    assert server_without_worker.api.get("/runs", headers=headers).status_code == status
    assert (
        server_without_worker.api.post(
            "/runs", json={"model": "g_and_k"}, headers=headers
        ).status_code
        == status
    )


@pytest.mark.parametrize(
    "resource_id", ["..", ".", "", "../models", "a/..", "/", "a\0", "x" * 5000]
)
def test_resource_lookup_rejects_path_traversal(tmp_path, resource_id):
    data_directory = DataDirectory.open(tmp_path)
    (data_directory.runs / "a").mkdir()
    for look_up in (
        data_directory.get_run_directory,
        ModelStore(data_directory.path).get_metadata,
        DatasetStore(data_directory.path).get_metadata,
        data_directory.get_job_directory,
        data_directory.read_comparison,
    ):
        with pytest.raises(NotFoundError):
            look_up(resource_id)


def test_percent_encoded_path_traversal_returns_404(server_without_worker, anonymous_client):
    assert server_without_worker.api.delete("/runs/%2e%2e").status_code == 404
    assert anonymous_client.get("/static/%2e%2e/templating.py").status_code == 404


@pytest.mark.parametrize(
    ("path", "kind", "megabytes"),
    [
        ("runs", "application/json", 17),
        ("datasets", "multipart/form-data", 101),
        ("imports", "multipart/form-data", 2**30),
    ],
)
def test_oversized_content_length_is_rejected_before_upload(
    server_without_worker, path, kind, megabytes
):
    address = httpx.URL(server_without_worker.url)
    with socket.create_connection((address.host, address.port)) as connection:
        connection.sendall(
            f"POST /api/v1/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
            f"Content-Length: {megabytes * 2**20}\r\n"
            f"Authorization: Bearer {server_without_worker.token}\r\n\r\n".encode()
        )
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_chunked_body_is_rejected_at_size_limit(server_without_worker, anonymous_client):
    chunks, form = [b" " * 2**20] * 17, {"Content-Type": "application/x-www-form-urlencoded"}
    response = server_without_worker.api.post("/runs", content=iter(chunks))
    assert (response.status_code, response.json()["errors"]) == (413, [])
    assert "16 MB" in response.json()["detail"]
    assert (
        anonymous_client.post("/login", content=iter(chunks[:1]), headers=form).status_code == 413
    )


def test_api_docs_load_only_local_assets(server_without_worker):
    page = server_without_worker.api.get(f"{server_without_worker.url}/docs").text
    files = re.findall(r'(?:src|href)="(.*?)"', page)
    assert files
    assert all(file.startswith("/static/") for file in files)
    for file in files:
        response = server_without_worker.api.get(server_without_worker.url + file)
        assert response.status_code == 200
        assert response.headers["content-type"].partition(";")[0] == mimetypes.guess_type(file)[0]
        assert response.content


@pytest.mark.extended
def test_default_server_binds_loopback_and_restricts_permissions(tmp_path):
    with Server(tmp_path / "data", "--no-worker", token=None) as server:
        listening = [
            connection.laddr.ip
            for connection in server.process.net_connections()
            if connection.status == "LISTEN"
        ]
        assert listening == ["127.0.0.1"]
        assert server.get("/runs")["total"] == 0
    assert len(server.token) >= 40
    assert server.token not in server.log.read_text()
    assert stat.S_IMODE(server.data.stat().st_mode) == 0o700
    assert stat.S_IMODE((server.data / "token").stat().st_mode) == 0o600


@pytest.mark.extended
def test_routes_and_cookie_respect_public_url_prefix_and_tls(tmp_path):
    public_url = "https://lab.example.org"
    with Server(tmp_path / "data", "--no-worker", "--public-url", f"{public_url}/abc/") as server:
        proxy_headers = {"Host": "lab.example.org", "Origin": public_url}
        with httpx.Client(
            base_url=server.url, headers=proxy_headers, trust_env=False, timeout=60
        ) as proxy:
            for prefix in ("/abc", ""):  # some proxies strip the prefix
                location = proxy.get(f"{prefix}/workers", headers=HTML_HEADERS).headers["location"]
                assert location == "/abc/login?next=%2Fworkers"
                stylesheet = proxy.get(f"{prefix}/static/css/base.css")
                assert stylesheet.status_code == 200
                assert stylesheet.content == (STATIC / "css/base.css").read_bytes()
                assert proxy.get(f"{prefix}/api/v1/runs").status_code == 401
                login = proxy.post(f"{prefix}/login", data={"token": server.token})
                assert login.headers["location"] == "/abc/"
                cookie, *attributes = login.headers["set-cookie"].split("; ")
                assert {"Secure", "Path=/abc"} <= set(attributes)
                docs = proxy.get(f"{prefix}/docs", headers={"Cookie": cookie})
                assert "/abc/openapi.json" in docs.text
                schema = proxy.get(f"{prefix}/openapi.json", headers={"Cookie": cookie}).json()
                assert schema["servers"] == [{"url": "/abc"}]
