"""Simulations that hang, raise or crash."""

import sqlite3
from contextlib import closing

import numpy as np
import psutil
import pytest
from scipy import stats

from abcboard_core.errors import RunError
from abcboard_core.failures import MAX_SAMPLE_SIZE, FailureSample
from tests.support.engine import Fit, assert_same_run, uniform
from tests.support.servers import filter_alive, wait_until

PRIORS = {"x": uniform(-5, 5)}
HEADER = """
    import faulthandler, os, subprocess, time
    faulthandler.disable()
    def fail(kind):
        if kind == "error":
            raise ValueError("bad draw")
        subprocess.Popen(["sleep", "876"])
        time.sleep(600) if kind == "timeout" else os.kill(os.getpid(), 11)
"""
REJECT = {"on_error": "reject", "simulation_timeout_s": 0.5}


def read_sample(fit):
    with closing(sqlite3.connect(fit.history)) as connection:
        return FailureSample.read(connection)


def list_sleeping_processes():
    processes = psutil.process_iter(["cmdline"])
    return filter_alive(each for each in processes if each.info["cmdline"] == ["sleep", "876"])


@pytest.mark.extended
def test_random_hangs_errors_and_crashes_leave_the_exact_posterior_and_no_process(tmp_path):
    source = f"""{HEADER}
    def simulate(params, rng):
        if (draw := rng.random()) < 0.03:
            fail(["error", "timeout", "crash"][int(100 * draw)])
        return [params["x"] + rng.normal()]
    """
    fit = Fit(tmp_path, source, PRIORS, [1], population_size=400, **REJECT)
    statistics = fit.run(cores=16, max_simulations=5000).statistics
    assert statistics.simulations == 5000
    assert statistics.failure_counts.keys() == {"error", "timeout", "crash"}
    for count in statistics.failure_counts.values():
        assert stats.binomtest(count, 5000, 0.01).pvalue > 0.001
    assert sum(statistics.failure_counts.values()) == statistics.failed_simulations
    np.testing.assert_allclose(np.ravel(fit.compute_moments()), [1, 1], atol=0.15)
    wait_until(lambda: not list_sleeping_processes(), 5)
    status = fit.read_simulations()["status"]
    for cause, count in statistics.failure_counts.items():
        assert (status == cause).sum() == count


@pytest.mark.parametrize("cause", ["error", "timeout", "crash"])
@pytest.mark.parametrize("is_batched", [False, True], ids=["simulate", "simulate_batch"])
def test_exactly_the_failing_parameter_values_are_rejected(tmp_path, cause, is_batched):
    source = f"""{HEADER}
    def simulate{"_batch" * is_batched}(params, rng):
        if np.any(params["x"] > 4.85):
            fail({cause!r})
        return params["x"] + rng.normal(size=np.shape(params["x"]))
    """
    fit = Fit(tmp_path, source, PRIORS, [0], population_size=100, **REJECT)
    fit.run(cores=8, max_generations=2)
    stored = fit.read_simulations()
    is_failing = stored["parameters"][:, 0] > 4.85
    assert is_failing.any()
    assert stored["status"].tolist() == np.where(is_failing, cause, "ok").tolist()
    assert fit.statistics.failure_counts == {cause: is_failing.sum()}
    sample = read_sample(fit)
    assert sorted(sample.get_values((0, cause))[:, 0]) == sorted(
        stored["parameters"][is_failing, 0]
    )
    expected = {"error": "ValueError: bad draw", "timeout": "over 0.5 s", "crash": "SIGSEGV"}[cause]
    assert expected in sample.messages[cause]
    assert "x=4." in sample.messages[cause]


@pytest.mark.extended
@pytest.mark.parametrize("cause", ["error", "crash"])
def test_rejection_equals_returning_nan_on_any_core_count(tmp_path, scheme, cause):
    def run_fit(statement, cores):
        source = f"""{HEADER}
    def simulate(params, rng):
        if 2 < params["x"] < 2.2:
            {statement}
        return [params["x"] + rng.normal()]
        """
        fit = Fit(
            tmp_path, source, PRIORS, [0], scheme=scheme, population_size=50, on_error="reject"
        )
        return fit.run(cores, max_simulations=800)

    actual = run_fit(f"fail({cause!r})", 3)
    assert actual.statistics.failed_simulations > 0
    assert_same_run(actual, run_fit("return [np.nan]", 1))


def test_failed_run_keeps_its_work_when_resumed_with_rejection(tmp_path, scheme):
    source = """
        def simulate(params, rng):
            assert rng.random() > 0.002, "rare"
            return [params["x"] + rng.normal()]
    """
    fit = Fit(tmp_path, source, PRIORS, [0], scheme=scheme, population_size=20)
    with pytest.raises(RunError, match="rare"):
        fit.run(max_simulations=5000)
    generations = fit.statistics.generations
    assert generations
    fit.spec["on_error"] = "reject"
    assert fit.run(max_simulations=5000).statistics.generations[: len(generations)] == generations
    expected = Fit(
        tmp_path, source, PRIORS, [0], scheme=scheme, population_size=20, on_error="reject"
    )
    assert_same_run(fit, expected.run(max_simulations=5000))


def test_error_in_summary_or_output_shape_is_rejected_alone(tmp_path):
    source = """
        def simulate(params, rng):
            return [params["x"], 0, 0][: 2 if params["x"] > 4 else 3]
        def summary(data):
            assert data[0, 0] > -4
            return data[:, 0]
    """
    fit = Fit(tmp_path, source, PRIORS, [0, 0, 0], distance={"kind": "summary"}, on_error="reject")
    values = fit.run(max_generations=1).read_simulations()["parameters"]
    assert fit.statistics.failure_counts == {"error": (np.abs(values) > 4).sum()}


def test_model_that_always_raises_fails_with_its_traceback(tmp_path):
    fit = Fit(tmp_path, "def simulate(params, rng): 1 / 0", PRIORS, [0], on_error="reject")
    with pytest.raises(RunError, match=r"(?s)Every simulation failed.*ZeroDivisionError"):
        fit.run(max_simulations=10**6)


def test_model_that_is_killed_every_few_calls_gives_the_undisturbed_result(tmp_path):
    def run_fit(call_limit):
        source = f"""
            import itertools, os
            calls = itertools.count()
            def simulate(params, rng):
                if next(calls) == {call_limit}:
                    os.kill(os.getpid(), 9)
                return [params["x"] + rng.normal()]
        """
        return Fit(tmp_path, source, PRIORS, [0], population_size=50).run(2, max_simulations=400)

    assert_same_run(run_fit(30), run_fit(-1))


def test_simulation_that_is_always_killed_fails_the_run_with_its_parameters(tmp_path):
    source = """
        import os
        def simulate(params, rng):
            return os.kill(os.getpid(), 9) if params["x"] > 4 else [params["x"]]
    """
    with pytest.raises(RunError, match=r"SIGKILL, given x=4\..*out of memory"):
        Fit(tmp_path, source, PRIORS, [0]).run()


def test_timeout_allows_for_the_compilation_of_a_first_call(tmp_path):
    source = """
        import functools, time
        compile_model = functools.cache(lambda: time.sleep(1))
        def simulate(params, rng):
            compile_model()
            return [params["x"] + rng.normal()]
    """
    fit = Fit(tmp_path, source, PRIORS, [0], simulation_timeout_s=0.6)
    assert fit.run(cores=3, max_simulations=1000).statistics.failed_simulations == 0


def test_slow_simulation_is_reported_with_its_parameters(tmp_path, monkeypatch):
    monkeypatch.setattr("abcboard_worker.engine.sampling.durations._MIN_SLOW_S", 0.5)
    source = """
        import time
        def simulate(params, rng):
            return time.sleep(600) if params["x"] > 4.9 else [params["x"] + rng.normal()]
    """

    def raise_if_reported(statistics):
        if statistics.progress and (slow := statistics.progress.slow_simulation):
            raise TimeoutError(slow.parameters)

    with pytest.raises(TimeoutError, match=r"^x=4\.9"):
        Fit(tmp_path, source, PRIORS, [0]).run(2, raise_if_reported)


def test_failure_sample_is_bounded_uniform_and_independent_of_order():
    indices = np.arange(20_000)
    samples = FailureSample(), FailureSample()
    for sample, parts in zip(
        samples, ([indices], [*np.split(indices[::-1], 40), indices]), strict=True
    ):
        for part in parts:
            sample.add_draws((0, "error"), 3, part, part[:, None] / 20_000)
    first, second = (sample.get_values((0, "error")) for sample in samples)
    np.testing.assert_equal(first, second)
    assert len(first) == MAX_SAMPLE_SIZE
    assert stats.kstest(first[:, 0], "uniform").pvalue > 0.01
