"""The exports of runs at the limits of a valid spec can be imported."""

import pytest

from tests.analysis.samples import import_runs
from tests.inputs.zips import zipped
from tests.support.exports import SOURCE, SPEC
from tests.support.servers import Server
from tests.support.slow_model import PRIORS


def copy_through_export(server: Server, run_id: str, route: str = "export") -> str:
    (copy_id,) = import_runs(server, server.api.get(f"/runs/{run_id}/{route}").content)
    return copy_id


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_run_with_51_parameters_and_100000_particles_imports(server):
    source = """
        def simulate_batch(params, rng): return rng.normal(params["p0"])[:, None]
        def observed(): return [0.0]
    """
    run_id = server.run_to_completion(
        model=server.upload_model(source),
        priors={f"p{index}": PRIORS["mean"] for index in range(51)},
        population_size=100_000,
        stop={"max_generations": 1},
    )["id"]
    expected = server.get(f"/runs/{run_id}/intervals")
    for route in ("export", "history"):
        copy_id = copy_through_export(server, run_id, route)
        assert server.get(f"/runs/{copy_id}/intervals") == expected
        server.api.delete(f"/runs/{copy_id}")
    server.api.delete(f"/runs/{run_id}")


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"d/" * 49 + "table.txt": "1"}, id="50 levels"),
        pytest.param(
            {f"tables/{index}": "1" for index in range(9_999)},
            id="10,000 files",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_run_with_model_at_upload_limit_imports(server, files):
    archive = zipped(files | {"model.py": SOURCE})
    model_id = server.post("/models/archive", files={"file": ("model.zip", archive)})["id"]
    run_id = server.submit(model=model_id, **SPEC)
    server.post(f"/runs/{run_id}/cancel")
    code_directory = server.data / "runs" / copy_through_export(server, run_id) / "models/0/code"
    assert all((code_directory / name).read_text() == "1" for name in files)


def test_run_that_failed_before_its_first_generation_imports(server):
    model_id = server.upload_model(SOURCE + "raise ValueError('broken model')")
    run = server.wait(server.submit(model=model_id, **SPEC))
    copy = server.get(f"/runs/{copy_through_export(server, run['id'])}")
    assert (copy["status"], copy["error"], copy["damaged"]) == ("failed", run["error"], False)


def test_imported_pyabc_runs_have_reports(server, stock_history):
    run_ids = import_runs(server, stock_history.read_bytes(), "stock.db")
    paths = [f"/runs/{run_id}/report" for run_id in run_ids] + [f"/report?runs={','.join(run_ids)}"]
    for path in paths:
        response = server.api.get(path)
        assert response.status_code == 200
        assert "stock, run " in response.text
