"""Runs on a Dask cluster with TLS, through the commands and the REST API."""

import socket
import ssl
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest

from abcboard_core.cluster import create_credentials
from abcboard_core.errors import RunError
from abcboard_worker.cluster.versions import collect_versions
from abcboard_worker.engine.execution.dask import DaskExecutor
from tests.support.dask_cluster import count_slots, get_cluster_status
from tests.support.engine import Fit, assert_same_run, uniform
from tests.support.servers import filter_alive, kill_processes, wait_until
from tests.support.slow_model import get_run_results, make_hanging_spec, make_slow_spec

PRIORS = {"x": uniform(-5, 5)}
FILES = {
    "model.py": """
        import faulthandler, os, time
        faulthandler.disable()
        def observed(): return [np.loadtxt("offset.txt")]
        def simulate(params, rng):
            x = params["x"]
            assert x < 4.8, "too large"
            if x < -4.8:
                time.sleep(600) if x < -4.9 else os.kill(os.getpid(), 11)
            return [x + rng.normal()]
    """,
    "offset.txt": "0.5",
}


def run_on_cluster(cluster, fit, **stop):
    with closing(DaskExecutor(cluster.connection)) as executor:
        return fit.run(executor=executor, **stop)


@pytest.mark.extended
def test_failures_store_and_reuse_equal_those_of_one_core(cluster, tmp_path):
    def make_fit(**spec):
        spec |= {"on_error": "reject", "simulation_timeout_s": 0.5, "population_size": 100}
        return Fit(tmp_path, FILES, PRIORS, None, **spec)

    remote = run_on_cluster(cluster, make_fit(), max_simulations=600)
    local = make_fit().run(max_simulations=600)
    assert remote.statistics.failure_counts.keys() == {"error", "timeout", "crash"}
    assert_same_run(remote, local)
    np.testing.assert_equal(remote.read_simulations(), local.read_simulations())
    assert_same_run(
        run_on_cluster(cluster, make_fit(reuse=[remote]), max_simulations=0),
        make_fit(reuse=[local]).run(max_simulations=0),
    )


@pytest.mark.extended
def test_unequal_version_of_a_models_package_is_refused_by_name(cluster, tmp_path, monkeypatch):
    fit = Fit(tmp_path, "import sklearn\n" + "def simulate(params, rng): return [1]", PRIORS, [0])
    versions = collect_versions([fit.models[0].directory])
    assert "scikit-learn" in versions
    monkeypatch.setattr(
        "abcboard_worker.engine.execution.dask.collect_versions",
        lambda _: versions | {"scikit-learn": "0.1"},
    )
    with pytest.raises(RunError, match=r"has scikit-learn [\d.]+, where the run has 0\.1\."):
        run_on_cluster(cluster, fit)


@pytest.mark.extended
def test_scheduler_refuses_a_client_with_another_certificate(cluster, tmp_path):
    def read_greeting(credentials):
        context = ssl.create_default_context(cafile=cluster.credentials)
        context.check_hostname = False
        context.load_cert_chain(credentials)
        address = ("127.0.0.1", urlsplit(cluster.address).port)
        with context.wrap_socket(socket.create_connection(address, timeout=20)) as connection:
            return connection.recv(8)

    assert read_greeting(cluster.credentials)
    with pytest.raises((ssl.SSLError, ConnectionError)):
        read_greeting(create_credentials(tmp_path / "other.pem"))
    assert cluster.credentials.stat().st_mode & 0o077 == 0


@pytest.mark.extended
def test_cancel_ends_a_hanging_simulation_whose_output_is_in_the_log(cluster):
    server = cluster.server
    run_id = server.submit(**make_hanging_spec(server))
    wait_until(lambda: "hanging" in server.api.get(f"/runs/{run_id}/log").text, poll_interval=0.2)
    processes = [each for worker in cluster.workers for each in worker.get_descendants(3)]
    hanging = wait_until(lambda: [each for each in processes if each.cpu_times().user > 0.5])
    wait_until(
        lambda: any(each["busy_slots"] for each in get_cluster_status(server)["workers"]),
        poll_interval=0.2,
    )
    assert server.post(f"/runs/{run_id}/cancel")["status"] == "cancelled"
    wait_until(lambda: not filter_alive(hanging), 10)


@pytest.mark.extended
def test_coverage_check_simulates_on_the_cluster_and_is_listed(cluster):
    server = cluster.server
    run = server.run_to_completion(
        **make_slow_spec(server, "pooled", stop={"max_simulations": 300})
    )
    server.post(f"/runs/{run['id']}/coverage", {"datasets": 10})

    def is_on_cluster():
        (worker,) = server.get("/workers")["workers"]
        jobs = [(job["kind"], job["run"]) for job in worker["jobs"]]
        is_busy = any(each["busy_slots"] for each in worker["cluster"]["workers"])
        return is_busy and jobs == [("coverage", run["id"])]

    wait_until(is_on_cluster, poll_interval=0.1)
    wait_until(lambda: server.get(f"/runs/{run['id']}/coverage")["status"] == "finished", 120, 0.2)


@pytest.mark.extended
def test_run_is_unchanged_by_a_killed_worker_and_a_restarted_scheduler(cluster, server):
    expected = get_run_results(
        server, server.run_to_completion(**make_slow_spec(server, delay_s=0))
    )
    remote = cluster.server
    run_id = remote.submit(**make_slow_spec(remote, delay_s=0.03))
    remote.wait(run_id, lambda run: run["simulations"] > 100)
    kill_processes(cluster.workers[0].get_process_tree())
    remote.wait(run_id, lambda run: run["simulations"] > 250)
    kill_processes([cluster.scheduler.process])
    remote.wait(run_id, lambda run: "cannot be reached" in (run["waiting"] or ""))
    cluster.scheduler.start()
    run = remote.wait(run_id, timeout_s=200)
    assert (run["status"], run["starts"]) == ("finished", 1)
    assert get_run_results(remote, run) == expected
    wait_until(lambda: count_slots(remote) == 3, poll_interval=0.2)
