"""Models and data are uploaded without modification."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from abcboard import Data, InputError, Model
from abcboard_core.store.datasets import DatasetStore
from tests.client.project import DATA, FIELDS, MODEL, SPEC, write_project
from tests.support.user import fetch_seeded_results

PRECISION_VALUES = [0.1 + 0.2, 1e-300, 1.234, 2**53 - 1.0]


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("source", "fitted", "design"),
    [
        (PRECISION_VALUES, {"data": PRECISION_VALUES}, ()),
        (np.array([[1, 2], [3, 4]]), {"data_1": [1, 3], "data_2": [2, 4]}, ()),
        (np.ma.array([1, 2], mask=[0, 1]), {"data": [1, np.nan]}, ()),
        (pd.Series(PRECISION_VALUES, name="a/b"), {"a/b": PRECISION_VALUES}, ()),
        (pd.DataFrame({"y": pd.array([1, None]), 5: True}), {"y": [1, np.nan], "5": [1, 1]}, ()),
        (pd.DataFrame({"t": [0, 5], "y": [1, 2]}).set_index("t"), {"y": [1, 2]}, ("t",)),
        (pd.DataFrame({"y": [3, 1, 2]}).query("y < 3"), {"y": [1, 2]}, ()),
        (
            pd.DataFrame({"on": pd.date_range("2024", periods=4), "y": PRECISION_VALUES}),
            {"y": PRECISION_VALUES},
            ("on",),
        ),
        ({"image": np.eye(2), "total": 2}, {"image": np.eye(2), "total": [2]}, ()),
        (Data({"dose": [1, 2], "y": [3, 4]}, design="dose"), {"y": [3, 4]}, ("dose",)),
        (Data({"id": [1, 2], "y": [3, 4]}, ignored=["id"]), {"y": [3, 4]}, ()),
    ],
)
def test_uploaded_data_preserves_full_precision(client, server, source, fitted, design):
    data = source if isinstance(source, Data) else Data(source)
    stored_dataset = DatasetStore(server.data).load_dataset(data.upload(client.connection))
    assert (list(stored_dataset.fitted), stored_dataset.design) == (list(fitted), design)
    for name, values in fitted.items():
        np.testing.assert_array_equal(stored_dataset.fitted[name], values)


def test_spec_read_options_resolve_ambiguous_file(client, server):
    spec = write_project()
    write_files({"data.csv": "y;z\n1.500;2\n"})
    with pytest.raises(InputError, match=r"data\.csv.*1\.500"):
        client.submit(spec)
    table = '{ path = "data.csv", decimal = "comma", ignored = ["z"] }'
    spec.write_text(SPEC.replace('"data.csv"', table))
    run = client.submit(spec).cancel()
    assert DatasetStore(server.data).load_dataset(run.info.spec.dataset).table.tolist() == [[1500]]


def test_model_file_upload_includes_only_imports_and_patterns(client, server):
    write_files(
        {
            "lab/fit.py": "from noise import draw\ndef run(params, rng): return draw(params, rng)",
            "lab/noise/__init__.py": "import sizes\nfrom .normal import draw",
            "lab/noise/normal.py": "from sizes import N\n"
            "def draw(params, rng): return rng.normal(params['mean'], 1, N)",
            "lab/noise/.env": "a password",
            "lab/sizes.py": "N = int(open('tables/n.txt').read())",
            "lab/tables/n.txt": "20",
            "lab/diary.py": "",
        }
    )
    model = Model("lab/fit.py:run", include=["tables"])
    run = client.fit(model=model, dataset=DATA, distance="summary", **FIELDS)
    models_directory = server.data / "runs" / run.id / "models"
    names = {path.name for path in models_directory.rglob("*")}
    assert "n.txt" in names
    assert not {".env", "diary.py"} & names
    assert fetch_seeded_results(server, run.id) == fetch_seeded_results(
        server, client.fit(write_project()).id
    )


def test_directory_upload_omits_hidden_files_and_virtual_environment(client, server):
    write_files(
        {"lab/main.py": MODEL, "lab/.key.py": "", "lab/env/pyvenv.cfg": "", "lab/env/a.py": ""}
    )
    model = Model("lab", entry="main.py").upload(client.connection)
    assert server.get(f"/models/{model}")["files"] == ["main.py"]


def test_directory_with_gallery_name_is_rejected_as_ambiguous(client):
    write_project("sir")
    with pytest.raises(InputError, match=r'both in the gallery .* "\./sir"'):
        client.submit(model="sir")
    assert client.fit("sir/fit.toml", model="./sir").info.spec.model != "sir"


def test_spec_paths_are_relative_to_spec_directory(client, server):
    write_files({"model.py": "raise SystemExit", "data.csv": "wrong"})
    assert client.fit(write_project("elsewhere")).info.dataset_name == "data.csv"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{ path = "model.py", include = ["../*"] }', "within the model's directory"),
        ('{ path = "model.py", include = ["*.txt"] }', "nothing in . matches"),
        ('{ path = "model.py", inclde = [] }', r"model\.inclde: there is no such field"),
        ('{ path = "model.py", include = 3 }', r"model\.include"),
        ('{ path = "model.py", entry = 3 }', r"model\.entry"),
        ("{ path = 3 }", r"model\.path"),
        ('{ entry = "simulate" }', r"model\.path"),
        ('"model.py:nothing"', "nothing"),
        ('""', "model: the path is empty"),
        ('{ path = "" }', "model: the path is empty"),
        ("3", "model"),
        ("model.py", r"fit\.toml: .*line 2"),
    ],
)
def test_invalid_model_in_spec_file_reports_cause(client, line, cause):
    with pytest.raises(InputError, match=cause):
        client.submit(write_project(spec=SPEC.replace('"model.py"', line)))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{ file = "data.csv" }', r"dataset\.(file|path)"),
        ('{ path = "data.csv", design = ["time"] }', "time"),
        ('{ path = "data.csv", separator = ";" }', "separator"),
        ('{ path = "data.csv", design = 3 }', r"dataset\.design"),
        ('{ path = "data.csv", header = false }', "header"),
    ],
)
def test_invalid_dataset_in_spec_file_reports_cause(client, line, cause):
    with pytest.raises(InputError, match=cause):
        client.submit(write_project(spec=SPEC.replace('"data.csv"', line)))
