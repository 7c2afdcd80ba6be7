"""Browser tests that the launch form loses no input, and launches once."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import line
from tests.support.browser import find_serious_violations, sign_in
from tests.support.form import set_prior, set_sampling, upload, visit

SOURCE = "def simulate(params, rng):\n    return rng.normal(params['mu'], params['tau'], 3)\n"
FIELD_VALUES_SCRIPT = """() =>
    [...document.querySelectorAll("#launch :is(input, select, textarea)")]
    .filter((field) => field.type !== "file" && !field.closest("#reading"))
    .map((field) => field.type === "checkbox" ? field.checked : field.value)"""


@pytest.fixture
def flaky_page(browser, server):
    """Yield a page whose console may report failed requests."""
    page = sign_in(browser, server.url, server.token)
    yield page
    page.context.close()


def fill_form(page):
    visit(page)
    upload(page, "Upload a model", "first.py", SOURCE)
    set_prior(page, "mu", "normal", mean=3, sd=2)
    set_prior(page, "tau", "uniform", low=0.5, high=4)
    upload(page, "Upload a data file", "three.csv", "x\n1\n2\n4\n")
    expect(page.locator("#data-preview")).to_contain_text("3 rows")
    page.get_by_role("combobox", name="Distance").select_option("energy")
    set_sampling(page, population_size=20, max_simulations="10,000", max_generations=1)


def wait_for_form(page):
    expect(page.locator("#launch")).not_to_have_attribute("inert", "")


@pytest.mark.extended
def test_form_survives_reload_back_second_tab_and_lost_connection(flaky_page):
    page = flaky_page
    fill_form(page)
    set_sampling(page, max_simulations=10000, seed="not a number")
    page.get_by_text("Slow or unreliable simulators").click()
    set_sampling(page, simulation_timeout_s=7)
    page.get_by_label("Name", exact=True).fill("Draft")
    page.get_by_role("button", name="Edit").click()
    source = page.get_by_label("Source", exact=True)
    source.fill("def unsaved(")
    values = page.evaluate(FIELD_VALUES_SCRIPT)

    page.reload()
    expect(source).to_have_value("def unsaved(")
    assert page.evaluate(FIELD_VALUES_SCRIPT) == values
    page.get_by_role("button", name="Close").click()
    assert find_serious_violations(page) == []

    second_tab = page.context.new_page()
    visit(second_tab)
    assert second_tab.evaluate(FIELD_VALUES_SCRIPT) == values
    second_tab.get_by_label("Name", exact=True).fill("Other tab")
    second_tab.close()

    page.get_by_role("link", name="Workers").click()
    page.route("**/api/v1/models/*", lambda route: route.abort())
    page.go_back()
    page.reload()
    expect(page.locator("#load-error")).to_contain_text("does not answer")
    page.unroute("**/api/v1/models/*")
    page.reload()
    wait_for_form(page)
    assert page.evaluate(FIELD_VALUES_SCRIPT) == values
    page.get_by_role("button", name="Edit").click()
    expect(source).to_have_value("def unsaved(")
    page.get_by_role("button", name="Close").click()

    page.get_by_role("button", name="Start again").click()
    expect(page.get_by_role("button", name="Launch 4 runs")).to_be_visible()


@pytest.mark.extended
def test_model_change_keeps_input_and_clears_stale_results(page):
    fill_form(page)
    error = page.locator("#launch-error")
    model_select = page.locator(".candidate select")
    first_id, values = model_select.input_value(), page.evaluate(FIELD_VALUES_SCRIPT)
    model_select.select_option("ar1")
    expect(page.get_by_role("group", name="Prior of phi")).to_be_visible()
    model_select.select_option(first_id)
    expect(page.get_by_role("group", name="Prior of mu")).to_be_visible()
    assert page.evaluate(FIELD_VALUES_SCRIPT) == [
        "10000" if value == "10,000" else value for value in values
    ]

    page.get_by_role("button", name="Preflight").click()
    expect(page.locator("#preflight-result")).to_contain_text("Draws from the prior")
    set_sampling(page, max_simulations=10)
    page.get_by_role("button", name="Preflight").click()
    expect(error).to_contain_text("Max simulations: 10 simulations cannot fill a population of 20")

    upload(page, "Upload a model", "second.py", SOURCE.replace("params['tau']", "1"))
    expect(page.get_by_text("does not seem to read tau")).to_be_visible()
    expect(page.locator("[data-key=mu] [data-key=mean]")).to_have_value("3")
    expect(page.locator("#sampling [data-key=population_size]")).to_have_value("20")
    expect(error).to_be_hidden()
    expect(page.locator("#preflight")).to_be_hidden()
    assert find_serious_violations(page) == []

    set_prior(page, "mu", "normal", sd="1,500")  # 1.5 or 1500
    page.get_by_role("button", name="Launch").click()
    expect(error).to_contain_text("Prior of mu, Sd: enter a number")


@pytest.mark.extended
def test_repeated_clicks_and_lost_response_launch_one_run(flaky_page, server):
    page = flaky_page
    fill_form(page)
    page.get_by_label("Name", exact=True).fill("Launched once")
    launch_button = page.get_by_role("button", name="Launch")
    page.route("**/api/v1/runs", lambda route: (route.fetch(), route.abort()), times=1)
    launch_button.click()
    expect(page.locator("#launch-error")).to_contain_text("does not answer")
    launch_button.evaluate("(button) => setInterval(() => button.click(), 10)")
    page.wait_for_url(re.compile(r"/runs/\w+"))
    (run,) = server.get("/runs", q="Launched once")["runs"]
    assert run["spec"]["stop"]["max_simulations"] == 10_000

    page.go_back()
    expect(page.locator("[data-key=mu] [data-key=mean]")).to_have_value("3")
    server.api.patch(f"/runs/{run['id']}", json={"name": "Renamed"})
    visit(page, f"?from={run['id']}")
    expect(page.get_by_label("Name", exact=True)).to_have_value("Renamed")


@pytest.mark.extended
@pytest.mark.parametrize("is_split", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_form_launches_a_run_for_each_group_or_file(page, server, is_split):
    visit(page, "?model=" + server.upload_model(line.SOURCE, "line"))
    tables = {"all.csv": "t,y,arm\n0,1,p\n0,2,q\n1,3,p\n1,5,q\n"}
    tables = tables if is_split else {"p.csv": line.TABLE, "q.csv": line.TABLE + "5,11\n"}
    page.get_by_label("Upload a data file").set_input_files(
        [{"name": n, "mimeType": "text/csv", "buffer": t.encode()} for n, t in tables.items()]
    )
    page.get_by_label("Use of t").select_option("design")
    for name in ("a", "b", "gain"):
        set_prior(page, name, "uniform", low=0, high=3)
    if is_split:
        page.get_by_label("One run for").select_option("arm")
    page.get_by_role("combobox", name="Distance").select_option("euclidean")
    set_sampling(page, population_size=30, max_simulations=200)
    page.reload()
    wait_for_form(page)
    page.locator("#submit").click()
    labels = ["arm = p", "arm = q"] if is_split else ["p.csv", "q.csv"]
    expect(page.locator(".lineup a")).to_have_text(labels)
    expect(page.locator(".lineup .badge")).to_have_text(["finished"] * 2)
    expect(page.locator("[data-name=forest] .ytick text")).to_have_text(labels)
