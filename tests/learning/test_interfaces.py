"""A neural run through the form, its page, REST and stock pyABC."""

import re

import numpy as np
import pyabc
import pytest
from playwright.sync_api import expect

from tests.support.browser import find_serious_violations
from tests.support.form import set_sampling, visit


@pytest.mark.extended
def test_neural_run_from_the_form_is_a_run_like_any_other(page, server, tmp_path):
    visit(page)
    page.locator("#sampling [data-key=scheme]").select_option("neural")
    expect(page.locator("#sampling [data-key=max_simulations]")).to_have_value("10000")
    set_sampling(page, max_simulations=290, seed=1)
    page.get_by_role("button", name="Launch", exact=True).click()
    page.wait_for_url(re.compile(r"/runs/\w+"))
    run_id = re.search(r"/runs/(\w+)", page.url)[1]
    run = server.wait(run_id, lambda run: run["status"] == "finished", timeout_s=240)
    assert (run["simulations"], run["name"]) == (290, "bivariate_normal: Neural")

    expect(page.locator("#neural-diagnostics")).to_contain_text("whatever the order of the rows")
    expect(page.get_by_role("heading", name="Convergence")).to_be_visible()
    assert find_serious_violations(page) == []
    posterior = server.get(f"/runs/{run_id}/posterior")
    assert np.std(posterior["parameters"]["p0"]) == pytest.approx(0.0915, rel=0.3)
    assert server.get(f"/runs/{run_id}/predictive")["source"] == "fresh"
    assert server.api.get(f"/runs/{run_id}/report").status_code == 200
    response = server.api.post(f"/runs/{run_id}/resume", json={"stop": {"min_epsilon": 0.1}})
    assert "no threshold" in response.text

    path = tmp_path / "history.db"
    path.write_bytes(server.api.get(f"/runs/{run_id}/history").content)
    frame, weights = pyabc.History(f"sqlite:///{path}").get_distribution()
    assert frame["p0"].tolist() == posterior["parameters"]["p0"]
    assert weights == pytest.approx(np.full(1000, 0.001))

    rescored = server.post(f"/runs/{run_id}/rescore", {"scheme": "neural"})
    server.wait(rescored["id"], lambda run: run["status"] == "running")
    server.post(f"/runs/{rescored['id']}/cancel")
    assert server.wait(rescored["id"])["status"] == "cancelled"
