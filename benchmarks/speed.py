"""Times abcboard through REST beside stock pyABC and ELFI, on the same cores and data."""

import argparse
import io
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, median

import numpy as np
import psutil

from benchmarks.cases import OTHERS, REFERENCE
from tests.support.servers import Server

CORES = len(psutil.Process().cpu_affinity())
PEER_DIRECTORY = Path(__file__).with_name("peers")
SINGLE_THREAD_ENV = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
PAUSE_S = 1  # between abcboard runs, so that none overlaps the previous teardown


@dataclass
class Timing:
    seconds: float
    simulations: int
    error: float
    megabytes: float = 0
    model_fraction: float = 0


@contextmanager
def sample_memory(process, max_interval_s):
    """Yield a list that a thread fills with the total PSS, in MB, of `process` and its children."""
    samples, done = [0.0], threading.Event()

    def collect_samples():
        interval_s = min(max_interval_s, 0.5)
        while not done.wait(interval_s):
            with suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                samples.append(
                    sum(member.memory_full_info().pss for member in process_tree) / 2**20
                )
            interval_s = min(max_interval_s, 1.3 * interval_s)

    thread = threading.Thread(target=collect_samples)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def time_peer(python, script, case, seed, **settings):
    """Run a `script` of peers/, which reports its own time, excluding imports."""
    process = psutil.Popen(
        [python, "-W", "ignore", PEER_DIRECTORY / script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | SINGLE_THREAD_ENV,
    )
    with sample_memory(process, max_interval_s=3) as memory:
        output, _ = process.communicate(json.dumps(case.build_job(seed) | settings).encode())
    result = json.loads(output.splitlines()[-1])
    error = case.compute_error(case.generate_data(seed), result["values"], result["weights"])
    return Timing(result["seconds"], result["simulations"], error, max(memory))


def time_stock_pyabc(case, seed):
    return time_peer(sys.executable, "stock_pyabc.py", case, seed, cores=CORES)


def time_elfi(python, case, seed):
    """Time ELFI, with multiprocessing only for the expensive Wasserstein distance."""
    is_expensive = case.distance == "wasserstein"
    settings = (
        {"processes": CORES, "batch": 100} if is_expensive else {"processes": 1, "batch": 500}
    )
    return time_peer(python, "elfi_smc.py", case, seed, **settings)


def build_run_spec(server, case, seed):
    table = io.BytesIO()
    np.save(table, case.generate_data(seed))
    return {
        "model": server.upload_model(case.source, entry=case.entry),
        "dataset": server.upload_dataset(table.getvalue(), "data.npy"),
        "priors": case.priors,
        "distance": {"kind": case.distance},
        "scheme": "classic",
        "population_size": case.population,
        "seed": seed,
        "stop": {"max_generations": case.generations},
    }


def time_runs(server, specs):
    """Return the seconds from first request to last result, the runs, and their posteriors."""
    time.sleep(PAUSE_S)
    start_time = time.perf_counter()
    ids = [server.post("/runs", spec)["id"] for spec in specs]
    events = server.events(f"/events?runs={','.join(ids)}")
    runs = {run["id"]: run for name, run in events if name == "run"}
    posteriors = [server.get(f"/runs/{run_id}/posterior") for run_id in ids]
    seconds = time.perf_counter() - start_time
    assert all(run["status"] == "finished" for run in runs.values()), runs
    return seconds, [runs[run_id] for run_id in ids], posteriors


def time_abcboard(server, cases, seed):
    specs = [build_run_spec(server, case, seed) for case in cases]
    seconds, runs, posteriors = time_runs(server, specs)
    # A second pass, because sampling would affect the timing.
    with sample_memory(server.process, max_interval_s=0.02) as memory:
        time_runs(server, specs)
    errors = [
        case.compute_error(
            case.generate_data(seed), np.transpose(list(p["parameters"].values())), p["weights"]
        )
        for case, p in zip(cases, posteriors, strict=True)
    ]
    simulations = sum(run["simulations"] for run in runs)
    model_fraction = simulations * cases[0].busy_s / (seconds * CORES)
    return Timing(seconds, simulations, mean(errors), max(memory), model_fraction)


def sum_timings(timings):
    return Timing(
        sum(timing.seconds for timing in timings),
        sum(timing.simulations for timing in timings),
        mean(timing.error for timing in timings),
        max(timing.megabytes for timing in timings),
    )


def run_round(server, seed, elfi_python, only):
    """Yield each table row's label, and its timings by tool."""
    if only != "others":
        peers = {"pyABC": {name: time_stock_pyabc(case, seed) for name, case in REFERENCE.items()}}
        if elfi_python:
            peers["ELFI"] = {
                name: time_elfi(elfi_python, case, seed) for name, case in REFERENCE.items()
            }
        groups = {"All four": list(REFERENCE)} | {name: [name] for name in REFERENCE}
        for batched in (True, False):
            for label, names in groups.items():
                cases = [replace(REFERENCE[name], batched=batched) for name in names]
                row = {"abcboard": time_abcboard(server, cases, seed)}
                for tool in peers if batched else ["pyABC"]:
                    row[tool] = sum_timings([peers[tool][name] for name in names])
                yield label + ("" if batched else ", one call a simulation"), row
    if only != "reference":
        for label, case in OTHERS.items():
            yield (
                label,
                {
                    "abcboard": time_abcboard(server, [case], seed),
                    "pyABC": time_stock_pyabc(case, seed),
                },
            )


def print_table(rows):
    print("| Case | Tool | Seconds | Ratio (range) | Simulations | Error | Peak MB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for label, rounds in rows.items():
        for tool in rounds[0]:
            timings = [row_timings[tool] for row_timings in rounds]
            ratios = [
                row_timings[tool].seconds / row_timings["abcboard"].seconds
                for row_timings in rounds
            ]
            ratio = f"{median(ratios):.3g}x ({min(ratios):.3g}-{max(ratios):.3g})"
            if tool == "abcboard":
                model_fraction = median(timing.model_fraction for timing in timings)
                ratio = f"{model_fraction:.0%} in the model" if model_fraction else ""
            print(
                f"| {label if tool == 'abcboard' else ''} | {tool} "
                f"| {median(t.seconds for t in timings):.2f} | {ratio} "
                f"| {median(t.simulations for t in timings):,.0f} "
                f"| {mean(t.error for t in timings):.2f} "
                f"| {max(t.megabytes for t in timings):.0f} |"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elfi", help="the Python of an environment that has ELFI and POT")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--only", choices=["reference", "others"])
    options = parser.parse_args()
    print(f"{CORES} cores, {options.rounds} rounds, seeds from {options.seed}\n", flush=True)
    rows = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory) / "data") as server:
        time_runs(server, [build_run_spec(server, REFERENCE["Summary"], 0)])
        for seed in range(options.seed, options.seed + options.rounds):
            for label, row in run_round(server, seed, options.elfi, options.only):
                rows[label].append(row)
                seconds = ", ".join(
                    f"{tool} {timing.seconds:.2f} s" for tool, timing in row.items()
                )
                print(f"{label}: {seconds}", file=sys.stderr, flush=True)
    print_table(rows)


if __name__ == "__main__":
    main()
