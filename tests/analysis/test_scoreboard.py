import numpy as np
import ot
import pandas as pd
import pytest
from scipy import stats

from abcboard_core.analysis.ranking import (
    compute_replicate_statistics,
    differ_significantly,
    rank_groups,
)
from abcboard_core.analysis.reports import Group
from tests.analysis.samples import get_error_detail


def make_groups(**errors):
    return [
        Group(label=k, runs=[], metrics={"error": compute_replicate_statistics(v)})
        for k, v in errors.items()
    ]


@pytest.fixture(scope="module")
def replicate_ids(server):
    spec = {
        "model": "bivariate_normal",
        "distances": [{"kind": "euclidean"}, {"kind": "summary"}],
        "replicates": 3,
        "population_size": 200,
        "seed": 1,
        "stop": {"max_simulations": 5000},
    }
    return [server.wait(run)["id"] for run in server.post("/comparisons", spec)["runs"]]


def get_particles(server, run_id):
    posterior = server.get(f"/runs/{run_id}/posterior")
    return pd.DataFrame(posterior["parameters"]).to_numpy(), np.array(posterior["weights"])


def test_ranking_names_winner_only_beyond_seed_variation():
    assert rank_groups(make_groups(a=[1.0, 1.1, 1.2], b=[2.0, 2.1, 2.2]), "error").winner == "a"
    verdict = rank_groups(
        make_groups(a=[1.0, 1.2, 1.4], b=[1.1, 1.3, 1.5], c=[5, 5.1, 5.2]), "error"
    )
    assert verdict.winner is None
    assert "Clearly behind: c" in verdict.text
    assert rank_groups(make_groups(a=[1.0], b=[9.0]), "error").winner is None


def test_significance_of_summary_statistics_matches_welch_test_on_samples():
    rng = np.random.default_rng(0)
    for a, b in zip(rng.normal(0, 1, (200, 3)), rng.normal(3, 2, (200, 4)), strict=True):
        expected = stats.ttest_ind(a, b, equal_var=False).pvalue < 0.05
        assert (
            differ_significantly(compute_replicate_statistics(a), compute_replicate_statistics(b))
            == expected
        )


@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_significance_handles_zero_variance_and_extreme_scales(scale):
    def is_significant(first, second):
        samples = (scale * np.array(values) for values in (first, second))
        return differ_significantly(*map(compute_replicate_statistics, samples))

    assert is_significant([1, 1], [2, 2])
    assert is_significant([1, 1, 1], [2, 2.1, 2.2])
    assert not is_significant([1, 1], [1, 1])
    assert not is_significant([1, 1], [2, 3])


def test_scores_match_their_definitions(server, normal_run):
    (score,) = server.get("/scoreboard", runs=normal_run["id"])["scores"]
    values, weights = get_particles(server, normal_run["id"])
    variances = np.diag(np.cov(values.T, aweights=weights, ddof=0))
    assert score["contraction"] == pytest.approx(1 - variances.mean() / 0.25**2)
    squares = weights @ (values - [-0.7, 0.1]) ** 2
    assert score["error"] == pytest.approx(np.sqrt(squares.mean()) / 0.25)
    assert score["curve"]["simulations"][-1] == normal_run["simulations"]


def test_sufficient_summary_outranks_euclidean_against_reference(server, replicate_ids, normal_run):
    scoreboard = server.get("/scoreboard", runs=",".join(replicate_ids), reference=normal_run["id"])
    assert [(group["label"], group["runs"]) for group in scoreboard["groups"]] == [
        ("Euclidean", replicate_ids[:3]),
        ("Summary", replicate_ids[3:]),
    ]
    assert scoreboard["verdicts"]["reference_distance"]["winner"] == "Summary"
    assert scoreboard["verdicts"]["simulations"]["winner"] is None
    assert scoreboard["warnings"] == []
    differences = {
        difference["field"]: difference["values"] for difference in scoreboard["differences"]
    }
    assert set(differences) == {"distance.kind", "distance.on", "seed"}
    assert differences["seed"] == [1, 2, 3] * 2

    (values, a), (reference_values, b) = (
        get_particles(server, replicate_ids[0]),
        get_particles(server, normal_run["id"]),
    )
    sd = np.sqrt(np.diag(np.cov(reference_values.T, aweights=b, ddof=0)))
    exact = np.sqrt(ot.emd2(a, b, ot.dist(values / sd, reference_values / sd)) / 2)
    assert scoreboard["scores"][0]["reference_distance"] == pytest.approx(exact)
    assert scoreboard["scores"][0]["curve"]["reference_distance"][0] > exact
    without_curves = server.get(
        "/scoreboard", runs=replicate_ids[0], reference=normal_run["id"], curves=False
    )
    *earlier, last = without_curves["scores"][0]["curve"]["reference_distance"]
    assert (set(earlier), last) == ({None}, pytest.approx(exact))


def test_uploaded_draws_serve_as_reference(server, normal_run):
    run = normal_run["id"]

    def get_scoreboard(table):
        return server.get("/scoreboard", runs=run, draws=server.upload_dataset(table))

    own_csv = server.api.get(f"/runs/{run}/particles.csv").content
    assert get_scoreboard(own_csv)["scores"][0]["reference_distance"] == pytest.approx(0, abs=1e-5)

    renamed_csv = b"P0,P1,Weight," + own_csv.partition(b"weight,")[2]
    assert get_scoreboard(renamed_csv)["scores"][0]["reference_distance"] == pytest.approx(
        0, abs=1e-5
    )

    values, weights = get_particles(server, run)
    draws = values[np.random.default_rng(0).choice(len(values), 5000, p=weights)]
    shifted = pd.DataFrame(draws + 3 * draws.std(axis=0), columns=["p0", "p1"])[["p1", "p0"]]
    distance = get_scoreboard(shifted.to_csv(index=False))["scores"][0]["reference_distance"]
    assert distance == pytest.approx(3, rel=0.03)

    misnamed = get_scoreboard("p0,other\n1,2\n3,5\n")
    assert misnamed["scores"][0]["reference_distance"] is None
    assert "p1" in misnamed["warnings"][0]


def test_different_data_and_priors_produce_warnings(server, normal_run):
    other_run = server.run_to_completion(
        dataset=server.upload_dataset("x,y\n1,2\n0,1\n-1,0.5\n"),
        priors={"p0": {"kind": "uniform", "low": -1, "high": 1}},
        stop={"max_generations": 1},
    )
    scoreboard = server.get("/scoreboard", runs=f"{normal_run['id']},{other_run['id']}")
    assert "different data" in scoreboard["warnings"][0]
    assert "different priors" in scoreboard["warnings"][1]
    assert "different data" in scoreboard["headline"]
    assert {"field": "priors.p0.low", "values": [None, -1]} in scoreboard["differences"]


def test_repeated_seed_counts_as_one_replicate(server, replicate_ids):
    repeated_run = server.run_to_completion(**server.get(f"/runs/{replicate_ids[0]}")["spec"])
    (group,) = server.get("/scoreboard", runs=f"{replicate_ids[0]},{repeated_run['id']}")["groups"]
    assert (group["metrics"]["error"]["count"], group["metrics"]["error"]["sd"]) == (1, None)


def test_invalid_scoreboard_request_names_cause(server, normal_run):
    def request_scoreboard(**query):
        return server.api.get("/scoreboard", params={"runs": normal_run["id"]} | query)

    assert get_error_detail(request_scoreboard(runs=","), 422).startswith("runs: ")
    assert "nothing" in get_error_detail(request_scoreboard(runs="nothing"), 404)
    for field in ("reference", "draws"):
        (warning,) = request_scoreboard(**{field: "nothing"}).json()["warnings"]
        assert warning.endswith("has been deleted, so there is no reference.")
    incomplete_draws = server.upload_dataset("p0,p1\n1,2\n3,\n5,1\n")
    assert "draw 2 has no number in the column 'p1'" in get_error_detail(
        request_scoreboard(draws=incomplete_draws), 409
    )
    assert "negative" in get_error_detail(
        request_scoreboard(draws=server.upload_dataset("p0,p1,w\n1,2,1\n3,4,-1\n")), 409
    )
