"""One spec and seed give the same particles through every interface."""

import json
import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import abcboard
from tests.client.project import CSV, DATA, FIELDS, MODEL, write_project
from tests.support.form import set_prior, set_sampling, visit
from tests.support.user import execute, fetch_seeded_results, run_json_command

pytestmark = pytest.mark.usefixtures("connected")

SPECIAL_CHARACTER_NAME = "It's \"$(touch owned)\" `touch owned`\nSPEC\n\\ \x7f é 🐦 '''"


def simulate(params, rng):
    return rng.normal(params["mean"], 1, size=20)


def execute_snippet(language, snippet):
    """Execute a reproduction snippet, and return the new run's id."""
    Path("recipe").write_text(snippet + "print(run.id)" * (language == "python"))
    if language == "toml":
        return run_json_command("run", "recipe")["id"]
    if language == "curl":
        return json.loads(execute("sh", "recipe").stdout)["id"]
    return execute(sys.executable, "recipe").stdout.strip()


def assert_snippets_reproduce_run(server, run_id):
    snippets = server.get(f"/runs/{run_id}/recipes")
    assert list(snippets) == ["toml", "curl", "python"]
    expected = fetch_seeded_results(server, run_id)
    for language, snippet in snippets.items():
        assert server.token not in snippet
        repeated_id = execute_snippet(language, snippet)
        assert repeated_id != run_id
        assert fetch_seeded_results(server, repeated_id) == expected, language
        assert server.get(f"/runs/{repeated_id}")["name"] == server.get(f"/runs/{run_id}")["name"]


@pytest.mark.extended
def test_browser_rest_client_and_command_give_identical_results(page, server, client):
    spec = write_project()
    visit(page)
    page.get_by_label("Upload a model").set_input_files("model.py")
    set_prior(page, "mean", "uniform", low=-5, high=5)
    page.get_by_label("Upload a data file").set_input_files("data.csv")
    expect(page.locator("#dataset option:checked")).to_contain_text("data.csv")
    page.get_by_role("combobox", name="Distance").select_option("summary")
    set_sampling(page, population_size=100, max_simulations=1500, seed=7)
    page.get_by_role("button", name="Launch", exact=True).click()
    page.wait_for_url(re.compile(r"/runs/\w+"))
    browser_results = fetch_seeded_results(server, re.search(r"/runs/(\w+)", page.url)[1])

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    snippet = page.locator("#recipe")
    snippet.locator("summary").click()
    expect(snippet).to_contain_text("population_size = 100")
    snippet.get_by_role("button", name="Copy", exact=True).click()
    page.wait_for_function("navigator.clipboard.readText()")
    copied_snippet = page.evaluate("navigator.clipboard.readText()")
    page.goto("about:blank")

    inputs = {"model": server.upload_model(MODEL), "dataset": server.upload_dataset(CSV)}
    run_ids_by_interface = {
        "REST": server.submit(**inputs, **FIELDS, distance={"kind": "summary"}),
        "client": client.fit(model=simulate, dataset=DATA, distance="summary", **FIELDS).id,
        "command": run_json_command("run", spec)["id"],
        "copied from the page": execute_snippet("toml", copied_snippet),
    }
    for interface, run_id in run_ids_by_interface.items():
        assert fetch_seeded_results(server, run_id) == browser_results, interface
    assert fetch_seeded_results(server, client.fit(spec, seed=8).id) != browser_results


@pytest.mark.extended
def test_snippets_reproduce_random_seed_extension_and_special_characters(server, client):
    run = client.fit(
        write_project(), name=SPECIAL_CHARACTER_NAME, seed=None, stop={"max_generations": 2}
    )
    assert_snippets_reproduce_run(server, run.resume({"max_generations": 3}).wait().id)
    assert not Path("owned").exists()


@pytest.mark.extended
def test_snippets_reproduce_run_with_deleted_inputs(server, client):
    model = abcboard.Model(simulate, name="deleted")
    data = abcboard.Data({"t": range(20), "y": DATA + 1}, design=["t"])
    run = client.fit(model=model, dataset=data, **FIELDS)
    for language in ("toml", "curl", "python"):
        for path in (f"/models/{run.info.spec.model}", f"/datasets/{run.info.spec.dataset}"):
            server.api.delete(path)
        repeated_id = execute_snippet(language, server.get(f"/runs/{run.id}/recipes")[language])
        assert fetch_seeded_results(server, repeated_id) == fetch_seeded_results(server, run.id), (
            language
        )


def test_snippets_reproduce_model_choice(server):
    narrow_priors = {"p0": {"kind": "normal", "mean": -0.7, "sd": 1e-7}}
    candidates = [{"model": "bivariate_normal", "priors": item} for item in ({}, narrow_priors)]
    run = server.run_to_completion(
        candidates=candidates, distance={"kind": "summary"}, stop={"max_generations": 2}
    )
    assert_snippets_reproduce_run(server, run["id"])


@pytest.mark.extended
@pytest.mark.parametrize("scheme", ["pooled", "classic"])
def test_snippet_reproduces_run_stopped_by_time_limit(server, client, scheme):
    slow_source = "import time\n" + MODEL.replace("    return", "    time.sleep(0.002)\n    return")
    spec = write_project(model=slow_source)
    run = client.fit(spec, scheme=scheme, population_size=20, stop={"max_generations": 2})
    run.resume({"max_seconds": run.info.walltime_s + 0.7}).wait()
    assert run.info.stop_reason == "max_seconds"
    repeated_id = execute_snippet("toml", server.get(f"/runs/{run.id}/recipes")["toml"])
    assert fetch_seeded_results(server, repeated_id) == fetch_seeded_results(server, run.id)


def test_imported_history_has_no_snippets(server, client):
    (imported,) = client.import_file(client.fit(write_project()).export("run.db"))
    assert "no model" in server.api.get(f"/runs/{imported.id}/recipes").json()["detail"]
