"""Browser tests of the shared layout: themes, narrow viewports, sign-in and reconnection."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    find_serious_violations,
    get_slot,
    sign_in,
    wait_for_idle,
    watch_console,
)
from tests.support.servers import Server, find_free_port

LAPTOP_WIDTH, PHONE_WIDTH = 1366, 360


@pytest.mark.extended
@pytest.mark.parametrize(
    ("theme", "width"),
    [
        ("dark", PHONE_WIDTH),
        pytest.param("light", LAPTOP_WIDTH, marks=pytest.mark.slow),
        pytest.param("dark", LAPTOP_WIDTH, marks=pytest.mark.slow),
        pytest.param("light", PHONE_WIDTH, marks=pytest.mark.slow),
    ],
)
def test_pages_fit_viewport_and_pass_axe(page, comparison, run, theme, width):
    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": width, "height": 800})
    for path in ["/", "/workers", f"/runs/{run['id']}", f"/comparisons/{comparison['id']}"]:
        page.goto(path)
        for section in page.locator(".records summary").all():
            section.click()
        wait_for_idle(page)
        assert find_serious_violations(page) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path


@pytest.mark.slow
def test_theme_toggle_restyles_figures_and_persists(page, run):
    page.goto(f"/runs/{run['id']}")
    plot_background = get_slot(page, "marginals").locator(".main-svg").first
    expect(plot_background).to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_role("button", name="Switch between the light and dark themes").press("Enter")
    card_color = page.locator(".posterior").evaluate(
        "(card) => getComputedStyle(card).backgroundColor"
    )
    assert card_color != "rgb(255, 255, 255)"
    expect(plot_background).to_have_css("background-color", card_color)
    page.goto("/workers")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


@pytest.mark.slow
def test_sign_in_redirects_to_requested_page(browser, server):
    with browser.new_context(base_url=server.url) as context:
        page = context.new_page()
        page.goto("/runs/unknown")
        page.get_by_label("Token").fill("wrong")
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("alert")).to_be_visible()
        assert find_serious_violations(page) == []
        page.get_by_label("Token").fill(server.token)
        page.get_by_role("button", name="Sign in").click()
        expect(page).to_have_url("/runs/unknown")
        expect(page.get_by_role("link", name="Back to the runs")).to_be_visible()
        assert find_serious_violations(page) == []


@pytest.mark.slow
def test_page_of_empty_server_reconnects_after_restart(browser, tmp_path):
    with Server(tmp_path / "data", "--no-worker", port=find_free_port()) as server:
        page = sign_in(browser, server.url, server.token)
        errors = watch_console(page)
        page.goto("/")
        expect(page.get_by_text("No runs yet.")).to_be_visible()
        assert find_serious_violations(page) == []
        page.get_by_role("button", name="Run the example comparison").click()
        expect(page.locator(".lineup li").first).to_contain_text("No worker is running.")
        assert errors == []

        server.stop()
        expect(page.locator("#offline")).to_be_visible()
        page.get_by_label("Seconds").check()
        expect(get_slot(page, "epsilon")).to_have_text("The server does not answer.")
        server.start()
        expect(page.locator("#offline")).to_be_hidden()
        expect(get_slot(page, "epsilon")).to_contain_text("Wall time (s)")
        page.context.close()
