"""Text and infinite design columns, from each upload interface through to a run's results."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from abcboard import Client, Data, InputError
from abcboard_core.dataset import Dataset
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.store.inputs import read_dataset
from tests.analysis.samples import import_runs
from tests.inputs.posteriors import mean
from tests.support.form import upload, visit

COLUMNS = {
    "strain": ["wild", "wild", "mutant", "mutant"],
    "time": [1, math.inf, 1, math.inf],
    "level": [1, 2, 2.5, 5],
}
CSV = pd.DataFrame(COLUMNS).to_csv(index=False)
MODEL = """
import numpy as np

def simulate(params, rng, observed):
    plateau = np.where(observed["strain"] == "wild", params["wild"], params["mutant"])
    return plateau * (1 - 0.5 ** observed["time"].to_numpy()) + rng.normal(0, 0.05, 4)
"""


def upload_table(server, content=CSV, **fields):
    return server.post("/datasets", files={"file": ("strains.csv", content)}, data=fields)


@pytest.fixture
def client(server):
    with Client(server.url, token=server.token) as client:
        yield client


@pytest.mark.extended
def test_run_with_text_and_infinite_design_fits_and_survives_export(server):
    prior = {"kind": "uniform", "low": 0, "high": 8}
    run = server.run_to_completion(
        model=server.upload_model(MODEL),
        dataset=upload_table(server, design=["strain", "time"])["id"],
        priors={"wild": prior, "mutant": prior},
        distance={"kind": "euclidean"},
        stop={"max_simulations": 4000},
    )
    posterior = server.get(f"/runs/{run['id']}/posterior")
    assert [mean(posterior, "wild"), mean(posterior, "mutant")] == pytest.approx([2, 5], abs=0.15)

    archive = server.api.get(f"/runs/{run['id']}/export").content
    (imported_id,) = import_runs(server, archive, "run.zip")
    for run_id in (run["id"], imported_id):
        (panel,) = server.get(f"/runs/{run_id}/predictive")["panels"]
        assert (panel["x"], panel["observed"]) == ([1, 2, 3, 4], COLUMNS["level"])
    stored = read_dataset(server.data / "runs" / imported_id / "dataset")
    np.testing.assert_equal(stored.arrays, COLUMNS)


def test_text_column_is_ignored_until_selected_as_design(server):
    metadata = upload_table(server, design="time")
    assert (metadata["design"], metadata["ignored"]) == (["time"], ["strain"])
    path = f"/datasets/{metadata['id']}/columns"
    assert server.post(path, {"design": ["time"]}) == metadata
    both_as_design = {"design": ["strain", "time"]}
    assert server.post(path, both_as_design) == upload_table(server, **both_as_design)
    response = server.api.post(path, json={"design": ["strain"]})
    assert response.status_code == 422
    assert "Row 2, column 'time': 'inf' is not a finite number" in response.text


def test_preview_and_figure_show_rows_with_infinite_time(server):
    content = "arm,time,y\na,0,1\nb,1,2\nc,inf,3\n"
    dataset_id = upload_table(server, content, design=["arm", "time"])["id"]
    heads = [column["head"] for column in server.get(f"/datasets/{dataset_id}")["preview"]]
    assert heads == [["a", "b", "c"], [0, 1, "inf"], [1, 2, 3]]
    (trace,) = server.get(f"/datasets/{dataset_id}/figure")["data"]
    assert (trace["x"], trace["y"]) == ([1, 2, 3], [1, 2, 3])


def test_selecting_column_with_missing_value_as_design_raises_error(server):
    metadata = upload_table(server, "dose,y\n1,1.5\n,2.5\n")
    response = server.api.post(f"/datasets/{metadata['id']}/columns", json={"design": ["dose"]})
    assert response.status_code == 422
    assert "Row 2, column 'dose': a design column cannot have an empty cell" in response.text


LABELED = COLUMNS | {"strain": ["#1", "none", "a, b", "#1"]}


@pytest.mark.parametrize(
    "data",
    [
        Data(pd.DataFrame(LABELED), design=["strain", "time"]),
        Data(pd.DataFrame(LABELED).astype({"strain": "category"}).set_index(["strain", "time"])),
        Data(LABELED, design=["strain", "time"]),
        Data(dict(pd.DataFrame(LABELED).items()), design=["strain", "time"]),
    ],
)
def test_client_uploads_text_and_infinite_design_columns(client, server, data):
    dataset = DatasetStore(server.data).load_dataset(data.upload(client.connection))
    np.testing.assert_equal(dataset.arrays, LABELED)
    assert dataset.design == ("strain", "time")


def test_client_error_names_missing_label(client):
    frame = pd.DataFrame({"arm": ["a", None], "y": [1, 2]})
    for source in (frame, dict(frame.items())):
        with pytest.raises(InputError, match="column 'arm': a design column cannot have an empty"):
            Data(source, design="arm").upload(client.connection)


def test_spec_file_selects_text_design_column_and_header_row(client, server, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "data.csv").write_text(f"Assay\n{CSV}")
    (tmp_path / "fit.toml").write_text("""
        model = "model.py"
        dataset = { path = "data.csv", design = ["strain", "time"], header_row = 2 }
        priors.wild = { kind = "uniform", low = 0, high = 8 }
        priors.mutant = { kind = "uniform", low = 0, high = 8 }
    """)
    run = client.submit(tmp_path / "fit.toml").cancel()
    dataset = DatasetStore(server.data).load_dataset(run.info.spec.dataset)
    np.testing.assert_equal(dataset.arrays, COLUMNS)


@pytest.mark.extended
def test_form_selects_text_and_infinite_design_columns(page):
    visit(page)
    upload(page, "Upload a data file", "strains.csv", CSV)
    expect(page.locator("#data-error")).to_contain_text("list the column in design")
    page.locator("#reading [data-key=design]").fill("time")
    page.locator("#read-again").click()
    role = page.get_by_label("Use of strain")
    expect(role.locator("option")).to_have_text(["Design", "Ignored"])
    with page.expect_response("**/columns") as response:
        role.select_option("design")
    assert response.value.json()["design"] == ["strain", "time"]
    second_row = page.locator("#data-preview tbody tr").nth(1)
    expect(second_row.locator("td")).to_have_text(["wild", "inf", "2"])


def test_numeric_dataset_keeps_its_released_id(tmp_path):
    released = DatasetStore(Path(__file__).parents[1] / "service" / "format-1")
    (metadata,) = released.list_metadata()
    dataset = Dataset(released.load_arrays(metadata.id))
    assert (
        DatasetStore(tmp_path).add_dataset(metadata.name, dataset, notes=metadata.notes).id
        == metadata.id
    )
