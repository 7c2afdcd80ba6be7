"""Browser tests of the comparison page and the example comparison."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    download_file,
    get_slot,
    get_traces,
    record_drawings,
    wait_for_idle,
)
from tests.support.servers import wait_until


@pytest.mark.extended
def test_example_button_opens_comparison_that_updates_while_running(
    page, server, submit_blocking_run
):
    # The example can finish within a second. The worker takes six runs: five blocking ones
    # serialize the example's, and a sixth until the page has loaded lets a browser observe them.
    *_, blocking_run_id = (submit_blocking_run(f"Blocking {index}") for index in range(6))
    record_drawings(page)
    page.goto("/")
    page.get_by_role("button", name="Run the example comparison").click()
    expect(page).to_have_url(re.compile("/comparisons/"))
    expect(page.locator(".lineup .badge")).to_have_text(["queued"] * 4)
    wait_for_idle(page)
    # The home page's handlers remain registered, and must not throw without its DOM.
    page.evaluate("document.dispatchEvent(new Event('deleted'))")
    server.post(f"/runs/{blocking_run_id}/cancel")
    expect(page.locator(".lineup .badge")).to_have_text(["finished"] * 4, timeout=120_000)

    run_ids = page.locator("[data-runs]").get_attribute("data-runs").split(",")
    epsilons = [
        [g["epsilon"] for g in server.get(f"/runs/{run_id}")["generations"]] for run_id in run_ids
    ]
    wait_until(
        lambda: [trace["y"] for trace in get_traces(page, "epsilon")] == epsilons, poll_interval=0.1
    )
    live_drawings = [
        drawing
        for drawing in page.evaluate("drawings")
        if drawing["is_running"] and drawing["points"]
    ]
    point_counts = [
        len(drawing["points"]) for drawing in live_drawings if drawing["name"] == "epsilon"
    ]
    assert point_counts == sorted(point_counts)
    assert len({count for count in point_counts if count < sum(map(len, epsilons))}) >= 2
    wait_for_idle(page)
    final_densities = [y for trace in get_traces(page, "marginals") for y in trace["y"]]
    assert any(
        drawing["points"] != final_densities
        for drawing in live_drawings
        if drawing["name"] == "marginals"
    )
    distances = ["Euclidean", "Wasserstein", "Sliced Wasserstein", "Summary"]
    legend = get_slot(page, "marginals").locator(".legendtext")
    expect(legend).to_have_text([*distances, "Prior", "True value"])
    # No two distances share an axis, and each axis is logarithmic.
    assert len({trace["yaxis"] for trace in get_traces(page, "epsilon")}) == 4
    assert get_slot(page, "epsilon").evaluate("(figure) => figure.layout.yaxis4.type") == "log"

    page.go_back()
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()


@pytest.mark.slow
def test_scoreboard_scores_replicates_against_reference_run_or_draws(page, comparison, run):
    page.goto(f"/comparisons/{comparison['id']}")
    rows = page.locator(".scores tbody tr")
    expect(rows.locator("th")).to_have_text(["Euclidean", "Summary"])
    expect(rows.last).to_contain_text("±")
    expect(get_slot(page, "differences").locator("thead th")).to_have_text(
        ["Run", "distance", "seed"]
    )

    page.get_by_role("combobox", name="Reference").select_option(run["id"])
    expect(page.get_by_role("columnheader", name="To the reference")).to_be_visible()
    expect(get_slot(page, "accuracy")).to_contain_text("Distance to the reference")
    expect(page.locator("#report")).to_have_attribute("href", re.compile(f"reference={run['id']}"))

    draws = np.random.default_rng(1).normal([5, 5], 0.1, (100, 2))
    table = "\n".join(["p0,p1", *(f"{x},{y}" for x, y in draws)]).encode()
    file = {"name": "far.csv", "mimeType": "text/csv", "buffer": table}
    page.get_by_label("Upload reference draws").set_input_files(file)
    expect(page).to_have_url(re.compile("draws="))
    # Both posteriors are about 50 reference standard deviations from the draws.
    expect(rows.locator("td:last-child")).to_have_text([re.compile(r"^\s*[4-6]\d\.")] * 2)


@pytest.mark.slow
def test_comparison_page_warns_of_different_data_and_priors(page, server, run):
    other_run = server.run_to_completion(model="g_and_k", stop={"max_generations": 1})
    page.goto(f"/compare?runs={run['id']},{other_run['id']},deleted")
    expect(page.get_by_text("1 of the runs is deleted or damaged")).to_be_visible()
    expect(get_slot(page, "scoreboard")).to_contain_text("different data")
    expect(get_slot(page, "scoreboard")).to_contain_text("different priors")

    page.locator("select[name=x]").select_option("p1")
    expect(page.locator("select[name=y]")).to_have_value("p0")
    get_slot(page, "pair").scroll_into_view_if_needed()
    expect(get_slot(page, "pair").locator(".xtitle")).to_have_text("p1")
    expect(get_slot(page, "pair").locator(".ytitle")).to_have_text("p0")


@pytest.mark.extended
def test_figure_downloads_as_svg_and_png(page, comparison):
    page.goto(f"/comparisons/{comparison['id']}")
    figure = get_slot(page, "marginals")
    svg = download_file(page, figure.get_by_role("button", name="Save as SVG"))
    assert svg.suggested_filename == "marginals.svg"
    assert re.search("^<svg .*>Euclidean<", svg.path().read_text(encoding="utf-8"), re.DOTALL)
    png = download_file(page, figure.get_by_role("button", name="Save as PNG"))
    assert png.suggested_filename == "marginals.png"
    content = png.path().read_bytes()
    assert content.startswith(b"\x89PNG")
    assert int.from_bytes(content[16:20]) == 3 * figure.evaluate("(figure) => figure.clientWidth")


@pytest.mark.slow
def test_cancel_all_button_cancels_only_active_runs(page, submit_blocking_run, run):
    page.goto(
        f"/compare?runs={submit_blocking_run('First')},{submit_blocking_run('Second')},{run['id']}"
    )
    page.get_by_role("button", name="Cancel all").click()
    expect(page.locator(".lineup .badge")).to_have_text(["cancelled", "cancelled", "finished"])
    expect(page.get_by_role("button", name="Cancel all")).to_be_hidden()
    page.get_by_role("button", name="Resume all").click()
    expect(page.locator(".lineup .badge")).to_have_text(["running", "running", "finished"])


@pytest.mark.extended
def test_comparison_is_extended_whole_and_survives_deleted_reference(page, server):
    spec = {"model": "bivariate_normal", "distances": [{"kind": "summary"}], "replicates": 3}
    spec |= {"population_size": 50, "stop": {"max_simulations": 400}}
    comparison = server.post("/comparisons", spec)
    first_id, second_id, reference_id = (server.wait(each)["id"] for each in comparison["runs"])
    server.post(f"/runs/{first_id}/coverage", {"datasets": 10, "max_simulations": 120})
    wait_until(lambda: server.get(f"/runs/{first_id}/coverage")["result"], poll_interval=0.1)
    page.goto(f"/comparisons/{comparison['id']}?reference={reference_id}")
    page.get_by_role("button", name="Extend all").click()
    page.get_by_role("dialog").get_by_label("Simulations").fill("1,000")
    page.get_by_role("dialog").get_by_role("button", name="Extend").click()
    expect(page.locator(".scores tbody td").nth(1)).to_contain_text("1,000")
    assert [server.wait(each)["simulations"] for each in comparison["runs"]] == [1000] * 3
    coverage = server.get(f"/runs/{first_id}/coverage")
    assert (coverage["outdated"], coverage["result"]["datasets"]) == (True, 10)

    server.post(f"/runs/{second_id}/resume", {"stop": {"max_simulations": 1500}})
    server.api.delete(f"/runs/{reference_id}")
    page.goto(page.url)
    expect(get_slot(page, "scoreboard")).to_contain_text("reference run has been deleted")
    expect(page.locator(".scores tbody th")).to_have_text(
        ["Summary (max_simulations 1,000)", "Summary (max_simulations 1,500)"]
    )
    expect(page.get_by_role("combobox", name="Reference")).to_have_value("")
    page.get_by_text("Export", exact=True).click()
    report = download_file(page, page.get_by_role("link", name="Report")).path().read_text("utf-8")
    assert "reference run has been deleted" in report

    draws = server.upload_dataset("alpha,beta\n1,2\n3,4\n")
    (warning,) = server.get("/scoreboard", runs=first_id, draws=draws)["warnings"]
    assert re.search("parameters p0, p1 .* columns alpha, beta", warning)
    page.goto(f"/runs/{first_id}")
    expect(page.locator("#coverage")).to_contain_text("Outdated")
