"""Slow simulators on many cores. The models sleep, so that a few cores can stand for many."""

import argparse
import json
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import PEER_DIRECTORY, SINGLE_THREAD_ENV
from tests.support.dask_cluster import DaskCluster
from tests.support.servers import Program, Redis, Server, wait_until

PAUSE_S = 10  # before each run, so that none overlaps the teardown of the previous one
PEER_TIMEOUT_S = 180
PRIORS = {name: {"kind": "uniform", "low": -5, "high": 5} for name in ("a", "b")}
COMMON_SOURCE = """
import time
import numpy as np

def observed():
    return {"y": np.array([1.0, -1.0])}
"""
SINGLE_SOURCE = """
def model(params):
    time.sleep({})
    return {{"y": np.random.normal([params["a"], params["b"]], 0.5)}}
"""
BATCHED_SOURCE = """
def simulate_batch(params, rng):
    time.sleep(len(params["a"]))
    return {"y": rng.normal(np.column_stack([params["a"], params["b"]]), 0.5)}
"""
HEAVY_TAILED_S = "min(0.27 * np.random.lognormal(-1.125, 1.5), 8)"
UTILIZATION_CASES = {
    "lognormal": (SINGLE_SOURCE.format("np.random.lognormal(-0.5, 1)"), "asynchronous"),
    "lognormal-reproducible": (
        SINGLE_SOURCE.format("np.random.lognormal(-0.5, 1)"),
        "reproducible",
    ),
    "constant": (SINGLE_SOURCE.format(1), "reproducible"),
    "constant-batched": (BATCHED_SOURCE, "reproducible"),
}


def time_run(server, source, **spec):
    """Return the seconds from the request to the end of the run, and the run."""
    model = server.upload_model(COMMON_SOURCE + source)
    spec |= {"distance": {"kind": "euclidean"}, "seed": secrets.randbelow(10**6)}
    time.sleep(PAUSE_S)
    start_time = time.perf_counter()
    run_id = server.submit(model=model, priors=PRIORS, **spec)

    def get_ended_run():
        run = server.get(f"/runs/{run_id}")
        assert run["status"] != "failed", run["error"]
        return run if run["status"] == "finished" else None

    run = wait_until(get_ended_run, 3600, 0.25)
    return time.perf_counter() - start_time, run


def run_pyabc(**job):
    source = COMMON_SOURCE + SINGLE_SOURCE.format(HEAVY_TAILED_S)
    job |= {"source": source, "priors": PRIORS, "population": 150, "generations": 5, "slots": 48}
    command = [sys.executable, PEER_DIRECTORY / "pyabc_samplers.py"]
    options = {"stdout": subprocess.PIPE, "text": True, "check": True, "timeout": PEER_TIMEOUT_S}
    return json.loads(subprocess.run(command, input=json.dumps(job), **options).stdout)


def compare_with_pyabc(directory):
    """Time each tool to the last threshold of pyABC's multicore sampler, on 48 processes."""
    peer = run_pyabc(sampler="multicore")

    def print_row(label, seconds, simulations):
        ratio = peer["seconds"] / seconds
        print(f"| {label} | {seconds:.1f} | {simulations:,} | {ratio:.2f} |", flush=True)

    print("| Tool | Seconds | Simulations | Speed-up |\n|---|--:|--:|--:|")
    print_row("pyABC, multicore", peer["seconds"], peer["simulations"])
    with Server(directory / "data", "--cores", 48) as server:
        for scheme, scheduling in [
            ("classic", "reproducible"),
            ("pooled", "reproducible"),
            *[("pooled", "asynchronous")] * 3,
        ]:
            settings = {"scheme": scheme, "scheduling": scheduling, "population_size": 150}
            if scheme == "classic":
                settings["epsilon"] = {"thresholds": peer["epsilons"]}
            source, stop = (
                SINGLE_SOURCE.format(HEAVY_TAILED_S),
                {"min_epsilon": peer["epsilons"][-1]},
            )
            seconds, run = time_run(server, source, stop=stop, **settings)
            print_row(f"abcboard, {scheme}, {scheduling}", seconds, run["simulations"])
    with Redis(directory) as redis:
        options = {"port": redis.port, "password": redis.password}
        command = [Path(sys.executable).with_name("abc-redis-worker"), "--host", "127.0.0.1"]
        command += ["--port", redis.port, "--password", redis.password, "--processes", 48]
        log = directory / "redis-workers.log"
        with Program(command, log, SINGLE_THREAD_ENV):
            wait_until(lambda: log.read_text().count("Start redis worker") == 48, 120, 0.5)
            for sampler in ("dynamic", "look-ahead"):
                label = f"pyABC, Redis, {sampler}"
                try:
                    result = run_pyabc(sampler=sampler, epsilons=peer["epsilons"], **options)
                    print_row(label, result["seconds"], result["simulations"])
                except subprocess.TimeoutExpired:
                    print(f"| {label} | Over {PEER_TIMEOUT_S} | | |", flush=True)


def measure_start_delay(directory):
    """Time a run's first simulation beside eight runs whose simulations take a minute."""
    with Server(directory / "data", "--cores", 8) as server:
        spec = {"priors": PRIORS, "distance": {"kind": "euclidean"}}
        long_model, short_model = (
            server.upload_model(COMMON_SOURCE + SINGLE_SOURCE.format(seconds))
            for seconds in (60, 0)
        )
        for _ in range(8):
            server.submit(model=long_model, **spec)
        for _ in range(5):
            time.sleep(PAUSE_S / 2)
            start_time = time.perf_counter()
            run_id = server.submit(model=short_model, stop={"max_simulations": 1000}, **spec)
            server.wait(run_id, lambda run: run["simulations"])
            print(f"A short run started after {time.perf_counter() - start_time:.2f} s", flush=True)
            server.wait(run_id)


def get_cpu_s(process):
    return sum(process.cpu_times()[:2])


def measure_cluster(directory, cases, budget):
    with DaskCluster(directory, [64] * 4) as cluster:
        server = cluster.start_server()
        time_run(server, SINGLE_SOURCE.format(0.05), stop={"max_simulations": 2000})
        print("| Duration | Scheduling | Seconds | Slot time in the model |\n|---|---|--:|--:|")
        for name in (name for name in cases if name in UTILIZATION_CASES):
            source, scheduling = UTILIZATION_CASES[name]
            settings = {"scheduling": scheduling, "stop": {"max_simulations": budget}}
            seconds, run = time_run(server, source, population_size=1000, **settings)
            share = run["busy_s"] / (cluster.slot_count * seconds)
            print(f"| {name} | {scheduling} | {seconds:.0f} | {share:.1%} |", flush=True)
        if "throughput" in cases:
            # A task holds one simulation of this length, and the slots could finish 1,000 a second.
            scheduler_s = get_cpu_s(cluster.scheduler.process)
            settings = {"scheduling": "asynchronous", "stop": {"max_simulations": 10_000}}
            seconds, _ = time_run(
                server, SINGLE_SOURCE.format(0.25), population_size=1000, **settings
            )
            scheduler_ms = (get_cpu_s(cluster.scheduler.process) - scheduler_s) / 10
            print(f"{10_000 / seconds:.0f} tasks/s; {scheduler_ms:.2f} ms each in the scheduler")


def main():
    names = ["peers", "start", *UTILIZATION_CASES, "throughput"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--budget", type=int, default=50_000)
    arguments = parser.parse_args()
    for name, function in (("peers", compare_with_pyabc), ("start", measure_start_delay)):
        if name in arguments.only:
            with tempfile.TemporaryDirectory() as directory:
                function(Path(directory))
    if set(arguments.only) - {"peers", "start"}:
        with tempfile.TemporaryDirectory() as directory:
            measure_cluster(Path(directory), arguments.only, arguments.budget)


if __name__ == "__main__":
    main()
