import warnings

import numpy as np
import pandas as pd
import pytest

from abcboard_core.store.data_directory import DataDirectory


@pytest.fixture
def data_directory(tmp_path):
    return DataDirectory.open(tmp_path / "data")


@pytest.fixture(scope="session")
def normal_run(server):
    """A run of the reference experiment with its sufficient summary statistic."""
    return server.run_to_completion(
        distance={"kind": "summary"}, population_size=300, stop={"max_simulations": 20_000}
    )


@pytest.fixture(scope="session")
def stock_history(tmp_path_factory):
    """Written by stock pyABC. Run 1 has one model; run 2 chooses between two that give tables."""
    import pyabc

    path = tmp_path_factory.mktemp("stock") / "stock.db"
    np.random.seed(1)

    def run_stock_pyabc(models, priors, distance, observed, **true_values):
        sampler = pyabc.SingleCoreSampler()
        abc = pyabc.ABCSMC(models, priors, distance, population_size=20, sampler=sampler)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Can't find pyarrow")
            abc.new(f"sqlite:///{path}", observed, **true_values)
            abc.run(max_nr_populations=2)

    def simulate_sample(p):
        return {"y": p["mu"] + p["b"] * np.random.randn(30), "count": 30, "label": "text"}

    def simulate_line(p):
        return {"table": pd.DataFrame({"y": p["slope"] * np.arange(4) + np.random.randn(4)})}

    def simulate_level(p):
        return {"table": pd.DataFrame({"y": p["level"] + np.random.randn(4)})}

    def make_prior(*names):
        return pyabc.Distribution(**{name: pyabc.RV("uniform", 0, 2) for name in names})

    true_values = {"mu": 1.0, "b": 0.5}
    run_stock_pyabc(
        simulate_sample,
        make_prior("mu", "b"),
        lambda a, b: abs(a["y"].mean() - b["y"].mean()),
        simulate_sample(true_values),
        gt_par=true_values,
    )
    run_stock_pyabc(
        [simulate_line, simulate_level],
        [make_prior("slope"), make_prior("level")],
        lambda a, b: np.linalg.norm(a["table"]["y"] - b["table"]["y"]),
        {"table": pd.DataFrame({"y": [0.5, 0.75, 1.0, 1.25]})},
    )
    return path
