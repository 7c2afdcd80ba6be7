"""What the server and the queue add to a run: `python -m benchmarks.service [--load]`."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support.cluster import Cluster
from tests.support.load import measure_resources, run_load_test
from tests.support.servers import ENDED, Server, wait_until
from tests.support.slow_model import make_hanging_spec

REPEATS = 20
PAUSE_S = 0.5  # lets the worker prewarm its next run process
SMALL = {"population_size": 200, "scheme": "classic", "stop": {"max_generations": 4}}


def print_latency(name, seconds):
    median, p95 = 1000 * np.percentile(seconds, [50, 95])
    print(f"{name:<52} median {median:7.1f} ms   95th percentile {p95:7.1f} ms")


def measure_startup(data_directory):
    first_page_s, worker_ready_s = [], []
    for _ in range(4):
        server, start_time = Server(data_directory), time.perf_counter()
        try:
            server.start(wait_for_worker=False).api.get(server.url).raise_for_status()
            first_page_s.append(time.perf_counter() - start_time)
            server.wait_for_workers(1)
            worker_ready_s.append(time.perf_counter() - start_time)
        finally:
            server.stop()
    print_latency(
        "Start to the first page", first_page_s[1:]
    )  # the first start may compile the kernels
    print_latency("Start to a ready worker", worker_ready_s[1:])


def measure_overheads(server, label):
    running, progress, streamed, polled = [], [], [], []
    for seed in range(REPEATS):
        time.sleep(PAUSE_S)
        start_time, events = time.perf_counter(), []
        for name, run in server.events(f"/runs/{server.submit(**SMALL, seed=seed)}/events"):
            if name == "run":
                events.append((time.perf_counter() - start_time, run))
        running.append(next(elapsed_s for elapsed_s, run in events if run["status"] != "queued"))
        progress.append(
            next(elapsed_s for elapsed_s, run in events if run["progress"] or run["generations"])
        )
        streamed.append(events[-1][0] - events[-1][1]["walltime_s"])

        time.sleep(PAUSE_S)
        start_time = time.perf_counter()
        path = f"/runs/{server.submit(**SMALL, seed=seed)}"
        while (run := server.get(path))["status"] not in ENDED:
            time.sleep(0.01)
        polled.append(time.perf_counter() - start_time - run["walltime_s"])
    print_latency(f"{label}: request to a running event", running)
    print_latency(f"{label}: request to the first progress event", progress)
    print_latency(f"{label}: request to end, less the engine's time", streamed)
    print_latency(f"{label}: the same, polled every 10 ms", polled)


def measure_resource_usage(server):
    def get_cpu_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in server.get_process_tree())

    time.sleep(2)
    before = get_cpu_seconds()
    time.sleep(10)
    print(
        f"Idle: {10 * (get_cpu_seconds() - before):.1f}% of a core, "
        f"{measure_resources([server])[0]:.0f} MB"
    )
    for phase in ("fresh", "after drawing every figure"):
        run_id, peak = server.post("/runs", {"model": "bivariate_normal"})["id"], 0
        while server.get(f"/runs/{run_id}")["status"] not in ENDED:
            peak = max(peak, measure_resources([server])[0])
        print(f"Peak in a default run, shared pages counted once, {phase}: {peak:.0f} MB")
        server.api.get(f"/runs/{run_id}/report").raise_for_status()
        time.sleep(2)


def measure_cancellation(server):
    seconds = []
    for _ in range(5):
        run_id = server.submit(**make_hanging_spec(server))
        wait_until(lambda run_id=run_id: "hanging" in server.api.get(f"/runs/{run_id}/log").text)
        start_time = time.perf_counter()
        assert server.post(f"/runs/{run_id}/cancel")["status"] == "cancelled"
        seconds.append(time.perf_counter() - start_time)
    print_latency("Cancel a model that hangs", seconds)


def measure_search(server):
    original = server.data / "runs" / server.run_to_completion(**SMALL)["id"]
    for index in range(1000 - server.get("/runs")["total"]):
        shutil.copytree(original, original.with_name(f"copy{index}"))
    seconds = []
    for _ in range(REPEATS + 1):
        start_time = time.perf_counter()
        server.get("/runs", q="bivariate", sort="name")
        seconds.append(time.perf_counter() - start_time)
    print_latency("Search 1,000 runs, never read before", seconds[:1])
    print_latency("Search 1,000 runs", seconds[1:])


def measure_under_load(directory):
    with Cluster(directory, workers=3, cores=1) as cluster:
        measure_overheads(cluster.server, "Redis")
        for runs, streams, phase in ((10, 2, "Before"), (200, 50, "After")):
            start_time = time.perf_counter()
            ended, seconds = run_load_test(cluster.server, runs, streams)
            duration_s = time.perf_counter() - start_time
            cluster.server.reset_connections()
            time.sleep(3)
            print(
                "{}: {:.0f} MB, {} open files, {} processes".format(
                    phase, *measure_resources(cluster.parts)
                )
            )
        print(
            f"{sum(run['status'] == 'finished' for run in ended)} of 200 finished "
            f"in {duration_s:.0f} s"
        )
        for kind, times in seconds.items():
            print_latency(f"Meanwhile, {kind}", times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", action="store_true", help="200 runs, 50 streams, 3 workers")
    with tempfile.TemporaryDirectory() as directory:
        if parser.parse_args().load:
            measure_under_load(Path(directory))
            return
        measure_startup(Path(directory) / "data")
        with Server(Path(directory) / "data") as server:
            measure_resource_usage(server)
            measure_overheads(server, "Local")
            measure_cancellation(server)
            measure_search(server)


if __name__ == "__main__":
    main()
