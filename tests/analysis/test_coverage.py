import numpy as np
import pytest
from scipy import stats

from abcboard_core.analysis.coverage import compute_coverage, compute_true_value_ranks
from tests.analysis.samples import get_error_detail
from tests.support.servers import ENDED, wait_until

MODEL = """
    def simulate_batch(params, rng, observed):
        return rng.normal(params["mean"], {sd})[:, None]
"""
DERIVED = """
    def derived(params):
        return {}
"""


def fit_model(server, sd, derived=None):
    return server.run_to_completion(
        model=server.upload_model(
            MODEL.format(sd=sd) + (DERIVED.format(derived) if derived else "")
        ),
        dataset=server.upload_dataset("y\n0.25\n"),
        priors={"mean": {"kind": "normal", "mean": 0, "sd": 1}},
        stop={"max_simulations": 2000},
    )["id"]


def wait_for_coverage(server, run):
    path = f"/runs/{run}/coverage"
    return wait_until(
        lambda: (job := server.get(path))["status"] in ENDED and job, 600, poll_interval=0.1
    )


def run_coverage_check(server, run, datasets):
    server.post(f"/runs/{run}/coverage", {"datasets": datasets})
    job = wait_for_coverage(server, run)
    assert job["status"] == "finished", job["error"]
    return job["result"]


def test_coverage_rarely_flags_calibrated_posteriors():
    rng = np.random.default_rng(0)
    checks = [compute_coverage(["a", "b", "c"], rng.random((100, 3))) for _ in range(200)]
    assert sum(bool(check.overconfident) for check in checks) <= 2
    is_in_band = [
        low <= coverage <= high
        for check in checks
        for low, coverage, high in zip(check.low, check.parameters["a"], check.high, strict=True)
    ]
    assert 0.94 < np.mean(is_in_band) < 0.99


def test_coverage_distinguishes_narrow_from_wide_intervals():
    errors = np.random.default_rng(0).normal(size=(200, 3))
    check = compute_coverage(["narrow", "right", "wide"], stats.norm.cdf(errors / [0.6, 1, 1.7]))
    assert (check.overconfident, check.conservative) == (["narrow"], ["wide"])


def test_true_value_rank_is_uniform_for_integer_parameter():
    rng = np.random.default_rng(0)
    values, weights = np.array([[1.0], [2], [3]]), np.array([0.7, 0.2, 0.1])
    true_values = rng.choice(values, 2000, p=weights)
    ranks = [
        compute_true_value_ranks(values, weights, true_value, rng.random(1))[0]
        for true_value in true_values
    ]
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


@pytest.mark.extended
def test_coverage_check_passes_for_correct_model(server):
    run = fit_model(server, sd=0.5, derived="{'cube': params['mean'] ** 3}")
    server.api.put(f"/runs/{run}/derived", json={"expressions": {"root": "sqrt(mean)"}})
    result = run_coverage_check(server, run, datasets=30)
    assert list(result["parameters"]) == ["mean", "cube", "root"]
    assert result["parameters"]["cube"] == result["parameters"]["mean"]  # the ranks are equal
    assert (result["datasets"], result["overconfident"], result["conservative"]) == (30, [], [])


@pytest.mark.extended
def test_coverage_check_flags_model_with_understated_noise(server):
    # The data sets are simulated with the run's observed data, and each is fitted with its own.
    run = fit_model(server, sd='0.5 if observed["y"][0] == 0.25 else 0.1', derived="1 / 0")
    result = run_coverage_check(server, run, datasets=20)
    assert result["overconfident"] == ["mean"]
    assert "ZeroDivisionError" in result["text"]


def test_coverage_job_has_estimate_reports_progress_and_can_be_cancelled(server):
    path = f"/runs/{fit_model(server, sd=0.4)}/coverage"
    assert "No coverage check" in get_error_detail(server.api.get(path), 404)
    estimate = server.get(f"{path}/estimate", datasets=2000)
    assert estimate["simulations"] == 2000 * 2000
    assert estimate["seconds"] > 0
    server.post(path, {"datasets": 2000})
    wait_until(lambda: server.get(path)["progress"] > 0)
    assert server.api.delete(path).json()["status"] == "cancelled"


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_coverage_check_flags_euclidean_distance_for_noise_parameter(server):
    """The Euclidean distance favors simulations with too little noise; Wasserstein does not."""
    source = """
        def simulate_batch(params, rng):
            return params["sd"][:, None] * rng.normal(size=(len(params["sd"]), 40))
    """
    spec = {
        "model": server.upload_model(source),
        "dataset": server.upload_dataset("y\n" + "1\n-1\n" * 20),
        "priors": {"sd": {"kind": "uniform", "low": 0.1, "high": 3}},
        "stop": {"max_simulations": 3000},
    }
    for kind, expected in (("euclidean", ["sd"]), ("wasserstein", [])):
        run = server.run_to_completion(**spec, distance={"kind": kind})["id"]
        assert run_coverage_check(server, run, datasets=100)["overconfident"] == expected
