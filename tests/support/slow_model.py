"""Slow and blocking models for fault injection, and results to compare with a reference run."""

import sqlite3
from contextlib import closing

SOURCE = """
import os
import time

def simulate(params, rng):
    time.sleep(params["delay_s"])
    print("group", os.getsid(0), flush=True)
    return rng.normal(params["mean"], 1, size=4)

def observed():
    return [0.3, 1.1, 0.9, 1.6]
"""

HANGING_SOURCE = """
import time

def simulate(params, rng):
    print("hanging", flush=True)
    sum(range(10**18))  # holds the GIL, as compiled code would

def observed():
    return [0.0]
"""

PRIORS = {"mean": {"kind": "normal", "mean": 0, "sd": 2}}


def make_slow_spec(server, kind="classic", delay_s=0.002, **overrides):
    """Build a run spec of `kind` classic, pooled, adaptive or choice.

    `delay_s` is the duration of one simulation, and does not affect the results.
    """
    model = server.upload_model(SOURCE, "slow")
    delay_prior = {"delay_s": {"kind": "fixed", "value": delay_s}}
    spec = {"model": model, "priors": PRIORS | delay_prior}
    if kind == "choice":
        uniform_priors = {"mean": {"kind": "uniform", "low": -1, "high": 4}} | delay_prior
        spec = {"candidates": [spec, {"model": model, "priors": uniform_priors}]}
    return spec | {
        "scheme": "pooled" if kind == "pooled" else "classic",
        "distance": {"kind": "adaptive_euclidean" if kind == "adaptive" else "euclidean"},
        "population_size": 40,
        "stop": {"max_simulations": 900},
        **overrides,
    }


def make_hanging_spec(server):
    return {"model": server.upload_model(HANGING_SOURCE, "hanging"), "priors": PRIORS}


def get_run_results(server, run):
    """Read the seed-determined results from pyABC's tables, and check the database's integrity."""
    with closing(sqlite3.connect(":memory:")) as history:
        history.deserialize((server.data / "runs" / run["id"] / "history.db").read_bytes())
        assert history.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        particles = history.execute(
            "SELECT t, epsilon, m, w, distance, parameters.name, parameters.value FROM populations "
            "JOIN models ON models.population_id = populations.id "
            "JOIN particles ON particles.model_id = models.id "
            "JOIN samples ON samples.particle_id = particles.id "
            "JOIN parameters ON parameters.particle_id = particles.id "
            "WHERE t >= 0 ORDER BY t, m, particles.id, parameters.name"
        ).fetchall()
    assert particles
    return {
        "stop_reason": run["stop_reason"],
        "simulations": run["simulations"],
        "generations": [(g["t"], g["epsilon"], g["simulations"]) for g in run["generations"]],
        "particles": particles,
    }
