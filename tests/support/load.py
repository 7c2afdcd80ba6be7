"""A load test with many concurrent runs and event streams, for tests and benchmarks."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil


def measure_resources(programs):
    """Return the programs' total PSS in MB, open file count and process count."""
    memory_mb = file_count = process_count = 0
    for process in (process for program in programs for process in program.get_process_tree()):
        with suppress(psutil.NoSuchProcess):
            memory_mb += process.memory_full_info().pss / 1e6
            file_count += process.num_fds()
            process_count += 1
    return memory_mb, file_count, process_count


def run_load_test(server, run_count=200, stream_count=50):
    """Return each run's last event, and the request latencies in seconds by request kind."""
    latencies_s = {"submit": [], "get": [], "list": []}

    def time_request(kind, request, *args, **kwargs):
        start_time = time.perf_counter()
        response = request(*args, **kwargs)
        latencies_s[kind].append(time.perf_counter() - start_time)
        return response

    def submit_run(seed):
        return time_request("submit", server.submit, seed=seed, population_size=200)

    def collect_final_events(run_ids):
        events = list(server.events(f"/events?runs={','.join(run_ids)}"))
        assert events[-1][0] == "end"
        return {run["id"]: run for _, run in events[:-1]}

    with ThreadPoolExecutor(8) as pool:
        run_ids = list(pool.map(submit_run, range(run_count)))
    with ThreadPoolExecutor(stream_count) as pool:
        # Each stream includes one of the last runs, so that all stay open until near the end.
        futures = [
            pool.submit(collect_final_events, run_ids[offset::stream_count])
            for offset in range(stream_count)
        ]
        while not all(future.done() for future in futures):
            time_request("get", server.get, f"/runs/{run_ids[len(latencies_s['get']) % run_count]}")
            time_request("list", server.get, "/runs")
            time.sleep(0.1)
    return [run for future in futures for run in future.result().values()], latencies_s
