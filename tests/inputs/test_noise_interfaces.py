"""Noise models, new priors, commands and PEtab problems through REST, the client and the form."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import stats

import abcboard
from abcboard_core.errors import InputError
from tests.support import noise
from tests.support.browser import find_serious_violations, get_traces
from tests.support.engine import uniform
from tests.support.form import set_prior, set_sampling, upload, visit
from tests.support.petab import write_problem
from tests.support.user import command, connected, isolated_environment  # noqa: F401

LINE = """
def simulate(params, observed):
    return params["slope"] * observed["x"]
"""
TABLE = "x,y,error\n1,2.5,0.5\n2,,\n3,5.5,1\n4,8.5,0.5\n"


@pytest.fixture
def spec(connected, tmp_path):  # noqa: F811
    (tmp_path / "line.py").write_text(LINE)
    (tmp_path / "line.csv").write_text(TABLE)
    return {
        "model": str(tmp_path / "line.py"),
        "dataset": {"path": str(tmp_path / "line.csv"), "design": ["x"]},
        "priors": {"slope": stats.norm(0, scale=10)},
        "noise": {"kind": "normal", "sd": "error"},
        "stop": {"max_simulations": 1500},
        "seed": 1,
    }


def launch_form(page, server):
    page.get_by_role("button", name="Launch", exact=True).click()
    page.wait_for_url(re.compile(r"/runs/\w+"))
    run = server.wait(
        re.search(r"/runs/(\w+)", page.url)[1], lambda run: run["status"] in ("finished", "failed")
    )
    assert run["error"] is None
    return run


def test_run_with_noise_column_is_exact_checked_repeatable_and_rescored(spec, server):
    run = abcboard.fit(spec, progress=False)
    precision = 1 / 100 + 4 + 9 + 64
    mean, sd = (10 + 16.5 + 136) / precision, precision**-0.5
    summary = server.get(f"/runs/{run.id}/posterior")["summary"]["slope"]
    assert (summary["mean"], summary["sd"]) == pytest.approx((mean, sd), abs=0.15 * sd)
    assert server.get(f"/runs/{run.id}/checks") == {"findings": [], "skipped": []}
    (panel,) = server.get(f"/runs/{run.id}/predictive")["panels"]
    half_widths = (np.array(panel["band"]["high95"]) - panel["band"]["low95"]) / 2
    assert half_widths == pytest.approx(
        1.96 * np.hypot([0.5, 1, 0.5], sd * np.array([1, 3, 4])), rel=0.3
    )
    copy = abcboard.fit(from_run=run.id, progress=False)
    assert copy.info.generations[-1].evidence == run.info.generations[-1].evidence
    changed = abcboard.fit(
        from_run=run.id,
        noise={"kind": "laplace", "scale": "error"},
        reuse=[run.id],
        stop={"max_simulations": 0},
        progress=False,
    )
    assert changed.info.generations[-1].evidence[0].ess > 300


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"noise": {"kind": "normal", "sd": "sigma"}}, "neither a parameter .* nor a column"),
        ({"noise": {"kind": "normal", "sd": -1}}, "noise: sd must be greater than 0"),
        ({"noise": {"kind": "normal", "sd": "slope"}}, "the prior of slope covers"),
        ({"noise": "poisson"}, "needs counts, but row 1 of 'y' is 2.5"),
        ({"noise": {"y": {"kind": "normal", "sd": 1}}}, "'error' has no noise model"),
        ({"noise": {"y": {"kind": "normal"}}}, r"noise\.y\.sd: Field required"),
        ({"distance": "euclidean"}, "replaces the distance"),
        ({"scheme": "classic"}, "runs on the importance scheme"),
        ({"stop": {"min_epsilon": 1}}, "has no threshold"),
        ({"noise": None, "stop": {"min_ess": 9}}, "needs a noise model"),
        (
            {
                "noise": None,
                "distance": {
                    "kind": "sum",
                    "terms": [{"distance": {"kind": "mmd"}, "columns": ["x"]}],
                },
            },
            "'x' is not a fitted column",
        ),
    ],
)
def test_invalid_spec_is_refused_with_cause(spec, fields, message):
    with pytest.raises(InputError, match=message):
        abcboard.fit(spec | fields, progress=False)


def test_small_effective_size_raises_one_finding(spec, server):
    changes = {"noise": {"kind": "normal", "sd": 1e-5}, "stop": {"max_simulations": 100}}
    run = abcboard.fit(
        spec | changes | {"dataset": spec["dataset"] | {"ignored": ["error"]}}, progress=False
    )
    findings = server.get(f"/runs/{run.id}/checks")["findings"]
    (finding,) = (each for each in findings if each["kind"] == "few_effective_particles")
    assert "cannot be trusted" in finding["text"]
    assert "temperature" in finding["text"]


@pytest.mark.parametrize(("method", "is_raised"), [("nan", True), ("constraint", False)])
def test_unequal_failure_rates_raise_finding(connected, server, tmp_path, method, is_raised):  # noqa: F811
    candidates = []
    for name in (method, "sort"):
        path = tmp_path / f"{name}_model.py"
        path.write_text("import numpy as np\nif True:" + noise.format_ordered_model(name))
        candidates.append({"model": path, "priors": noise.ORDERED_PRIORS})
    run = abcboard.fit(
        candidates=candidates,
        dataset=noise.ORDERED_DATA,
        population_size=300,
        stop={"max_generations": 2},
        seed=1,
        progress=False,
    )
    kinds = {each["kind"] for each in server.get(f"/runs/{run.id}/checks")["findings"]}
    assert ("unequal_failure_rates" in kinds) == ("failing_simulations" in kinds) == is_raised


@pytest.mark.extended
def test_command_runs_petab_problem(connected, server, tmp_path):  # noqa: F811
    write_problem(tmp_path / "problem")
    (tmp_path / "fit.toml").write_text(
        'model = "problem/problem.yaml"\nstop = { min_ess = 300 }\nsimulation_timeout_s = 30'
    )
    output = command("run", tmp_path / "fit.toml").stdout
    assert "Log evidence" in output
    assert float(re.search(r"decay +([\d.]+)", output)[1]) == pytest.approx(0.5, abs=0.05)
    check = server.get(f"/runs/{re.search(r'Run (.+?),', output)[1]}/predictive")
    assert (check["failed_simulations"], len(check["panels"])) == (0, 2)


@pytest.mark.extended
def test_form_fits_petab_files_and_plots_each_condition(page, server, tmp_path):
    visit(page)
    page.get_by_label("Upload a model").set_input_files(
        sorted(write_problem(tmp_path / "problem").parent.iterdir())
    )
    expect(page.get_by_role("group", name="Prior of sigma")).to_be_visible()
    set_sampling(page, max_simulations=1000)
    launch_form(page, server)
    expect(page.locator(".evidence")).to_contain_text("±")
    page.locator("[data-name=predictive]").scroll_into_view_if_needed()
    assert get_traces(page, "predictive")
    for name in ("level, fed", "level, starved"):
        expect(page.locator("[data-name=predictive]")).to_contain_text(name)


@pytest.mark.extended
def test_form_recommends_and_launches_noise_model_for_command(page, server):
    visit(page)
    upload(page, "Upload a model", "line.sh", 'echo "$1"; echo "$1"; echo "$1"')
    page.get_by_label("Command", exact=True).fill("sh line.sh {level}")
    page.get_by_role("button", name="Use this command").click()
    row = set_prior(page, "level", "scipy")
    row.locator("[data-key=name]").fill("weibull_min")
    row.locator("[data-key=parameters]").fill("c=2, scale=3")
    upload(page, "Upload a data file", "counts.csv", "count\n3\n1\n4\n")
    expect(page.locator("#data-preview")).to_contain_text("count")
    page.get_by_role("combobox", name="Distance").select_option("euclidean")
    page.get_by_role("button", name="Preflight").click()
    expect(page.locator("#preflight-result")).to_contain_text("Give a noise model", timeout=60_000)
    page.get_by_role("combobox", name="Distance").select_option("likelihood")
    page.get_by_label("A noise model for each column").check()
    page.get_by_role("button", name="Remove this column").last.click()
    page.get_by_label("Column", exact=True).fill("count")
    page.locator(".list-item select").select_option("poisson")
    assert find_serious_violations(page) == []
    set_sampling(page, max_simulations=300)
    spec = launch_form(page, server)["spec"]
    assert (spec["noise"], spec["population_size"]) == ({"count": {"kind": "poisson"}}, 5000)
    assert spec["priors"]["level"]["parameters"] == {"c": 2, "scale": 3}


@pytest.mark.extended
def test_form_copies_weighted_sum_correlations_and_prior_probabilities(page, server):
    block = {"kind": "multivariate_normal", "mean": [0, 0], "covariance": [[1, 0.5], [0.5, 1]]}
    names = list(server.get("/models/bivariate_normal")["parameters"])
    priors = [{", ".join(names): block}, dict.fromkeys(names, uniform(-2, 2))]
    body = {
        "candidates": [
            {"model": "bivariate_normal", "priors": each, "prior_probability": probability}
            for each, probability in zip(priors, (0.2, 0.8), strict=True)
        ],
        "distance": {
            "kind": "sum",
            "terms": [
                {"distance": {"kind": "summary"}, "weight": 3},
                {"distance": {"kind": "mmd"}},
            ],
        },
        "population_size": 50,
        "stop": {"max_generations": 1},
    }
    source = server.post("/runs", body)
    visit(page, f"?from={source['id']}")
    copy = launch_form(page, server)["spec"]
    for field in ("candidates", "distance"):
        assert copy[field] == source["spec"][field]
