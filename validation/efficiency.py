"""Effective particles per simulation: pooled against stock pyABC, at the same threshold."""

import logging
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pyabc
from scipy.stats import gmean

from abcboard_core.dataset import Dataset
from abcboard_core.spec.distances import SlicedWassersteinDistance
from abcboard_worker.distances.sliced import SlicedDistance
from tests.support.engine import compute_single_distance
from validation.cases import HELD_OUT, TUNED
from validation.parallel import map_in_processes
from validation.reference_implementations import build_scipy_priors


def build_stock_distance(case, data, seed):
    if case.distance["kind"] == "sliced_wasserstein":
        # Use abcboard's implementation, so that both tools project onto the same directions.
        spec = SlicedWassersteinDistance(**case.distance)
        distance = SlicedDistance(spec, Dataset.from_object(data), spec.p, spec.projections, seed)
        return lambda x, y: compute_single_distance(distance, x["y"])
    if case.distance["kind"] == "wasserstein":
        return lambda x, y: np.abs(np.sort(x["y"]) - np.sort(y["y"])).mean()
    return lambda x, y: np.linalg.norm(x["y"] - y["y"])


def run_stock_pyabc(case, data, seed, population, budget):
    """Return the last threshold reached within `budget`, its ESS and its simulation count."""
    logging.getLogger("ABC").setLevel(logging.ERROR)
    np.random.seed(seed)
    rng, distance = np.random.default_rng(seed), build_stock_distance(case, data, seed)
    priors = [pyabc.RV(prior.dist.name, *prior.args) for prior in build_scipy_priors(case)]
    abc = pyabc.ABCSMC(
        lambda params: {"y": case.simulate([[params[name] for name in case.priors]], rng)[0]},
        pyabc.Distribution(**dict(zip(case.priors, priors, strict=True))),
        lambda x, y: np.nan_to_num(distance(x, y), nan=np.inf, posinf=np.inf),
        population_size=population,
        sampler=pyabc.SingleCoreSampler(),
    )
    abc.new("sqlite://", {"y": data})
    history = abc.run(max_total_nr_simulations=budget)
    table = history.get_all_populations()
    table["cumulative"] = table.samples.cumsum()
    last_population = table[table.cumulative <= budget].iloc[-1]
    weights = history.get_distribution(t=int(last_population.t))[1]
    return float(last_population.epsilon), 1 / (weights**2).sum(), int(last_population.cumulative)


def compute_efficiency_gains(case, seed, population=1000, budget=30_000):
    """Return the stock / pooled ratio of simulations, and the pooled / stock ratio of ESS."""
    data = case.data(seed)
    epsilon, ess, simulations = run_stock_pyabc(case, data, seed, population, budget)
    with TemporaryDirectory() as directory:
        fit = case.fit(directory, data, seed=seed, population_size=population)
        fit.run(min_epsilon=epsilon, max_simulations=10 * budget)
    assert fit.stop_reason == "min_epsilon"
    return simulations / fit.statistics.simulations, fit.last_generation.ess / ess


def report_efficiency(first_seed):
    print("| Model | Tuned on | Times fewer simulations | Times the ESS | Product |")
    print("|---|---|--:|--:|--:|")
    products = {}
    for name, case in (TUNED | HELD_OUT).items():
        simulation_ratio, ess = gmean(
            map_in_processes(
                partial(compute_efficiency_gains, case), range(first_seed, first_seed + 4)
            )
        )
        products[name], tuned = simulation_ratio * ess, "yes" if name in TUNED else "no"
        print(
            f"| {name} | {tuned} | {simulation_ratio:.2f} | {ess:.2f} "
            f"| {simulation_ratio * ess:.2f} |"
        )
    held_out = gmean([products[name] for name in HELD_OUT])
    print(f"| Geometric mean | no | | | {held_out:.2f} |")
    return held_out >= 2 and min(products.values()) >= 1.2
