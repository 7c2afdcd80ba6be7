"""Findings and skipped checks of real runs, in the API, the pages, the client and the command."""

import numpy as np
import pandas as pd
import pytest

import abcboard
from tests.analysis.samples import import_runs
from tests.support.servers import Server
from tests.support.user import command, connected, isolated_environment  # noqa: F401
from validation.findings_cases import EUCLIDEAN, MISFITS, SLICED, SUMMARY

SKIPPED = "Some checks could not run"


def submit_misfit(server, name, order=np.arange, **spec):
    case = MISFITS[name]
    table = pd.DataFrame(case.draw_dataset(np.random.default_rng(0)).arrays)
    content = table.iloc[order(len(table))].to_csv(index=False)
    files, fields = {"file": ("data.csv", content)}, {"design": list(case.design)}
    return server.submit(
        model=server.upload_model(case.source),
        dataset=server.post("/datasets", files=files, data=fields)["id"],
        priors=case.priors,
        **{"distance": case.distance, "stop": {"max_simulations": 3000}} | spec,
    )


def get_kinds(server, run_id):
    return [finding["kind"] for finding in server.get(f"/runs/{run_id}/findings")]


def get_skip_reasons(server, run_id):
    skipped = server.get(f"/runs/{run_id}/checks")["skipped"]
    return {
        kind: " ".join(entry["reason"] for entry in skipped if kind in entry["kinds"])
        for kind in {kind for entry in skipped for kind in entry["kinds"]}
    }


def get_reports(server, run_id):
    """Return the HTML reports of the run, and of a comparison that consists of it."""
    responses = server.api.get(f"/runs/{run_id}/report"), server.api.get(f"/report?runs={run_id}")
    return [response.raise_for_status().text for response in responses]


@pytest.fixture(scope="module")
def cancelled_run(server):
    """A run that is cancelled after two generations."""
    source = """
        import time

        def simulate(params, rng):
            time.sleep(0.005)
            return [rng.normal(params["mean"])]

        def observed():
            return [0.0]
    """
    run_id = server.submit(
        model=server.upload_model(source),
        priors={"mean": {"kind": "normal", "mean": 0, "sd": 3}},
        stop={"max_simulations": 100_000},
        scheme="classic",
    )
    server.wait(run_id, lambda run: len(run["generations"]) >= 2)
    server.post(f"/runs/{run_id}/cancel")
    return server.wait(run_id)


@pytest.mark.extended
@pytest.mark.parametrize("name", MISFITS)
@pytest.mark.parametrize(
    ("distance", "population_size", "order"),
    [
        (EUCLIDEAN, 100, np.arange),
        (SLICED, 20, np.arange),
        (SUMMARY, 100, lambda count: np.random.default_rng(0).permutation(count)),
    ],
    ids=["euclidean", "low_ess", "shuffled"],
)
def test_misfit_raises_poor_fit(server, name, distance, population_size, order):
    run_id = submit_misfit(server, name, order, distance=distance, population_size=population_size)
    assert server.wait(run_id)["status"] == "finished"
    assert "poor_fit" in get_kinds(server, run_id)


def test_cancelled_run_is_not_reported_as_passed(server, cancelled_run):
    for report in get_reports(server, cancelled_run["id"]):
        assert SKIPPED in report
        assert "No findings" not in report
    assert "cancelled" in get_skip_reasons(server, cancelled_run["id"])["poor_fit"]


@pytest.mark.usefixtures("connected")
def test_client_and_command_report_skipped_checks(cancelled_run):
    output = command("show", cancelled_run["id"]).stdout
    assert SKIPPED in output
    assert "No findings" not in output
    run = abcboard.get(cancelled_run["id"])
    with pytest.warns(UserWarning, match="Model fit: .*cancelled"):
        assert run.findings() == run.checks().findings


@pytest.mark.usefixtures("connected")
def test_passed_run_is_reported_as_passed(server, normal_run):
    assert server.get(f"/runs/{normal_run['id']}/checks") == {"findings": [], "skipped": []}
    for text in [*get_reports(server, normal_run["id"]), command("show", normal_run["id"]).stdout]:
        assert "No findings" in text
        assert SKIPPED not in text


def test_single_generation_skips_convergence_checks(server):
    run = server.run_to_completion(distance=SUMMARY, stop={"max_generations": 1})
    reasons = get_skip_reasons(server, run["id"])
    assert reasons.keys() == {"stalled_threshold", "still_moving"}
    assert all("Too few generations" in reason for reason in reasons.values())


def test_run_without_generations_skips_posterior_checks(server):
    run = server.run_to_completion(scheme="classic", stop={"max_simulations": 5})
    assert get_skip_reasons(server, run["id"])["poor_fit"].endswith("not finished a generation.")


def test_imported_history_skips_checks_that_need_model_or_priors(server, stock_history):
    reasons = get_skip_reasons(server, import_runs(server, stock_history.read_bytes())[0])
    assert "no model" in reasons["poor_fit"]
    assert "no priors" in reasons["equals_prior"]
    assert "effective sample size of 50" in reasons["trade_off"]


@pytest.mark.extended
def test_without_worker_fit_check_uses_accepted_simulations(server, normal_run, tmp_path):
    misfit = server.wait(submit_misfit(server, "correlated_columns", population_size=200))
    exports = [server.api.get(f"/runs/{run['id']}/export").content for run in (misfit, normal_run)]
    with Server(tmp_path / "data", "--no-worker") as isolated:
        misfit_id, correct_id = (import_runs(isolated, export, "run.zip")[0] for export in exports)
        assert "poor_fit" in get_kinds(isolated, misfit_id)
        assert "not allowed to execute" in get_skip_reasons(isolated, correct_id)["poor_fit"]
        isolated.post(f"/runs/{correct_id}/allow-execution")
        assert "needs a worker" in get_skip_reasons(isolated, correct_id)["poor_fit"]


def test_empty_outputs_are_counted_and_raise_no_finding_at_vanishing_density(server):
    """One event of a Poisson process gives the posterior Gamma(2, 1), with density 0 at 0."""
    source = """
        def simulate(params, rng):
            return rng.random(rng.poisson(params["rate"]))

        def summary(events):
            return [len(events)]

        def observed():
            return [0.4]
    """
    run = server.run_to_completion(
        model=server.upload_model(source),
        priors={"rate": {"kind": "uniform", "low": 0, "high": 8}},
        distance=SUMMARY,
        stop={"max_simulations": 2000},
    )
    assert get_kinds(server, run["id"]) == []
    assert run["empty_outputs"] > 0
    expected = f"{run['empty_outputs']:,} of {run['simulations']:,} simulations gave an empty"
    assert expected in get_reports(server, run["id"])[0]


def test_unrepeatable_model_is_reported(server):
    source = """
        import random

        def simulate(params, rng):
            return [random.SystemRandom().gauss(params["mean"], 1)]

        def observed():
            return [0.0]
    """
    priors = {"mean": {"kind": "normal", "mean": 0, "sd": 1}}
    run = server.run_to_completion(
        model=server.upload_model(source), priors=priors, stop={"max_simulations": 1000}
    )
    assert "unrepeatable" in get_kinds(server, run["id"])
    assert "the same seed gives other particles" in get_reports(server, run["id"])[0]
