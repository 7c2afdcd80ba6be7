"""Models and data sets over REST."""

import pytest

from abcboard_frontend.launch import load_model_templates
from tests.inputs.posteriors import fit_posterior, mean
from tests.inputs.zips import zipped

UNIFORM = {"kind": "uniform", "low": 0.1, "high": 5}
SHORT_RUN = {"population_size": 50, "stop": {"max_simulations": 1500}}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"source": "x = 1\ndef simulate(p, rng)\n    pass"}, "line 2: expected ':'"),
        ({"source": "def run(p):\n    model = 1"}, "functions as the entry: run"),
        ({"source": "def model(p): pass", "entry": "run"}, "entry: model.py defines no run"),
        ({"source": "x = " + "-" * 100_000 + "1"}, "cannot be read as Python"),
        ({"source": "a\0"}, "null bytes"),
        ({"source": "#" * 3_000_000}, "limit of 2 MB"),
        ({"source": "model = 1", "base": "nothing"}, "base: "),
    ],
    ids=range(7),
)
def test_invalid_model_source_returns_422(server, fields, message):
    response = server.api.post("/models", json={"name": "wrong", **fields})
    assert response.status_code == 422
    assert message in response.json()["detail"]


def test_server_does_not_execute_uploaded_model(server, tmp_path):
    model = server.upload_model(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef model(p): pass")
    server.get(f"/models/{model}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("prefix", ["", "\ufeff", "# coding: latin-1\n"])
def test_source_encoding_preserves_non_ascii_names(server, prefix):
    model = server.upload_model(prefix + "def model(p):\r\n    return p['µ']\r\n")
    assert server.get(f"/models/{model}")["parameters"] == ["µ"]


def test_edit_creates_version_and_run_is_repeatable_after_input_deletion(server):
    source = "from lib import GAIN\ndef run(params, rng):\n    return [GAIN * params['a']]\n"
    archive = zipped({"gain/main.py": source, "gain/lib.py": "GAIN = 2"})
    first = server.post(
        "/models/archive", files={"file": ("gain.zip", archive)}, data={"entry": "main.py:run"}
    )
    edit = {
        "name": "gain",
        "source": source.replace("[GAIN", "[2 * GAIN"),
        "entry": "run",
        "base": first["id"],
    }
    second = server.post("/models", edit)
    assert (first["version"], second["version"]) == (1, 2)
    assert server.post("/models", edit) == second

    data = server.post("/datasets", files={"file": ("d.csv", "t,y\n1,4\n")}, data={"design": "t"})
    spec = SHORT_RUN | {"dataset": data["id"], "priors": {"a": UNIFORM}}
    runs = [server.run_to_completion(model=model["id"], **spec) for model in (first, second)]
    means = [mean(server.get(f"/runs/{run['id']}/posterior"), "a") for run in runs]
    assert means == pytest.approx([2, 1], abs=0.05)

    server.api.delete(f"/models/{first['id']}").raise_for_status()
    server.api.delete(f"/datasets/{data['id']}").raise_for_status()
    assert first not in server.get("/models")
    repeated_posterior = fit_posterior(server, **server.post(f"/runs/{runs[0]['id']}/copy"))
    assert mean(repeated_posterior, "a") == means[0]


def test_changing_column_roles_creates_new_dataset(server):
    first = server.post("/datasets", files={"file": ("a.csv", "day;y;z\n1;2,5;\n2;3;4\n3;1;1\n")})
    assert (first["columns"], first["rows"], first["design"]) == (["day", "y", "z"], 3, [])
    with_roles = server.post(
        f"/datasets/{first['id']}/columns", {"design": ["day"], "ignored": ["z"]}
    )
    details = server.get(f"/datasets/{with_roles['id']}")
    assert [column["head"] for column in details["preview"]] == [
        [1, 2, 3],
        [2.5, 3, 1],
        [None, 4, 1],
    ]
    assert "'day'" in details["series"]
    (trace,) = server.get(f"/datasets/{with_roles['id']}/figure")["data"]
    assert (trace["x"], trace["y"]) == ([1, 2, 3], [2.5, 3, 1])
    assert server.post(f"/datasets/{with_roles['id']}/columns", {}) == first
    for invalid_roles in ({"design": ["w"]}, {"ignored": ["day", "y", "z"]}):
        assert (
            server.api.post(f"/datasets/{first['id']}/columns", json=invalid_roles).status_code
            == 422
        )


@pytest.mark.parametrize(
    "values", [[5, 5], [1e308, -1e308, 0], [1e20, 1e20], [1, 1 + 2e-16, 1], ["NA", 0.5]]
)
def test_preview_supports_extreme_and_constant_values(server, values):
    data = server.upload_dataset("\n".join(map(str, ["y", *values])))
    assert server.get(f"/datasets/{data}")["rows"] == len(values)
    (bars,) = server.get(f"/datasets/{data}/figure")["data"]
    assert sum(bars["y"]) == len(values) - values.count("NA")


@pytest.mark.extended
@pytest.mark.parametrize("title", load_model_templates())
def test_editor_template_runs(server, title):
    model = server.post("/models", {"name": title, "source": load_model_templates()[title]})
    data = server.post(
        "/datasets", files={"file": ("d", "time,y\n0,1\n1,2\n2,3\n")}, data={"design": "time"}
    )
    kinds = {"summary": "summary", "distance": "custom"}
    run = server.run_to_completion(
        model=model["id"],
        dataset=None if "observed" in model["defines"] else data["id"],
        priors=dict.fromkeys(model["parameters"], UNIFORM),
        distance={
            "kind": next((kinds[name] for name in model["defines"] if name in kinds), "euclidean")
        },
        **SHORT_RUN,
    )
    assert run["generations"][-1]["epsilon"] < run["generations"][0]["epsilon"]
