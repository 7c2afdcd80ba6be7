"""Browser tests of the run page."""

import re
import tomllib

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    download_file,
    find_serious_violations,
    get_slot,
    get_traces,
    wait_for_idle,
)
from tests.support.servers import wait_until
from tests.support.slow_model import PRIORS, make_slow_spec


def read_displayed_means(page, label):
    """Return the means in the summary table's rows that contain `label`."""
    rows = get_slot(page, "summary").locator("tbody tr", has_text=label).all()
    cells = [row.locator(".number").first.inner_text() for row in rows]
    return [float(cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]


def compute_expected_means(server, run, **query):
    posterior = server.get(f"/runs/{run['id']}/posterior", **query)
    values = list(posterior["parameters"].values())
    return pytest.approx(np.average(values, axis=1, weights=posterior["weights"]), abs=5.1e-4)


@pytest.mark.extended
def test_generation_slider_updates_raw_and_adjusted_posteriors(page, server):
    # Two generations only: at a small threshold the adjustment has no effect and is rejected.
    spec = {"distance": {"kind": "summary"}, "population_size": 500}
    run = server.run_to_completion(**spec, stop={"max_generations": 2})
    page.goto(f"/runs/{run['id']}")
    legend = get_slot(page, "marginals").locator(".legendtext")
    expect(legend).to_have_text(["Raw posterior", "Adjusted posterior", "Prior", "True value"])
    wait_for_idle(page)
    assert read_displayed_means(page, "Raw") == compute_expected_means(server, run)
    assert read_displayed_means(page, "Adjusted") == compute_expected_means(
        server, run, adjusted=True
    )
    for name in ("corner", "pair", "epsilon", "walltime", "intervals", "efficiency", "predictive"):
        assert get_traces(page, name)

    page.get_by_role("slider", name="Generation").press("Home")
    expect(page).to_have_url(re.compile("t=0"))
    expect(page.locator("[data-adjusted='0']")).to_be_visible()
    wait_for_idle(page)
    assert read_displayed_means(page, "Raw") == compute_expected_means(server, run, t=0)
    assert read_displayed_means(page, "Adjusted") == compute_expected_means(
        server, run, t=0, adjusted=True
    )

    page.get_by_label("Raw only").check()
    expect(legend).to_have_text(["Raw posterior", "Prior", "True value"])
    accepted_traces = get_traces(page, "predictive")
    page.get_by_label("Fresh simulations").check()
    wait_until(lambda: get_traces(page, "predictive") != accepted_traces, poll_interval=0.1)

    page.reload()
    expect(page.get_by_label("Raw only")).to_be_checked()
    expect(page.get_by_label("Fresh simulations")).to_be_checked()
    expect(page.locator("#generation-label")).to_have_text("0")


@pytest.mark.slow
def test_model_choice_page_shows_findings_and_adjustment_error(page, server):
    run = server.run_to_completion(
        **make_slow_spec(server, "choice", delay_s=0, stop={"max_generations": 2})
    )
    page.goto(f"/runs/{run['id']}")
    probabilities = [trace["y"][-1] for trace in get_traces(page, "model_probabilities")]
    assert probabilities == run["model_probabilities"]
    unlikely_model = int(np.argmin(probabilities))
    expect(get_slot(page, "probabilities")).to_contain_text(f"{max(probabilities):#.3g}")
    page.get_by_role("link", name=f"slow ({unlikely_model + 1})").click()
    expect(page.get_by_role("heading", name=f"of slow ({unlikely_model + 1})")).to_be_visible()
    response = server.api.get(f"/runs/{run['id']}/posterior?adjusted=true&model={unlikely_model}")
    assert response.status_code == 409
    expect(get_slot(page, "adjustment")).to_contain_text(response.json()["detail"])
    expect(page.get_by_label("Raw and adjusted")).to_be_hidden()
    expect(get_slot(page, "findings")).to_contain_text("Too few effective particles")
    assert read_displayed_means(page, "mean") == compute_expected_means(
        server, run, model=unlikely_model
    )


@pytest.mark.extended
def test_run_page_preserves_zoom_when_cancelled_run_resumes(page, server, submit_run):
    run_id = submit_run(
        **make_slow_spec(server, "pooled", delay_s=0.01, stop={"max_simulations": 10**6})
    )
    page.goto(f"/runs/{run_id}")
    figure, badge = get_slot(page, "marginals"), page.locator(".title .badge")
    expect(page.get_by_role("progressbar", name=re.compile("Generation"))).to_be_visible()
    expect(figure.locator(".legendtext")).to_have_count(2)
    page.get_by_role("button", name="Cancel", exact=True).click()
    expect(badge).to_have_text("cancelled")
    wait_for_idle(page)

    figure.locator(".legend .traces", has_text="Prior").locator(".legendtoggle").click()
    wait_until(
        lambda: get_traces(page, "marginals")[0].get("visible") == "legendonly", poll_interval=0.1
    )
    ranges_script = "({layout}) => [layout.xaxis.range, layout.yaxis.range]"
    box = figure.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 120, steps=3)
    page.mouse.up()
    wait_until(lambda: figure.evaluate(ranges_script)[1][0] > 0, poll_interval=0.1)
    zoomed_ranges, previous_density = (
        figure.evaluate(ranges_script),
        get_traces(page, "marginals")[1]["y"],
    )

    page.get_by_role("button", name="Resume").click()
    expect(badge).to_have_text("running")
    wait_until(lambda: get_traces(page, "marginals")[1]["y"] != previous_density, poll_interval=0.2)
    assert figure.evaluate(ranges_script) == zoomed_ranges
    assert get_traces(page, "marginals")[0]["visible"] == "legendonly"
    figure.get_by_role("button", name="Autoscale").click()
    wait_until(lambda: figure.evaluate(ranges_script)[1][0] == 0, poll_interval=0.1)


@pytest.mark.slow
def test_run_page_extends_renames_and_deletes_run(page, server):
    run = server.run_to_completion(stop={"max_generations": 2})
    page.goto(f"/runs/{run['id']}")
    page.get_by_role("button", name="Extend").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("Generations")).to_have_value("4")
    dialog.get_by_label("Generations").fill("")
    dialog.get_by_role("button", name="Extend").click()
    expect(dialog.get_by_role("alert")).to_contain_text("at least one")
    dialog.get_by_label("Generations").fill("3")
    dialog.get_by_role("button", name="Extend").click()
    expect(page.locator("#generation-label")).to_have_text("2 (last)")

    page.get_by_role("button", name="Edit").click()
    dialog.get_by_label("Name", exact=True).fill("Renamed")
    dialog.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Renamed")
    expect(page).to_have_title("Renamed · abcboard")

    page.get_by_role("button", name="Delete").click()
    expect(dialog).to_contain_text("Renamed")
    dialog.get_by_role("button", name="Delete").click()
    expect(page).to_have_url("/")
    assert server.api.get(f"/runs/{run['id']}").status_code == 404


@pytest.mark.slow
def test_failed_run_page_shows_traceback_source_and_log(page, server):
    source = """
    def simulate(params, rng):
        print("about to divide", flush=True)
        return 1 / 0

    def observed():
        return [1.0]
    """
    run = server.wait(server.submit(model=server.upload_model(source), priors=PRIORS))
    page.goto(f"/runs/{run['id']}")
    expect(page.locator("main .notice.error pre")).to_contain_text("return 1 / 0")
    expect(page.get_by_role("heading", name="Posterior")).to_be_hidden()
    for heading, name, expected_text in [
        ("Spec", "spec", '"population_size": 100'),
        ("Model source", "source", "def observed():"),
        ("Log", "log", "about to divide"),
    ]:
        page.get_by_role("heading", name=heading, exact=True).click()
        expect(get_slot(page, name)).to_contain_text(expected_text)
    assert find_serious_violations(page) == []


@pytest.mark.extended
def test_run_page_copies_snippets_and_downloads_exports(page, server, run):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"/runs/{run['id']}")
    snippet_section, snippets = page.locator("#recipe"), {}
    snippet_section.get_by_role("heading").click()
    for language, expected_text in [
        ("TOML", "[stop]"),
        ("curl", "curl -sS"),
        ("Python", "abcboard.fit"),
    ]:
        snippet_section.get_by_role("radio", name=language).check()
        expect(snippet_section.locator("pre")).to_contain_text(expected_text)
        snippet_section.get_by_role("button", name="Copy").click()
        snippets[language.lower()] = page.evaluate("navigator.clipboard.readText()")
    assert snippets == server.get(f"/runs/{run['id']}/recipes")
    assert server.run_to_completion(**tomllib.loads(snippets["toml"]))["spec"] == run["spec"]

    for link, signature in [
        ("generation's particles", b"p0,"),
        ("SQLite", b"SQLite format 3"),
        ("zip", b"PK"),
    ]:
        page.get_by_text("Export", exact=True).click()
        assert (
            signature
            in download_file(page, page.get_by_role("link", name=link)).path().read_bytes()[:40]
        )


@pytest.mark.slow
def test_coverage_panel_estimates_cost_cancels_and_plots_result(page, server):
    run = server.run_to_completion(population_size=50, stop={"max_simulations": 300})
    page.goto(f"/runs/{run['id']}")
    section = page.locator("#coverage")
    section.get_by_label("Data sets").fill("2000")
    expect(section).to_contain_text("2000 fits cost about 600,000 simulations")
    section.get_by_role("button", name="Start the check").click()
    expect(section.get_by_role("progressbar")).to_be_visible()
    section.get_by_role("button", name="Cancel the check").click()
    expect(section).to_contain_text("The check was cancelled.")

    section.get_by_label("Data sets").fill("10")
    section.get_by_role("button", name="Start the check").click()
    expect(section.locator(".legendtext").first).to_be_visible(timeout=120_000)
    result = server.get(f"/runs/{run['id']}/coverage")["result"]
    expect(section).to_contain_text(result["text"])
    plotted_traces = section.get_by_role("figure").evaluate("(figure) => figure.data")
    assert {trace["name"]: trace["y"] for trace in plotted_traces[2:]} == result["parameters"]


@pytest.mark.extended
def test_try_another_distance_opens_the_comparison_without_new_simulations(page, server, run):
    page.goto(f"/runs/{run['id']}")
    expect(page.locator("#storage")).to_contain_text(f"{run['stored_simulations']:,} simulations")
    page.get_by_role("button", name="Try another distance").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("combobox", name="Distance").select_option("sliced_wasserstein")
    assert find_serious_violations(page) == []
    dialog.get_by_role("button", name="Compare").click()
    page.wait_for_url(re.compile(f"compare\\?runs={run['id']},"))
    rescored = server.wait(page.url.rpartition(",")[2])
    assert (rescored["simulations"], rescored["spec"]["reuse"]) == (0, [run["id"]])
    row = get_slot(page, "scoreboard").locator("tbody tr", has_text="Sliced Wasserstein")
    expect(row).to_contain_text(f"{run['stored_simulations']:,}")
