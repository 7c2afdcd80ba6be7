"""The process in which stock pyABC runs one analysis with the script's own objects."""

import math
import pickle
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import cloudpickle
import pyabc

from abcboard_core.errors import RunError
from abcboard_core.problem import Problem
from abcboard_core.run_statistics import RunStatistics
from abcboard_core.spec.priors import FreePrior
from abcboard_core.stop_policy import StopPolicy
from abcboard_core.transfer.pyabc_history import copy_run_tables, read_history_state
from abcboard_worker.models.code import ModelCode
from abcboard_worker.models.script.equivalence import list_other_run_arguments
from abcboard_worker.models.script.recorder import RunCall, ScriptRecorder, run_unpatched
from abcboard_worker.models.seeding import fix_import_entropy, seed_generators
from abcboard_worker.scripts.stock_sampler import SeededSampler, SimulationCounters, check_noise
from abcboard_worker.scripts.translation import has_own_sampler

_ADAPTIVE_PARTS = ("eps", "distance_function", "acceptor", "population_size", "transitions")
_MAIN_PROCESS_INDEX = -1  # in a seed key; simulations count from 0


class StockAnalysis:
    """Executes the script up to the analysis, then runs or resumes it into `history_path`."""

    def __init__(
        self,
        problem: Problem,
        history_path: Path,
        counters: SimulationCounters,
        publish: Callable[[RunStatistics], None],
    ) -> None:
        """`publish` receives the statistics at the start and after each generation."""
        source = problem.models[0]
        assert source.analysis is not None
        self._spec, self._source, self._analysis = problem.spec, source, source.analysis
        self._history_path = history_path
        self._state_path = history_path.with_name("pyabc_state.pickle")
        self._counters, self._publish = counters, publish
        self._statistics: RunStatistics | None = None

    def run(self, temporary_directory: Path) -> None:
        run_earlier = self._run_earlier if self._analysis.needs_earlier_results else None
        self._code = ModelCode(self._source, temporary_directory)
        with fix_import_entropy():
            call = self._code.execute_to_analysis(
                ScriptRecorder(self._analysis.index, run_earlier=run_earlier)
            )
        self._code.call_function("The script's analysis", self._run_analysis, call)

    def _install_sampler(self, call: RunCall, seed: int) -> None:
        generators = self._code.find_generators(call.list_objects())
        seed_generators((seed, call.abc.history.n_populations, _MAIN_PROCESS_INDEX), generators)
        sampler = call.abc.sampler
        if not has_own_sampler(call.abc):
            check_max_eval = getattr(sampler, "check_max_eval", False)
            sampler = pyabc.MulticoreEvalParallelSampler(
                daemon=False, check_max_eval=check_max_eval
            )
        call.abc.sampler = SeededSampler(sampler, seed, generators, self._counters, self._code)

    def _run_earlier(self, call: RunCall) -> None:
        original = call.abc.sampler
        self._install_sampler(call, self._spec.seed + 2**53 + self._counters.start_analysis())
        run_unpatched(call.abc, **call.run_arguments)
        call.abc.sampler = original

    def _run_analysis(self, call: RunCall) -> None:
        abc = call.abc
        self._apply_overrides(abc)
        stores_outputs = abc.history.stores_sum_stats
        inherited_count = abc.history.n_populations
        self._create_history(abc.history)
        abc.history = pyabc.History(f"sqlite:///{self._history_path}", stores_outputs)
        statistics = self._read_statistics(abc)
        self._publish(statistics)
        arguments = self._get_run_arguments(call, statistics, inherited_count)
        if arguments is None:
            return
        statistics.unrepeatable = check_noise(call, self._spec.seed, self._code)
        self._publish(statistics)
        self._install_sampler(call, self._spec.seed)
        self._add_hooks(abc, is_resumed=len(statistics.generations) > inherited_count)
        run_unpatched(abc, **arguments)

    def _apply_overrides(self, abc: Any) -> None:
        spec, stated = self._spec, self._analysis
        if spec.population_size != stated.population_size:
            abc.population_size = pyabc.ConstantPopulationSize(spec.population_size)
        if spec.epsilon != stated.epsilon and (schedule := spec.epsilon):
            initial = "from_sample" if schedule.initial is None else schedule.initial
            abc.eps = (
                pyabc.ListEpsilon(schedule.thresholds)
                if schedule.thresholds
                else pyabc.QuantileEpsilon(initial, schedule.quantile, schedule.multiplier or 1)
            )
        for index, priors in enumerate(spec.model_priors):
            if priors != stated.priors[index]:
                variables = {name: _to_variable(prior) for name, prior in priors.items()}
                abc.parameter_priors[index] = pyabc.Distribution(**variables)

    def _create_history(self, private_history: Any) -> None:
        """Copy the run that `new` or `load` gave from the script's private database."""
        with closing(sqlite3.connect(self._history_path, timeout=60)) as connection:
            if connection.execute("PRAGMA table_info(abc_smc)").fetchall():
                return
            connection.execute("ATTACH DATABASE ? AS upload", (private_history.db_file(),))
            with connection:
                connection.execute("BEGIN")
                copy_run_tables(connection, private_history.id)

    def _read_statistics(self, abc: Any) -> RunStatistics:
        with closing(sqlite3.connect(self._history_path, timeout=60)) as connection, connection:
            self._statistics = read_history_state(connection, len(abc.models), self._statistics)
        return self._statistics

    def _get_run_arguments(
        self, call: RunCall, statistics: RunStatistics, inherited_count: int
    ) -> dict[str, Any] | None:
        """Convert the spec's totals to what is left of them; None if a rule is already met."""
        stop, generations = self._spec.stop, statistics.generations
        # As written, a script's limits count from its own call of run.
        start = inherited_count if stop == self._analysis.stop else 0
        remaining_count = (stop.max_generations or math.inf) - (len(generations) - start)
        policy = StopPolicy.from_spec(self._spec)
        remaining_count = min(remaining_count, policy.threshold_count - len(generations))
        used_s = statistics.walltime_s - sum(each.walltime_s for each in generations[:start])
        remaining_s = (stop.max_seconds or math.inf) - used_s
        arguments = {
            "minimum_epsilon": stop.min_epsilon,
            "max_nr_populations": remaining_count,
            "min_acceptance_rate": stop.min_acceptance_rate or 0,
            "max_total_nr_simulations": stop.max_simulations or math.inf,
            "max_walltime": timedelta(seconds=remaining_s) if stop.max_seconds else None,
        } | list_other_run_arguments(call.run_arguments)
        is_resumed = len(generations) > inherited_count
        met_rules = policy.find_met_rules(statistics).keys() - {"max_generations", "max_seconds"}
        is_done = remaining_count <= 0 or (is_resumed and (met_rules or remaining_s <= 0))
        return None if is_done else arguments

    def _add_hooks(self, abc: Any, is_resumed: bool) -> None:
        initialize, run_generation = abc.initialize_components_before_run, abc.run_generation

        def initialize_and_restore(**arguments: Any) -> int:
            t: int = initialize(**arguments)
            if is_resumed:
                self._restore_state(abc, t)
            self._publish(self._read_statistics(abc))
            return t

        def run_and_publish(t: int) -> Any:
            result = run_generation(t=t)
            self._save_state(abc, t + 1)
            self._publish(self._read_statistics(abc))
            return result

        abc.initialize_components_before_run = initialize_and_restore
        abc.run_generation = run_and_publish

    def _save_state(self, abc: Any, t: int) -> None:
        """pyABC's history lacks the adaptive state, such as weights and temperatures."""
        with suppress(pickle.PicklingError, TypeError, ValueError, AttributeError):
            state = cloudpickle.dumps((t, {name: getattr(abc, name) for name in _ADAPTIVE_PARTS}))
            temporary_path = self._state_path.with_suffix(".tmp")
            temporary_path.write_bytes(state)
            temporary_path.replace(self._state_path)

    def _restore_state(self, abc: Any, t: int) -> None:
        """Without a state for generation `t`, the run goes on as after pyABC's own `load`."""
        if isinstance(abc.eps, pyabc.QuantileEpsilon):  # or it would restart at initial_epsilon
            abc.eps.update(t, abc.history.get_weighted_distances, None, None, None)
        with suppress(FileNotFoundError, pickle.UnpicklingError, EOFError):
            saved_t, parts = pickle.loads(self._state_path.read_bytes())
            if saved_t == t:
                vars(abc).update(parts)


def _to_variable(prior: Any) -> Any:
    if not isinstance(prior, FreePrior):
        raise RunError("Stock pyABC has no fixed prior. Set the value in the script instead.")
    frozen = prior.to_scipy()
    return pyabc.RV(frozen.dist.name, *frozen.args, **frozen.kwds)
