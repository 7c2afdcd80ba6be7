"""Builds the engine's parts from a problem, and runs, resumes or extends one fit."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from abcboard_core.checkpoint import read_observed_dataset, write_observed_dataset
from abcboard_core.dataset import Dataset
from abcboard_core.errors import InputError, RunError, is_disk_full
from abcboard_core.prior_draws import write_prior_draws
from abcboard_core.problem import Problem
from abcboard_core.run_statistics import RunStatistics, StopReason
from abcboard_core.simulations.compatibility import validate_data
from abcboard_core.simulations.reuse import count_rows
from abcboard_core.simulations.rounds import get_store_directory
from abcboard_core.stop_policy import StopPolicy
from abcboard_worker.engine.adapter import SchemeAdapter
from abcboard_worker.engine.execution.base import Executor
from abcboard_worker.engine.execution.local import LocalExecutor
from abcboard_worker.engine.execution.tasks import LayoutTask, Task
from abcboard_worker.engine.model_check import ModelCheck
from abcboard_worker.engine.progress import ProgressTracker
from abcboard_worker.engine.sampling.assembler import BatchAssembler
from abcboard_worker.engine.sampling.learning_pool import LearningPool
from abcboard_worker.engine.sampling.scheduler import TaskScheduler, TimeLimitExceededError
from abcboard_worker.engine.schemes.base import CALIBRATION
from abcboard_worker.engine.schemes.constrained_priors import sample_constrained_priors
from abcboard_worker.engine.schemes.registry import build_scheme
from abcboard_worker.engine.storage import checkpoint
from abcboard_worker.engine.storage.failures import FailureRecorder
from abcboard_worker.engine.storage.history import HistoryWriter
from abcboard_worker.engine.storage.journal import Journal
from abcboard_worker.engine.storage.simulations import SimulationStore
from abcboard_worker.priors.constraint import RemoteConstraint, load_constraints
from abcboard_worker.scripts.stock import fit_with_stock_pyabc
from abcboard_worker.slots import SlotTable


def fit_problem(
    problem: Problem,
    history: Path,
    cores: int,
    report: Callable[[RunStatistics], None],
    executor: Executor | None = None,
    slot_table: SlotTable | None = None,
) -> StopReason:
    """Continue the run in the file `history` until a stop rule is met, and return that rule.

    `report` is called at least every 100 ms and once at the end; it may raise to stop the run. By
    default, `cores` local processes are forked for the model. The caller closes its own `executor`.
    Training and stock pyABC divide the cores with the other users of `slot_table`.
    """
    if problem.spec.scheme == "pyabc":
        return fit_with_stock_pyabc(problem, history, cores, report, slot_table)

    def report_stored_generations(totals: RunStatistics) -> None:
        if totals.progress:
            writer.flush_if_due()
            if writer.pending_writes:
                return
        report(totals)

    tracker = ProgressTracker(report_stored_generations)
    store_directory = get_store_directory(history)  # before a model changes the working directory
    try:
        with ExitStack() as stack:
            writer = HistoryWriter(history, problem)
            stack.callback(writer.connection.close)
            checkpoint.restore_tracker(writer, tracker)
            executor = executor or stack.enter_context(closing(LocalExecutor(cores)))
            try:
                code_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                learner = LearningPool(problem, cores, slot_table, tracker)
                stack.callback(learner.close)
                constraints = load_constraints(problem, learner.map, code_directory)
                return _run_fit(
                    problem, constraints, executor, learner, writer, tracker, store_directory
                )
            finally:
                executor.cancel()
                if writer.pending_writes:  # they failed, so the tracker is ahead of the history
                    checkpoint.restore_tracker(writer, tracker)
    except (sqlite3.OperationalError, OSError) as error:
        if is_disk_full(error):
            raise RunError("The disk is full. Free some space, then resume the run.") from error
        raise
    finally:
        tracker.report(has_ended=True)


def _run_fit(
    problem: Problem,
    constraints: list[RemoteConstraint | None],
    executor: Executor,
    learner: LearningPool,
    writer: HistoryWriter,
    tracker: ProgressTracker,
    store_directory: Path,
) -> StopReason:
    # Data that observed() drew at random must stay the same when the run is resumed.
    has_dataset = problem.dataset is not None
    known_dataset = read_observed_dataset(writer.connection) or problem.reused_dataset
    problem = replace(problem, dataset=problem.dataset or known_dataset)
    journal, failures = Journal(writer), FailureRecorder(writer)
    executor.start(problem)
    scheduler = TaskScheduler(executor, problem.spec, tracker, journal, failures)
    try:
        dataset = scheduler.load_models(has_dataset=problem.dataset is not None)
        if writer.is_new:
            shutil.rmtree(store_directory, ignore_errors=True)  # that of a deleted history
            with writer.transaction() as connection:
                writer.initialize_schema(dataset)
                if not has_dataset:
                    write_observed_dataset(connection, dataset)
        problem = replace(problem, dataset=dataset)
        if problem.spec.reuse:
            _count_reused_simulations(problem, dataset, tracker)
        if not tracker.committed.check_simulations and problem.spec.stop.max_simulations != 0:
            scheduler.deferred_check = partial(
                _run_model_check, problem, constraints, scheduler.is_batched, writer, tracker
            )
            # Block sizes and the timeouts' allowance for a first call follow from the check.
            is_needed_first = any(scheduler.is_batched) or problem.spec.simulation_timeout_s
            if is_needed_first or problem.spec.reuse or tracker.committed.simulations:
                scheduler.run_deferred_check()
        is_learned = problem.spec.distance.kind == "learned"
        layout = scheduler.run_task(LayoutTask()) if is_learned else None
    except TimeLimitExceededError:
        return "max_seconds"
    scheme_spec = problem.spec.model_copy(update={"seed": problem.stream_seed})
    scheme = build_scheme(scheme_spec, layout, learner.map, constraints)
    for model, draws in sample_constrained_priors(scheme.priors).items():
        with writer.transaction() as connection:
            write_prior_draws(connection, model, draws)
    store = SimulationStore(
        store_directory,
        problem,
        scheme.priors,
        scheduler.reads_fitted_values,
        all(scheduler.is_batched) and scheduler.get_fixed_block_size(0) != 1,
        tracker,
    )
    is_calibrating = not (tracker.committed.generations or checkpoint.read_scheme_state(writer))
    journal.load(CALIBRATION if is_calibrating and scheme.needs_calibration() else tracker.t)
    store.remove_unused_files(journal.list_blocks())
    assembler = BatchAssembler(problem.spec, scheduler, tracker, store, scheme.priors)
    adapter = SchemeAdapter(problem, scheme, assembler, writer)
    learner.on_poll = adapter.feed_slots
    try:
        adapter.run()
    except TimeLimitExceededError:  # during the model check, without which nothing is stored
        return "max_seconds"
    except BaseException:
        with suppress(sqlite3.Error):  # the first error is the one to report
            failures.store()
            writer.flush()
            journal.flush(tracker.elapsed_s)
        raise
    journal.flush(tracker.elapsed_s)
    failures.store()
    writer.write_end_time()
    executor.cancel()
    journal.load(tracker.t)
    store.remove_unused_files(journal.list_blocks())
    assert adapter.stop_reason is not None
    return adapter.stop_reason


def _count_reused_simulations(problem: Problem, dataset: Dataset, tracker: ProgressTracker) -> None:
    """Raise RunError if the reused rounds are damaged, or were not simulated for `dataset`."""
    count = count_rows(problem.reused_rounds)
    if not count or tracker.reused_count not in (0, count):
        raise RunError("The simulations that this run reuses are missing from its directory.")
    try:
        validate_data((each.metadata for each in problem.reused_rounds), dataset)
    except InputError as error:
        raise RunError(f"Cannot reuse run {', '.join(problem.spec.reuse or [])}: {error}") from None
    tracker.reused_count = count


def _run_model_check(
    problem: Problem,
    constraints: list[RemoteConstraint | None],
    is_batched: list[bool],
    writer: HistoryWriter,
    tracker: ProgressTracker,
    run_task: Callable[[Task], Any],
) -> None:
    spec = problem.spec
    # One population of the budget is reserved; it is a sample from the prior, whatever the noise.
    reserved_count = spec.population_size
    if spec.scheme in ("importance", "neural"):  # their population is no count of simulations
        reserved_count = min(reserved_count, (spec.stop.max_simulations or 0) // 2)
    used_count = max(tracker.committed.simulations, reserved_count)
    budget = StopPolicy.from_spec(spec).get_remaining_simulations(used_count)
    check = ModelCheck(problem, budget, run_task)
    for model, constraint in enumerate(constraints):
        check.check_model(model, is_batched[model], constraint)
    batch_size = 1 if check.is_slow_per_row and spec.batch_size is None else None
    tracker.record_model_check(
        check.simulation_count, check.is_unrepeatable, check.warmup_s, batch_size
    )
    writer.store_calibration(tracker.committed)
    checkpoint.store_statistics(writer, tracker.committed, is_provisional=False)
