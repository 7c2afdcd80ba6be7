"""Each generator that a model can use, against plain Python and known posteriors."""

import ctypes.util
import importlib.util

import numpy as np
import pytest

from abcboard_core.errors import RunError
from tests.support.engine import Fit, assert_same_run, uniform
from tests.support.noise import build_noise_fit

PRIOR = {"x": uniform(-8, 8)}
LIBC = f"import ctypes\nlibc = ctypes.CDLL({ctypes.util.find_library('c')!r})\n"


def get_noise(fit):
    outputs = np.array([next(iter(output.values())).ravel() for output in fit.read_outputs()])
    return outputs - fit.read_particles().values


def test_numpy_seed_gives_plain_python_values_at_import_in_observed_and_in_a_call(tmp_path):
    source = """
        np.random.seed(3)
        AT_IMPORT = np.random.normal()
        def simulate(params, rng):
            np.random.seed(4)
            seeded = np.random.normal()
            np.random.set_state(np.random.RandomState(5).get_state())
            return params["x"] + np.array([AT_IMPORT, seeded, np.random.normal()])
        def observed():
            np.random.seed(6)
            return np.random.normal(size=3)
    """
    fit = Fit(tmp_path, source, PRIOR, None).run(max_generations=1)
    expected = [np.random.RandomState(seed).normal() for seed in (3, 4, 5)]
    np.testing.assert_allclose(get_noise(fit), np.tile(expected, (200, 1)), atol=1e-12)
    np.testing.assert_equal(fit.read_observed()["data"], np.random.RandomState(6).normal(size=3))


def test_numpy_seed_does_not_affect_rng(tmp_path):
    source = "def simulate(params, rng):\n np.random.seed(1)\n return [params['x'] + rng.normal()]"
    fit = Fit(tmp_path, source, PRIOR, [0], population_size=500).run(max_simulations=8000)
    assert fit.compute_moments()[1] == pytest.approx(1, rel=0.15)


def test_unseeded_draws_at_import_are_equal_in_all_processes(tmp_path):
    source = """
        OFFSET = np.random.default_rng().normal()
        def simulate(params, rng): return [params["x"] + OFFSET]
    """
    fit = Fit(tmp_path, source, PRIOR, [0]).run(cores=3, max_generations=2)
    assert np.ptp(get_noise(fit)) < 1e-12


KEPT_GENERATORS = {
    "attribute": """
        class Solver:
            def __init__(self): self.generator = np.random.default_rng(1)
        solver = Solver()
        def draw(): return solver.generator.normal()
    """,
    "class attribute": """
        class Solver:
            generator = np.random.RandomState(1)
        def draw(): return Solver.generator.normal()
    """,
    "closure": """
        def make_draw(generator): return lambda: generator.normal()
        draw = make_draw(np.random.Generator(np.random.Philox(1)))
    """,
    "container": """
        import random
        STATE = {"generators": [random.Random(1)]}
        def draw(): return STATE["generators"][0].gauss(0, 1)
    """,
    "default argument": "def draw(generator=np.random.default_rng(1)): return generator.normal()",
    "bound method": "draw = np.random.default_rng(1).normal",
    "frozen distribution": """
        import scipy.stats
        noise = scipy.stats.norm()
        noise.random_state = np.random.default_rng(1)
        draw = noise.rvs
    """,
    "created in the first call": """
        import functools
        @functools.cache
        def get_generator(): return np.random.default_rng(1)
        def draw(): return get_generator().normal()
    """,
}


def assert_independent_and_repeatable(tmp_path, source):
    files = {
        "model.py": "from noise import draw\ndef model(p): return {'y': p['x'] + draw()}",
        "noise.py": source,
    }
    one_core, three_cores = (
        Fit(tmp_path, files, PRIOR, [0], population_size=100).run(cores, max_generations=2)
        for cores in (1, 3)
    )
    assert_same_run(one_core, three_cores)
    assert len(np.unique(get_noise(three_cores).round(9))) == 100
    assert not three_cores.statistics.unrepeatable


@pytest.mark.parametrize("kind", KEPT_GENERATORS)
def test_kept_generator_gets_a_stream_for_each_simulation(tmp_path, kind):
    assert_independent_and_repeatable(tmp_path, KEPT_GENERATORS[kind])


@pytest.mark.parametrize(
    "source",
    [
        "import random\ndef draw_rarely(): return random.random()",
        "import numba\ndraw_rarely = numba.njit(lambda: np.random.random())",
        "import numba, random\ndraw_rarely = numba.njit(lambda: random.random())",
    ],
    ids=["Python", "Numba's NumPy", "Numba's Python"],
)
def test_global_generator_in_a_rare_branch_gets_a_stream_for_each_simulation(tmp_path, source):
    source += "\ndraw_rarely()\ndef model(p): return p['x'] + (draw_rarely() if p['x'] > {} else 0)"
    rare, always = (
        Fit(tmp_path, source.format(limit), PRIOR, [0]).run(max_generations=1).read_simulations()
        for limit in (7.5, -8)
    )
    is_rare = rare["parameters"][:, 0] > 7.5
    assert is_rare.sum() > 5
    np.testing.assert_equal(rare["output/data"][is_rare], always["output/data"][is_rare])


@pytest.mark.parametrize("generator", ["None", "torch.Generator().manual_seed(1)"])
def test_pytorch_gets_a_stream_for_each_simulation(tmp_path, generator):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("PyTorch is not installed")
    source = f"""
        import torch
        torch.manual_seed(0)
        STATE = [{generator}]
        def draw(): return torch.randn(1, generator=STATE[0], dtype=torch.float64).item()
    """
    assert_independent_and_repeatable(tmp_path, source)


@pytest.mark.parametrize(
    "output",
    [
        "[x + libc.rand() / 2**31]",
        "[libc.rand() / 2**31 < 0.5 + x / 40]",
        "[x + libc.rand() / 2**31, np.random.default_rng().normal()]",
        "[x + libc.rand() / 2**31 + rng.normal()]",
    ],
    ids=["continuous", "binary", "one of two outputs", "added to seeded noise"],
)
def test_replayed_noise_fails_before_any_generation(tmp_path, output):
    source = f"{LIBC}def simulate(params, rng):\n x = params['x']\n return {output}"
    fit = Fit(tmp_path, source, PRIOR, [0], distance={"kind": "wasserstein"})
    with pytest.raises(RunError, match=r"replay.*rng\.integers"):
        fit.run(cores=2)
    assert not fit.statistics.generations


def test_c_generator_seeded_from_rng_is_repeatable(tmp_path):
    source = LIBC + (
        "def simulate(params, rng):\n libc.srand(int(rng.integers(2**31)))\n"
        " return [params['x'] + libc.rand() / 2**31]"
    )
    fit = Fit(tmp_path, source, PRIOR, [0]).run(cores=2, max_simulations=6000)
    np.testing.assert_allclose(np.ravel(fit.compute_moments()), [-0.5, 12**-0.5], atol=0.07)
    assert not fit.statistics.unrepeatable


@pytest.mark.parametrize("noise", ["normal()", "integers(2, size=400)"])
def test_unrepeatable_model_runs_and_is_reported(tmp_path, noise):
    calls = tmp_path / "calls"
    source = f"""
        def simulate(params, rng):
            open({str(calls)!r}, "a").write(".")
            return np.atleast_1d(np.round(params["x"]) + np.random.default_rng().{noise})
    """
    fit = Fit(tmp_path, source, PRIOR, [0], distance={"kind": "summary"})
    assert fit.run(cores=2, max_simulations=900).statistics.unrepeatable
    assert calls.stat().st_size == fit.statistics.simulations == 900


def test_warm_started_solver_is_not_mistaken_for_replayed_noise(tmp_path):
    source = """
        SOLUTION = [0.0]
        def simulate(params, rng):
            while abs(SOLUTION[0] - params["x"]) > 1e-3:
                SOLUTION[0] += (params["x"] - SOLUTION[0]) / 2
            result, SOLUTION[0] = SOLUTION[0], params["x"]
            return [result]
    """
    fit = Fit(tmp_path, source, PRIOR, [1]).run(max_simulations=4000)
    assert fit.compute_moments()[0] == pytest.approx(1, abs=0.02)


def test_replayed_noise_fails_where_the_population_is_as_large_as_the_budget(tmp_path):
    source = f"{LIBC}def simulate(params, rng): return [params['x'] + libc.rand() / 2**31]"
    fit = build_noise_fit(tmp_path, source, PRIOR, [0.0], {"kind": "normal", "sd": 1})
    with pytest.raises(RunError, match="replay"):
        fit.run(cores=2, max_simulations=fit.spec["population_size"])
