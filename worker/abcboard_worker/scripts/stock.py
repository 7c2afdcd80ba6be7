"""Supervises a run on stock pyABC, and reports it like a run of the engine."""

import multiprocessing
import tempfile
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path
from time import perf_counter

from abcboard_core.errors import RunError
from abcboard_core.problem import Problem
from abcboard_core.run_statistics import Progress, RunStatistics, StopReason
from abcboard_core.stop_policy import StopPolicy
from abcboard_worker.child_process import send_result
from abcboard_worker.process_utils import SimulationKilledError, kill_process_trees, make_exit_error
from abcboard_worker.scripts.stock_process import StockAnalysis
from abcboard_worker.scripts.stock_sampler import SimulationCounters
from abcboard_worker.slots import SlotShare, SlotTable

_REPORT_INTERVAL_S = 0.05


def fit_with_stock_pyabc(
    problem: Problem,
    history: Path,
    cores: int,
    report: Callable[[RunStatistics], None],
    slot_table: SlotTable | None,
) -> StopReason:
    """Run or resume the analysis in a child process. `report` may raise to stop the run."""
    context, counters = multiprocessing.get_context("fork"), SimulationCounters()
    reader, writer = context.Pipe(duplex=False)
    analysis = StockAnalysis(problem, history, counters, writer.send)
    statistics: RunStatistics | None = None
    is_unrepeatable, published_at = False, perf_counter()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        child = context.Process(target=send_result, args=(writer, analysis.run, Path(directory)))
        counters.slot_count.value = cores
        child.start()
        share = SlotShare(cores, slot_table)
        try:
            while True:
                counters.slot_count.value = max(share.update(cores, 0).target_count, 1)
                wait([reader, child.sentinel], _REPORT_INTERVAL_S)
                exit_code = child.exitcode
                if not reader.poll():
                    if exit_code is not None:
                        raise make_exit_error("The script's process", exit_code)
                elif isinstance(message := reader.recv(), RunStatistics):
                    is_unrepeatable |= message.unrepeatable
                    statistics = RunStatistics(**dict(message) | {"unrepeatable": is_unrepeatable})
                    published_at = perf_counter()
                elif message is None:
                    break
                else:
                    raise _explain_failure(message, counters)
                report(_add_progress(statistics, counters, perf_counter() - published_at))
        finally:
            share.close()
            kill_process_trees([child.pid] if child.pid else [])
            child.join()
            if statistics is not None:
                report(statistics)
    assert statistics is not None
    return StopPolicy.from_spec(problem.spec).find_stop_reason(statistics) or "script"


def _add_progress(
    statistics: RunStatistics | None, counters: SimulationCounters, elapsed_s: float
) -> RunStatistics:
    """`statistics` is None while the script sets the analysis up."""
    if statistics is None:
        return RunStatistics(progress=Progress(t=-1, fraction=0, simulations=0))
    t, population_size, started_count, accepted_count = counters.read()
    is_calibrating = t < 0 and not statistics.calibration_simulations
    if not (population_size and (is_calibrating or t == len(statistics.generations))):
        t, population_size, started_count, accepted_count = len(statistics.generations), 1, 0, 0
    fraction = min(accepted_count / population_size, 1)
    update = {
        "simulations": statistics.simulations + started_count,
        "walltime_s": statistics.walltime_s + elapsed_s,
        "progress": Progress(t=t, fraction=fraction, simulations=started_count),
    }
    return statistics.model_copy(update=update)


def _explain_failure(error: RunError, counters: SimulationCounters) -> RunError:
    if simulation_error := counters.error.value:
        return RunError(simulation_error.decode(errors="replace"))
    if counters.has_dead_worker.value:
        return SimulationKilledError("A simulation process of stock pyABC crashed or was killed.")
    return error
