"""Failing simulations, as the REST API and the run page show them."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import find_serious_violations
from tests.support.exports import read_zip_members
from tests.support.servers import ENDED, wait_until

PRIORS = {"x": {"kind": "uniform", "low": -5, "high": 5}}
SOURCE = """
    import faulthandler, os, time
    faulthandler.disable()
    def observed(): return [0.]
    def simulate(params, rng):
        x = params["x"]
        {}
        return [x + rng.normal()]
"""


def make_spec(server, statement, **spec):
    model = server.upload_model(SOURCE.format(statement))
    return {"model": model, "priors": PRIORS, "stop": {"max_simulations": 4000}, **spec}


@pytest.mark.extended
@pytest.mark.parametrize(
    ("condition", "is_biased"),
    [("x < 0.5", True), ("x < 4.5", False), ("rng.random() > 0.03", False)],
    ids=["within the posterior", "far from it", "at a constant rate"],
)
def test_finding_warns_of_rejections_that_vary_near_the_posterior(server, condition, is_biased):
    run = server.run_to_completion(**make_spec(server, f"assert {condition}", on_error="reject"))
    checks = server.get(f"/runs/{run['id']}/checks")
    assert ("biased_rejections" in [each["kind"] for each in checks["findings"]]) == is_biased
    assert not [each for each in checks["skipped"] if "poor_fit" in each["kinds"]]
    (group,) = server.get(f"/runs/{run['id']}/failures")["groups"]
    assert (group["cause"], group["count"]) == ("error", run["failed_simulations"])
    assert f"assert {condition}" in group["message"]


@pytest.mark.extended
def test_preflight_and_export_handle_crashes_and_timeouts(server):
    statement = "if abs(x) > 4.8: os.kill(os.getpid(), 11) if x > 0 else time.sleep(600)"
    spec = make_spec(server, statement, on_error="reject", simulation_timeout_s=0.2)
    path = f"/preflight/{server.post('/preflight', spec | {'seed': 1})['id']}"
    wait_until(lambda: server.get(path)["status"] in ENDED, poll_interval=0.1)
    result = server.get(path)["result"]
    assert result["trials"][0]["failed_simulations"] > 0
    run = server.run_to_completion(**spec | {"stop": {"max_simulations": 500}})
    archive = server.api.get(f"/runs/{run['id']}/export").content
    assert "history.db" in read_zip_members(archive)
    (imported_id,) = server.post("/imports", files={"file": ("run.zip", archive)})["runs"]
    assert server.get(f"/runs/{imported_id}/failures") == server.get(f"/runs/{run['id']}/failures")


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"scheme": "classic", "scheduling": "asynchronous"}, "scheduling"),
        ({"threads": 0}, "threads"),
    ],
    ids=["asynchronous classic", "no thread"],
)
def test_setting_that_cannot_apply_is_refused(server, spec, field):
    response = server.api.post("/runs", json=make_spec(server, "pass", **spec))
    assert response.status_code == 422
    assert field in response.text


@pytest.mark.extended
@pytest.mark.parametrize(
    ("statement", "button", "label"),
    [
        ("assert x < 4.5, '<b>bad</b>'", "Go on and reject failures", "<b>bad</b>"),
        ("time.sleep(600 * (x > 4.9))", "Go on with a timeout", "Timeout, for example"),
    ],
    ids=["failed", "stalled"],
)
def test_page_offers_to_go_on_and_then_shows_the_failures(server, page, statement, button, label):
    run_id = server.submit(**make_spec(server, statement))
    page.goto(f"{server.url}/runs/{run_id}")
    page.get_by_role("button", name=button).click(timeout=60_000)
    page.locator("#recovery-dialog [type=submit]").click()
    expect(page.locator("h1 + .badge")).to_have_text("finished", timeout=60_000)
    expect(page.locator("#failures")).to_contain_text(label, timeout=30_000)
    page.locator("#failures").scroll_into_view_if_needed()
    expect(page.locator("#failures .scatterlayer .trace")).to_have_count(2, timeout=30_000)
    assert find_serious_violations(page) == []
