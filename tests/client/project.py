"""A user's model, data and spec: the mean of a normal sample, whose posterior is known."""

from pathlib import Path

import numpy as np

MODEL = """
def simulate(params, rng):
    return rng.normal(params["mean"], 1, size=20)
"""
DATA = np.random.default_rng(0).normal(2, 1, size=20)
CSV = "y\n" + "".join(f"{value!r}\n" for value in DATA.tolist())
FIELDS = {
    "priors": {"mean": {"kind": "uniform", "low": -5, "high": 5}},
    "population_size": 100,
    "seed": 7,
    "stop": {"max_simulations": 1500},
}
SPEC = """
model = "model.py"
dataset = "data.csv"
distance = "summary"
population_size = 100
seed = 7
priors.mean = { kind = "uniform", low = -5, high = 5 }
stop = { max_simulations = 1500 }
"""
SCRIPT = """import abcboard

def simulate(params, rng):
    return rng.normal(params["mean"], 1, size=20)

run = abcboard.fit(model=simulate, dataset="data.csv", distance="summary", seed=7,
                   priors={"mean": {"kind": "uniform", "low": -5, "high": 5}},
                   population_size=100, stop={"max_simulations": 1500})
print(run.summary().loc["mean", "mean"])
"""


def make_gated_source(gate):
    """Return the source of a model that blocks while the file `gate` exists.

    The model creates `{gate}.reached` once it is blocked.
    """
    return f"""
import pathlib, time

def simulate(params, rng):
    while pathlib.Path({str(gate)!r}).exists():
        pathlib.Path({f"{gate}.reached"!r}).touch()
        time.sleep(0.02)
    return rng.normal(params["mean"], 1, size=20)
"""


def write_project(directory=".", model=MODEL, spec=SPEC):
    """Write the model, data and spec files, and return the spec's path."""
    directory = Path(directory)
    directory.mkdir(exist_ok=True)
    for name, text in {"model.py": model, "data.csv": CSV, "fit.toml": spec}.items():
        (directory / name).write_text(text)
    return directory / "fit.toml"


def write_gated_project(**options):
    """Return the spec's path, the gate's path, and a predicate for "the model is blocked"."""
    gate = Path("gate").resolve()
    gate.touch()
    return (
        write_project(model=make_gated_source(gate), **options),
        gate,
        gate.with_suffix(".reached").exists,
    )


def is_near_posterior_mean(value):
    """Compare with the exact posterior: mean DATA.mean() and sd 1 / sqrt(20), to 0.5 sd."""
    return abs(value - DATA.mean()) < 0.5 / np.sqrt(len(DATA))
