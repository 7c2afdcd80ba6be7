"""Seeded runs against their recorded results, and runs that a release left with journal rows."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from abcboard_core.history import open_history, read_particles
from abcboard_core.store.run_directory import RunDirectory
from abcboard_worker.engine.fit import fit_problem
from tests.engine.recorded_results import CASES, RECORD_PATH, compute_result

JOURNAL_RUNS = sorted((Path(__file__).parents[1] / "service/format-1-journal/runs").iterdir())


@pytest.mark.parametrize("name", CASES)
def test_seeded_result_equals_the_recorded_one(tmp_path, name):
    actual, expected = compute_result(name, tmp_path), json.loads(RECORD_PATH.read_text())[name]
    assert (actual["stop_reason"], actual["counts"]) == (
        expected["stop_reason"],
        expected["counts"],
    )
    # The last bits depend on the processor's vector instructions.
    assert actual["values"] == pytest.approx(expected["values"], rel=1e-6)


@pytest.mark.parametrize("sample", JOURNAL_RUNS, ids=lambda path: path.name)
def test_format_1_journal_is_replayed_instead_of_simulated(tmp_path, monkeypatch, sample):
    run = RunDirectory(shutil.copytree(sample, tmp_path / "run"))
    reference_history = shutil.copy(run.history, tmp_path / "reference.db")
    with closing(sqlite3.connect(reference_history)) as connection, connection:
        assert connection.execute("DELETE FROM abcboard_journal").rowcount > 5

    def run_to_completion(history):
        call_log, reports = history.with_suffix(".calls"), []
        monkeypatch.setenv("CALL_LOG", str(call_log))
        fit_problem(run.load_problem(), history, 1, reports.append)
        with open_history(history) as connection:
            return reports[-1], read_particles(connection, 2), call_log.stat().st_size

    resumed, particles, call_count = run_to_completion(run.history)
    reference, expected, _ = run_to_completion(reference_history)
    assert resumed.simulations == reference.simulations
    assert resumed.failed_simulations == reference.failed_simulations
    assert call_count == reference.simulations - run.read_state().simulations
    np.testing.assert_allclose(particles.values, expected.values, rtol=1e-6)
    np.testing.assert_allclose(particles.weights, expected.weights, rtol=1e-6)
