"""Times the neural scheme through REST beside the sbi package's sequential estimators."""

import argparse
import json
import secrets
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed import CORES, PEER_DIRECTORY, sample_memory
from tests.support.servers import Server
from validation import sbibm_simulators, simulators
from validation.sbibm import TASKS, compute_c2st

DRAW_COUNT = 2000


def sample_two_moons(data, rng):
    """Solve the simulator's equations for the parameters, at random values of its noise."""
    zeros = np.zeros(20 * DRAW_COUNT)
    shifts = data - simulators.two_moons_batch({"a": zeros, "b": zeros}, rng)
    total, difference = np.sqrt(2) * shifts[shifts[:, 0] <= 0].T
    total *= rng.choice([-1, 1], len(total))
    draws = np.column_stack([total - difference, total + difference]) / 2
    return draws[(np.abs(draws) < 1).all(axis=1)][:DRAW_COUNT]


def sample_mixture(data, rng):
    params = {index: np.full(DRAW_COUNT, value) for index, value in enumerate(data)}
    return simulators.mixture_noise_batch(params, rng)  # the data is far from the prior's bounds


def sample_linear(data, rng):
    return rng.normal(data / 2, np.sqrt(0.05), (DRAW_COUNT, len(data)))


CASES = {
    "two_moons": (simulators, np.array([-0.3, 0.2]), sample_two_moons),
    "gaussian_mixture": (simulators, np.array([-3.0, 2.0]), sample_mixture),
    "gaussian_linear": (sbibm_simulators, np.linspace(-0.6, 0.8, 10), sample_linear),
}
"""Each task's module, data and exact sampler."""


def fit_with_abcboard(server, job):
    """Return the draws, the seconds, and the peak megabytes of the server and its workers."""
    source = f"{job['source']}\n\nsimulate_batch = {job['entry']}\n"
    spec = {
        "model": server.upload_model(source),
        "dataset": server.upload_dataset("\n".join(["y", *map(str, job["data"]), ""])),
        "priors": job["priors"],
        "scheme": "neural",
        "population_size": DRAW_COUNT,
        "seed": job["seed"],
        "stop": {"max_simulations": job["budget"]},
    }
    with sample_memory(psutil.Process(server.process.pid), 1) as megabytes:
        start = time.perf_counter()
        run = server.wait(server.submit(**spec), timeout_s=3600)
        seconds = time.perf_counter() - start
    parameters = server.get(f"/runs/{run['id']}/posterior")["parameters"]
    return np.column_stack(list(parameters.values())), seconds, max(megabytes)


def fit_with_sbi(python, job):
    """Its time excludes imports, whereas abcboard's includes them."""
    with tempfile.TemporaryDirectory() as directory:  # sbi writes logs to the working directory
        output = subprocess.run(
            [python, "-W", "ignore", PEER_DIRECTORY.absolute() / "sbi_estimators.py"],
            input=json.dumps(job),
            capture_output=True,
            text=True,
            cwd=directory,
        )
    if output.returncode:
        raise RuntimeError(output.stderr[-2000:])
    result = json.loads(output.stdout)
    return np.array(result["draws"]), result["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sbi", type=Path, help="a Python with sbi; without it only abcboard runs")
    parser.add_argument("--budget", type=int, default=10_000)
    parser.add_argument("--tasks", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    print("| Task | Method | Seconds | Ratio | C2ST | MB |\n|---|---|--:|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as path,
        Server(Path(path) / "data", "--cores", CORES) as server,
    ):
        server.wait(server.submit(model="two_moons", stop={"max_generations": 1}))
        for task in options.tasks:
            (module, data, sample_exact), (name, priors) = CASES[task], TASKS[task]
            job = {"source": Path(module.__file__).read_text(), "entry": f"{name}_batch"}
            job |= {"priors": priors, "data": data.tolist(), "budget": options.budget}
            job |= {"seed": secrets.randbelow(10**6), "draw_count": DRAW_COUNT}
            exact = sample_exact(data, np.random.default_rng(job["seed"]))
            draws, own_s, megabytes = fit_with_abcboard(server, job)
            score = compute_c2st(exact, draws, fold_count=2)
            print(
                f"| {task} | abcboard | {own_s:.0f} | | {score:.3f} | {megabytes:.0f} |", flush=True
            )
            for method in ("likelihood", "posterior") if options.sbi else ():
                draws, seconds = fit_with_sbi(options.sbi.absolute(), job | {"method": method})
                cells = (
                    f"{seconds:.0f} | {seconds / own_s:.1f} | {compute_c2st(exact, draws, 2):.3f}"
                )
                print(f"| | sbi, {method} | {cells} | |", flush=True)


if __name__ == "__main__":
    main()
