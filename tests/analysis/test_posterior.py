import sqlite3
from contextlib import closing

import numpy as np
import pyabc
import pytest

from tests.analysis.samples import get_error_detail


def test_posterior_matches_stock_pyabc_reading_of_history(server, normal_run, tmp_path):
    path = tmp_path / "history.db"
    path.write_bytes(server.api.get(f"/runs/{normal_run['id']}/history").content)
    with closing(sqlite3.connect(path)) as connection:
        tables = [name for (name,) in connection.execute("SELECT tbl_name FROM sqlite_master")]
    assert not [name for name in tables if name.startswith("abcboard")]
    history = pyabc.History(f"sqlite:///{path}")
    for query in ({}, {"t": 1}):
        posterior = server.get(f"/runs/{normal_run['id']}/posterior", **query)
        frame, weights = history.get_distribution(**query)
        assert posterior["parameters"] == frame.to_dict("list")
        assert posterior["weights"] == pytest.approx(weights)
        assert posterior["distances"] == list(history.get_weighted_distances(**query)["distance"])
        assert posterior["summary"]["p0"]["mean"] == pytest.approx(frame["p0"] @ weights)


def test_intervals_equal_weighted_quantiles_per_generation(server, normal_run):
    intervals = server.get(f"/runs/{normal_run['id']}/intervals")
    assert intervals["t"] == [generation["t"] for generation in normal_run["generations"]]
    for t, *band in zip(intervals["t"], *intervals["parameters"]["p1"].values(), strict=True):
        posterior = server.get(f"/runs/{normal_run['id']}/posterior", t=t)
        values, weights = posterior["parameters"]["p1"], posterior["weights"]
        # Just under each level, since with equal weights the level falls on a step.
        levels = np.array([0.025, 0.25, 0.5, 0.75, 0.975]) - 1e-10
        assert band == list(np.quantile(values, levels, weights=weights, method="inverted_cdf"))
    assert posterior["summary"]["p1"]["true_value"] == 0.1


def test_adjustment_moves_particles_toward_exact_posterior(server, normal_run):
    path = f"/runs/{normal_run['id']}/posterior"
    raw, adjusted = server.get(path, t=0), server.get(path, t=0, adjusted=True)
    assert (raw["adjusted"], adjusted["adjusted"]) == (False, True)
    assert adjusted["weights"] == raw["weights"]
    assert raw["summary"]["p0"]["sd"] > 0.12
    assert adjusted["summary"]["p0"]["sd"] == pytest.approx(0.0915, rel=0.15)


def test_inapplicable_adjustment_returns_409_with_reason(server):
    run = server.run_to_completion(population_size=10, stop={"max_generations": 1})
    response = server.api.get(f"/runs/{run['id']}/posterior?adjusted=true")
    assert "particles" in get_error_detail(response, 409)


def test_unknown_generation_or_model_returns_404_with_field(server, normal_run):
    path = f"/runs/{normal_run['id']}/posterior"
    assert get_error_detail(server.api.get(f"{path}?t=999"), 404).startswith("t: ")
    assert get_error_detail(server.api.get(f"{path}?model=1"), 404).startswith("model: ")


def test_run_without_generations_has_no_posterior_views(server):
    run = server.run_to_completion(scheme="classic", stop={"max_simulations": 5})
    assert run["generations"] == []
    for view in ("posterior", "predictive", "particles.csv"):
        detail = get_error_detail(server.api.get(f"/runs/{run['id']}/{view}"), 409)
        assert "before its first generation" in detail
    assert server.get(f"/runs/{run['id']}/findings") == []
    assert server.get(f"/runs/{run['id']}/intervals") == {"t": [], "parameters": {}}
    assert server.get("/scoreboard", runs=run["id"])["scores"][0]["ess"] is None


def test_extending_run_invalidates_cached_generation(server):
    spec = {"distance": {"kind": "summary"}}
    short_run = server.run_to_completion(**spec, stop={"max_simulations": 1000})
    reference_run = server.run_to_completion(**spec, stop={"max_simulations": 2000})
    t = short_run["generations"][-1]["t"]

    def get_views(run):
        path = f"/runs/{run['id']}"
        return [
            server.get(f"{path}/posterior", t=t),
            server.get(f"{path}/posterior", t=t, adjusted=True),
            server.get(f"{path}/predictive", t=t, source="fresh"),
            server.get(f"{path}/intervals")["parameters"]["p0"]["high50"][t],
            server.get("/scoreboard", runs=run["id"])["scores"][0]["curve"]["error"][t],
        ]

    before = get_views(short_run)
    server.post(f"/runs/{short_run['id']}/resume", {"stop": {"max_simulations": 2000}})
    server.wait(short_run["id"])
    after = get_views(short_run)
    assert all(new != old for new, old in zip(after, before, strict=True))
    assert after == get_views(reference_run)


def test_history_download_is_consistent_during_run(server):
    run_id = server.submit(distance={"kind": "summary"}, stop={"max_seconds": 60})
    server.wait(run_id, lambda run: run["generations"])
    downloads = [server.api.get(f"/runs/{run_id}/history").content for _ in range(5)]
    assert server.post(f"/runs/{run_id}/cancel")["status"] != "failed"
    for content in downloads:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.deserialize(content)
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            totals = connection.execute(
                "SELECT (SELECT total(w) FROM particles WHERE model_id = models.id) "
                "FROM models WHERE p_model = 1"
            ).fetchall()
        assert np.ravel(totals) == pytest.approx(1)
