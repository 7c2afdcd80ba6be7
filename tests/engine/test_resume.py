"""An extended or resumed run must equal an uninterrupted one."""

from contextlib import suppress

import pytest

from tests.support.engine import Fit, assert_same_run, uniform

BATCHED_SOURCE = """
    def simulate_batch(params, rng):
        means = np.column_stack([params["x"], 100 * params["y"]])
        output = means + [1, 100] * rng.normal(size=means.shape)
        return np.where(means[:, :1] < -4, np.nan, output)
"""
SCALAR_SOURCE = "def simulate(params, rng): return rng.normal([params['x'], params['y']]) * [1, 90]"
PRIORS = {"x": uniform(-5, 5), "y": uniform(-5, 5)}
SETTINGS = {
    "pooled": (BATCHED_SOURCE, PRIORS, {}),
    "pooled, scaled": (SCALAR_SOURCE, PRIORS, {"distance": {"kind": "euclidean", "scale": "mad"}}),
    "classic": (BATCHED_SOURCE, PRIORS, {"scheme": "classic"}),
    "adaptive": (
        BATCHED_SOURCE,
        PRIORS,
        {"scheme": "classic", "distance": {"kind": "adaptive_euclidean"}},
    ),
    "model choice": ([BATCHED_SOURCE, SCALAR_SOURCE], [PRIORS, PRIORS], {"scheme": "classic"}),
}


@pytest.fixture(params=SETTINGS)
def make_fit(request, tmp_path):
    source, priors, spec = SETTINGS[request.param]
    return lambda: Fit(tmp_path, source, priors, [1, 50], population_size=100, **spec)


@pytest.mark.extended
def test_extending_max_generations_matches_uninterrupted_run(make_fit):
    extended = make_fit().run(max_generations=2).run(max_generations=3)
    assert len(extended.statistics.generations) == 3
    assert_same_run(extended, make_fit().run(max_generations=3))


@pytest.mark.extended
def test_extending_max_simulations_matches_uninterrupted_run(make_fit):
    extended = make_fit()
    for budget in (40, 333, 1234, 1234, 1250, 3000):
        assert extended.run(max_simulations=budget).statistics.simulations == budget
    assert_same_run(extended, make_fit().run(cores=2, max_simulations=3000))


@pytest.mark.extended
def test_extending_after_min_epsilon_matches_uninterrupted_run(make_fit):
    reference_run = make_fit().run(max_generations=7)
    third, fourth = reference_run.statistics.generations[3:5]
    min_epsilon = 0.8 * third.epsilon + 0.2 * fourth.epsilon
    stopped = make_fit().run(min_epsilon=min_epsilon, max_generations=7)
    assert stopped.stop_reason == "min_epsilon"
    assert stopped.last_generation.epsilon <= min_epsilon
    assert_same_run(stopped, make_fit().run(cores=2, min_epsilon=min_epsilon, max_generations=7))
    assert_same_run(stopped.run(max_generations=7), reference_run)


class Interrupted(Exception):
    pass


def test_resuming_mid_generation_matches_uninterrupted_run(make_fit, monkeypatch):
    monkeypatch.setattr("abcboard_worker.engine.storage.journal._MIN_JOURNALED_S", 0)
    monkeypatch.setattr("abcboard_worker.engine.progress.REPORT_INTERVAL_S", 0)
    resumed, was_mid_generation = make_fit(), []
    for limit in (60, 450, 900, 1700):

        def interrupt_at_limit(statistics, limit=limit):
            if statistics.progress and statistics.simulations > limit:
                was_mid_generation.append(statistics.progress.simulations > 0)
                raise Interrupted

        with suppress(Interrupted):
            resumed.run(2, interrupt_at_limit, max_simulations=3000)
    assert any(was_mid_generation)
    assert_same_run(resumed.run(max_simulations=3000), make_fit().run(max_simulations=3000))


def test_resume_does_not_repeat_journaled_simulations(tmp_path, scheme):
    call_log = tmp_path / "calls"
    source = f"""
        import time
        def simulate(params, rng):
            time.sleep(0.01)
            open({str(call_log)!r}, "a").write(".")
            return [params["x"] + rng.normal()]
    """
    fit = Fit(tmp_path, source, {"x": uniform(-5, 5)}, [0], scheme=scheme)

    def interrupt_at_limit(statistics):
        if statistics.progress and statistics.simulations >= 130:
            raise Interrupted

    with pytest.raises(Interrupted):
        fit.run(1, interrupt_at_limit, max_simulations=180)
    assert fit.run(max_simulations=180).statistics.simulations == 180
    assert call_log.stat().st_size < 180 + 30  # only in-flight tasks are repeated


@pytest.mark.extended
def test_run_stopped_by_max_seconds_matches_run_with_same_simulation_count(tmp_path, scheme):
    hang_marker = tmp_path / "trap"
    source = f"""
        import contextlib, os, time
        def simulate(params, rng):
            with contextlib.suppress(FileNotFoundError):
                os.remove({str(hang_marker)!r})
                time.sleep(600)  # later simulations complete first
            return [params["x"] + rng.normal()]
    """
    time_limited, count_limited = (
        Fit(tmp_path, source, {"x": uniform(-5, 5)}, [0], scheme=scheme) for _ in range(2)
    )
    time_limited.run(2, max_generations=2)
    hang_marker.touch()
    assert (
        time_limited.run(2, max_seconds=time_limited.statistics.walltime_s + 2).stop_reason
        == "max_seconds"
    )
    hang_marker.unlink(missing_ok=True)
    assert_same_run(
        time_limited, count_limited.run(max_simulations=time_limited.statistics.simulations)
    )
    assert_same_run(time_limited.run(max_simulations=2000), count_limited.run(max_simulations=2000))


def test_resume_reuses_randomly_generated_observed_data(tmp_path):
    source = """
        def observed(): return np.random.default_rng().normal(size=3)
        def simulate(params, rng): return params["x"] + rng.normal(size=3)
    """
    fit = Fit(tmp_path, source, {"x": uniform(-5, 5)}, None).run(2, max_generations=1)
    data = fit.read_observed()["data"]
    fit.run(2, max_generations=3)
    distances = [((output["data"] - data) ** 2).sum() ** 0.5 for output in fit.read_outputs()]
    assert fit.read_particles().distances == pytest.approx(distances)
