"""The job mechanism, tested through the preflight, which executes arbitrary models."""

import pytest

from abcboard_core.broker import create_celery_app, get_task_name, make_broker_queue
from abcboard_core.store.data_directory import DataDirectory
from tests.support.servers import ENDED, filter_alive, wait_until
from tests.support.slow_model import PRIORS, make_hanging_spec


def start_preflight(server, spec):
    return server.post("/preflight", spec | {"distances": [{"kind": "euclidean"}]})


def wait_for_preflight(server, job, statuses=ENDED):
    wait_until(lambda: server.get(f"/jobs/{job['id']}")["status"] in statuses)
    return server.get(f"/preflight/{job['id']}")


def test_finished_job_result_is_cached(server):
    spec = {"model": "g_and_k", "seed": 71}
    job = wait_for_preflight(server, start_preflight(server, spec))
    assert (job["status"], job["progress"]) == ("finished", 1)
    assert start_preflight(server, spec) == job


def test_hanging_tasks_do_not_block_jobs_and_can_be_cancelled(server):
    run_ids = [server.submit(**make_hanging_spec(server)) for _ in range(2)]
    hanging_jobs = [
        start_preflight(server, make_hanging_spec(server) | {"seed": 1, "population_size": n})
        for n in (5, 6)
    ]
    assert (
        wait_for_preflight(server, start_preflight(server, {"model": "two_moons", "seed": 72}))[
            "status"
        ]
        == "finished"
    )
    busy_processes = server.get_busy_processes()
    assert len(busy_processes) >= 6
    for job in hanging_jobs:
        assert server.get(f"/jobs/{job['id']}")["status"] == "running"
        assert server.post(f"/jobs/{job['id']}/cancel")["status"] == "cancelled"
    for run_id in run_ids:
        server.post(f"/runs/{run_id}/cancel")
    wait_until(lambda: not filter_alive(busy_processes), 5)


def test_job_fails_at_timeout(server):
    job = start_preflight(server, make_hanging_spec(server) | {"seed": 2})
    server.post(f"/jobs/{job['id']}/cancel")
    # Publish the same job again with a short timeout.
    data_directory = DataDirectory(server.data)
    job_directory = data_directory.get_job_directory(job["id"])
    job_directory.write_spec(job_directory.read_spec().model_copy(update={"seconds": 0.2}))
    job_directory.cancel_marker.unlink()
    job_directory.state_file.unlink()
    with create_celery_app(None, data_directory) as app:
        app.send_task(
            get_task_name("jobs"), [job["id"]], queue=make_broker_queue("jobs", data_directory.id)
        )
    assert "time limit of 0.2 seconds" in wait_for_preflight(server, job)["error"]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("raise KeyError('absent')", "KeyError: 'absent'"),
        ("os._exit(3)", "exited with code 3"),
        ("os.kill(os.getpid(), 9)", "was killed"),
    ],
)
def test_failed_job_reports_cause_and_is_retried(server, tmp_path, statement, cause):
    source = f"""
        import os
        def observed(): return [1.]
        def simulate(params, rng):
            if not os.path.exists({str(tmp_path / "fixed")!r}):
                {statement}
            return [params["mean"]]
    """
    spec = {"model": server.upload_model(source), "priors": PRIORS, "seed": 1}
    assert cause in wait_for_preflight(server, start_preflight(server, spec))["error"]
    (tmp_path / "fixed").touch()
    assert wait_for_preflight(server, start_preflight(server, spec))["status"] == "finished"
