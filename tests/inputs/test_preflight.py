import numpy as np
import pytest

from abcboard_core.dataset import Dataset
from abcboard_core.gallery import load_gallery
from abcboard_core.preflight import find_uncovered_columns
from abcboard_core.preview import get_series_advice
from tests.support.servers import ENDED, wait_until

PRIORS = {"a": {"kind": "uniform", "low": 0, "high": 1}}


def make_spec(server, body, data="y\n0.5\n"):
    model = server.upload_model(f"import time\ndef simulate(params, rng):\n    {body}\n")
    return {"model": model, "dataset": server.upload_dataset(data), "priors": PRIORS, "seed": 1}


def wait_for_status(server, job, statuses=ENDED):
    return wait_until(
        lambda: (state := server.get(f"/preflight/{job['id']}"))["status"] in statuses and state
    )


def run_preflight(server, spec):
    return wait_for_status(server, server.post("/preflight", spec))


def test_valid_comparison_has_estimate_per_distance_and_no_warning(server):
    job = run_preflight(server, server.get("/gallery/bivariate_normal")["comparison"] | {"seed": 1})
    result = job["result"]
    assert result["warnings"] == []
    assert [estimate["distance"] for estimate in result["estimates"]] == [
        "Euclidean",
        "Wasserstein",
        "Sliced Wasserstein",
        "Summary",
    ]
    figure = server.get(f"/preflight/{job['id']}/figure")
    assert load_gallery()["bivariate_normal"].load_dataset().arrays["x"].tolist() in [
        t["x"] for t in figure["data"]
    ]


def test_preflight_counts_failures_and_measures_time(server):
    spec = make_spec(
        server, "time.sleep(0.002); return [params['a'] if params['a'] > 0.4 else float('nan')]"
    )
    result = run_preflight(server, spec | {"stop": {"max_simulations": 10**6}})["result"]
    (trial,), (estimate,) = result["trials"], result["estimates"]
    assert trial["failed_simulations"] / trial["simulations"] == pytest.approx(0.4, abs=0.11)
    assert "NaN" in result["warnings"][0]
    assert trial["seconds_per_simulation"] >= 0.002
    expected_seconds = 10**6 * trial["seconds_per_simulation"] / result["cores"]
    assert expected_seconds <= estimate["seconds"] < 2 * expected_seconds


def test_preflight_warns_of_data_outside_prior_predictive_range(server):
    warning, advice = run_preflight(server, make_spec(server, "return [params['a']]", "y\n2\n"))[
        "result"
    ]["warnings"]
    assert "outside" in warning
    assert "'y' is 2 in the data" in warning
    assert "The model is deterministic" in advice


def test_prior_predictive_data_rarely_triggers_range_warning():
    rng = np.random.default_rng(0)

    def simulate(scale=1):
        return {"y": scale * rng.lognormal(0, 2) * rng.exponential(size=30)}

    def count_warnings(scale):
        return sum(
            bool(find_uncovered_columns(Dataset(simulate(scale)), [simulate() for _ in range(100)]))
            for _ in range(50)
        )

    assert count_warnings(1) <= 3
    assert count_warnings(1e6) == 50


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", "ZeroDivisionError"),
        ("return [1, 2]", "shape (2, 1), but the data's shape is (1, 1)"),
        ("return params['b']", "'b'"),
    ],
)
def test_preflight_reports_model_error(server, body, message):
    job = run_preflight(server, make_spec(server, body))
    assert job["status"] == "failed"
    assert message in job["error"]


def test_preflight_recommends_transform_for_cloud_distance_on_series(server):
    spec = {"model": "ar1", "seed": 1}
    (warning,) = run_preflight(server, spec | {"distance": {"kind": "wasserstein"}})["result"][
        "warnings"
    ]
    assert "delay embedding" in warning
    assert run_preflight(server, spec)["result"]["warnings"] == []


def test_series_detection_matches_gallery_time_series():
    series = {
        name for name, model in load_gallery().items() if get_series_advice(model.load_dataset())
    }
    assert series == {"ar1", "cosine", "lotka_volterra", "sir"}


def test_hanging_preflight_does_not_block_others_and_can_be_cancelled(server):
    spec = make_spec(server, "time.sleep(1000)")
    hanging_jobs = [server.post("/preflight", spec | {"seed": seed}) for seed in range(3)]
    for job in hanging_jobs:
        wait_for_status(server, job, ["running"])
    candidates = [{"model": "g_and_k"}, {"model": "mg1_queue"}]
    result = run_preflight(server, {"candidates": candidates})["result"]
    assert [trial["model"] for trial in result["trials"]] == ["g_and_k", "mg1_queue"]
    for job in hanging_jobs:
        assert server.post(f"/jobs/{job['id']}/cancel")["status"] != "failed"
        assert wait_for_status(server, job)["status"] == "cancelled"


@pytest.mark.parametrize(
    ("output", "warning"),
    [
        ("rng.normal(params['a'])", "one number, but the data has 60 rows"),
        ("__import__('numpy').random.default_rng().normal(size=60)", "two different outputs"),
        ("rng.normal(size=60 * (params['a'] > 0.5))", "empty output"),
    ],
)
def test_preflight_names_a_faulty_output(server, output, warning):
    spec = make_spec(server, f"return {output}", "y\n" + "0.5\n0.1\n" * 30)
    result = run_preflight(server, spec | {"distance": {"kind": "wasserstein"}})["result"]
    assert any(warning in message for message in result["warnings"])
