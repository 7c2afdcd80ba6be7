"""What a run keeps, and that each output is in its history once."""

import errno
import sqlite3
from contextlib import closing

import numpy as np
import pyabc
import pytest

from abcboard_core.errors import RunError
from abcboard_core.history import copy_history
from abcboard_worker.engine.execution.inline import InlineExecutor
from abcboard_worker.engine.messages import WeightedPopulation
from abcboard_worker.engine.schemes.pooled import PooledScheme
from abcboard_worker.engine.schemes.registry import SCHEMES
from tests.support.engine import Fit, assert_same_run, normal, uniform

ECHO = """
    def simulate_batch(params, rng):
        x = params["x"]
        return np.column_stack([x, np.where(x < -4, np.nan, x + rng.normal(size=len(x)))])
"""
PRIORS = {"x": uniform(-5, 5)}
ROW_BYTES = 8 * (2 + 3)


@pytest.fixture
def make_fit(tmp_path, scheme):
    return lambda **spec: Fit(
        tmp_path, ECHO, PRIORS, [1, 1], population_size=100, scheme=scheme, **spec
    )


def test_store_holds_every_simulation_with_its_parameters(make_fit):
    fit = make_fit().run(cores=2, max_simulations=2000)
    stored, statistics = fit.read_simulations(), fit.statistics
    assert len(stored["round"]) == statistics.stored_simulations
    assert statistics.stored_simulations == 2000 - statistics.check_simulations
    assert statistics.stored_bytes == statistics.stored_simulations * ROW_BYTES
    np.testing.assert_equal(stored["output/data"][:, 0], stored["parameters"][:, 0])
    assert (stored["status"] == "non_finite").sum() == statistics.failed_simulations > 0


def test_each_round_is_an_importance_sample_of_the_prior(tmp_path, scheme):
    """The posterior is against a bound, where the classic scheme truncates its proposal."""
    fit = Fit(tmp_path, ECHO, {"x": uniform(0, 5)}, [0, 0], population_size=1000, scheme=scheme)
    stored = fit.run(max_generations=4).read_simulations()
    is_near = stored["parameters"][:, 0] < 0.5
    weights = is_near * np.exp(-np.log(5) - stored["log_proposal_density"])
    for index in np.unique(stored["round"]):
        terms = weights[stored["round"] == index]
        assert terms.mean() == pytest.approx(0.1, abs=4.5 * terms.std() / np.sqrt(len(terms)))


def test_auto_keeps_the_leading_simulations_within_its_limit(make_fit, monkeypatch):
    monkeypatch.setattr(
        "abcboard_worker.engine.storage.simulations.AUTO_BATCHED_LIMIT_BYTES", 777 * ROW_BYTES
    )
    bounded = make_fit().run(max_simulations=900).run(cores=2, max_simulations=2000)
    complete = make_fit(keep_simulations="all").run(max_simulations=2000)
    assert bounded.statistics.stored_simulations == 777
    assert complete.statistics.stored_simulations > 1900
    np.testing.assert_equal(
        bounded.read_simulations()["output/data"], complete.read_simulations()["output/data"][:777]
    )
    assert sum(path.stat().st_size for path in bounded.store.glob("*.f8")) < 1000 * 16


def test_auto_keeps_more_of_a_model_that_is_not_batched(tmp_path):
    sources = (
        "def simulate(params, rng): return np.zeros(10_000) + params['x']",
        "def simulate_batch(params, rng): return np.zeros(10_000) + params['x'][:, None]",
    )
    counts = [
        Fit(tmp_path, source, PRIORS, np.zeros(10_000), population_size=10)
        .run(max_simulations=302)
        .statistics.stored_simulations
        for source in sources
    ]
    assert counts == [300, 16 * 2**20 // (8 * 10_003)]


def test_none_keeps_nothing_and_changes_no_result(make_fit):
    fit = make_fit(keep_simulations="none").run(max_simulations=1000)
    assert (fit.statistics.stored_simulations, fit.store.exists()) == (0, False)
    assert_same_run(fit, make_fit().run(max_simulations=1000))


class Interrupted(Exception):
    pass


@pytest.mark.extended
def test_interrupted_and_extended_store_equals_an_uninterrupted_one(make_fit, monkeypatch):
    monkeypatch.setattr("abcboard_worker.engine.storage.journal._MIN_JOURNALED_S", 0)
    monkeypatch.setattr("abcboard_worker.engine.progress.REPORT_INTERVAL_S", 0)

    def interrupt(statistics):
        if statistics.progress and statistics.simulations >= 700:
            raise Interrupted

    fit = make_fit().run(max_simulations=333)
    with pytest.raises(Interrupted):
        fit.run(on_progress=interrupt, max_simulations=2000)
    fit.run(max_simulations=1234).run(max_simulations=2000)
    expected = make_fit().run(cores=2, max_simulations=2000)
    np.testing.assert_equal(fit.read_simulations(), expected.read_simulations())
    assert fit.statistics.stored_bytes == expected.statistics.stored_bytes


def test_run_resumes_after_a_shard_write_fills_the_disk(make_fit, monkeypatch):
    def write_partially(path, arrays, layout):
        with path.open("ab") as file:
            file.write(b"123")
        raise OSError(errno.ENOSPC, "No space left on device")

    fit = make_fit().run(max_simulations=500)
    with monkeypatch.context() as patch, closing(InlineExecutor(1)) as executor:
        patch.setattr(
            "abcboard_worker.engine.execution.output_writer.append_block", write_partially
        )
        with pytest.raises(RunError, match="disk is full"):
            fit.run(executor=executor, max_simulations=1500)
    expected = make_fit().run(max_simulations=1500)
    np.testing.assert_equal(
        fit.run(max_simulations=1500).read_simulations(), expected.read_simulations()
    )


def test_truncated_shard_loses_only_the_end_of_its_round(make_fit):
    fit = make_fit().run(max_simulations=1000)
    complete = fit.read_simulations()
    (shard,) = fit.store.glob("1_*.f8")
    shard.write_bytes(shard.read_bytes()[:-1])
    remaining = fit.read_simulations()
    assert 0 < len(remaining["round"]) < len(complete["round"])
    np.testing.assert_equal(remaining["output/data"][:, 0], remaining["parameters"][:, 0])


def test_outputs_of_varying_length_are_padded_in_the_download(tmp_path):
    source = "def simulate(params, rng): return np.full(int(params['n']), params['n'])"
    priors = {"n": {"kind": "integer", "low": 0, "high": 4}}
    fit = Fit(tmp_path, source, priors, [2.5] * 3, distance={"kind": "wasserstein"})
    stored = fit.run(max_simulations=300).read_simulations()
    counts = stored["parameters"][:, 0]
    np.testing.assert_equal(np.nansum(stored["output/data"], axis=1), counts**2)
    np.testing.assert_equal(stored["shape/data"][:, 0], counts)
    np.testing.assert_equal(stored["status"] == "empty", counts == 0)


def test_model_choice_stores_each_candidates_parameters(tmp_path):
    other = "def simulate(params, rng): return [params['a'], params['b']]"
    priors = [PRIORS, {"a": normal(0, 2), "b": normal(0, 2)}]
    fit = Fit(tmp_path, [ECHO, other], priors, [1, 1], scheme="classic", population_size=100)
    stored = fit.run(max_simulations=1000).read_simulations()
    assert stored["parameter_names"].tolist() == ["x", "a", "b"]
    is_other = stored["model"] == 1
    np.testing.assert_equal(stored["output/data"][is_other], stored["parameters"][is_other, 1:])
    np.testing.assert_equal(stored["output/data"][~is_other, 0], stored["parameters"][~is_other, 0])


def test_history_holds_each_output_once_and_its_download_holds_all(tmp_path):
    fit = Fit(tmp_path, ECHO, PRIORS, [1, 1], population_size=100)
    fit.run(max_simulations=777).run(max_simulations=3000)
    with closing(sqlite3.connect(fit.history)) as connection:
        query = "SELECT count(*), count(DISTINCT value) FROM summary_statistics"
        count, distinct_count = connection.execute(query).fetchone()
    assert count == distinct_count
    copy_history(fit.history, tmp_path / "download.db", checkpoint=False)
    history = pyabc.History(f"sqlite:///{tmp_path}/download.db")
    for generation in fit.statistics.generations:
        values = fit.read_particles(generation.t).values[:, 0].tolist()
        assert [output["data"][0] for output in fit.read_outputs(generation.t)] == values
        _, outputs = history.get_weighted_sum_stats_for_model(0, generation.t)
        assert [output["data"][0] for output in outputs] == values


def test_population_without_outputs_is_stored(tmp_path, monkeypatch):
    class SchemeWithoutOutputs(PooledScheme):
        def update_population(self, t, sample) -> WeightedPopulation | None:
            sample.particles.outputs.fill({})
            return super().update_population(t, sample)

    monkeypatch.setitem(SCHEMES, "pooled", SchemeWithoutOutputs)
    fit = Fit(tmp_path, ECHO, PRIORS, [1, 1]).run(max_generations=2).run(max_generations=3)
    assert (len(fit.read_particles().weights), fit.read_outputs()) == (200, [])
    assert fit.read_observed()["data"].ravel().tolist() == [1, 1]
