import pytest

from abcboard_core.broker import create_celery_app, get_task_name, make_broker_queue
from abcboard_core.store.data_directory import DataDirectory
from tests.support.servers import Worker, filter_alive, kill_processes, wait_until
from tests.support.slow_model import PRIORS, get_run_results, make_hanging_spec, make_slow_spec

pytestmark = pytest.mark.slow


def test_terminated_worker_requeues_its_run(cluster):
    server, (worker,) = cluster.server, cluster.workers
    reference_run = server.run_to_completion(**make_slow_spec(server, delay_s=0))
    run_id = server.submit(**make_slow_spec(server, delay_s=0.004))
    started_run = server.wait(run_id, lambda run: run["generations"])
    process_tree = worker.get_process_tree()
    worker.process.terminate()
    assert worker.process.wait(10) == 0
    assert not filter_alive(process_tree)
    run = server.get(f"/runs/{run_id}")
    assert (run["status"], run["deaths"]) == ("interrupted", 0)
    assert "No worker" in run["waiting"]
    assert server.get("/health") == {"workers": 0}
    worker.start()
    run = server.wait(run_id)
    assert run["worker"] != started_run["worker"]
    assert get_run_results(server, run) == get_run_results(server, reference_run)


def test_busy_worker_leaves_queued_run_to_new_worker(cluster):
    server = cluster.server
    hanging_ids = [server.submit(**make_hanging_spec(server)) for _ in range(6)]
    waiting_id = server.submit()
    wait_until(lambda: server.get("/workers")["queue"] == [waiting_id])
    with Worker(server.data, cluster.redis.url):
        assert server.wait(waiting_id)["status"] == "finished"
        assert [worker["runs"] for worker in server.get("/workers")["workers"]] == [hanging_ids, []]
    for run_id in hanging_ids:
        server.post(f"/runs/{run_id}/cancel")


def test_redelivered_run_executes_once(cluster):
    server, data_directory = cluster.server, DataDirectory(cluster.server.data)
    run_id = server.submit(**make_slow_spec(server, delay_s=0.004))
    with create_celery_app(cluster.redis.url, data_directory) as app:
        for task_id in (run_id, run_id, "gone", "../jobs", run_id, run_id):
            app.send_task(
                get_task_name("runs"), [task_id], queue=make_broker_queue("runs", data_directory.id)
            )
    server.wait(run_id)
    server.run_to_completion()  # This run is queued after all the duplicates.
    assert server.get(f"/runs/{run_id}")["starts"] == 1
    assert not (data_directory.runs / "gone").exists()


def test_run_submitted_during_broker_outage_finishes(cluster):
    server = cluster.server
    cluster.redis.stop()
    run_id = server.submit()
    server.wait(run_id, lambda run: "broker cannot be reached" in run["waiting"])
    cluster.redis.start()
    assert server.wait(run_id)["status"] == "finished"
    logs = server.log.read_text() + cluster.workers[0].log.read_text()
    assert "a-password-for-tests" not in logs


def test_model_process_does_not_receive_broker_url(cluster):
    source = """
        import os, sys
        def observed(): return [1.]
        def simulate(params, rng): raise ValueError(f"seen: {sys.argv} {dict(os.environ)}")
    """
    server = cluster.server
    run = server.wait(server.submit(model=server.upload_model(source), priors=PRIORS))
    assert "seen: [" in run["error"]
    assert "redis://" not in run["error"]


def test_hanging_model_exits_when_run_process_and_worker_are_killed(cluster):
    server, (worker,) = cluster.server, cluster.workers
    run_id = server.submit(**make_hanging_spec(server))
    wait_until(lambda: "hanging" in server.api.get(f"/runs/{run_id}/log").text)
    process_tree = worker.get_process_tree()
    kill_processes([worker.process, *worker.get_descendants(2)])
    wait_until(lambda: not filter_alive(process_tree), 5)
    assert server.post(f"/runs/{run_id}/cancel")["status"] == "cancelled"
    worker.start()


@pytest.mark.parametrize("depth", [2, 3], ids=["prewarmed run processes", "simulation processes"])
def test_run_finishes_after_idle_processes_are_killed(cluster, depth):
    server, (worker,) = cluster.server, cluster.workers
    reference_run = server.run_to_completion(**make_slow_spec(server, delay_s=0))
    kill_processes(wait_until(lambda: worker.get_descendants(depth)))
    assert get_run_results(
        server, server.run_to_completion(**make_slow_spec(server, delay_s=0))
    ) == get_run_results(server, reference_run)


def test_run_finishes_after_fork_server_is_killed(cluster):
    server, (worker,) = cluster.server, cluster.workers
    reference_run = server.run_to_completion(**make_slow_spec(server, delay_s=0))
    run_id = server.submit(**make_slow_spec(server))
    server.wait(run_id, lambda run: run["generations"])
    kill_processes([child for child in worker.process.children() if child.children()])
    assert get_run_results(server, server.wait(run_id)) == get_run_results(server, reference_run)
