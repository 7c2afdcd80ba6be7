import json
from importlib.metadata import version

import pytest

from tests.support.servers import TOKEN, filter_alive, wait_until
from tests.support.slow_model import PRIORS, get_run_results, make_hanging_spec, make_slow_spec


def get_error_detail(response, status):
    assert response.status_code == status, response.text
    return response.json()["detail"]


def test_finished_run_records_seed_versions_source_and_log(server):
    run = server.run_to_completion(seed=None, scheme="classic", stop={"max_generations": 3})
    assert (run["stop_reason"], run["error"], run["starts"]) == ("max_generations", None, 1)
    assert [generation["t"] for generation in run["generations"]] == [0, 1, 2]
    assert isinstance(run["spec"]["seed"], int)
    assert server.get(f"/runs/{run['id']}/versions")["pyabc"] == version("pyabc")
    assert "def simulate" in server.get(f"/runs/{run['id']}/source")[0]["source"]
    assert "Finished: max_generations" in server.api.get(f"/runs/{run['id']}/log").text
    assert get_run_results(server, server.run_to_completion(**run["spec"])) == get_run_results(
        server, run
    )


@pytest.mark.parametrize(
    ("change", "expected_prefix"),
    [
        ({"populaton_size": 5}, "populaton_size: there is no such field"),
        ({"priors": {"p0": {"kind": "uniform", "low": 1}}}, "priors.p0.high: "),
        ({"priors": {"p0": {"kind": "uniform", "low": 2, "high": 1}}}, "priors.p0: low (2) must"),
        ({"distance": {"kind": "wasserstein", "p": float("nan")}}, "distance.p: "),
        ({"stop": {}}, "stop: give at least one"),
        ({"model": "nothing"}, "model: "),
        ({"name": "\ud800"}, "name: "),
    ],
)
def test_invalid_spec_is_rejected_with_field_path(server_without_worker, change, expected_prefix):
    body = json.dumps({"model": "bivariate_normal"} | change)
    response = server_without_worker.api.post(
        "/runs", content=body, headers={"Content-Type": "application/json"}
    )
    assert get_error_detail(response, 422).startswith(expected_prefix)
    assert response.json()["errors"][0]["field"] == expected_prefix.partition(":")[0]


@pytest.mark.parametrize("path", ["/events", "/scoreboard"])
def test_input_error_response_carries_field_and_message(server_without_worker, path):
    response = server_without_worker.api.get(path, params={"runs": ","})
    (error,) = response.json()["errors"]
    assert error["field"] == "runs"
    assert get_error_detail(response, 422) == f"runs: {error['message']}"


@pytest.mark.parametrize("path", ["/runs/unknown/events", "/events?runs=unknown"])
def test_event_stream_of_unknown_run_returns_404(server_without_worker, path):
    assert "unknown" in get_error_detail(server_without_worker.api.get(path), 404)


def test_non_json_body_is_rejected_with_cause(server_without_worker):
    json_headers = {"Content-Type": "application/json"}
    assert "character 9" in get_error_detail(
        server_without_worker.api.post("/runs", content='{"model":', headers=json_headers), 422
    )
    assert "Content-Type" in get_error_detail(
        server_without_worker.api.post("/runs", data={"model": "x"}), 422
    )


def test_comparison_orders_runs_by_distance_then_replicate(server_without_worker):
    kinds = ["wasserstein", "euclidean"]
    spec = {"model": "bivariate_normal", "distances": [{"kind": kind} for kind in kinds]}
    comparison = server_without_worker.post("/comparisons", spec | {"replicates": 2, "seed": 7})
    specs = [server_without_worker.get(f"/runs/{run_id}")["spec"] for run_id in comparison["runs"]]
    assert [(spec["distance"]["kind"], spec["seed"]) for spec in specs] == [
        (kind, seed) for kind in kinds for seed in (7, 8)
    ]
    server_without_worker.api.delete(f"/runs/{comparison['runs'][0]}")
    assert (
        server_without_worker.get(f"/comparisons/{comparison['id']}")["runs"]
        == comparison["runs"][1:]
    )


def test_model_exception_fails_only_its_own_run(server):
    source = "def observed(): return [1.]\ndef simulate(params, rng):\n    return 1 / 0\n"
    failing_id = server.submit(model=server.upload_model(source), priors=PRIORS)
    server.run_to_completion(stop={"max_generations": 2})
    run = server.wait(failing_id)
    assert run["status"] == "failed"
    assert "ZeroDivisionError" in run["error"]
    assert "return 1 / 0" in run["error"]


def test_event_stream_reports_progress_then_ends(server):
    run_ids = [server.submit(**make_slow_spec(server, delay_s=0.001)), server.submit()]
    *events, last = server.events(f"/events?runs={','.join(run_ids)}")
    assert last[0] == "end"
    slow_run_events = [run for _, run in events if run["id"] == run_ids[0]]
    generation_counts = [
        len(run["generations"]) for run in slow_run_events if run["status"] == "running"
    ]
    assert generation_counts == sorted(generation_counts)
    assert len(set(generation_counts)) > 1
    assert any(run["progress"] for run in slow_run_events)
    assert {run["id"]: run for _, run in events} == {
        run_id: server.get(f"/runs/{run_id}") for run_id in run_ids
    }
    assert [name for name, _ in server.events(f"/runs/{run_ids[0]}/events")] == ["run", "end"]


def test_event_stream_reports_deleted_run(server_without_worker):
    run_id = server_without_worker.submit()
    events = server_without_worker.events(f"/runs/{run_id}/events")
    assert "No worker" in next(events)[1]["waiting"]
    server_without_worker.api.delete(f"/runs/{run_id}")
    assert list(events) == [("deleted", {"id": run_id}), ("end", {})]


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["classic", "pooled", "adaptive", "choice"])
def test_cancelled_resumed_and_extended_run_equals_reference(server, kind):
    reference_run = server.run_to_completion(**make_slow_spec(server, kind, delay_s=0))
    run_id = server.submit(**make_slow_spec(server, kind, stop={"max_simulations": 500}))
    server.wait(run_id, lambda run: run["generations"])
    assert "queued or running" in get_error_detail(server.api.post(f"/runs/{run_id}/resume"), 409)
    cancelled = server.post(f"/runs/{run_id}/cancel")
    assert cancelled["status"] == "cancelled"
    assert cancelled["generations"]
    server.post(f"/runs/{run_id}/resume")
    assert server.wait(run_id)["stop_reason"] == "max_simulations"
    assert "stop.max_simulations" in get_error_detail(
        server.api.post(f"/runs/{run_id}/resume"), 409
    )
    server.post(f"/runs/{run_id}/resume", {"stop": reference_run["spec"]["stop"]})
    assert get_run_results(server, server.wait(run_id)) == get_run_results(server, reference_run)


@pytest.mark.extended
def test_queue_is_fifo_and_hanging_runs_can_be_cancelled(server):
    hanging_ids = [server.submit(**make_hanging_spec(server)) for _ in range(6)]
    for run_id in hanging_ids:
        wait_until(lambda run_id=run_id: "hanging" in server.api.get(f"/runs/{run_id}/log").text)
    busy_processes = server.get_busy_processes()
    assert len(busy_processes) >= 4
    first_id, second_id = server.submit(), server.submit()
    wait_until(
        lambda: server.get(f"/runs/{second_id}")["waiting"].startswith("Number 2 in the queue")
    )
    worker_status = server.get("/workers")
    assert worker_status["queue"] == [first_id, second_id]
    assert [(worker["cores"], worker["runs"]) for worker in worker_status["workers"]] == [
        (2, hanging_ids)
    ]

    assert server.post(f"/runs/{first_id}/cancel")["status"] == "cancelled"
    assert server.post(f"/runs/{hanging_ids[0]}/cancel")["status"] == "cancelled"
    assert server.api.delete(f"/runs/{hanging_ids[1]}").status_code == 204
    assert server.wait(second_id)["status"] == "finished"
    for run_id in hanging_ids[2:]:
        server.post(f"/runs/{run_id}/cancel")
    assert server.get(f"/runs/{first_id}")["starts"] == 0
    assert not list((server.data / "runs").glob(f"*{hanging_ids[1]}*"))
    wait_until(lambda: not filter_alive(busy_processes), 5)


def test_run_fails_after_max_crash_count(server):
    source = (
        "import os\ndef observed(): return [1.]\ndef simulate(p, rng): os.kill(os.getppid(), 9)"
    )
    run = server.wait(server.submit(model=server.upload_model(source), priors=PRIORS))
    assert (run["status"], run["starts"]) == ("failed", 5)
    assert "killed 5 times" in run["error"]


def test_token_is_absent_from_model_environment_and_files(server):
    source = """
        import os
        def observed(): return [1.]
        def simulate(params, rng): raise ValueError(f"environment: {dict(os.environ)}")
    """
    run = server.wait(server.submit(model=server.upload_model(source), priors=PRIORS))
    assert "environment: {" in run["error"]
    assert "ABCBOARD_TOKEN" not in run["error"]
    server.api.get(f"{server.url}/login", params={"token": TOKEN})
    for file in [
        server.log,
        *(server.data / "runs" / run["id"]).rglob("*"),
        *server.data.iterdir(),
    ]:
        assert not file.is_file() or TOKEN.encode() not in file.read_bytes(), file


def test_model_starts_with_the_engine_loaded_and_one_thread_per_library(server):
    source = """
        import sys
        import threadpoolctl
        assert {"abcboard_worker.service.warmup", "abcboard_worker.jobs.registry"} <= {*sys.modules}
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
        def observed(): return [1.]
        def simulate(params, rng): return [params["mean"]]
    """
    server.run_to_completion(
        model=server.upload_model(source), priors=PRIORS, stop={"max_generations": 1}
    )


def test_run_log_is_truncated_for_verbose_model(server):
    source = """
        import time
        def observed(): return [1.]
        def simulate(params, rng):
            print("x" * 100_000)
            time.sleep(0.004)
            return [params["mean"]]
    """
    stop = {"max_simulations": 600}
    run = server.run_to_completion(model=server.upload_model(source), priors=PRIORS, stop=stop)
    log = (server.data / "runs" / run["id"] / "log.txt").read_text()
    assert len(log) < 35e6  # of 60 MB
    assert "Started on" in log[:200]
    assert "left out" in log
