"""End-to-end browser tests of the launch form."""

import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from abcboard_core.gallery import load_gallery
from tests.inputs.posteriors import interval
from tests.inputs.zips import zipped
from tests.support.browser import find_serious_violations
from tests.support.form import set_prior, set_sampling, upload, visit

TEST_DIRECTORY = Path(__file__).parent
TWO_MOONS_SOURCE = """
import numpy as np

def simulate(params, rng):
    t1, t2 = params["t1"], params["t2"]
    a, r = rng.uniform(-np.pi / 2, np.pi / 2), rng.normal(0.1, 0.01)
    return [r * np.cos(a) + 0.25 - abs(t1 + t2) / 2**0.5, r * np.sin(a) + (t2 - t1) / 2**0.5]
"""


def launch_and_wait(page, server):
    page.get_by_role("button", name="Launch", exact=True).click()
    page.wait_for_url(re.compile(r"/runs/\w+"))
    run_id = re.search(r"/runs/(\w+)", page.url)[1]
    page.goto("about:blank")  # The live page would compete with the run for CPU time.
    run = server.wait(run_id, lambda run: run["status"] == "finished", timeout_s=800)
    return run, server.get(f"/runs/{run_id}/posterior")


def fit_predators(page, server, data, **sampling):
    """Fit predators.py to `data` (year, hare, lynx) through the form; return the posterior."""
    visit(page)
    page.get_by_label("Upload a model").set_input_files(TEST_DIRECTORY / "predators.py")
    expect(page.get_by_role("group", name="Prior of sigma")).to_be_visible()
    upload(page, "Upload a data file", "pelts.csv", data)
    page.get_by_role("button", name="Do not fit year").click()
    expect(page.get_by_label("Use of year")).to_have_value("design")
    for name, prior in load_gallery()["lotka_volterra"].comparison.priors.items():
        set_prior(page, name, **prior.model_dump(exclude_none=True))
    expect(page.get_by_role("combobox", name="Distance")).to_have_value("summary")
    set_sampling(page, seed=1, **sampling)
    page.get_by_role("button", name="Preflight").click()
    expect(page.locator("#preflight .main-svg").first).to_be_visible()
    return launch_and_wait(page, server)[1]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_form_recovers_rates_from_scipy_model_and_decimal_comma_csv(page, server):
    example = load_gallery()["lotka_volterra"]
    table = (example.get_source().directory / "data.csv").read_text()
    data = "Pelts in thousands\r\n\r\n" + table.replace(",", ";").replace(".", ",")
    posterior = fit_predators(page, server, data, population_size=300, max_simulations=40_000)
    for name in ("alpha", "beta", "gamma", "delta"):
        low, high = interval(posterior, name)
        assert low < example.comparison.true_values[name] < high < 4 * low


@pytest.mark.extended
def test_form_fits_both_modes_of_pasted_data_and_copy_reproduces_run(page, server):
    visit(page)
    upload(page, "Upload a model", "moons.py", TWO_MOONS_SOURCE)
    for name in ("t1", "t2"):
        row = set_prior(page, name, "uniform", low=-1, high=1)
    expect(row.locator(".main-svg").first).to_be_visible()
    page.get_by_role("button", name="Paste").click()
    page.get_by_label("Pasted table").fill("x\ty\n-0,4\t0,1")
    page.get_by_role("button", name="Use this table").click()
    page.get_by_role("button", name="Preflight").click()
    expect(page.locator("#preflight-result")).to_contain_text("Draws from the prior")
    expect(page.locator("#preflight-outdated")).to_be_hidden()
    set_sampling(page, population_size=200, max_simulations=8000, seed=1)
    expect(page.locator("#preflight-outdated")).to_be_visible()
    run, posterior = launch_and_wait(page, server)

    assert not run["spec"]["true_values"]
    t1, t2 = (np.array(posterior["parameters"][name]) for name in ("t1", "t2"))
    assert 0.3 < np.average(t1 + t2 > 0, weights=posterior["weights"]) < 0.7
    radius = np.hypot(-0.4 - 0.25 + abs(t1 + t2) / 2**0.5, 0.1 - (t2 - t1) / 2**0.5)
    assert np.average(abs(radius - 0.1), weights=posterior["weights"]) < 0.02

    visit(page, f"?from={run['id']}")
    copied_run, copied_posterior = launch_and_wait(page, server)
    assert (copied_run["spec"], copied_posterior["parameters"]) == (
        run["spec"],
        posterior["parameters"],
    )


@pytest.mark.slow
def test_example_button_and_default_form_submit_same_spec(page, server):
    specs = []
    for button in ("Run the example comparison", "Launch 4 runs"):
        visit(page)
        page.get_by_role("button", name=button).click()
        page.wait_for_url(re.compile("/comparisons/"))
        runs = server.get(re.search(r"/comparisons/\w+", page.url)[0])["runs"]
        specs.append([server.post(f"/runs/{run}/copy") | {"seed": 0, "name": ""} for run in runs])
        page.goto("about:blank")
        for run in runs:
            server.api.post(f"/runs/{run}/cancel")
    assert specs[0] == specs[1]
    assert len(specs[0]) == 4


def test_form_shows_validation_errors_at_invalid_fields(page):
    visit(page, "?model=ar1")
    expect(page.locator(".distance .warning:visible")).to_contain_text("time series")
    row = set_prior(page, "phi", "uniform", low=2)
    expect(row.locator(".curve")).to_have_text(
        re.compile(r"^low \(2\) must be less than high \(1\)")
    )
    set_prior(page, "log_sigma", "normal", sd="0,5")
    page.get_by_role("button", name="Launch 3 runs").click()
    expect(page.locator("#launch-error")).to_contain_text("Prior of log_sigma, Sd: enter a number")
    expect(page.locator("[data-key=sd]")).to_have_attribute("aria-invalid", "true")

    upload(page, "Upload a data file", "<b>.csv", "<i>x</i>;y\n1.500;2\n")
    expect(page.locator("#data-error")).to_contain_text("Row 2, column '<i>x</i>'")
    assert find_serious_violations(page) == []
    page.locator("[data-key=decimal]").select_option("comma")
    page.get_by_role("button", name="Read it again").click()
    expect(page.locator("#data-preview")).to_contain_text("1500")
    expect(page.locator("#data-figure")).to_contain_text("<i>x</i>")
    expect(row.get_by_label("True value")).to_have_value("")


@pytest.mark.extended
def test_editor_selects_syntax_error_line_and_saves_versions(page):
    visit(page, "?model=two_moons")
    page.get_by_role("button", name="Edit").click()
    source = page.get_by_label("Source", exact=True)
    source.press("Control+End")
    source.press_sequentially("def summary(data):\nreturn (data")
    page.get_by_role("button", name="Save and use").click()
    expect(page.locator("#editor-error")).to_contain_text("never closed")
    assert (
        source.evaluate("e => e.value.slice(e.selectionStart, e.selectionEnd)")
        == "    return (data"
    )
    assert find_serious_violations(page) == []
    for suffix, label in ((")", "my two_moons"), (" * 2", "my two_moons v2")):
        if not source.is_visible():
            page.get_by_role("button", name="Edit").click()
        source.press("Control+End")
        source.press_sequentially(suffix)
        source.press("Control+Enter")
        expect(page.locator(".candidate option:checked")).to_have_text(label)
        expect(source).to_be_hidden()
    expect(page.locator("[data-key=t1] [data-key=low]")).to_have_value("-1")
    expect(page.locator("#dataset")).to_have_value("two_moons")


@pytest.mark.extended
def test_form_runs_model_choice_between_zipped_and_gallery_models(page, server):
    visit(page, "?model=two_moons")
    page.get_by_role("button", name="Remove this distance").last.click()
    page.get_by_role("button", name="Add a rival model").click()
    candidate = page.locator(".candidate").nth(1)
    files = {
        "far/a.py": "from b import FAR\ndef run(p):\n    return [FAR, p['u']]",
        "far/b.py": "FAR = 9",
    }
    upload(candidate, "Upload a model", "far.zip", zipped(files))
    expect(candidate).to_contain_text("It has a.py, b.py")
    candidate.get_by_label("Entry file").fill("a.py:run")
    candidate.get_by_role("button", name="Use this entry").click()
    set_prior(page, "u", "beta", alpha=2, beta=2)
    set_sampling(page, population_size=50, max_simulations=1000)
    run, _ = launch_and_wait(page, server)
    assert (run["model_names"], run["model_probabilities"]) == (["two_moons", "far"], [1, 0])


@pytest.mark.extended
def test_form_populates_priors_and_distance_from_pyabc_script(page):
    script = [
        "import pyabc",
        "def model(p): return {'data': p['mu']}",
        "def distance(x, x0): return abs(x['data'] - x0['data'])",
        "prior = pyabc.Distribution(mu=pyabc.RV('uniform', 10, 40))",
        "abc = pyabc.ABCSMC(model, prior, distance)",
        "abc.new('sqlite://', {'data': 20})  # in \N{MICRO SIGN}m",
        "abc.run(max_nr_populations=2)",
    ]
    visit(page)
    upload(page, "Upload a model", "script.py", "\r\n".join(script).encode("cp1252"))
    expect(page.locator("#editor-error")).to_contain_text("not in UTF-8")
    page.get_by_role("button", name="Save and use").click()
    expect(page.locator("#script-analyses")).to_contain_text("Line 7: 100 particles")
    expect(page.locator("[data-key=mu] [data-key=high]")).to_have_value("50")
    expect(page.get_by_role("combobox", name="Distance")).to_have_value("custom")
