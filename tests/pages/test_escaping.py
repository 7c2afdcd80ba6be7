"""Tests that markup and formulas in names are escaped in pages, reports and CSV files."""

import csv
import io

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    download_file,
    find_serious_violations,
    get_slot,
    wait_for_idle,
    watch_console,
)

NAME = '</script><script>ran=1</script><img src=x onerror="ran=1">'
PARAMETERS = ["<b>a</b> &amp; %{x} $y$", "=1+1"]
COLUMN = "<a href='/x'>column</a>"
SOURCE = f"""
# {NAME}
def simulate(params, rng):
    print({NAME!r})
    return rng.normal(sum(params.values()), 1, size=3)
"""


@pytest.fixture(scope="module")
def markup_run(server):
    run = server.run_to_completion(
        name=NAME,
        model=server.upload_model(SOURCE, NAME),
        dataset=server.upload_dataset(f"{COLUMN}\n0.1\n0.7\n0.4\n", "<i>data.csv"),
        priors={name: {"kind": "normal", "mean": 0, "sd": 1} for name in PARAMETERS},
        stop={"max_generations": 2},
    )
    changes = {"notes": NAME, "tags": ["<script>"]}
    server.api.patch(f"/runs/{run['id']}", json=changes).raise_for_status()
    return run


def assert_no_injected_markup(page):
    assert page.evaluate("window.ran") is None
    expect(page.locator("main").locator("script, img, b, i, svg a")).to_have_count(0)


def open_report(page, link, output_directory):
    """Download a report, and open it from file:// in an offline context with no cookies."""
    download_file(page, link).save_as(output_directory / "report.html")
    report = page.context.browser.new_context(offline=True).new_page()
    errors = watch_console(report)
    report.goto((output_directory / "report.html").as_uri())
    figures = report.get_by_role("figure")
    expect(figures.filter(has=report.locator(".main-svg"))).to_have_count(figures.count())
    assert find_serious_violations(report) == []
    assert errors == []
    return report


def test_run_page_and_report_escape_markup(page, markup_run, tmp_path):
    def assert_escaped(page):
        expect(page).to_have_title(f"{NAME} · abcboard{' report' * ('file:' in page.url)}")
        expect(page.get_by_role("heading", level=1)).to_have_text(NAME)
        expect(page.locator(".notes")).to_have_text(NAME)
        expect(page.locator("[rowspan]:is(th)")).to_have_text(PARAMETERS)
        expect(get_slot(page, "marginals").locator(".xtitle, .x2title")).to_have_text(PARAMETERS)
        expect(get_slot(page, "corner").locator(".annotation-text").first).to_have_text(
            PARAMETERS[0]
        )
        expect(get_slot(page, "predictive").locator(".ytitle")).to_have_text(COLUMN)
        expect(page.locator("pre", has_text="def simulate")).to_contain_text(NAME)
        assert_no_injected_markup(page)

    page.goto(f"/runs/{markup_run['id']}")
    for section in page.locator(".records summary").all():
        section.click()
    wait_for_idle(page)
    expect(get_slot(page, "log")).to_contain_text(NAME)
    assert_escaped(page)
    page.get_by_text("Export", exact=True).click()
    report = open_report(page, page.get_by_role("link", name="Report"), tmp_path)
    assert_escaped(report)
    report.context.close()


@pytest.mark.slow
def test_comparison_page_and_report_escape_markup(page, markup_run, run, tmp_path):
    def assert_escaped(page):
        expect(page.locator(".scores tbody th").first).to_have_text(NAME)
        for name in ("marginals", "epsilon", "accuracy"):
            expect(get_slot(page, name).locator(".legendtext").first).to_have_text(NAME)
        expect(get_slot(page, "walltime").locator(".ytick").first).to_contain_text(NAME[:25])
        assert_no_injected_markup(page)

    page.goto(f"/compare?runs={markup_run['id']},{run['id']}")
    wait_for_idle(page)
    assert_escaped(page)
    page.get_by_text("Export", exact=True).click()
    report = open_report(page, page.get_by_role("link", name="Report (HTML)"), tmp_path)
    assert_escaped(report)
    report.context.close()


def test_run_list_and_dialogs_escape_markup(page, markup_run):
    page.goto("/?tag=<script>")
    expect(page.locator("tbody th > a")).to_have_text(NAME)
    expect(page.get_by_role("combobox", name="Tag")).to_have_value("<script>")
    page.get_by_label("Actions for").click()
    page.locator("tbody").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text(NAME)
    assert_no_injected_markup(page)


def test_particles_csv_escapes_formulas(server, markup_run):
    text = server.api.get(f"/runs/{markup_run['id']}/particles.csv").text
    header = next(csv.reader(io.StringIO(text)))
    assert "'=1+1" in header
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in header)
