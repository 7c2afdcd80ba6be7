import html
import shutil

import pytest


@pytest.fixture(scope="module")
def intact_run_id(server):
    return server.run_to_completion(stop={"max_generations": 2})["id"]


@pytest.fixture
def run_copy(server, server_without_worker, intact_run_id, request):
    """Copy the intact run's directory to the server without a worker."""
    path = server_without_worker.data / "runs" / f"copy{abs(hash(request.node.name))}"
    shutil.copytree(server.data / "runs" / intact_run_id, path)
    assert not server_without_worker.get(f"/runs/{path.name}")["damaged"]
    yield path
    shutil.rmtree(path, ignore_errors=True)


CORRUPTIONS = {
    "missing": lambda file: file.unlink(),
    "invalid": lambda file: file.write_bytes(b"\xff{" * 500),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("name", ["record.json", "state.json", "history.db"])
def test_corrupt_run_is_flagged_and_other_runs_stay_listed(
    server_without_worker, run_copy, name, corruption
):
    other_id = server_without_worker.submit()
    CORRUPTIONS[corruption](run_copy / name)
    runs = {run["id"]: run for run in server_without_worker.get("/runs", limit=1000)["runs"]}
    assert not runs[other_id]["damaged"]
    assert (runs[run_copy.name]["damaged"], runs[run_copy.name]["status"]) == (True, "failed")
    assert name in runs[run_copy.name]["error"]
    assert (
        "damaged"
        in server_without_worker.api.get(f"/runs/{run_copy.name}/posterior").json()["detail"]
    )
    page = server_without_worker.api.get(f"{server_without_worker.url}/runs/{run_copy.name}")
    assert page.status_code == 200
    assert html.escape(runs[run_copy.name]["name"]) in page.text
    status_panel = server_without_worker.api.get(
        f"{server_without_worker.url}/panels/runs/{run_copy.name}/status"
    )
    assert name in status_panel.text
    assert server_without_worker.api.delete(f"/runs/{run_copy.name}").status_code == 204
    assert not run_copy.exists()


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_resume_rebuilds_corrupt_state_from_history(server, corruption):
    run = server.run_to_completion(stop={"max_generations": 2})
    CORRUPTIONS[corruption](server.data / "runs" / run["id"] / "state.json")
    server.post(f"/runs/{run['id']}/resume")
    resumed_run = server.wait(run["id"])
    assert (resumed_run["status"], resumed_run["generations"]) == ("finished", run["generations"])
