"""The task scheduler, the journal and the checkpoint, on the inline executor."""

import sqlite3
from contextlib import ExitStack, closing

import numpy as np
import pyabc
import pytest
from scipy.special import ndtri

from abcboard_core.checkpoint import decode_state, encode_state
from abcboard_core.history_schema import TABLES, list_columns
from abcboard_worker.engine.execution.inline import InlineExecutor
from abcboard_worker.engine.messages import AcceptanceCriteria, BatchPlan
from abcboard_worker.engine.progress import ProgressTracker
from abcboard_worker.engine.sampling.assembler import BatchAssembler
from abcboard_worker.engine.sampling.sampler import Sampler
from abcboard_worker.engine.sampling.scheduler import TaskScheduler
from abcboard_worker.engine.storage import checkpoint
from abcboard_worker.engine.storage.failures import FailureRecorder
from abcboard_worker.engine.storage.history import HistoryWriter
from abcboard_worker.engine.storage.journal import Journal
from abcboard_worker.engine.storage.simulations import SimulationStore
from abcboard_worker.priors.joint import JointPrior
from tests.support.engine import Fit, uniform

BATCHED = (
    "def simulate_batch(params, rng): return params['x'] + 1e-6 * rng.random(len(params['x']))"
)
VALUES = (np.arange(400.0) % 10)[:, None] + 0.01
CRITERIA = AcceptanceCriteria(2.5, 2.5)
ACCEPTED_ROWS = np.flatnonzero(VALUES < 2.5)


class RecordingExecutor(InlineExecutor):
    def __init__(self, slot_count):
        super().__init__(slot_count)
        self.row_count = 0

    def submit(self, task):
        self.row_count += len(getattr(task, "values", ()))
        super().submit(task)


class Engine:
    """The parts below the sampler, on one history file."""

    def __init__(self, stack, fit, slot_count, stop):
        problem = fit.build_problem(**stop)
        self.writer = HistoryWriter(fit.history, problem)
        stack.callback(self.writer.connection.close)
        if self.writer.is_new:
            with self.writer.transaction():
                self.writer.initialize_schema(problem.dataset)
        self.executor = stack.enter_context(closing(RecordingExecutor(slot_count)))
        self.executor.start(problem)
        self.tracker, self.journal = ProgressTracker(lambda totals: None), Journal(self.writer)
        self.journal.load(0)
        spec, failures = problem.spec, FailureRecorder(self.writer)
        self.scheduler = TaskScheduler(self.executor, spec, self.tracker, self.journal, failures)
        self.scheduler.load_models(has_dataset=False)
        priors = [JointPrior(spec.priors)]
        store = SimulationStore(fit.store, problem, priors, [False], True, self.tracker)
        self.sampler = Sampler(BatchAssembler(spec, self.scheduler, self.tracker, store, priors))

    def simulate(self, retained_distances=()):
        def propose(count):
            return np.zeros(count, int), ndtri(VALUES / 10)

        plan = BatchPlan(propose, None, CRITERIA, len(VALUES), np.array(retained_distances))
        sample = self.sampler.sample(plan)
        return sample.particles, sample.simulation_count


@pytest.fixture
def make_engine(tmp_path):
    fit = Fit(tmp_path, BATCHED, {"x": uniform(0, 10)}, [0], keep_simulations="none")
    with ExitStack() as stack:
        yield lambda slot_count=3, **stop: Engine(stack, fit, slot_count, stop)


def test_results_are_in_row_order_for_any_slot_count(make_engine):
    (one, _), (seven, done_count) = (make_engine(count).simulate() for count in (1, 7))
    assert done_count == 400
    np.testing.assert_equal(seven.indices, ACCEPTED_ROWS)
    np.testing.assert_equal(seven.distances, one.distances)


def test_budget_truncates_the_batch_at_its_exact_count(make_engine):
    engine = make_engine(max_simulations=101)
    accepted, done_count = engine.simulate()
    assert done_count == engine.executor.row_count == engine.tracker.simulation_count == 101
    assert engine.scheduler.stop_reason == "max_simulations"
    np.testing.assert_equal(accepted.indices, ACCEPTED_ROWS[ACCEPTED_ROWS < 101])


def test_time_limit_discards_results_that_overtook_an_unfinished_task(make_engine):
    engine = make_engine(max_seconds=100)
    engine.tracker.committed.walltime_s = 100
    accepted, done_count = engine.simulate()
    assert engine.executor.row_count > 0
    assert (done_count, len(accepted.indices), engine.tracker.simulation_count) == (0, 0, 0)
    assert engine.scheduler.stop_reason == "max_seconds"


def test_early_stop_ends_the_batch_at_the_next_check(make_engine):
    engine = make_engine(min_epsilon=0.5)
    _, done_count = engine.simulate(retained_distances=[0] * 180)  # 20 short of a population
    assert (done_count, engine.scheduler.stop_reason) == (256, "min_epsilon")  # 2 of 4 checks


def test_journal_replays_whole_blocks_and_not_the_truncated_one(make_engine):
    expected, _ = make_engine().simulate()
    interrupted = make_engine(max_simulations=101)
    interrupted.simulate()
    interrupted.journal.flush(elapsed_s=5)
    resumed = make_engine()
    actual, _ = resumed.simulate()
    assert resumed.executor.row_count == 400 - 96
    np.testing.assert_equal(vars(actual), vars(expected))


def test_checkpoint_restores_the_statistics_and_clears_the_journal(make_engine):
    engine = make_engine()
    engine.simulate()
    engine.journal.flush(elapsed_s=5)
    totals = engine.tracker.get_totals_with_generation(2.5, 10, 120, None)
    checkpoint.store_statistics(engine.writer, totals, is_provisional=True)
    engine.writer.flush()
    restored = make_engine()
    checkpoint.restore_tracker(restored.writer, restored.tracker)
    assert (restored.tracker.t, restored.tracker.provisional) == (0, totals)
    assert restored.tracker.elapsed_s >= 5

    checkpoint.store_checkpoint(engine.writer, {"weights": np.arange(3.0)}, totals, 1)
    engine.writer.flush()
    restored = make_engine()
    checkpoint.restore_tracker(restored.writer, restored.tracker)
    assert (restored.tracker.committed, restored.tracker.provisional) == (totals, None)
    assert checkpoint.read_scheme_state(restored.writer)["weights"].tolist() == [0, 1, 2]
    assert restored.journal.get_result(0, 0) is None


def test_state_encoding_keeps_shapes_and_types_and_rejects_objects():
    state = {"count": 3, "empty": np.empty((4, 0)), "names": np.array(["a", "ß"])}
    np.testing.assert_equal(decode_state(encode_state(state)), state)
    with pytest.raises(ValueError, match="allow_pickle"):
        encode_state({"value": object()})


def test_history_schema_equals_pyabc_schema(tmp_path):
    pyabc.History(f"sqlite:///{tmp_path}/stock.db")
    with closing(sqlite3.connect(tmp_path / "stock.db")) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        assert {name for (name,) in tables} == {*TABLES, "version"}
        for table in TABLES:
            columns = {row[1] for row in connection.execute(f"PRAGMA table_info({table})")}
            assert columns == {"id", *list_columns(table)}


def test_model_check_runs_beside_the_first_simulations(tmp_path):
    """No call ends until two processes have begun one."""
    source = f"""
        import os, time
        def simulate(params, rng):
            with open("{tmp_path}/calls", "a") as file:
                print(os.getpid(), file=file)
            while len(set(open(file.name))) < 2:
                time.sleep(0.01)
            return [params["x"] + rng.normal()]
    """
    fit = Fit(tmp_path, source, {"x": uniform(-5, 5)}, [0])
    assert fit.run(cores=2, max_simulations=2000, max_seconds=30).stop_reason == "max_simulations"
    assert len((tmp_path / "calls").read_text().split()) == fit.statistics.simulations == 2000
