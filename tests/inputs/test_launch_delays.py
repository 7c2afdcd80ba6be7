"""Browser tests that the launch form applies the latest input when responses are delayed."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.form import set_prior, upload, visit
from tests.support.servers import wait_until


@contextmanager
def delay_requests(page, pattern):
    """Hold the requests that match `pattern` until the block exits."""
    pending_routes = []
    page.route(pattern, lambda route: pending_routes.append(route))
    yield
    # Playwright dispatches route handlers only during its own calls.
    wait_until(lambda: page.wait_for_timeout(10) or pending_routes)
    page.wait_for_timeout(500)  # Let later requests complete first.
    page.route(pattern, lambda route: route.continue_())
    for route in pending_routes:
        route.continue_()


def intercept_launches(page):
    """Return a list that collects the submitted specs. Each request gets a 409 response."""
    specs = []

    def record_and_reject(route):
        specs.append(route.request.post_data_json)
        route.fulfill(status=409, json={"detail": "Received."})

    for path in ("runs", "comparisons"):
        page.route(f"**/api/v1/{path}", record_and_reject)
    return specs


@pytest.mark.extended
def test_prior_preview_keeps_later_error_when_plotly_loads_slowly(page):
    with delay_requests(page, "**/plotly*.js"):
        visit(page, "?model=ar1")
        with page.expect_request_finished(lambda request: '"low":0.5' in (request.post_data or "")):
            set_prior(page, "phi", "uniform", low=0.5)
        row = set_prior(page, "phi", "uniform", low=2)
        expect(row).to_contain_text("low (2) must be less than high (1)")
    expect(page.locator("[data-key=log_sigma] .main-svg").first).to_be_visible()
    assert "must be less" in row.inner_text()
    assert row.locator(".main-svg").count() == 0
    set_prior(page, "phi", "uniform", low=0)
    expect(row.locator(".main-svg").first).to_be_visible()
    expect(row).not_to_contain_text("must be less")


@pytest.mark.extended
@pytest.mark.parametrize(
    "choices", [pytest.param(["ar1"], marks=pytest.mark.slow), ["ar1", "two_moons"]]
)
@pytest.mark.parametrize(
    ("field", "selector"), [("model", ".candidate select"), ("dataset", "#dataset")]
)
def test_launch_sends_last_selection_when_response_is_delayed(page, field, selector, choices):
    specs = intercept_launches(page)
    visit(page)
    with delay_requests(page, f"**/api/v1/{field}s/ar1"):
        for choice in choices:
            page.locator(selector).select_option(choice)
        page.locator("#submit").click()
    expect(page.locator("#launch-error")).to_contain_text("Received.")
    assert [spec[field] for spec in specs] == choices[-1:]
    expect(page.locator(selector)).to_have_value(choices[-1])


@pytest.mark.extended
@pytest.mark.parametrize(
    ("label", "path", "name", "content", "expected_error"),
    [
        ("Upload a model", "models", "open.py", "def simulate(", "never closed"),
        ("Upload a model", "models/archive", "cut.zip", "PK", "zip"),
        ("Upload a data file", "datasets", "odd.csv", "x;y\n1.500;2\n", "Row 2"),
    ],
)
def test_launch_sends_nothing_when_pending_upload_is_rejected(
    page, label, path, name, content, expected_error
):
    specs = intercept_launches(page)
    visit(page)
    with delay_requests(page, f"**/api/v1/{path}"):
        upload(page, label, name, content)
        page.locator("#submit").click()
    expect(page.locator("#launch-error")).to_be_visible()
    assert specs == []
    assert expected_error in page.locator("#launch-error").inner_text()
