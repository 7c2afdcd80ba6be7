"""Tests that run a pyABC script through the form, the CLI and the client."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import abcboard
from tests.support.browser import find_serious_violations
from tests.support.form import set_sampling, upload, visit
from tests.support.scripts import HEADER
from tests.support.user import connected, isolated_environment, run_json_command  # noqa: F401

LOOP_SCRIPT = (
    HEADER
    + """
for distance in (PNormDistance(p=1), PNormDistance(p=2), AdaptivePNormDistance()):
    abc = ABCSMC(model, prior, distance, population_size=40)
    abc.new("sqlite:///results.db", {"y": 1.0})
    abc.run(max_nr_populations=2)
"""
)


def submit_form(page, server, resource):
    page.get_by_role("button", name=re.compile("^Launch")).click()
    page.wait_for_url(re.compile(f"/{resource}/"))
    return server.get(f"/{resource}/{page.url.partition('?')[0].rpartition('/')[2]}")


@pytest.mark.extended
def test_form_launches_all_analyses_with_one_click(page, server):
    visit(page)
    upload(page, "Upload a model", "loop.py", LOOP_SCRIPT)
    expect(page.locator("#script")).to_contain_text("because of the distance AdaptivePNormDistance")
    expect(page.locator("#submit")).to_have_text("Launch 3 runs")
    assert find_serious_violations(page) == []
    runs = [server.wait(run_id) for run_id in submit_form(page, server, "comparisons")["runs"]]
    assert [run["status"] for run in runs] == ["finished"] * 3
    assert [run["spec"]["scheme"] for run in runs] == ["classic", "classic", "pyabc"]
    assert [run["spec"]["distance"].get("p") for run in runs] == [1, 2, None]
    assert runs[1]["name"] == "loop: model, PNormDistance(p=2)"


@pytest.mark.extended
def test_form_preserves_only_overrides_when_script_changes(page, server):
    visit(page)
    upload(page, "Upload a model", "changing.py", LOOP_SCRIPT)
    page.get_by_role("checkbox", name="PNormDistance(p=1)").first.uncheck()
    page.get_by_role("checkbox", name="AdaptivePNormDistance").uncheck()
    set_sampling(page, population_size=25)
    page.locator("#priors [data-key=sd]").fill("3")
    override_text = "Overridden: priors.mu.sd (script: 1); population_size (script: 40)."
    expect(page.locator("#script-overridden")).to_have_text(override_text)

    changed_script = (
        LOOP_SCRIPT.replace("=40", "=60").replace("ions=2", "ions=3").replace("0, 1)", "0.5, 1)")
    )
    upload(page, "Upload a model", "changing.py", changed_script)
    expect(page.locator("#script-overridden")).to_have_text(override_text.replace("40", "60"))
    spec = submit_form(page, server, "runs")["spec"]
    assert (spec["analysis"], spec["population_size"], spec["stop"]["max_generations"]) == (
        1,
        25,
        3,
    )
    assert spec["priors"] == {"mu": {"kind": "normal", "mean": 0.5, "sd": 3}}

    page.get_by_role("link", name="Copy and change").click()
    expect(page.locator("#script-overridden")).to_have_text(override_text.replace("40", "60"))
    assert submit_form(page, server, "runs")["spec"] == spec


@pytest.mark.extended
@pytest.mark.usefixtures("connected")
def test_cli_runs_script_with_its_data_file(server):
    Path("level.txt").write_text("1.0")
    Path("loop.py").write_text(LOOP_SCRIPT.replace("1.0", "np.loadtxt('level.txt', ndmin=1)"))
    assert len(run_json_command("run", "loop.py")["runs"]) == 3
    run = run_json_command("run", "loop.py", "--analysis", "1")
    assert (run["status"], run["spec"]["distance"]["p"]) == ("finished", 2)
    assert not Path("results.db").exists()


@pytest.mark.extended
@pytest.mark.usefixtures("connected")
def test_client_runs_notebook_analyses(server):
    Path("loop.ipynb").write_text(
        json.dumps({"cells": [{"cell_type": "code", "source": LOOP_SCRIPT}]})
    )
    with pytest.raises(abcboard.InputError, match="analysis: choose"):
        abcboard.fit("loop.ipynb")
    run = abcboard.fit("loop.ipynb", analysis=2, population_size=30, progress=False)
    frame, _ = run.history().get_distribution()
    assert len(frame) == 30
    comparison = abcboard.compare("loop.ipynb", analyses=[0, 1], progress=False)
    assert [member.info.spec.analysis for member in comparison] == [0, 1]
