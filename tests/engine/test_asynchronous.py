"""Asynchronous scheduling, and the overlap of simulations within a round."""

from contextlib import closing, suppress

import numpy as np
import pytest
from scipy import stats

from abcboard_core.run import Run
from abcboard_worker.engine.sampling.acceptance_window import AcceptanceWindow
from tests.support.engine import Fit, assert_same_run, uniform
from tests.support.simulated_time import SimulatedTimeExecutor

PRIORS = {"x": uniform(-5, 5)}
ASYNCHRONOUS = {"scheduling": "asynchronous"}


def make_timed_source(duration):
    return f"""
        from tests.support.simulated_time import sleep
        def simulate(params, rng):
            x, noise = params["x"], rng.normal()
            sleep({duration})
            return [x + noise]
    """


def run_in_simulated_time(fit, slot_count, **stop):
    """Return the share of slot time in the model."""
    with closing(SimulatedTimeExecutor(slot_count)) as executor:
        fit.run(executor=executor, **stop)
        return executor.get_busy_share()


@pytest.mark.extended
def test_posterior_is_exact_when_duration_depends_on_parameter_and_noise(tmp_path):
    source = make_timed_source("np.exp(min(x + 2 * noise, 7))")
    fit = Fit(tmp_path, source, PRIORS, [0], population_size=1000, **ASYNCHRONOUS)
    run_in_simulated_time(fit, 300, max_simulations=12_000)
    assert fit.statistics.simulations == 12_000
    sd = np.sqrt(1 + fit.last_generation.epsilon**2 / 3)
    error = 1 / np.sqrt(fit.last_generation.ess)
    np.testing.assert_allclose(np.ravel(fit.compute_moments()), [0, sd], atol=3 * error)
    stored = fit.read_simulations()
    noise = stored["output/data"][:, 0] - stored["parameters"][:, 0]
    assert len(noise) == 12_000 - fit.statistics.check_simulations
    assert stats.kstest(noise, "norm").pvalue > 0.001


@pytest.mark.extended
def test_asynchronous_rounds_keep_slots_busy_where_reproducible_ones_wait(tmp_path):
    source, shares = make_timed_source("rng.lognormal()"), {}
    for scheduling in ("reproducible", "asynchronous"):
        fit = Fit(tmp_path, source, PRIORS, [0], population_size=100, scheduling=scheduling)
        shares[scheduling] = run_in_simulated_time(fit, 32, max_simulations=6000)
    assert shares["reproducible"] < 0.7 < 0.85 < shares["asynchronous"]


@pytest.mark.extended
@pytest.mark.parametrize("model_count", [1, 3])
def test_classic_generation_waits_only_at_its_end_and_ignores_timing(tmp_path, model_count):
    source = make_timed_source("rng.lognormal()")
    models = (
        ([source] * model_count, [PRIORS] * model_count) if model_count > 1 else (source, PRIORS)
    )
    fits = [
        Fit(tmp_path, *models, [0], scheme="classic", epsilon={"thresholds": [0.25]})
        for _ in range(2)
    ]
    assert run_in_simulated_time(fits[0], 16, max_generations=1) > 0.9
    assert_same_run(fits[0], fits[1].run(max_generations=1))


def test_acceptance_window_opens_early_and_simulates_few_more_than_needed():
    rng, excess_fractions, half_wave_counts = np.random.default_rng(0), [], []
    for _ in range(50):
        is_accepted, window = rng.random(20_000) < 0.05, AcceptanceWindow(200)
        window.extend(len(is_accepted))
        limits = [0]
        while (limit := window.compute_limit()) > limits[-1]:
            indices = np.arange(limits[-1], limit)
            window.record_result(indices, indices[is_accepted[indices]])
            limits.append(limit)
        excess_fractions.append(limit / (np.flatnonzero(is_accepted)[199] + 1) - 1)
        half_wave_counts.append(np.searchsorted(limits, limit / 2))
    assert 0 < min(excess_fractions) < np.mean(excess_fractions) < 0.03
    assert np.mean(half_wave_counts) < 4  # a window of the missing count alone takes 13


@pytest.mark.extended
@pytest.mark.parametrize(
    ("stop", "reason"),
    [
        ({"max_simulations": 1234}, "max_simulations"),
        ({"max_generations": 4}, "max_generations"),
        ({"min_epsilon": 0.3}, "min_epsilon"),
        ({"min_acceptance_rate": 0.1}, "min_acceptance_rate"),
        ({"max_seconds": 1}, "max_seconds"),
        ({"max_simulations": 1234, "finish_generation": True}, "max_simulations"),
    ],
    ids=str,
)
def test_stop_rule_holds_and_the_run_can_be_extended(tmp_path, stop, reason):
    call_log = tmp_path / "calls"
    source = f"""
        import time
        def simulate(params, rng):
            open({str(call_log)!r}, "a").write(".")
            time.sleep(0.001 * rng.lognormal())
            return [params["x"] + rng.normal()]
    """
    fit = Fit(tmp_path, source, PRIORS, [0], population_size=100, **ASYNCHRONOUS).run(4, **stop)
    statistics, last = fit.statistics, fit.last_generation
    assert fit.stop_reason == reason
    assert last.epsilon <= stop.get("min_epsilon", np.inf)
    assert len(statistics.generations) == stop.get("max_generations", last.t + 1)
    assert (
        0
        <= call_log.stat().st_size - statistics.simulations
        <= 4 * 100 * (reason[:3] == "min" or reason == "max_seconds")
    )
    if stop == {"max_simulations": 1234}:
        assert statistics.simulations == 1234
    budget = 2 * statistics.simulations
    assert fit.run(4, max_simulations=budget).statistics.simulations == budget
    assert fit.last_generation.epsilon < last.epsilon
    assert (
        len(np.unique(fit.read_simulations()["parameters"]))
        == budget - statistics.check_simulations
    )


@pytest.mark.extended
def test_stalled_run_resumes_with_its_later_rounds(tmp_path):
    call_log = tmp_path / "calls"
    source = f"""
        import time
        def simulate(params, rng):
            open({str(call_log)!r}, "a").write(".")
            time.sleep(600 if 4.9 < params["x"] else 0.006)
            return [params["x"] + rng.normal()]
    """
    fit = Fit(tmp_path, source, PRIORS, [0], population_size=100, **ASYNCHRONOUS)

    def interrupt_late(statistics):
        if statistics.progress and statistics.simulations >= 1500 and statistics.walltime_s > 1.2:
            raise TimeoutError

    with suppress(TimeoutError):
        fit.run(12, interrupt_late, max_simulations=2000)
    assert sum(each.simulations for each in fit.statistics.generations) < 1000
    fit.spec["simulation_timeout_s"] = 1
    assert fit.run(12, max_simulations=2000).statistics.simulations == 2000
    assert call_log.stat().st_size < 2400
    stored = fit.read_simulations()
    is_ok = stored["status"] == "ok"
    noise = stored["output/data"][is_ok, 0] - stored["parameters"][is_ok, 0]
    assert stats.kstest(noise, "norm").pvalue > 0.001


@pytest.mark.extended
@pytest.mark.parametrize(
    "distance",
    [{"kind": "euclidean", "scale": "mad"}, {"kind": "learned", "training_simulations": 600}],
    ids=["scaled", "learned"],
)
def test_fitted_distance_gives_the_reproducible_posterior_despite_many_failures(tmp_path, distance):
    """Both runs fit the same distance, whose own error they therefore share."""
    source = """
        from tests.support.simulated_time import sleep
        def simulate_batch(params, rng):
            sleep(rng.lognormal())
            x = params["x"][:, None]
            factor = np.where(rng.random(x.shape) < 0.6, np.nan, 1)
            return factor * (x + rng.normal(size=(len(x), 2))) * [1, 100]
    """
    moments = []
    for scheduling in ("asynchronous", "reproducible"):
        spec = {"distance": distance, "population_size": 1000, "scheduling": scheduling}
        fit = Fit(tmp_path, source, PRIORS, [1, 100], **spec)
        run_in_simulated_time(fit, 16, max_simulations=60_000)
        moments.append(np.ravel(fit.compute_moments()))
    np.testing.assert_allclose(*moments, atol=0.1)


@pytest.mark.extended
def test_reuse_and_constraint_hold(tmp_path):
    source = make_timed_source("rng.lognormal()") + "\n        def constraint(p): return p['x'] > 0"
    first = Fit(tmp_path, source, PRIORS, [0]).run(2, max_simulations=2000)
    fit = Fit(tmp_path, source, PRIORS, [0], reuse=[first], population_size=500, **ASYNCHRONOUS)
    run_in_simulated_time(fit, 16, max_simulations=5000)
    exact = stats.halfnorm()
    np.testing.assert_allclose(
        np.ravel(fit.compute_moments()), [exact.mean(), exact.std()], atol=0.1
    )


@pytest.mark.extended
def test_slow_batched_model_gets_one_row_per_call_and_the_spec_repeats_the_run(tmp_path):
    source = """
        import time
        def simulate_batch(params, rng):
            time.sleep({})
            return params["x"] + rng.normal(size=len(params["x"]))
    """
    per_row, per_call = (
        Fit(tmp_path, source.format(seconds), PRIORS, [0], population_size=50).run(
            32, max_simulations=400
        )
        for seconds in ("0.05 * len(params['x'])", "0.05")
    )
    assert (per_row.statistics.batch_size, per_call.statistics.batch_size) == (1, None)
    record = {"id": "a", "name": "a", "created": 0, "model_names": [], "spec": per_row.problem.spec}
    batch_size = Run(**record, **dict(per_row.statistics)).spec.batch_size
    repeated = Fit(
        tmp_path, source.format(0), PRIORS, [0], population_size=50, batch_size=batch_size
    )
    assert_same_run(repeated.run(max_simulations=400), per_row)


@pytest.mark.extended
def test_each_simulation_gets_its_threads(tmp_path):
    source = """
        import os, numba, threadpoolctl
        def simulate(params, rng):
            assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {2}
            assert (os.environ["OMP_NUM_THREADS"], numba.get_num_threads()) == ("2", 2)
            return [params["x"] + rng.normal()]
    """
    slot_counts = set()
    Fit(tmp_path, source, PRIORS, [0], threads=2).run(
        6,
        lambda totals: totals.progress and slot_counts.add(totals.progress.slots),
        max_generations=2,
    )
    assert slot_counts == {3}
