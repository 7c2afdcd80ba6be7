"""Analyses with a noise kernel, which the importance scheme runs."""

import numpy as np
import pytest
from scipy import stats

from abcboard_worker.distances.likelihood import attach_noise
from abcboard_worker.models.code import ModelCode
from abcboard_worker.models.simulator import Simulator
from tests.support.noise import integrate_grid
from tests.support.scripts import Script

TEMPLATE = """
def model(p): return {{"y": p["a"] * np.array([1, 2]), "z": p["a"]}}
prior = Distribution(a=RV("uniform", 0, 12), s=RV("uniform", 0, 1))
abc = ABCSMC(model, prior, {kernel}, 1000, eps={epsilon}, acceptor=StochasticAcceptor())
abc.new("sqlite://", {{"y": np.array([4, 9]), "z": 3}}); abc.run({arguments})
"""


def capture_kernel(directory, kernel, epsilon="Temperature()", arguments="max_nr_populations=3"):
    return Script(directory, TEMPLATE.format(kernel=kernel, epsilon=epsilon, arguments=arguments))


def test_kernel_with_inferred_variance_gives_exact_posterior(tmp_path):
    kernel = 'IndependentNormalKernel(lambda p: p["s"] ** 2 * np.array([1, 4, 1]))'
    script = capture_kernel(tmp_path, kernel).run()
    means, sds, log_evidence = integrate_grid(
        lambda a, s: sum(stats.norm.logpdf(y, c * a, c * s) for y, c in ((4, 1), (9, 2), (3, 1))),
        (12, 1),
        400,
    )
    particles, _ = script.read_last_generation()
    assert (script.stop_reason, script.epsilons[-1]) == ("min_ess", 1)
    assert (particles.weights @ particles.values - means) / sds == pytest.approx(0, abs=0.15)
    (evidence,) = script.statistics.generations[-1].evidence
    assert evidence.log_evidence == pytest.approx(log_evidence, abs=0.1)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("NormalKernel(np.diag([1, 4, 9]), ret_scale='SCALE_LIN')", stats.norm(5.5, 1)),
        ("IndependentNormalKernel(4, keys=['y'])", stats.norm(5.5, 2)),
        ("IndependentLaplaceKernel(lambda p: p['s'])", stats.laplace(5.5, 0.5)),
        ("PoissonKernel()", stats.poisson(5)),
        ("BinomialKernel(0.7)", stats.binom(5, 0.7)),
        ("NegativeBinomialKernel(0.7)", stats.nbinom(5, 0.7)),
    ],
)
def test_predictive_simulations_include_kernel_noise(tmp_path, monkeypatch, kernel, expected):
    monkeypatch.chdir(tmp_path)  # a model changes the working directory
    problem = capture_kernel(tmp_path, kernel).resolve().problem
    simulator = Simulator(problem.models[0], problem.spec.priors, None, tmp_path)
    attach_noise(simulator, problem.spec.distance)
    draws = [each["y"][0] for each in simulator.simulate(np.tile([5.5, 0.5], (1500, 1)), 0)]
    ModelCode.deactivate()
    assert np.mean(draws) == pytest.approx(expected.mean(), abs=0.12 * expected.std())
    assert np.std(draws) == pytest.approx(expected.std(), rel=0.12)


@pytest.mark.parametrize(
    "options",
    [
        {"arguments": "minimum_epsilon=5"},
        {"epsilon": "ListTemperature([9, 3])"},
        {"epsilon": "Temperature(enforce_exact_final_temperature=False)"},
    ],
)
def test_analysis_that_may_end_above_temperature_1_runs_on_stock_pyabc(tmp_path, options):
    assert capture_kernel(tmp_path, "PoissonKernel()", **options).resolve().spec.scheme == "pyabc"


def test_spec_noise_replaces_distance_and_schedule_of_script(tmp_path):
    source = """
        abc = ABCSMC(model, prior, eps=ListEpsilon([2, 1]))
        abc.new("sqlite://", {"y": 1.0}); abc.run(max_nr_populations=2)
    """
    script = Script(tmp_path, source).run(
        noise={"kind": "normal", "sd": "sigma"},
        priors={"sigma": {"kind": "fixed", "value": 0.75**0.5}},
        population_size=2000,
        stop={"min_ess": 1000},
    )
    assert script.compute_moments() == pytest.approx((0.5, 0.5**0.5), abs=0.08)
