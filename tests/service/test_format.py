"""Compatibility with a format 1 data directory that contains an interrupted run."""

import html
import json
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.exports import read_zip_members
from tests.support.servers import Server
from tests.support.slow_model import get_run_results

SAMPLE = Path(__file__).with_name("format-1")
RUN_STATES = {
    path.parent.name: json.loads(path.read_bytes()) for path in SAMPLE.rglob("state.json")
}


@pytest.fixture(scope="module")
def sample_server(tmp_path_factory):
    data_directory = shutil.copytree(SAMPLE, tmp_path_factory.mktemp("format") / "data")
    with Server(data_directory, "--cores", 1) as server:
        yield server


def assert_starts_with(generations, stored_generations):
    """Compare the stored fields, since later versions add others."""
    for generation, stored in zip(generations, stored_generations, strict=False):
        assert {field: generation[field] for field in stored} == stored


def test_interrupted_sample_run_resumes_automatically(sample_server):
    (run_id,) = [run_id for run_id, state in RUN_STATES.items() if state["status"] == "interrupted"]
    run, stored_generations = sample_server.wait(run_id), RUN_STATES[run_id]["generations"]
    assert (run["status"], run["starts"]) == ("finished", 2)
    assert len(run["generations"]) > len(stored_generations)
    assert_starts_with(run["generations"], stored_generations)


def test_format_version_is_raised_and_the_id_is_kept(sample_server):
    original, upgraded = (
        json.loads((path / "format.json").read_bytes()) for path in (SAMPLE, sample_server.data)
    )
    assert upgraded == original | {"version": 2}


def test_sample_runs_and_resources_are_readable(sample_server):
    runs_by_id = {run["id"]: run for run in sample_server.get("/runs")["runs"]}
    assert runs_by_id.keys() == RUN_STATES.keys()
    assert ("Größe in m", ["paper"]) in [(run["notes"], run["tags"]) for run in runs_by_id.values()]
    for run_id in runs_by_id:
        run = sample_server.wait(run_id)
        stored_means = [
            row[-1]
            for row in get_run_results(sample_server, run)["particles"]
            if row[0] == row[2] == 0
        ]
        assert (
            sample_server.get(f"/runs/{run_id}/posterior", t=0)["parameters"]["mean"]
            == stored_means
        )
    (comparison,), (model,), (dataset,) = (
        [path.name for path in (SAMPLE / subdirectory).iterdir()]
        for subdirectory in ("comparisons", "models", "datasets")
    )
    assert len(sample_server.get(f"/comparisons/{comparison}")["runs"]) == 2
    assert "def simulate" in sample_server.get(f"/models/{model}")["source"]
    assert sample_server.get(f"/datasets/{dataset}")["columns"] == ["height"]


@pytest.mark.extended
@pytest.mark.parametrize("run_id", sorted(RUN_STATES))
def test_sample_run_routes_return_stored_content(sample_server, run_id):
    run = sample_server.wait(run_id)
    sample_directory = SAMPLE / "runs" / run_id

    def get_response(route):
        response = sample_server.api.get(f"/runs/{run_id}/{route}")
        assert response.status_code == 200, response.text
        return response

    sources = [path.read_text() for path in sorted(sample_directory.glob("models/*/code/*.py"))]
    assert [model["source"] for model in get_response("source").json()] == sources != []
    if RUN_STATES[run_id]["status"] == "finished":
        expected_versions = json.loads((sample_directory / "versions.json").read_bytes())
        assert get_response("versions").json() == expected_versions
        assert get_response("log").text == ""  # The sample has no logs.
    else:
        assert get_response("versions").json()["pyabc"] == version("pyabc")
        assert "max_simulations" in get_response("log").text
    assert get_response("findings").json() == get_response("checks").json()["findings"]

    with closing(sqlite3.connect(":memory:")) as history:
        history.deserialize(get_response("history").content)
        query = "SELECT t, epsilon FROM populations WHERE t >= 0 ORDER BY t"
        thresholds = history.execute(query).fetchall()
    assert thresholds == [
        (generation["t"], generation["epsilon"]) for generation in run["generations"]
    ]

    members = read_zip_members(get_response("export").content)
    assert members["models/0/code/model.py"].decode() == sources[0]
    assert json.loads(members["record.json"])["spec"]["seed"] == run["spec"]["seed"]
    assert "history.db" in members
    report = html.unescape(get_response("report").text)
    assert run["name"] in report
    assert run["notes"] in report


def test_finished_sample_runs_can_be_extended(sample_server):
    for run_id, state in RUN_STATES.items():
        if state["status"] == "finished":
            sample_server.post(f"/runs/{run_id}/resume", {"stop": {"max_generations": 3}})
            generations = sample_server.wait(run_id)["generations"]
            assert len(generations) == len(state["generations"]) + 1 == 3
            assert_starts_with(generations, state["generations"])
