"""Derived quantities, predictions, many data sets and paper outputs, against closed forms."""

import re
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import abcboard
from abcboard_core.figure_names import ComparisonFigure, RunFigure
from tests.support import line
from tests.support.user import command


@pytest.fixture(scope="module")
def line_run_id(server):
    return line.fit_line(server, true_values={"a": 1, "b": 2})["id"]


@pytest.fixture
def run(client, line_run_id):
    return client.get(line_run_id)


def assert_normal_interval(low, median, high, mean, sd):
    # With 1,000 effective draws, the standard error of a 2.5% quantile is 0.085 sd.
    scores = (np.array([low, median, high]) - mean) / sd
    np.testing.assert_allclose(
        scores.T, np.broadcast_to([-1.96, 0, 1.96], scores.T.shape), atol=0.3
    )


def read_svg_text(path):
    return " ".join(ElementTree.parse(path).getroot().itertext())


def test_model_derived_quantity_appears_wherever_parameters_do(server, run):
    particles, summary = run.posterior(), run.summary().loc["total"]
    np.testing.assert_allclose(particles["total"], particles["a"] + particles["b"])
    (mean,), (sd,) = line.compute_exact_moments([[1, 1]])
    assert_normal_interval(*summary[["2.5%", "median", "97.5%"]], mean, sd)
    assert summary["true_value"] == 3
    intervals = server.get(f"/runs/{run.id}/intervals")["parameters"]
    assert intervals["total"]["median"][-1] == summary["median"]
    assert "total" in pd.read_csv(run.export("draws.csv"))
    assert run.figure("pair", x="total").layout.xaxis.title.text == "total"


def test_added_quantities_are_validated_stored_and_exported(client, server):
    run = client.get(line.fit_line(server, stop={"max_simulations": 1500})["id"])

    def compute_extra(params):
        return {"scaled": params["b"] * params["gain"] * 2}

    run.derive(compute_extra, half="scaled / 4", root="sqrt(a - 1)")
    particles = run.posterior()
    np.testing.assert_allclose(particles["half"], particles["b"] / 2)
    undefined_weight = particles["weight"][particles["a"] < 1].sum()
    assert run.summary().loc["root", "undefined_fraction"] == pytest.approx(undefined_weight)
    assert "root" in read_svg_text(run.export("marginals.svg"))
    for expressions in ({"x": "c + 1"}, {"total": "a"}, {"x": "a +"}):
        with pytest.raises(abcboard.InputError, match="expressions"):
            run.derive(**expressions)

    # An import evaluates expressions, but no function until its code is allowed to execute.
    (imported,) = client.import_file(run.export("run.zip"))
    with pytest.warns(UserWarning, match="not allowed to execute"):
        assert list(imported.summary().index) == ["a", "b", "root"]
    assert "half" in imported.allow_execution().summary().index


def test_failing_derived_function_leaves_posterior_readable(server):
    source = line.SOURCE.replace('params["a"] + params["b"]', 'params["a"].mean()')
    run = line.fit_line(server, source, stop={"max_simulations": 500})
    posterior = server.get(f"/runs/{run['id']}/posterior")
    assert (list(posterior["summary"]), posterior["derived"]) == (["a", "b"], {})
    assert "one for each particle" in posterior["derived_error"]
    assert (
        "derived()" in server.api.get(f"/runs/{run['id']}/summary.csv").headers["Abcboard-Warning"]
    )


@pytest.mark.parametrize(
    ("parameters", "slope_factor", "noise"),
    [
        ({}, 1, True),
        ({"b": "b / 2"}, 0.5, False),
        ({"gain": 0.25}, 0.25, True),
        ({"b": 0}, 0, True),
    ],
)
def test_prediction_matches_closed_form(run, parameters, slope_factor, noise):
    bands = run.predict({"t": np.array([3, 20])}, parameters, noise=noise, draws=2000).loc["y"]
    mean, sd = line.compute_exact_moments([[1, 3 * slope_factor], [1, 20 * slope_factor]])
    sd = np.hypot(sd, line.NOISE_SD * noise)
    assert bands.index.get_level_values("t").tolist() == [3, 20]
    assert_normal_interval(bands["lower"], bands["median"], bands["upper"], mean, sd)


def test_prediction_refuses_unknown_names_and_model_that_ignores_design(client, server, run):
    with pytest.raises(abcboard.InputError, match=r"design\.time: .* it has t"):
        run.predict({"time": [1]})
    with pytest.raises(abcboard.InputError, match=r"parameters\.c"):
        run.predict(parameters={"c": 1})
    source = line.SOURCE.replace('observed["t"]', "np.arange(5)")
    other = client.get(line.fit_line(server, source, stop={"max_simulations": 500})["id"])
    for times in ([10, 11], [10, 11, 12, 13, 14]):
        with pytest.raises(abcboard.ConflictError, match="read the design columns"):
            other.predict({"t": times})


def test_commands_derive_predict_and_write_methods(run):
    assert re.search(r"^steep +0\.\d+", command("derive", run.id, "steep=b > 2").stdout, re.M)
    arguments = ["--design", "t=0:10:5", "--set", "b=b/2", "--name", "$x$ & y"]
    output = command("predict", run.id, *arguments, "--output", "forecast.svg").stdout
    assert [row.split()[1] for row in output.splitlines()] == ["t", "0", "5", "10"]
    assert re.search(r"As fitted\s+\$x\$ & y\s+Data", read_svg_text("forecast.svg"))

    methods = run.methods()
    assert command("methods", run.id).stdout.startswith(methods.text)
    for setting in ("normal(mean = 0, sd = 3)", "gain fixed at 1", "normal(sd = 0.5)", "5,000 sim"):
        assert setting in methods.text
    cited_keys = ",".join(re.findall(r"\\citep\{(.*?)\}", methods.latex)).split(",")
    assert cited_keys == re.findall(r"@\w+\{(\w+),", methods.bibtex)
    assert "ABC-SMC" not in methods.text
    run.derive(steep=None)


def test_methods_cite_scheme_and_distance_of_the_run(client, server):
    spec = {"distance": {"kind": "sliced_wasserstein", "projections": 7}, "scheme": "classic"}
    run = client.get(server.run_to_completion(**spec, stop={"max_generations": 2})["id"])
    methods = run.methods(t=0)
    assert re.findall(r"@\w+\{(\w+),", methods.bibtex) == [
        "toni2009",
        "nadjahi2020",
        "schaelte2022",
    ]
    assert "projections = 7" in methods.text
    assert f"threshold of {run.json['generations'][0]['epsilon']:.4g}" in methods.text


def test_summary_tables_hold_the_summary(run):
    summary = run.summary()
    table = pd.read_csv(run.export("summary.csv"), index_col="parameter")
    np.testing.assert_allclose(table["97.5%"], summary["97.5%"])
    rows = [row.split(" & ") for row in run.export("table.tex").read_text().splitlines()]
    means = {cells[0]: float(cells[1]) for cells in rows[3:] if len(cells) == 5}
    assert means == pytest.approx(summary["mean"].to_dict(), abs=0.001)


def test_pdf_figure_has_vector_text_and_empty_figure_is_refused(run):
    content = run.export("corner.pdf").read_bytes()
    assert content.startswith(b"%PDF")
    assert b"/FontFile2" in content
    assert b"/Subtype /Image" not in content
    with pytest.raises(abcboard.ConflictError, match="one model"):
        run.export("model_probabilities.pdf")


@pytest.mark.slow
def test_every_figure_renders_as_svg(client, run):
    names = set(get_args(RunFigure)) - {"model_probabilities", "coverage", "failures"}
    for name in names:
        assert read_svg_text(run.export(f"{name}.svg", scenarios=[{}])).strip()
    for name in get_args(ComparisonFigure):
        assert read_svg_text(abcboard.Comparison([run]).export(f"{name}.svg")).strip()


def test_each_data_set_or_group_gets_its_own_run(client, server):
    slopes = {"north": 2.0, "=south": -1.0}
    frames = {
        site: pd.DataFrame({"t": line.TIMES, "y": slope * line.TIMES, "site": site})
        for site, slope in slopes.items()
    }
    Path("sites.csv").write_text(pd.concat(frames.values()).sort_values("t").to_csv(index=False))
    spec = line.SPEC | {"model": server.upload_model(line.SOURCE, "line"), "seed": 3}
    spec["stop"] = {"max_simulations": 2000}
    datasets = {site: frame.set_index("t")[["y"]] for site, frame in frames.items()}
    separate = client.compare(spec, datasets=datasets, name="Sites", progress=False)
    table = abcboard.Data("sites.csv", design=["t"])
    split = client.compare(spec, dataset=table, split_by="site", name="Sites", progress=False)

    assert [run.name for run in separate] == ["Sites: north", "Sites: =south"]
    assert [run.name for run in split] == ["Sites: site = north", "Sites: site = =south"]
    summary = separate.summary()
    assert summary["dataset"].unique().tolist() == ["north", "'=south"]
    estimates = summary[summary["parameter"] == "b"]
    np.testing.assert_allclose(estimates["median"], list(slopes.values()), atol=0.05)
    assert split.summary()["mean"].tolist() == summary["mean"].tolist()
    medians = [trace.x for trace in separate.figure("forest").data if trace.name == "Median"]
    assert list(medians[1]) == estimates["median"].tolist()
    assert "north" in read_svg_text(separate.export("forest.svg"))

    separate.resume({"max_simulations": 2500}).wait(progress=False)
    assert [run.json["simulations"] for run in separate] == [2500, 2500]
    with pytest.raises(abcboard.ConflictError, match="already met"):
        separate.resume({"max_simulations": 2500})
    with pytest.raises(abcboard.InputError, match=r"split_by: .*it has|no column 'farm'"):
        client.submit_comparison(spec, dataset=table, split_by="farm")
