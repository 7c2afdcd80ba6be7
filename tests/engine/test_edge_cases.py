"""Edge cases of models, priors and data, under both schemes."""

import sys
import tracemalloc

import numpy as np
import ot
import psutil
import pytest
from scipy import stats

from abcboard_core.errors import RunError
from tests.support.engine import NOISY, Fit, assert_same_run, uniform

WIDE_PRIORS = {"x": uniform(-5, 5)}


def make_model_source(body):
    return f"import os, time\ndef simulate(params, rng):\n    x = params['x']\n    {body}\n"


@pytest.mark.parametrize("budget", [1, 150, 500, 2345])
def test_model_call_count_equals_max_simulations(tmp_path, scheme, budget):
    call_log = tmp_path / "calls"
    source = make_model_source(
        f"open({str(call_log)!r}, 'a').write('.'); return [x + rng.normal()]"
    )
    fit = Fit(tmp_path, source, WIDE_PRIORS, [0], scheme=scheme)
    fit.run(cores=2, min_epsilon=1e-12, max_simulations=budget)
    assert fit.stop_reason == "max_simulations"
    assert call_log.stat().st_size == fit.statistics.simulations == budget


@pytest.mark.extended
@pytest.mark.parametrize("invalid_value", ["np.nan", "np.inf", "-np.inf"])
@pytest.mark.parametrize("distance", ["euclidean", "wasserstein"])
def test_failed_simulations_are_rejected_and_counted(tmp_path, scheme, invalid_value, distance):
    source = f"""
        def simulate_batch(params, rng):
            x = params["x"]
            return np.where(x < 1, {invalid_value}, x + rng.normal(size=len(x)))
    """
    spec = {"scheme": scheme, "distance": {"kind": distance}, "population_size": 1000}
    fit = Fit(tmp_path, source, WIDE_PRIORS, [1], **spec).run()
    first_generation = fit.statistics.generations[0]
    assert first_generation.failed_simulations / first_generation.simulations == pytest.approx(
        0.6, abs=0.04
    )
    assert np.isfinite([generation.epsilon for generation in fit.statistics.generations]).all()
    assert fit.read_particles().values.min() >= 1
    exact = stats.halfnorm(1)
    np.testing.assert_allclose(
        np.ravel(fit.compute_moments()), [exact.mean(), exact.std()], atol=0.09
    )


def test_fit_raises_early_if_every_simulation_fails(tmp_path, scheme):
    fit = Fit(tmp_path, make_model_source("return [np.nan]"), WIDE_PRIORS, [0], scheme=scheme)
    with pytest.raises(RunError, match="Every simulation failed"):
        fit.run(max_simulations=10**9)
    assert fit.statistics.simulations < 5000


@pytest.mark.parametrize(
    ("action", "expected_message"),
    [
        ("1 / 0", 'ZeroDivisionError.*File "model.py", line 5'),
        ("__import__('sys').exit(4)", "SystemExit: 4"),
        ("os._exit(3)", "exited with code 3"),
        ("(__import__('faulthandler').disable(), os.kill(os.getpid(), 11))", "died of SIGSEGV"),
        ("None", "returned None"),
        ("[[1, 2], [3]]", "ragged"),
        ("'high'", "not an array of numbers: 'high'"),
        ("[1j]", "complex"),
    ],
)
def test_model_error_reports_cause_and_parameter_values(tmp_path, scheme, action, expected_message):
    source = make_model_source(f"return {action} if 4 < x < 5 else [x]")
    with pytest.raises(RunError, match=f"(?s){expected_message}") as error_info:
        Fit(tmp_path, source, WIDE_PRIORS, [0], scheme=scheme).run(cores=2)
    assert "x=4." in str(error_info.value)


def test_batch_error_reports_failing_parameter_values(tmp_path):
    source = """
        def simulate_batch(params, rng):
            assert (params["x"] < 4).all(), "too large"
            return params["x"]
    """
    with pytest.raises(RunError, match=r"given x=4\.\d+, failed: AssertionError: too large"):
        Fit(tmp_path, source, WIDE_PRIORS, [0]).run()


@pytest.mark.extended
def test_max_seconds_kills_hanging_model_and_its_children(tmp_path, scheme):
    source = make_model_source("return os.system('sleep 987') if x > 4.8 else [x]")
    existing_processes = set(psutil.Process().children(recursive=True))
    descendants = set()
    fit = Fit(tmp_path, source, WIDE_PRIORS, [0], scheme=scheme)
    fit.run(
        2, lambda _: descendants.update(psutil.Process().children(recursive=True)), max_seconds=1
    )
    assert fit.stop_reason == "max_seconds"
    assert len(descendants - existing_processes) > 2
    _, alive = psutil.wait_procs(descendants - existing_processes, timeout=10)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_integer_prior_yields_exact_discrete_posterior(tmp_path, scheme):
    source = """
        def simulate(params, rng):
            assert isinstance(params["n"], int)
            return [rng.binomial(params["n"], 0.6)]
    """
    priors = {"n": {"kind": "integer", "low": 1, "high": 20}}
    fit = Fit(tmp_path, source, priors, [9], scheme=scheme, population_size=1500).run()
    assert (fit.stop_reason, fit.last_generation.epsilon) == ("exact_match", 0)
    particles = fit.read_particles()
    probabilities = np.bincount(particles.values[:, 0].astype(int), particles.weights, 21)
    exact = stats.binom.pmf(9, np.arange(21), 0.6)
    assert np.abs(probabilities.cumsum() - exact.cumsum() / exact.sum()).max() < 0.05


@pytest.mark.extended
def test_posterior_is_invariant_to_parameter_scale(tmp_path, scheme):
    def compute_rescaled_moments(unit):
        source = f"""
            def simulate_batch(params, rng):
                means = np.column_stack([params["a"], params["b"] / {unit}])
                return means + 0.1 * rng.normal(size=means.shape)
        """
        priors = {"a": uniform(0, 1), "b": uniform(0, unit)}
        return np.divide(
            Fit(tmp_path, source, priors, [0.3, 0.6], scheme=scheme).run().compute_moments(),
            [1, unit],
        )

    np.testing.assert_allclose(
        compute_rescaled_moments(1e-5), compute_rescaled_moments(1), rtol=1e-6
    )
    np.testing.assert_allclose(
        compute_rescaled_moments(1e12), compute_rescaled_moments(1), rtol=1e-6
    )


@pytest.mark.extended
@pytest.mark.parametrize("distance", ["euclidean", "wasserstein", "sliced_wasserstein", "summary"])
def test_data_scale_changes_distances_but_not_particles(tmp_path, scheme, distance):
    def fit_particles(unit):
        source = f"""
            def simulate_batch(params, rng):
                x = params["x"][:, None, None]
                return {unit} * (x + rng.normal(size=(len(x), 20, 2)))
        """
        data = unit * np.random.default_rng(0).normal(size=(20, 2))
        fit = Fit(tmp_path, source, WIDE_PRIORS, data, scheme=scheme, distance={"kind": distance})
        return fit.run(max_generations=4).read_particles()

    unscaled, scaled = fit_particles(1), fit_particles(1e-9)
    np.testing.assert_allclose(scaled.values, unscaled.values, rtol=1e-9)
    np.testing.assert_allclose(scaled.distances, 1e-9 * unscaled.distances, rtol=1e-9)


def test_fit_with_tied_distances_reaches_exact_match(tmp_path, scheme):
    source = """
        def simulate_batch(params, rng):
            return rng.poisson(params["x"][:, None], (len(params["x"]), 2))
    """
    fit = Fit(tmp_path, source, {"x": uniform(0, 10)}, [1, 2], scheme=scheme, population_size=1000)
    fit.run(max_simulations=10**6)
    assert fit.stop_reason == "exact_match"
    assert not fit.read_particles().distances.any()
    exact = stats.gamma(4, scale=1 / 2)
    np.testing.assert_allclose(
        np.ravel(fit.compute_moments()), [exact.mean(), exact.std()], atol=0.15
    )


def test_unequal_row_counts_work_with_wasserstein_and_raise_with_euclidean(tmp_path, scheme):
    source = "def simulate(params, rng): return params['x'] + rng.normal(size=(960, 2))"
    data = np.random.default_rng(0).normal(size=(5, 2))
    spec = {"scheme": scheme, "population_size": 10}
    fit = Fit(tmp_path, source, WIDE_PRIORS, data, distance={"kind": "wasserstein"}, **spec)
    fit.run(max_generations=2)
    expected = [
        ot.emd2([], [], ot.dist(output["data"], data)) ** 0.5 for output in fit.read_outputs()
    ]
    np.testing.assert_allclose(fit.read_particles().distances, expected, rtol=1e-12)
    with pytest.raises(RunError, match=r"shape \(960, 2\).*\(5, 2\)"):
        Fit(tmp_path, source, WIDE_PRIORS, data, **spec).run()


def test_particles_stay_within_prior_support(tmp_path, scheme):
    fit = Fit(tmp_path, NOISY, {"x": uniform(10, 50)}, [9], scheme=scheme).run()
    values = np.vstack(
        [fit.read_particles(generation.t).values for generation in fit.statistics.generations]
    )
    assert 10 <= values.min() < 10.01
    assert values.max() <= 50


@pytest.mark.extended
def test_model_reads_and_writes_files_in_private_directory(tmp_path, scheme):
    files = {
        "model.py": """
            from sibling import noise
            OFFSET = float(open("offset.txt").read())
            def simulate(params, rng):
                np.savetxt("temporary.txt", [params["x"]])
                assert np.loadtxt("temporary.txt") == params["x"]
                return [params["x"] + OFFSET + noise(rng)]
        """,
        "sibling.py": "def noise(rng): return 0.1 * rng.normal()",
        "offset.txt": "2",
    }
    fit = Fit(tmp_path, files, WIDE_PRIORS, [0], scheme=scheme, population_size=50)
    assert fit.run(cores=2, max_simulations=1500).compute_moments()[0] == pytest.approx(-2, abs=0.2)
    assert not (fit.models[0].directory / "temporary.txt").exists()


def test_import_error_names_package_and_interpreter(tmp_path):
    with pytest.raises(RunError, match="'no_such_solver' is not installed") as error_info:
        Fit(tmp_path, "import no_such_solver", WIDE_PRIORS, [0]).run()
    assert sys.executable in str(error_info.value)


@pytest.mark.extended
@pytest.mark.parametrize(
    "source",
    [
        NOISY,
        "def simulate(params, rng): return [params['x'] + rng.normal()]",
        "def model(params): return {'y': params.x + np.random.normal()}",
        "import random\ndef model(params): return {'y': random.gauss(params['x'], 1)}",
        "import scipy.stats as st\ndef model(params): return {'y': st.norm.rvs(params['x'])}",
        "rng = np.random.default_rng()\ndef model(params): return {'y': rng.normal(params['x'])}",
    ],
    ids=["batch", "rng", "numpy", "random", "scipy", "module generator"],
)
def test_seeded_run_is_independent_of_core_count(tmp_path, scheme, source):
    one_core, three_cores, other_seed = (
        Fit(tmp_path, source, WIDE_PRIORS, [0], scheme=scheme, seed=seed, population_size=50).run(
            cores, max_simulations=1200
        )
        for cores, seed in [(1, 1), (3, 1), (1, 2)]
    )
    assert_same_run(one_core, three_cores)
    assert one_core.last_generation.epsilon != other_seed.last_generation.epsilon
    noise = [
        next(iter(output.values())).item() for output in one_core.read_outputs()
    ] - one_core.read_particles().values.T
    assert len(np.unique(noise.round(9))) == 50


@pytest.mark.extended
def test_memory_is_bounded_with_large_outputs_and_low_acceptance_rate(tmp_path, scheme):
    source = f"""
        import resource
        def simulate_batch(params, rng):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            open({str(tmp_path / "peaks")!r}, "a").write(f"{{peak}} ")
            return np.repeat(rng.normal(size=(len(params["x"]), 1)), 5000, axis=1)
    """
    fit = Fit(tmp_path, source, WIDE_PRIORS, np.zeros(5000), scheme=scheme, population_size=10)
    tracemalloc.start()
    try:
        fit.run(max_simulations=30_000)  # 1,200 MB of output
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    peaks = np.array((tmp_path / "peaks").read_text().split(), dtype=int)
    assert fit.last_generation.acceptance_rate < 0.005
    assert peak_bytes < 30e6
    assert peaks[-1] < 1.5 * peaks[0]
