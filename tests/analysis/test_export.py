import csv
import io
import zipfile

import numpy as np
import pytest

from tests.analysis.samples import import_runs
from tests.inputs.zips import zipped


def export_run(server, run_id):
    return server.api.get(f"/runs/{run_id}/export").content


def test_csv_export_has_full_precision_and_escapes_formula_names(server):
    names = ["=1+1", "<script>", 'a,"b"', "weight"]
    source = "def simulate(p, rng): return [sum(p.values()) + rng.normal()]"
    run = server.run_to_completion(
        model=server.upload_model(source),
        dataset=server.upload_dataset("y\n1\n"),
        priors={name: {"kind": "normal", "mean": 0, "sd": 1} for name in names},
        stop={"max_generations": 2},
    )
    content = server.api.get(f"/runs/{run['id']}/particles.csv").content
    header, *rows = csv.reader(io.StringIO(content.decode()))
    posterior = server.get(f"/runs/{run['id']}/posterior")
    assert header == ["'=1+1", *names[1:], "particle_weight", "distance"]
    columns = [*posterior["parameters"].values(), posterior["weights"], posterior["distances"]]
    assert np.array(rows, dtype=float).T.tolist() == columns


@pytest.mark.parametrize("scheme", ["pooled", "classic"])
def test_exported_run_imports_and_extends_identically(server, scheme):
    spec = {"distance": {"kind": "summary"}, "scheme": scheme}
    run = server.run_to_completion(**spec, stop={"max_generations": 2})
    server.api.patch(f"/runs/{run['id']}", json={"notes": "kept", "tags": ["too"]})
    (copy_id,) = import_runs(server, export_run(server, run["id"]), "run.zip")
    copy = server.get(f"/runs/{copy_id}")
    assert (copy["notes"], copy["tags"]) == ("kept", ["too"])
    assert (copy["spec"], copy["generations"]) == (run["spec"], run["generations"])
    server.post(f"/runs/{copy_id}/allow-execution")
    server.post(f"/runs/{copy_id}/resume", {"stop": {"max_generations": 3}})
    assert server.wait(copy_id)["status"] == "finished"
    reference_run = server.run_to_completion(**spec, stop={"max_generations": 3})
    assert server.get(f"/runs/{copy_id}/posterior") == server.get(
        f"/runs/{reference_run['id']}/posterior"
    )


@pytest.mark.extended
def test_rezipped_export_imports(server, normal_run):
    with zipfile.ZipFile(io.BytesIO(export_run(server, normal_run["id"]))) as archive:
        files = {f"my run/{name}": archive.read(name) for name in archive.namelist()}
    (copy_id,) = import_runs(server, zipped(files | {"__MACOSX/my run/._record.json": "clutter"}))
    expected = server.get(f"/runs/{normal_run['id']}/posterior")
    assert server.get(f"/runs/{copy_id}/posterior") == expected


def test_export_of_running_run_imports_as_cancelled(server):
    run = server.submit(distance={"kind": "summary"}, stop={"max_seconds": 60})
    server.wait(run, lambda run: run["generations"])
    content = export_run(server, run)
    server.post(f"/runs/{run}/cancel")
    (copy_id,) = import_runs(server, content)
    assert server.get(f"/runs/{copy_id}")["status"] == "cancelled"
    assert server.get(f"/runs/{copy_id}/posterior", t=0) == server.get(
        f"/runs/{run}/posterior", t=0
    )


def test_imported_history_round_trips_through_export(server, stock_history):
    choice_id = import_runs(server, stock_history.read_bytes())[1]
    (copy_id,) = import_runs(server, export_run(server, choice_id))
    original, copy = (server.get(f"/runs/{run}/posterior", model=1) for run in (choice_id, copy_id))
    assert copy == original
