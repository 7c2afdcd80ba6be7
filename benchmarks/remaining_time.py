"""The error of a run's `remaining_s`, from a quarter of its budget to 90% of its wall time.

Run it on an idle machine: python -m benchmarks.remaining_time [CASE ...]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support.servers import ENDED, Server

SOURCE = """
import time
import numpy as np

def simulate(params, rng):
    time.sleep({delay})
    return rng.normal([params["a"], params["b"], params["a"] * params["b"]], 0.3)

def observed():
    return [1.0, 2.0, 2.0]
"""
PRIORS = {name: {"kind": "uniform", "low": 0, "high": 5} for name in "ab"}
EUCLIDEAN = {"distance": {"kind": "euclidean"}, "population_size": 100}
NOISE = {"noise": {"kind": "normal", "sd": 1}}
# By name: the delay of a simulation as Python source, the budget, and the rest of the spec.
CASES = {
    "constant": ("0.02", 1500, EUCLIDEAN),
    "varying": ("rng.exponential(0.02)", 1500, EUCLIDEAN),
    "by parameter": ("0.008 * (1 + params['a'])", 1500, EUCLIDEAN),
    "classic": ("0.02", 1500, EUCLIDEAN | {"scheme": "classic"}),
    "learned": ("0.02", 1500, {"population_size": 100}),
    "learned, three fits": ("0.01", 5000, {"population_size": 200}),
    "noise model": ("0.02", 1500, NOISE),
    "asynchronous": ("rng.exponential(0.02)", 1500, EUCLIDEAN | {"scheduling": "asynchronous"}),
    "neural, slow model": ("0.1", 1500, {"scheme": "neural"}),
    "neural, fast model": ("0", 3000, {"scheme": "neural"}),
    "Wasserstein": (None, 60_000, {"distance": {"kind": "wasserstein"}}),
}


def record_run(server, name):
    """Run the case, and return its state at each poll."""
    delay, budget, spec = CASES[name]
    if delay is not None:
        spec = spec | {"model": server.upload_model(SOURCE.format(delay=delay)), "priors": PRIORS}
    run_id = server.submit(**{"population_size": 1000} | spec, stop={"max_simulations": budget})
    states = []
    while not states or states[-1]["status"] not in ENDED:
        time.sleep(0.25)
        states.append(server.get(f"/runs/{run_id}"))
    assert states[-1]["status"] == "finished", states[-1]["error"]
    return states


def compute_errors(states):
    """Return the relative error of each estimate; NaN where there was none."""
    total_s = states[-1]["walltime_s"]
    return np.array(
        [
            (state["remaining_s"] or np.nan) / (total_s - state["walltime_s"]) - 1
            for state in states
            if state["completed_fraction"] >= 0.25 and state["walltime_s"] <= 0.9 * total_s
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--states", type=Path, help="A directory for each case's states as JSON.")
    arguments = parser.parse_args()
    print("| Case | Wall time | Median error | Largest error | Within 25% |\n|---|--:|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(Path(directory, "data"), "--cores", 2) as server,
    ):
        for name in arguments.cases:
            states = record_run(server, name)
            if arguments.states:
                (arguments.states / f"{name}.json").write_text(json.dumps(states))
            errors = np.abs(compute_errors(states))
            print(
                f"| {name} | {states[-1]['walltime_s']:.0f} s | {np.nanmedian(errors):.0%} "
                f"| {np.nanmax(errors):.0%} | {np.mean(errors <= 0.25):.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
