"""Chromium from PATH, signed in to the test server, and helpers that inspect its pages."""

import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import wait_until

expect.set_options(timeout=60_000)

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    # The omnibox popups cost 2 s of CPU time per window.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup",
]


@contextmanager
def chromium():
    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        raise RuntimeError("The page tests need chromium on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


def sign_in(browser, url, token, **options):
    """Return a new page with the session cookie and `url` as its base URL."""
    options = {"viewport": {"width": 1366, "height": 900}, **options}
    context = browser.new_context(base_url=url, **options)
    assert context.request.post("/login", form={"token": token}, max_redirects=0).status == 303
    context.set_default_timeout(60_000)
    return context.new_page()


def watch_console(page):
    """Return a list that collects the page's errors, excluding 4xx responses of the API."""
    errors = []

    def record_error(message):
        is_api_client_error = "/api/" in message.location["url"] and "status of 4" in message.text
        if message.type == "error" and not is_api_client_error:
            errors.append(f"{message.text} {message.location['url']}")

    page.on("console", record_error)
    page.on("pageerror", lambda error: errors.append(error.stack))
    return errors


def find_serious_violations(page):
    """Return the serious and critical axe violations of the page's current state."""
    # Plot layers are excluded, because scanning their points would dominate the run time.
    scope = {"exclude": [[".cartesianlayer"]]}
    return [
        (violation["id"], [node["html"][:200] for node in violation["nodes"][:3]])
        for violation in Axe().run(page, scope).response["violations"]
        if violation["impact"] in ("serious", "critical")
    ]


def wait_for_idle(page):
    """Wait until every visible figure and panel has loaded."""
    is_idle_script = """() => [...document.querySelectorAll("[data-figure], [data-panel]")]
        .every((slot) => !slot.checkVisibility() || slot.ariaBusy === "false")"""
    wait_until(lambda: page.evaluate(is_idle_script), poll_interval=0.1)


def record_drawings(page):
    """From the next navigation, append a record to `window.drawings` whenever a slot loads."""
    page.add_init_script("""
        window.drawings = [];
        document.addEventListener("loaded", ({target}) => drawings.push({
            name: target.dataset.name,
            at: performance.now(),
            is_visible: target.getBoundingClientRect().top < innerHeight,
            points: target.data?.flatMap((trace) => trace.y) ?? null,
            is_running: document.querySelector(".lineup .badge:not(.finished)") !== null,
        }), true);
    """)


def get_slot(page, name):
    """Return the locator of the figure or panel `name`."""
    return page.locator(f"[data-name={name}]")


def get_traces(page, name):
    """Wait until the figure `name` is rendered, and return its Plotly traces."""
    expect(get_slot(page, name).locator(".main-svg").first).to_be_attached()
    return get_slot(page, name).evaluate("(figure) => figure.data")


def download_file(page, control):
    with page.expect_download() as download_info:
        control.click()
    return download_info.value


# Playwright holds the thread's event loop while it runs, so the fixture is module-scoped.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    """Yield a signed-in page. A console error fails the test."""
    page = sign_in(browser, server.url, server.token)
    errors = watch_console(page)
    yield page
    page.context.close()
    assert errors == []
