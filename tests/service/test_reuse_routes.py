"""Stored simulations and their reuse, through the REST API."""

import io

import numpy as np
import pytest

from tests.support.engine import normal, uniform
from tests.support.exports import export_members, import_members

MODEL = """
def simulate(params, rng, observed):
    noise = params["sd"] * rng.normal(size=len(observed))
    return params["slope"] * observed["t"].to_numpy() + noise
"""
PRIORS = {"slope": normal(0, 2), "sd": {"kind": "fixed", "value": 1}}
RESCORE_ONLY = {"stop": {"max_simulations": 0}}


def upload_series(server, times, values):
    rows = "".join(f"{t},{y}\n" for t, y in zip(times, values, strict=True))
    files = {"file": ("series.csv", f"t,y\n{rows}")}
    return server.post("/datasets", files=files, data={"design": "t"})["id"]


def download_simulations(server, run_id):
    response = server.api.get(f"/runs/{run_id}/simulations")
    assert response.status_code == 200, response.text
    return dict(np.load(io.BytesIO(response.content)))


def get_refusal(server, spec):
    response = server.api.post("/runs", json=spec)
    assert response.status_code == 422, response.text
    return response.text


@pytest.fixture(scope="module")
def spec(server):
    dataset = upload_series(server, [1, 2, 3], [1.1, 2.3, 2.8])
    model = server.upload_model(MODEL, "line")
    settings = {"distance": {"kind": "euclidean"}, "stop": {"max_simulations": 1000}}
    return {"model": model, "dataset": dataset, "priors": PRIORS} | settings


@pytest.fixture(scope="module")
def source(server, spec):
    return server.run_to_completion(**spec)


def test_other_data_of_the_same_design_is_fitted_without_simulating(server, spec, source):
    dataset = upload_series(server, [1, 2, 3], [1.5, 3, 4.5])
    run = server.run_to_completion(
        **spec | RESCORE_ONLY | {"dataset": dataset}, reuse=[source["id"]]
    )
    assert (run["simulations"], run["reused_simulations"]) == (0, source["stored_simulations"])
    stored = download_simulations(server, run["id"])
    assert stored["reused"].all()
    distances = np.linalg.norm(stored["output/data"] - [1.5, 3, 4.5], axis=1)
    assert run["generations"][-1]["epsilon"] == pytest.approx(np.sort(distances)[99])
    scores = server.get("/scoreboard", runs=f"{source['id']},{run['id']}")["scores"]
    assert scores[1]["simulations"] == scores[1]["curve"]["simulations"][0] == len(distances)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"priors": PRIORS | {"slope": normal(0, 4)}}, "slope is wider here or shifted"),
        ({"priors": PRIORS | {"sd": {"kind": "fixed", "value": 2}}}, "fixed at 1 there"),
        ({"priors": PRIORS | {"sd": uniform(0, 2)}}, "but inferred here"),
        ({"priors": PRIORS | {"offset": normal(0, 1)}}, "its parameters are slope, sd"),
        ({"priors": PRIORS | {"slope": {"kind": "integer", "low": 0, "high": 2}}}, "an integer"),
        ({"epsilon": {"thresholds": [3, 2]}}, "set the first threshold"),
        ({"epsilon": {"thresholds": [3], "keep_ties": True}}, "keep_ties applies to quantile"),
        ({"reuse": ["unknown"]}, "There is no run"),
        ({"reuse": None} | RESCORE_ONLY, "at least 1 without reuse"),
    ],
)
def test_incompatible_spec_is_refused_with_the_reason(server, spec, source, changes, message):
    assert message in get_refusal(server, spec | {"reuse": [source["id"]]} | changes)


def test_another_model_or_design_is_refused(server, spec, source):
    spec = spec | {"reuse": [source["id"]]}
    model = server.upload_model(MODEL.replace("+", "-"), "line")
    assert "differs from this run's model" in get_refusal(server, spec | {"model": model})
    dataset = upload_series(server, [1, 2, 4], [1.1, 2.3, 2.8])
    assert "another design" in get_refusal(server, spec | {"dataset": dataset})


def test_wider_support_is_refused(server, spec):
    source = server.run_to_completion(**spec | {"priors": PRIORS | {"slope": uniform(0, 2)}})
    changes = {"priors": PRIORS | {"slope": uniform(0, 2.5)}, "reuse": [source["id"]]}
    assert "is wider here, [0, 2.5], than there, [0, 2]" in get_refusal(server, spec | changes)


def test_model_that_reads_fitted_values_serves_only_its_own_data(server, spec):
    spec = spec | {"model": server.upload_model(MODEL.replace('"t"', '"y"'), "reads y")}
    spec["reuse"] = [server.run_to_completion(**spec)["id"]]
    assert server.run_to_completion(**spec | RESCORE_ONLY)["generations"]
    dataset = upload_series(server, [1, 2, 3], [2, 4, 6])
    assert "may read fitted values" in get_refusal(server, spec | {"dataset": dataset})


def test_run_that_keeps_nothing_is_neither_downloaded_nor_reused(server, spec):
    run_id = server.run_to_completion(**spec, keep_simulations="none")["id"]
    assert server.api.get(f"/runs/{run_id}/simulations").status_code == 409
    assert "no stored simulations" in get_refusal(server, spec | {"reuse": [run_id]})


def test_reuse_survives_deletion_of_its_source_and_an_export(server, spec):
    source_id = server.run_to_completion(**spec, seed=3)["id"]
    body = {"distance": {"kind": "euclidean", "p": 1}, "max_simulations": 300}
    run_id = server.wait(server.post(f"/runs/{source_id}/rescore", body)["id"])["id"]
    assert server.api.delete(f"/runs/{source_id}").status_code == 204
    copy_id = import_members(server, export_members(server, run_id))
    server.post(f"/runs/{copy_id}/allow-execution")
    for each in (run_id, copy_id):
        server.post(f"/runs/{each}/resume", {"stop": {"max_simulations": 900}})
        assert server.wait(each)["simulations"] == 900
    assert server.get(f"/runs/{run_id}/posterior") == server.get(f"/runs/{copy_id}/posterior")
    stored = download_simulations(server, run_id)
    assert 0 < stored["reused"].sum() < len(stored["reused"])
    np.testing.assert_equal(download_simulations(server, copy_id), stored)


def test_rescoring_calls_neither_the_model_nor_observed(server, tmp_path):
    log = tmp_path / "calls"
    source_code = f"""
    import numpy as np
    def simulate(params, rng):
        open({str(log)!r}, "a").close()
        return rng.normal(params["slope"], 1, size=4)
    def observed():
        return simulate({{"slope": 1}}, np.random.default_rng(0))
    """
    model = server.upload_model(source_code, "logged")
    source = server.run_to_completion(
        model=model, priors=PRIORS, distance={"kind": "summary"}, stop={"max_simulations": 500}
    )
    log.unlink()
    run_id = server.post(f"/runs/{source['id']}/rescore", {"distance": {"kind": "energy"}})["id"]
    assert server.wait(run_id)["generations"]
    server.get(f"/runs/{run_id}/checks")
    assert not log.exists()


@pytest.mark.parametrize("is_upload", [True, False])
def test_runs_of_a_comparison_share_their_inputs(server, spec, is_upload):
    fields = spec if is_upload else {"model": "two_moons", "stop": {"max_simulations": 100}}
    body = fields | {"distances": [{"kind": "euclidean"}], "replicates": 3, "population_size": 20}
    body.pop("distance", None)
    run_ids = server.post("/comparisons", body)["runs"]
    for name in ("models/0/code/model.py", "dataset/arrays.npz"):
        assert len({(server.data / "runs" / each / name).stat().st_ino for each in run_ids}) == 1
