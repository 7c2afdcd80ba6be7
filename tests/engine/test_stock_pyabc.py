"""Compares the reference experiment with its closed form and with stock pyABC."""

import json

import matplotlib.pyplot as plt
import numpy as np
import ot
import pyabc
import pytest

from benchmarks.cases import REFERENCE
from benchmarks.peers.stock_pyabc import build_abcsmc
from validation.reference import (
    compare_with_closed_form,
    make_reference_fit,
    matches_published_result,
)


def build_stock_pyabc(name, cores=2):
    case, namespace = REFERENCE[name], {}
    exec(case.source, namespace)
    return build_abcsmc(case.build_job(0) | {"cores": cores}, namespace["normal"])


@pytest.mark.extended
@pytest.mark.parametrize("name", REFERENCE)
def test_reference_posterior_matches_published_result(scheme, name):
    case = REFERENCE[name]
    np.testing.assert_allclose(
        case.compute_exact_posterior(case.generate_data(0))[1], 0.0915, atol=1e-4
    )
    assert matches_published_result(name, *compare_with_closed_form(name, scheme, range(5)))


@pytest.mark.extended
@pytest.mark.parametrize(
    ("name", "generations", "seeds"),
    [
        ("2-Wasserstein", 3, 2),
        *(
            pytest.param(name, 6, 8, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])
            for name in REFERENCE
        ),
    ],
)
def test_classic_thresholds_match_stock_pyabc(tmp_path, name, generations, seeds):
    stock_epsilons, actual_epsilons = [], []
    for seed in range(seeds):
        abc, observed = build_stock_pyabc(name)
        abc.sampler = pyabc.SingleCoreSampler()  # multicore samplers reseed their processes
        np.random.seed(seed)
        abc.new(f"sqlite:///{tmp_path}/stock.db", observed)
        stock_epsilons.append(
            abc.run(max_nr_populations=generations).get_all_populations().epsilon[1:]
        )
        fit = make_reference_fit(tmp_path, name, seed, scheme="classic").run(
            max_generations=generations
        )
        actual_epsilons.append([generation.epsilon for generation in fit.statistics.generations])
    np.testing.assert_allclose(
        np.mean(actual_epsilons, axis=0), np.mean(stock_epsilons, axis=0), rtol=0.1
    )


def test_stored_wasserstein_distances_match_pot(tmp_path, scheme):
    fit = make_reference_fit(tmp_path, "2-Wasserstein", 1, scheme=scheme, population_size=100)
    data = fit.run(max_generations=5).read_observed()["data"]
    for t in range(5):
        expected = [
            ot.emd2([], [], ot.dist(output["data"], data)) ** 0.5 for output in fit.read_outputs(t)
        ]
        np.testing.assert_allclose(fit.read_particles(t).distances, expected, rtol=1e-12)


def test_stock_pyabc_opens_plots_and_resumes_downloaded_history(tmp_path, scheme, server):
    case = REFERENCE["2-Wasserstein"]
    run = server.run_to_completion(
        model=server.upload_model(case.source, entry="normal"),
        dataset=server.upload_dataset(
            "a,b\n" + "\n".join(f"{a},{b}" for a, b in case.generate_data(0))
        ),
        priors=case.priors,
        distance={"kind": "wasserstein"},
        scheme=scheme,
        stop={"max_generations": 3},
    )
    (tmp_path / "run.db").write_bytes(server.api.get(f"/runs/{run['id']}/history").content)
    history = pyabc.History(f"sqlite:///{tmp_path}/run.db")
    frame, weights = history.get_distribution()
    posterior = server.get(f"/runs/{run['id']}/posterior")
    assert frame.to_dict("list") == posterior["parameters"]
    np.testing.assert_allclose(weights, posterior["weights"])
    assert history.total_nr_simulations == run["simulations"]

    epsilons = [generation["epsilon"] for generation in run["generations"]]
    assert list(pyabc.visualization.plot_epsilons(history).lines[0].get_ydata()) == epsilons
    assert pyabc.visualization.plot_kde_1d_highlevel(history, "p00").lines
    bars = pyabc.visualization.plot_walltime(history).patches
    assert sum(bar.get_height() for bar in bars) == pytest.approx(run["walltime_s"], rel=0.5)
    plt.close("all")

    abc, _ = build_stock_pyabc("2-Wasserstein")
    abc.sampler, abc.population_size = pyabc.SingleCoreSampler(), pyabc.ConstantPopulationSize(30)
    abc.load(history.db, 1)
    continued = abc.run(max_nr_populations=1).get_all_populations().epsilon.tolist()
    assert continued[1:4] == epsilons
    assert 0.8 * epsilons[-1] < continued[4] < epsilons[-1]


def test_downloaded_history_has_all_simulation_counts_and_abc_server_fields(
    tmp_path, scheme, server
):
    run = server.run_to_completion(
        scheme=scheme, distance={"kind": "summary"}, stop={"max_simulations": 1234}
    )
    (tmp_path / "run.db").write_bytes(server.api.get(f"/runs/{run['id']}/history").content)
    history = pyabc.History(f"sqlite:///{tmp_path}/run.db")
    assert history.total_nr_simulations == run["simulations"] == 1234
    counts = history.get_all_populations()["samples"][1:].tolist()
    assert counts == [generation["simulations"] for generation in run["generations"]]
    fields = json.loads(history.get_abc().epsilon_function)
    assert list(fields) == list(pyabc.QuantileEpsilon().get_config())
