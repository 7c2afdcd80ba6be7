import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyabc
import pytest
from pyabc.storage.dataframe_bytes_storage import df_to_bytes_csv, df_to_bytes_parquet

from abcboard_core.analysis.population import StoredGeneration
from abcboard_core.analysis.predictive import compute_accepted_predictive
from abcboard_core.blobs import decode_numeric_blob
from abcboard_core.errors import ConflictError
from abcboard_core.transfer.imports import import_file
from tests.analysis.samples import edit_database, encode_npy, get_error_detail, import_runs

FORMAT_1 = Path(__file__).with_name("pyabc-0.12.15.sqlite")
"""Written by that version. Run 1 has one model; run 2 chooses between two."""
TO_FORMAT_0 = "DROP TABLE version; ALTER TABLE particles DROP COLUMN proposal_id"


@pytest.fixture(scope="module")
def run_ids(server, stock_history):
    return import_runs(server, stock_history.read_bytes())


def assert_reads_as_pyabc(server, run_id, path, history_id):
    history = pyabc.History(f"sqlite:///{path}", _id=history_id)
    run = server.get(f"/runs/{run_id}")
    table = history.get_all_populations().query("t >= 0")
    assert [g["epsilon"] for g in run["generations"]] == list(table["epsilon"])
    assert [g["simulations"] for g in run["generations"]] == list(table["samples"])
    assert run["simulations"] == history.total_nr_simulations
    assert run["model_names"] == history.model_names()
    assert run["walltime_s"] > 0
    for t, generation in enumerate(run["generations"]):
        probabilities = history.get_model_probabilities(t)["p"]
        assert (generation["model_probabilities"] or [1]) == pytest.approx(list(probabilities))
        all_weights = history.get_weighted_distances(t)["w"]
        assert generation["ess"] == pytest.approx(1 / (all_weights**2).sum())
        for model in probabilities.index:
            frame, weights = history.get_distribution(model, t)
            posterior = server.get(f"/runs/{run_id}/posterior", t=t, model=model)
            assert posterior["parameters"] == frame.to_dict("list")
            assert posterior["weights"] == pytest.approx(weights, rel=1e-12)


def test_imported_runs_match_stock_pyabc(server, run_ids, stock_history):
    assert [server.get(f"/runs/{run}")["name"] for run in run_ids] == ["fit, run 1", "fit, run 2"]
    for history_id, run in enumerate(run_ids, 1):
        assert_reads_as_pyabc(server, run, stock_history, history_id)


@pytest.mark.extended
def test_old_history_formats_match_pyabc_after_migration(server, tmp_path):
    migrated, downloaded = tmp_path / "migrated.db", tmp_path / "downloaded.db"
    command = [Path(sys.executable).with_name("abc-migrate"), "--src", FORMAT_1, "--dst", migrated]
    process = subprocess.run(command, capture_output=True, text=True)
    assert migrated.exists(), process.stdout + process.stderr
    for script in ("", TO_FORMAT_0):
        single, choice = import_runs(server, edit_database(FORMAT_1.read_bytes(), script))
        assert_reads_as_pyabc(server, single, migrated, 1)
        assert_reads_as_pyabc(server, choice, migrated, 2)
    downloaded.write_bytes(server.api.get(f"/runs/{choice}/history").content)
    assert_reads_as_pyabc(server, choice, downloaded, 2)


def test_imported_history_serves_only_views_that_need_no_model(server, run_ids, normal_run):
    sample, choice = run_ids
    assert server.get(f"/runs/{sample}/posterior")["summary"]["b"]["true_value"] == 0.5
    assert [p["name"] for p in server.get(f"/runs/{sample}/predictive")["panels"]] == ["y", "count"]
    (panel,) = server.get(f"/runs/{choice}/predictive", model=1)["panels"]
    assert (panel["name"], panel["observed"]) == ("table: y", [0.5, 0.75, 1, 1.25])
    assert server.get(f"/runs/{choice}/intervals", model=1)["t"] == [0, 1]
    assert server.get(f"/runs/{sample}/findings")[0]["kind"] == "few_effective_particles"
    scoreboard = server.get("/scoreboard", runs=",".join([*run_ids, normal_run["id"]]))
    assert all(score["ess"] for score in scoreboard["scores"])
    for view in ("predictive?source=fresh", "posterior?adjusted=true", "coverage/estimate"):
        assert "imported" in get_error_detail(server.api.get(f"/runs/{sample}/{view}"), 409)


def test_reimported_history_scores_like_original_run(server, normal_run):
    (copy_id,) = import_runs(server, server.api.get(f"/runs/{normal_run['id']}/history").content)
    scoreboard = server.get(
        "/scoreboard", runs=f"{normal_run['id']},{copy_id}", reference=normal_run["id"]
    )
    original_score, imported_score = scoreboard["scores"]
    assert imported_score["error"] == pytest.approx(original_score["error"])
    assert imported_score["reference_distance"] == pytest.approx(0, abs=1e-5)
    assert not any("different data" in warning for warning in scoreboard["warnings"])


def test_non_finite_history_values_are_excluded_from_json(server, stock_history):
    script = """
        UPDATE populations SET epsilon = 1e999, nr_samples = NULL;
        UPDATE samples SET distance = 1e999 WHERE id = 2;
    """
    run = import_runs(server, edit_database(stock_history.read_bytes(), script))[0]
    posterior = server.get(f"/runs/{run}/posterior", t=0)
    assert posterior["distances"][0] is None
    assert posterior["epsilon"] == max(posterior["distances"][1:])


def test_import_does_not_modify_or_unpickle_upload(data_directory, stock_history, tmp_path):
    marker = tmp_path / "unpickled"

    class UnpicklingProbe:
        def __reduce__(self):
            return Path.touch, (marker,)

    blob = encode_npy(np.array([UnpicklingProbe()]), allow_pickle=True).hex()
    content = edit_database(
        stock_history.read_bytes(), f"UPDATE summary_statistics SET value = x'{blob}'"
    )
    (upload := tmp_path / "upload.db").write_bytes(content)
    with upload.open("r+b") as file:
        run_directory = data_directory.get_run_directory(
            import_file(data_directory, file, upload.name)[0]
        )
    with pytest.raises(ConflictError, match="no observed data"):
        compute_accepted_predictive(
            StoredGeneration.from_run(run_directory, run_directory.read_run())
        )
    assert upload.read_bytes() == content
    assert not marker.exists()


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_table_blob_decodes_to_numeric_columns(file_format):
    if file_format == "parquet":
        pytest.importorskip("pyarrow")
    frame = pd.DataFrame({"a": [0.1, np.nan], "n": [1, 2], "text": ["x", "y"]}, index=[5, 9])
    blob = {"csv": df_to_bytes_csv, "parquet": df_to_bytes_parquet}[file_format](frame)
    np.testing.assert_equal(decode_numeric_blob("t", blob), {"t: a": [0.1, np.nan], "t: n": [1, 2]})


@pytest.mark.parametrize("array", [3, True, np.arange(6, dtype=">i2").reshape(2, 3).T, np.eye(2)])
def test_array_blob_decodes_like_numpy_load(array):
    expected = np.atleast_1d(np.load(io.BytesIO(encode_npy(array))))
    np.testing.assert_array_equal(decode_numeric_blob("a", encode_npy(array))["a"], expected)
