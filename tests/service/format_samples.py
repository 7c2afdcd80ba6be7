"""Write the current format's samples: `python -m tests.service.format_samples`.

The samples of a released format must not change, because they represent users' data directories.
"""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from abcboard_core.store.data_directory import FORMAT_VERSION
from tests.support.servers import Server
from tests.support.slow_model import PRIORS

SOURCE = """\
import time


def simulate(params, rng):
    time.sleep(0.003)
    return rng.normal(params["mean"], 1, size=4)
"""

JOURNAL_SOURCE = """\
import os
import time

import numpy as np


def simulate(params, rng):
    if call_log := os.environ.get("CALL_LOG"):
        with open(call_log, "a") as file:
            file.write(".")
    else:
        time.sleep(0.06)
    return rng.normal(params["mean"], 1, size=4) * (np.nan if rng.random() < 0.2 else 1)
"""


def create_sample_runs(server):
    model = {"model": server.upload_model(SOURCE, "normal"), "priors": PRIORS}
    spec = {
        "dataset": server.upload_dataset("height\n0.3\n1.1\n0.9\n1.6\n", "heights.csv"),
        "population_size": 20,
        "seed": 1,
        "stop": {"max_generations": 2},
    }
    distances = [{"kind": "wasserstein"}, {"kind": "adaptive_euclidean"}]
    run_ids = server.post("/comparisons", spec | model | {"distances": distances})["runs"]
    server.api.patch(f"/runs/{run_ids[0]}", json={"notes": "Größe in m", "tags": ["paper"]})
    for run_id in run_ids:
        server.wait(run_id)
    uniform_model = model | {"priors": {"mean": {"kind": "uniform", "low": -1, "high": 4}}}
    choice = {"candidates": [model, uniform_model], "stop": {"max_simulations": 600}}
    # Stopping the server interrupts this run.
    server.wait(server.submit(**spec | choice), lambda run: run["generations"])


def create_journaled_runs(server):
    """Leave one run of each scheme interrupted, well into generation 1."""
    spec = {
        "model": server.upload_model(JOURNAL_SOURCE, "normal"),
        "dataset": server.upload_dataset("height\n0.3\n1.1\n0.9\n1.6\n", "heights.csv"),
        "priors": PRIORS,
        "population_size": 40,
        "stop": {"max_generations": 3},
    }
    for kind in ("wasserstein", "adaptive_euclidean"):
        run_id = server.submit(**spec, distance={"kind": kind})
        server.wait(run_id, lambda run: run["generations"] and run["progress"]["simulations"] > 24)
        server.post(f"/runs/{run_id}/cancel")
        server.wait(run_id)


def write_sample(name, create_runs):
    sample = Path(__file__).with_name(name)
    with tempfile.TemporaryDirectory() as directory:
        with Server(Path(directory) / "data", "--cores", 1) as server:
            create_runs(server)
        shutil.rmtree(sample, ignore_errors=True)
        ignore_transient_files = shutil.ignore_patterns(
            "*.lock", "log.txt", "queue.db", "jobs", "workers"
        )
        shutil.copytree(server.data, sample, ignore=ignore_transient_files)
    for file in sample.rglob("history.db"):
        with closing(sqlite3.connect(file)) as history:
            history.executescript("PRAGMA page_size = 512; VACUUM")


if __name__ == "__main__":
    write_sample(f"format-{FORMAT_VERSION}", create_sample_runs)
    write_sample(f"format-{FORMAT_VERSION}-journal", create_journaled_runs)
