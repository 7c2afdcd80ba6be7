"""Tests of the figure data that the API returns to pages, reports and notebooks."""

import json
import re
from typing import get_args

import numpy as np
import plotly.graph_objects as go
import pytest
from matplotlib.path import Path
from scipy.integrate import trapezoid

from abcboard_backend.views.comparison import ComparisonFigure
from abcboard_backend.views.run import RunFigure
from abcboard_frontend import formats

MIXED_PRIOR_SOURCE = """
def simulate(params, rng):
    return [rng.binomial(params["n"], 0.5), rng.normal(params["rate"], 0.5), params["share"]]

def observed():
    return [5, 0.1, 50]
"""


def find_traces(figure, name):
    return [trace for trace in figure["data"] if trace["name"] == name]


def test_figures_pass_plotly_validation(server, comparison, run):
    run_ids = ",".join(member["id"] for member in comparison["runs"])
    for name in get_args(RunFigure):
        figure = go.Figure(server.get(f"/runs/{run['id']}/figures/{name}", placeholder=True))
        # The run has one model, and no scenario, coverage check or failed simulation.
        placeholders = ("model_probabilities", "predictions", "coverage", "failures")
        assert bool(figure.data) == (name not in placeholders), name
    for name in get_args(ComparisonFigure):
        assert go.Figure(server.get(f"/figures/{name}", runs=run_ids)).data


def test_marginals_use_scale_and_support_of_priors(server):
    priors = {
        "n": {"kind": "integer", "low": 1, "high": 20},
        "rate": {"kind": "log_uniform", "low": 1e-3, "high": 10},
        "share": {"kind": "uniform", "low": 10, "high": 50},
    }
    model = server.upload_model(MIXED_PRIOR_SOURCE)
    run_id = server.run_to_completion(model=model, priors=priors, stop={"max_generations": 4})["id"]
    posterior = server.get(f"/runs/{run_id}/posterior")
    figure = server.get(f"/runs/{run_id}/figures/marginals")
    n, rate, share = find_traces(figure, "Raw posterior")

    masses = np.bincount(np.array(posterior["parameters"]["n"], int), posterior["weights"])
    assert n["type"] == "bar"
    assert n["y"] == pytest.approx(masses[np.array(n["x"], int)])
    assert figure["layout"]["xaxis2"]["type"] == "log"
    assert trapezoid(rate["y"], np.log10(rate["x"])) == pytest.approx(1, abs=0.01)
    assert min(share["x"]) >= 10
    assert max(share["x"]) == 50
    assert trapezoid(share["y"], share["x"]) == pytest.approx(1, abs=0.01)
    assert len(server.get(f"/runs/{run_id}/figures/corner")["layout"]["annotations"]) == 5


def test_pair_contours_enclose_nominal_posterior_mass(server):
    run = server.run_to_completion(population_size=2000, stop={"max_generations": 2})
    posterior = server.get(f"/runs/{run['id']}/posterior")
    points = np.column_stack([posterior["parameters"][name] for name in ("p1", "p0")])
    figure = server.get(f"/runs/{run['id']}/figures/pair", x="p1")
    for trace, mass in zip(find_traces(figure, "Raw posterior"), (0.5, 0.95), strict=True):
        outline = np.array([trace["x"], trace["y"]], float).T
        loops = np.split(outline, np.flatnonzero(np.isnan(outline[:, 0])))
        crossings = sum(Path(loop[~np.isnan(loop[:, 0])]).contains_points(points) for loop in loops)
        # Smoothing widens the contours a little.
        assert mass - 0.02 < (crossings % 2) @ posterior["weights"] < mass + 0.07


def test_cost_axes_include_calibration(server):
    run = server.run_to_completion(scheme="classic", stop={"max_generations": 3})
    (line,) = server.get(f"/runs/{run['id']}/figures/epsilon", clock="simulations")["data"]
    assert line["x"][-1] == run["simulations"]
    (bar,) = server.get("/figures/walltime", runs=run["id"])["data"]
    assert bar["x"] == [run["calibration_s"], *(g["walltime_s"] for g in run["generations"])]
    assert bar["base"][1:] == pytest.approx(np.cumsum(bar["x"])[:-1])


def test_replicates_share_one_color_across_figures(server, comparison):
    run_ids = ",".join(run["id"] for run in comparison["runs"])
    figures = [
        server.get(f"/figures/{name}", runs=run_ids)
        for name in ("marginals", "pair", "epsilon", "accuracy")
    ]
    euclidean, summary = (
        {trace["line"]["color"] for figure in figures for trace in find_traces(figure, name)}
        for name in ("Euclidean", "Summary")
    )
    assert len(euclidean) == len(summary) == 1
    assert euclidean != summary


def test_legend_uses_run_names_when_specs_are_equal(server):
    names = ["Monday", "Tuesday", "Tuesday"]
    run_ids = ",".join(
        server.run_to_completion(name=name, stop={"max_generations": 1})["id"] for name in names
    )
    lines = server.get("/figures/epsilon", runs=run_ids)["data"]
    assert [line["name"] for line in lines] == ["Monday", "Tuesday (2)", "Tuesday (3)"]


def test_run_without_generations_returns_conflict_or_placeholder(server):
    run_id = server.run_to_completion(stop={"max_simulations": 5})["id"]
    for route in ("figures/marginals", "report"):
        response = server.api.get(f"/runs/{run_id}/{route}")
        assert response.status_code == 409
        assert "before its first generation" in response.json()["detail"]
    for name in get_args(RunFigure):
        assert server.get(f"/runs/{run_id}/figures/{name}", placeholder=True)["layout"]["meta"]
    report = server.api.get("/report", params={"runs": run_id})
    assert report.status_code == 200
    assert "<h1>Comparison of 1 run</h1>" in report.text
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', report.text)[1])
    assert figures.keys() == set(get_args(ComparisonFigure))
    for name in ("marginals", "pair", "epsilon"):
        assert figures[name]["data"] == []
        assert "generation" in figures[name]["layout"]["meta"]["empty"]


@pytest.mark.parametrize(
    ("value", "sd", "expected"),
    [
        (-0.75804, 0.0969, "\N{MINUS SIGN}0.7580"),
        (-0.00001, 0.5, "0.000"),
        (123456.789, 250, "123,457"),
        (1.23456e-9, 2e-11, "1.2346e-09"),
        (7, 0, "7.00000"),
    ],
)
def test_format_estimate_rounds_to_precision_of_sd(value, sd, expected):
    assert formats.format_estimate(value, sd) == expected
