"""An imported run's code executes only after a user has allowed it."""

import json
import re
import shutil
from typing import get_args

import pytest

from abcboard import ConflictError
from abcboard_backend.views.comparison import ComparisonPanel
from abcboard_backend.views.run import RunPanel
from abcboard_core.figure_names import RunFigure
from abcboard_core.store.data_directory import DataDirectory, generate_id
from tests.support.exports import (
    export_members,
    finish_small_run,
    import_members,
    import_run_with_marker,
)
from tests.support.servers import Server
from tests.support.user import command, run_json_command

EXTENSION = {"stop": {"max_generations": 3}}


def remove_execution_field(server: Server, run_id: str) -> None:
    """Rewrite the record as version 0.1.0 stored it."""
    path = server.data / "runs" / run_id / "record.json"
    record = json.loads(path.read_bytes())
    record.pop("execution_allowed", None)
    path.write_text(json.dumps(record))


def request_all_views(server: Server, run_id: str) -> None:
    routes = server.api.get(f"{server.url}/openapi.json").json()["paths"]
    paths = [
        route.replace("{run_id}", run_id)
        for route, methods in routes.items()
        if "get" in methods and re.findall(r"{\w+}", route) == ["{run_id}"]
    ]
    paths += [f"/api/v1/runs/{run_id}/figures/{name}" for name in get_args(RunFigure)]
    paths += [f"/panels/runs/{run_id}/{name}" for name in (*get_args(RunPanel), "recipe")]
    paths.append(f"/runs/{run_id}")
    comparison_paths = ["/compare", "/api/v1/report", "/api/v1/scoreboard"]
    comparison_paths += [f"/panels/compare/{name}" for name in get_args(ComparisonPanel)]
    for path in paths + [f"{path}?runs={run_id}" for path in comparison_paths]:
        response = server.api.get(server.url + path)
        assert response.status_code in (200, 404, 409), (path, response.text)
    for path in ("posterior?adjusted=true", "predictive?source=fresh"):
        assert server.api.get(f"/runs/{run_id}/{path}").status_code == 409


@pytest.mark.parametrize("imported_by_release", [False, True])
def test_no_route_executes_imported_model_until_allowed(server, tmp_path, imported_by_release):
    marker_path = tmp_path / "executed"
    run_id = import_run_with_marker(server, marker_path)
    if imported_by_release:
        remove_execution_field(server, run_id)
    server.api.patch(f"/runs/{run_id}", json={"notes": "An edit does not allow execution."})
    request_all_views(server, run_id)
    assert not marker_path.exists()
    for action, body in {"resume": EXTENSION, "coverage": {}, "copy": None}.items():
        response = server.api.post(f"/runs/{run_id}/{action}", json=body)
        assert response.status_code == 409
        assert f"abcboard allow-execution {run_id}" in response.json()["detail"]
    with pytest.raises(ConflictError, match="not allowed to execute"):
        DataDirectory(server.data).get_run_directory(run_id).load_problem()
    report = server.api.get(f"/runs/{run_id}/report")
    assert report.status_code == 200
    assert "An edit does not allow execution." in report.text
    assert not marker_path.exists()

    assert server.post(f"/runs/{run_id}/allow-execution")["execution_allowed"]
    assert server.get(f"/runs/{run_id}/predictive", source="fresh")["source"] == "fresh"
    assert marker_path.exists()


def test_import_ignores_permission_stored_in_zip(server):
    members = export_members(server, finish_small_run(server))
    record = json.loads(members["record.json"])
    assert record["execution_allowed"] is False
    members["record.json"] = json.dumps(record | {"execution_allowed": True}).encode()
    assert server.get(f"/runs/{import_members(server, members)}")["execution_allowed"] is False


@pytest.mark.extended
def test_local_runs_of_release_remain_executable(server, tmp_path):
    with Server(tmp_path / "data", "--no-worker") as server_without_worker:
        cancelled_id = server_without_worker.submit()
        server_without_worker.post(f"/runs/{cancelled_id}/cancel")
    copy_id = generate_id()
    shutil.copytree(tmp_path / "data/runs" / cancelled_id, server.data / "runs" / copy_id)
    for run_id in (finish_small_run(server), copy_id):
        remove_execution_field(server, run_id)
        server.post(f"/runs/{run_id}/resume", EXTENSION)
        assert len(server.wait(run_id)["generations"]) == 3


@pytest.mark.extended
def test_client_and_command_allow_execution(client, server, tmp_path):
    run = client.get(import_run_with_marker(server, tmp_path / "executed"))
    with pytest.raises(ConflictError, match="not allowed to execute"):
        client.submit(from_run=run.id)
    run.export("run.zip")
    assert len(run.allow_execution().resume(EXTENSION["stop"]).wait().generations()) == 3

    run_id = re.search(r"allow-execution (\w+)", command("import", "run.zip").stderr)[1]
    command("resume", run_id, "--max-generations", 3, code=2)
    command("allow-execution", run_id)
    assert len(run_json_command("resume", run_id, "--max-generations", 3)["generations"]) == 3
