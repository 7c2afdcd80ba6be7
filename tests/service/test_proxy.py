"""The deployment page's nginx settings, with TLS and a path prefix, in a real browser."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import wait_for_idle, watch_console
from tests.support.servers import Program, Server, find_free_port, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")]

DEPLOYMENT_PAGE = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()


def configure_nginx(directory, port, upstream):
    options = ["-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-keyout", "key.pem"]
    subprocess.run(
        ["openssl", "req", "-x509", *options, "-out", "tls.pem"], cwd=directory, check=True
    )
    location = re.search(r"```nginx\n(.*?)```", DEPLOYMENT_PAGE, re.S)[1]
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate tls.pem; ssl_certificate_key key.pem;
                {location.replace("http://127.0.0.1:8765", upstream)}
            }}
        }}
    """)
    command = ["nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    return Program(command, directory / "nginx.log")


def test_dashboard_works_behind_nginx(browser, tmp_path):
    port = find_free_port()
    public_url = f"https://localhost:{port}/abc"
    with (
        Server(tmp_path / "data", "--public-url", public_url) as server,
        configure_nginx(tmp_path, port, server.url),
    ):
        wait_until((tmp_path / "nginx.pid").exists, 10)
        page = browser.new_context(ignore_https_errors=True).new_page()
        errors, requested_urls = watch_console(page), []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(f"{public_url}/")
        page.get_by_label("Token").fill(server.token)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Run the example comparison").click()
        expect(page.locator(".lineup .badge.finished")).to_have_count(4, timeout=180_000)
        wait_for_idle(page)
        expect(page.locator(".main-svg").first).to_be_visible()
        run = server.get("/runs")["runs"][0]["id"]
        for path in (f"runs/{run}", "launch", "workers", ""):
            assert page.goto(f"{public_url}/{path}").ok
            wait_for_idle(page)
            links = page.locator("a[href]").evaluate_all("(links) => links.map((a) => a.href)")
            requested_urls += [link for link in links if "localhost" in link]
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        assert any("/events" in url for url in requested_urls)
        assert [
            url
            for url in requested_urls
            if not url.startswith((f"{public_url}/", "blob:", "data:"))
        ] == []
        assert errors == []
