"""The division of a worker's cores, and runs that stall."""

import signal
import time

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abcboard_worker.slots import SlotRequest, divide_cores
from tests.support.servers import Server, filter_alive, wait_until
from tests.support.slow_model import PRIORS, make_hanging_spec, make_slow_spec

SOURCE = """
    import os, time
    def observed(): return [0.]
    def simulate(params, rng):
        start_time = time.time()
        time.sleep(0.25)
        print("call", start_time, time.time(), os.getpid())
        return [params["mean"] + rng.normal()]
"""


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 4)), max_size=8), st.integers(1, 64))
def test_division_uses_every_core_that_fits_and_is_fair(demands, cores):
    requests = [SlotRequest(demand, 0, threads, 0, 0) for demand, threads in demands]
    counts = divide_cores(requests, cores)
    used = [count * request.threads for count, request in zip(counts, requests, strict=True)]
    assert sum(used) <= cores
    for request, count, own_cores in zip(requests, counts, used, strict=True):
        assert count <= request.demand
        if count < request.demand:
            assert cores - sum(used) < request.threads
            if all(each.threads == 1 for each in requests):
                assert own_cores >= max(used) - 1


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("slots") / "data", "--cores", 8) as running:
        yield running


@pytest.fixture
def cancel_runs(server):
    yield
    for run in server.get("/runs", status="running")["runs"]:
        server.post(f"/runs/{run['id']}/cancel")


def read_calls(server, run_id):
    lines = server.api.get(f"/runs/{run_id}/log").text.splitlines()
    return np.array([line.split()[1:] for line in lines if line.startswith("call")], float).reshape(
        -1, 3
    )


@pytest.mark.extended
def test_eight_runs_have_eight_busy_processes_and_a_ninth_starts_beside_them(server, cancel_runs):
    spec = {
        "model": server.upload_model(SOURCE),
        "priors": PRIORS,
        "stop": {"max_simulations": 10**6},
    }
    run_ids = [server.submit(**spec) for _ in range(8)]
    for run_id in run_ids:
        server.wait(run_id, lambda run: run["simulations"] > 10 and run["progress"]["slots"] == 1)
    wait_until(lambda: len(server.get_descendants(4)) == 8, 20, 0.2)
    start_time = time.time()
    time.sleep(3)
    times = np.linspace(start_time, start_time + 2, 100)[:, None]
    calls = np.vstack([read_calls(server, run_id) for run_id in run_ids])
    busy_counts = ((calls[:, 0] <= times) & (times < calls[:, 1])).sum(axis=1)
    assert busy_counts.max() == np.median(busy_counts) == 8

    server.run_to_completion(stop={"max_simulations": 2000})
    for run_id in run_ids[1:]:
        assert server.post(f"/runs/{run_id}/cancel")["status"] == "cancelled"
    server.wait(run_ids[0], lambda run: run["progress"]["slots"] == 8)
    server.post(f"/runs/{run_ids[0]}/cancel")


@pytest.mark.extended
def test_long_simulations_are_paused_for_a_new_run_and_go_on_after_it(
    server, tmp_path, cancel_runs
):
    source = """
        import os, time
        def observed(): return [0.]
        def simulate(params, rng):
            time.sleep(600 if os.path.exists({!r}) else 0.01)
            return [params["mean"] + rng.normal()]
    """
    model = server.upload_model(source.format(str(marker := tmp_path / "hang")))
    run_id = server.submit(
        model=model, priors=PRIORS, stop={"max_simulations": 10**9}, population_size=5000
    )
    server.wait(run_id, lambda run: run["simulations"] > 100)
    marker.touch()
    slow = server.wait(run_id, lambda run: run["progress"] and run["progress"]["slow_simulation"])
    assert slow["progress"]["slow_simulation"]["parameters"].startswith("mean=")

    def count_paused():
        return sum(each.status() == psutil.STATUS_STOPPED for each in server.get_descendants(4))

    other_id = server.submit(**make_slow_spec(server, "pooled", delay_s=0.02))
    wait_until(lambda: count_paused() == 4)
    assert server.wait(other_id)["status"] == "finished"
    wait_until(lambda: count_paused() == 0, 10)
    server.post(f"/runs/{run_id}/cancel")


@pytest.mark.extended
def test_frozen_run_says_so_and_can_be_cancelled(server):
    run_id = server.submit(**make_hanging_spec(server))
    wait_until(lambda: "hanging" in server.api.get(f"/runs/{run_id}/log").text)
    processes = server.get_process_tree()[1:]
    try:
        for process in filter_alive(processes):
            process.send_signal(signal.SIGSTOP)
        server.wait(run_id, lambda run: "may be frozen" in (run["waiting"] or ""))
        wait_until(lambda: not server.get("/workers")["workers"][0]["is_responding"], 10, 0.2)
        assert server.post(f"/runs/{run_id}/cancel")["status"] == "cancelled"
        assert "Restart its worker" in server.api.post(f"/runs/{run_id}/resume").text
    finally:
        for process in filter_alive(processes):
            process.send_signal(signal.SIGCONT)
    wait_until(lambda: "Cancelled" in server.api.get(f"/runs/{run_id}/log").text)
    assert server.get(f"/runs/{run_id}")["status"] == "cancelled"
