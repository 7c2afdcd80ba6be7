"""The Python client against a real server."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import abcboard
from abcboard_core.spec.distances import SummaryDistance
from abcboard_core.spec.priors import UniformPrior
from abcboard_core.spec.run import StopRules
from tests.client.project import (
    DATA,
    FIELDS,
    SPEC,
    is_near_posterior_mean,
    write_gated_project,
    write_project,
)
from tests.support.servers import wait_until
from tests.support.user import execute, fetch_seeded_results


@pytest.fixture(scope="module")
def run(server, tmp_path_factory):
    with abcboard.Client(server.url, server.token) as client:
        yield client.fit(write_project(tmp_path_factory.mktemp("project")))


def test_import_loads_no_large_library():
    loaded_modules = execute(
        sys.executable, "-c", "import abcboard, sys; print(*sys.modules)"
    ).stdout
    assert not {"numpy", "pandas", "pydantic", "httpx", "rich", "plotly"} & set(
        loaded_modules.split()
    )


@pytest.mark.parametrize("is_disabled", [False, True])
def test_httpx_imports_rich_unless_its_cli_is_disabled(is_disabled):
    """A failure means that httpx has changed: update or delete abcboard.cli.startup."""
    script = "import sys; from abcboard.cli.startup import disable_httpx_cli; "
    script += "disable_httpx_cli(); " * is_disabled + "import httpx; print('rich' in sys.modules)"
    assert execute(sys.executable, "-c", script).stdout.strip() == str(not is_disabled)


def test_data_frames_contain_weighted_posterior(run):
    posterior, summary = run.posterior(), run.summary()
    assert list(posterior) == ["mean", "weight", "distance"]
    mean = np.average(posterior["mean"], weights=posterior["weight"])
    assert is_near_posterior_mean(mean)
    assert summary.loc["mean", "mean"] == pytest.approx(mean)
    assert list(summary) == ["mean", "sd", "median", "2.5%", "97.5%"]
    generations = run.generations()
    assert run.info.simulations == 1500
    assert generations["simulations"].sum() == 1500 - run.info.check_simulations
    assert run.posterior(t=0)["distance"].max() == pytest.approx(generations.loc[0, "epsilon"])


def test_pyabc_history_contains_same_particles(run):
    values, weights = run.history().get_distribution()
    posterior = run.posterior()
    assert sorted(values["mean"]) == sorted(posterior["mean"])
    assert sorted(weights) == pytest.approx(sorted(posterior["weight"]))


def test_arviz_draw_counts_match_weights(run):
    posterior = run.posterior()
    draws = pd.Series(run.arviz(draws=5000)["posterior"]["mean"].values[0])
    counts = draws.value_counts().reindex(posterior["mean"], fill_value=0).to_numpy()
    assert np.abs(counts - 5000 * posterior["weight"]).max() < 1


@pytest.mark.parametrize(
    "name", ["marginals", "intervals", "epsilon", "efficiency", "walltime", "predictive"]
)
def test_figure_contains_all_served_traces(run, server, name):
    served = server.get(f"/runs/{run.id}/figures/{name}")
    assert len(run.figure(name).data) == len(served["data"]) > 0


def test_imported_export_equals_original_and_can_be_extended(run, client, server):
    (copy,) = client.import_file(run.export("run.zip"))
    assert fetch_seeded_results(server, copy.id) == fetch_seeded_results(server, run.id)
    extended_stop = {"max_simulations": 2500}
    reference_run = client.fit(from_run=run.id, stop=extended_stop)
    assert fetch_seeded_results(
        server, copy.allow_execution().resume(extended_stop).wait().id
    ) == fetch_seeded_results(server, reference_run.id)

    (history,) = client.import_file(run.export("run.db"))
    assert history.summary()["mean"].tolist() == pytest.approx(run.summary()["mean"].tolist())
    table = np.genfromtxt(run.export("first.csv", t=0), delimiter=",", names=True)
    assert table["mean"].tolist() == run.posterior(t=0)["mean"].tolist()


def test_rejected_export_preserves_existing_file(run, isolated_environment):
    Path("old.csv").write_text("original")
    with pytest.raises(abcboard.AbcboardError, match="generation"):
        run.export("old.csv", t=999)
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("old.csv", "original")]


def test_spec_objects_and_numpy_scalars_equal_plain_values(run, client, server):
    write_project()
    repeated_run = client.fit(
        model=Path("model.py"),
        dataset=DATA,
        priors={"mean": UniformPrior(low=-5, high=5)},
        distance=SummaryDistance(),
        population_size=np.int64(100),
        seed=np.int32(7),
        stop=StopRules(max_simulations=1500),
    )
    assert fetch_seeded_results(server, repeated_run.id) == fetch_seeded_results(server, run.id)


def test_run_survives_wait_timeout_and_resumes_after_cancel(run, client, server):
    spec, gate, has_reached_gate = write_gated_project()
    blocked_run = client.submit(spec)
    wait_until(has_reached_gate)
    with pytest.raises(TimeoutError, match=blocked_run.id):
        blocked_run.wait(timeout=0.1)
    assert blocked_run.refresh().status == "running"
    with pytest.raises(abcboard.UnfinishedError, match="cancelled") as raised:
        blocked_run.cancel().wait()
    assert raised.value.runs == [blocked_run]
    gate.unlink()
    assert fetch_seeded_results(server, blocked_run.resume().wait().id) == fetch_seeded_results(
        server, run.id
    )


def test_wait_raises_when_run_is_deleted(client):
    spec, _, has_reached_gate = write_gated_project()
    blocked_run = client.submit(spec)
    with ThreadPoolExecutor() as pool:
        wait_future = pool.submit(blocked_run.wait, timeout=60)
        wait_until(has_reached_gate)
        client.get(blocked_run.id).delete()
        assert isinstance(
            wait_future.exception(), abcboard.NotFoundError | abcboard.UnfinishedError
        )


def test_unfinished_error_contains_model_traceback(client):
    spec = write_project(model="def simulate(params, rng):\n    return 1 / 0\n")
    with pytest.raises(abcboard.UnfinishedError, match=r"(?s)ZeroDivisionError.*return 1 / 0"):
        client.fit(spec)


def test_comparison_preserves_order_and_matches_single_run(run, client, server):
    spec = write_project(spec=SPEC.replace("seed = 7", "seed = 6"))
    comparison = client.compare(spec, distances=["wasserstein", "summary"], replicates=2)
    assert [(item.info.spec.distance.kind, item.info.spec.seed) for item in comparison] == [
        ("wasserstein", 6),
        ("wasserstein", 7),
        ("summary", 6),
        ("summary", 7),
    ]
    assert fetch_seeded_results(server, comparison[3].id) == fetch_seeded_results(server, run.id)
    run_ids = [item.id for item in comparison]
    assert [item.id for item in client.comparison(comparison.id)] == run_ids
    assert comparison.scores().index.tolist() == run_ids
    assert comparison.scores(reference=run)["reference_distance"].iloc[3] == pytest.approx(0)
    assert comparison.figure("epsilon", clock="seconds").data
    for item in (run, comparison, abcboard.Comparison([run, comparison[0]])):
        response = server.api.get(item.url)
        assert response.status_code == 200
        assert all(member.id in response.text for member in item.runs)


def test_runs_are_searchable_by_words_and_tags(run, client):
    run.edit(name="Ångström & <b>co</b>?", tags=["a&b=c"])
    for matching_runs in (
        client.runs("ångström &"),
        client.runs(tag="a&b=c"),
        [abcboard.get(run.id)],
    ):
        assert [(item.id, item.name) for item in matching_runs] == [
            (run.id, "Ångström & <b>co</b>?")
        ]
    client.fit(from_run=run.id, name="newest")
    assert [item.name for item in client.runs(limit=1)] == ["newest"]


def test_model_choice_returns_posterior_per_candidate(client):
    write_project()
    integer_priors = {"mean": {"kind": "integer", "low": -5, "high": 5}}
    fields = FIELDS | {"priors": None, "stop": {"max_generations": 2}}
    candidates = [
        {"model": "model.py", "priors": item} for item in (FIELDS["priors"], integer_priors)
    ]
    choice = client.fit(candidates=candidates, dataset=DATA, distance="summary", **fields)
    kinds = [choice.posterior(model=model)["mean"].dtype.kind for model in (0, 1)]
    assert kinds == ["f", "i"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"population_size": 1}, "population_size: .* 2"),
        ({"populaton_size": 50}, "populaton_size: there is no such field"),
        ({"priors": {"mean": {"kind": "normal", "mean": np.nan, "sd": 1}}}, r"priors\.mean\.mean"),
        ({"priors": {"mean": range(3)}}, r'priors\.mean: .* "kind": "uniform"|Write a prior'),
        ({"distance": "wassertein"}, "distance: .*'wasserstein'"),
        ({"distance": max}, 'distance="custom"'),
        ({"distances": ["summary"]}, r"Use compare\(\)"),
        ({"model": "modle.py"}, "no file or directory modle.py"),
        ({"model": "bivariate"}, "model: .*bivariate"),
        ({"model": "data.csv"}, "not a Python file"),
        ({"dataset": "date.csv"}, "no file date.csv"),
        ({"dataset": [[1, 2], [3]]}, "not an array of numbers"),
        ({"dataset": [1, np.inf]}, "Row 2, column 'data': .* not a finite number"),
        ({"dataset": pd.DataFrame([[1, 2]], columns=["y", "y"])}, "two columns are named 'y'"),
    ],
)
def test_input_error_names_field_and_cause(client, fields, cause):
    with pytest.raises(abcboard.InputError, match=cause):
        client.submit(write_project(), **fields)


@pytest.mark.parametrize("fields", [{"population_size": 1}, {"model": "missing.py"}])
def test_input_error_exposes_field_from_client_and_server(client, fields):
    with pytest.raises(abcboard.InputError) as raised:
        client.submit(write_project(), **fields)
    assert [raised.value.field] == list(fields)


def test_wait_preserves_unicode_line_separators_in_events(client):
    name = "a\u2028b\x85c"
    assert client.fit(write_project(), name=name, progress=False).name == name
