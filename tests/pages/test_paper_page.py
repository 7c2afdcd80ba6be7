"""Browser tests of derived quantities, predictions, exports and progress on the run page."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support import line
from tests.support.browser import download_file, find_serious_violations, get_slot
from tests.support.slow_model import make_slow_spec


@pytest.mark.extended
def test_added_quantity_and_scenarios_persist_and_are_exported(page, server):
    run = line.fit_line(server, population_size=300, stop={"max_simulations": 1500})
    page.goto(f"/runs/{run['id']}")
    dialog, names = page.get_by_role("dialog"), get_slot(page, "summary").locator("tbody th")
    expect(names).to_have_text(["a", "b", "total"])
    page.get_by_role("button", name="Add derived quantities").click()
    dialog.get_by_label("Formulas").fill("ratio = a / c")
    dialog.get_by_role("button", name="Save").click()
    expect(dialog.get_by_role("alert")).to_have_text(
        re.compile("^ratio: there is no parameter 'c'")
    )
    dialog.get_by_label("Formulas").fill("ratio = a / b")
    dialog.get_by_role("button", name="Save").click()
    expect(names).to_have_text(["a", "b", "total", "ratio"])
    page.locator("select[name=y]").select_option("ratio")

    page.get_by_role("button", name="Add a scenario").click()
    dialog.get_by_label("Name").fill("<b>Flatter")
    dialog.get_by_label("Changed parameters").fill("b = b / 2")
    dialog.get_by_label("New design").fill("t = 0:10")
    dialog.get_by_role("button", name="Predict").click()
    legend = get_slot(page, "predictions").locator(".legendtext")
    expect(legend).to_have_text(["As fitted", "<b>Flatter", "Data"])

    page.reload()
    expect(get_slot(page, "pair").locator(".ytitle")).to_have_text("ratio")
    expect(page.locator("#paper")).to_contain_text("ratio = a / b")
    pdf = download_file(page, page.get_by_role("link", name="Predictions as PDF"))
    assert (pdf.suggested_filename, pdf.path().read_bytes()[:4]) == ("predictions.pdf", b"%PDF")
    assert find_serious_violations(page) == []
    page.get_by_role("button", name="Remove As fitted").click()
    expect(legend).to_have_text(["<b>Flatter", "Data"])

    report = server.api.get(f"/runs/{run['id']}/report").text
    for text in ("Report of <time", "line.csv", "&lt;b&gt;Flatter", "max simulations 1,500"):
        assert text in report


@pytest.mark.extended
def test_exports_follow_slider_and_adjustment_and_report_failure(page, server):
    spec = {"distance": {"kind": "summary"}, "population_size": 500}
    run = server.run_to_completion(**spec, stop={"max_generations": 3})
    page.goto(f"/runs/{run['id']}")
    expect(page.locator("#generation-label")).to_have_text("2 (last)")
    page.get_by_role("slider").fill("1")
    expect(get_slot(page, "status")).to_contain_text("Generation 1's adjusted particles")
    page.get_by_text("Export", exact=True).click()
    download = download_file(page, page.get_by_role("link", name="adjusted particles"))
    expected = server.get(f"/runs/{run['id']}/posterior", t=1, adjusted=True)["parameters"]["p0"]
    assert pd.read_csv(download.path())["p0"].tolist() == pytest.approx(expected)
    expect(page.locator("#paper")).to_contain_text(re.compile("generation 1, .* adjusted by"))

    page.get_by_role("link", name="Predictions as PDF").click()
    expect(page.locator("#toasts")).to_contain_text("The download failed. The run has no scenarios")
    page.evaluate("() => { window.fetch = () => Promise.reject(new TypeError()); }")
    page.get_by_role("link", name="Marginals as PDF").click()
    expect(page.locator("#toasts")).to_contain_text("The download failed. The server does not")


@pytest.mark.extended
def test_live_run_shows_overall_progress_in_page_title_and_list(page, server, submit_run):
    spec = make_slow_spec(server, "pooled", delay_s=0.02, stop={"max_simulations": 100_000})
    run_id = submit_run(**spec | {"name": "Long haul"})
    progress_pattern = r"\d% · [\d.,]+ (min|h) left"
    page.goto(f"/runs/{run_id}")
    expect(page).to_have_title(re.compile(f"^{progress_pattern} · Long haul"))
    expect(page.locator(".stats")).to_contain_text("of 100,000")
    assert float(page.get_by_role("progressbar").get_attribute("value")) < 0.1

    # A hidden tab has no event stream, and must still notice the end.
    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", {value: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }""")
    list_tab = page.context.new_page()
    list_tab.goto("/?q=long haul")
    expect(list_tab.locator(".progress-text")).to_have_text(re.compile(progress_pattern))
    server.post(f"/runs/{run_id}/cancel")
    expect(page).to_have_title(re.compile("^cancelled · Long haul"))
