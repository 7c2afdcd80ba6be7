"""Counts a run's simulations and time, and reports them."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter

from abcboard_core.run_statistics import (
    FailureCause,
    Generation,
    NeuralDiagnostics,
    Progress,
    RunStatistics,
    SlowSimulation,
    SummaryFailure,
)
from abcboard_worker.engine.messages import TaskResult

REPORT_INTERVAL_S = 0.05


@dataclass
class SimulationCounts:
    simulations: int = 0
    empty_outputs: int = 0
    failures: Counter[FailureCause] = field(default_factory=Counter)

    def add_result(self, result: TaskResult, sign: int = 1) -> None:
        self.simulations += sign * (result.stop - result.start)
        self.empty_outputs += sign * result.empty_count
        for cause, indices in result.failures.items():
            self.failures[cause] += sign * len(indices)

    def add_to(self, totals: RunStatistics) -> None:
        totals.simulations += self.simulations
        totals.empty_outputs += self.empty_outputs
        if failed_count := self.failures.total():
            totals.failed_simulations += failed_count
            totals.failure_counts = dict(Counter(totals.failure_counts) + self.failures)


class ProgressTracker:
    """The statistics of the committed generations, and the cost so far of the current one."""

    def __init__(self, report: Callable[[RunStatistics], None]) -> None:
        self._report = report
        self.committed = RunStatistics()
        self.provisional: RunStatistics | None = None
        """The statistics with a generation that a stop rule truncated. An extension replaces it."""
        self.t = 0
        self.get_fraction: Callable[[], float] = lambda: 0.0
        """Gives the progress of the current generation, from 0 to 1."""
        self.reused_count = self.stored_count = self.stored_bytes = 0
        self.unassigned = SimulationCounts()
        """The finished simulations that a generation has not taken yet, or never will."""
        self.slow_simulation: SlowSimulation | None = None
        self.wait_reason: str | None = None
        self._slot_count, self._slots_counted_at = 0, perf_counter()
        self._slot_s = self._busy_s = self._model_s = self._distance_s = 0.0
        self._reported_at = 0.0
        self.reset_generation()

    def reset_generation(self, elapsed_s: float = 0) -> None:
        self._counts = SimulationCounts()
        self._candidate_counts = defaultdict[int, SimulationCounts](SimulationCounts)
        self._started_at = perf_counter() - elapsed_s

    @property
    def simulation_count(self) -> int:
        """The simulations that the current generation has taken."""
        return self._counts.simulations

    @property
    def elapsed_s(self) -> float:
        """The wall time of the current generation."""
        return perf_counter() - self._started_at

    @property
    def sampled_count(self) -> int:
        """The committed simulations without the model check, which must not affect any result."""
        return self.committed.simulations - self.committed.check_simulations

    def set_slot_count(self, slot_count: int) -> None:
        now = perf_counter()
        self._slot_s += self._slot_count * (now - self._slots_counted_at)
        self._slot_count, self._slots_counted_at = slot_count, now

    def record_time(self, result: TaskResult, is_replayed: bool = False) -> None:
        slot_count, busy_s = max(self._slot_count, 1), result.model_s + result.distance_s
        self._model_s += result.model_s / slot_count
        self._distance_s += result.distance_s / slot_count
        self._busy_s += 0 if is_replayed else busy_s

    def assign_result(self, model: int, result: TaskResult) -> None:
        """Move a result from `unassigned` to the current generation."""
        self.unassigned.add_result(result, -1)
        self._counts.add_result(result)
        self._candidate_counts[model].add_result(result)

    def record_model_check(
        self, simulation_count: int, is_unrepeatable: bool, warmup_s: float, batch_size: int | None
    ) -> None:
        for statistics in filter(None, (self.committed, self.provisional)):
            statistics.simulations += simulation_count
            statistics.calibration_simulations += simulation_count
            statistics.check_simulations = simulation_count
            statistics.unrepeatable = is_unrepeatable
            statistics.warmup_s, statistics.batch_size = warmup_s, batch_size

    def get_totals(self) -> RunStatistics:
        """Return the committed statistics plus the cost of the current generation."""
        committed = self.committed
        self.set_slot_count(self._slot_count)
        slot_s, busy_s = committed.slot_s + self._slot_s, committed.busy_s + self._busy_s
        totals = committed.model_copy(
            update={
                "walltime_s": committed.walltime_s + self.elapsed_s,
                "slot_s": slot_s,
                "busy_s": busy_s,
                "idle_share": max(1 - busy_s / slot_s, 0) if busy_s and slot_s else None,
                "reused_simulations": self.reused_count,
                "stored_simulations": self.stored_count,
                "stored_bytes": self.stored_bytes,
            }
        )
        self._counts.add_to(totals)
        return totals

    def get_totals_with_calibration(self) -> RunStatistics:
        totals = self.get_totals()
        totals.calibration_simulations, totals.calibration_s = totals.simulations, totals.walltime_s
        return totals

    def get_totals_with_generation(
        self,
        epsilon: float,
        ess: float,
        accepted_count: int | None,
        model_probabilities: list[float] | None,
        diagnostics: NeuralDiagnostics | None = None,
        summary_failure: SummaryFailure | None = None,
    ) -> RunStatistics:
        totals = self.get_totals()
        walltime_s = totals.walltime_s - self.committed.walltime_s
        # Asynchronous rounds overlap, so the excess counts toward the next generation.
        fraction = min(walltime_s / max(self._model_s + self._distance_s, 1e-12), 1)
        candidates = [self._candidate_counts[m] for m in range(len(model_probabilities or []))]
        generation = Generation(
            t=self.t,
            epsilon=epsilon,
            simulations=self.simulation_count,
            ess=ess,
            walltime_s=walltime_s,
            failed_simulations=self._counts.failures.total(),
            acceptance_rate=accepted_count / self.simulation_count
            if self.simulation_count and accepted_count is not None
            else None,
            model_s=fraction * self._model_s,
            distance_s=fraction * self._distance_s,
            model_probabilities=model_probabilities,
            candidate_counts=[(each.simulations, each.failures.total()) for each in candidates]
            or None,
            neural=diagnostics,
            summary_failure=summary_failure,
        )
        totals.generations = [*totals.generations, generation]
        totals.model_probabilities = model_probabilities
        return totals

    def commit_generation(self, totals: RunStatistics) -> None:
        """End the current generation. The time since `totals` counts toward the next."""
        self.reset_generation(self.get_totals().walltime_s - totals.walltime_s)
        self._slot_s -= totals.slot_s - self.committed.slot_s
        self._busy_s = 0
        if len(totals.generations) > len(self.committed.generations):
            self._model_s -= totals.generations[-1].model_s or 0
            self._distance_s -= totals.generations[-1].distance_s or 0
        else:
            self._model_s = self._distance_s = 0
        self.committed, self.provisional, self.t = totals, None, len(totals.generations)
        self._reported_at = 0  # the next report comes as soon as the executor has tasks again

    def report(self, has_ended: bool = False) -> None:
        totals = self.get_totals()
        self.unassigned.add_to(totals)
        if (provisional := self.provisional) is not None:
            totals.generations = provisional.generations
            totals.model_probabilities = provisional.model_probabilities
            totals.simulations = max(totals.simulations, provisional.simulations)
            totals.failed_simulations = max(
                totals.failed_simulations, provisional.failed_simulations
            )
        if not has_ended:
            totals.progress = Progress(
                t=self.t,
                fraction=min(self.get_fraction(), 1),
                simulations=self.simulation_count + self.unassigned.simulations,
                slots=self._slot_count,
                slow_simulation=self.slow_simulation,
                waiting=self.wait_reason,
            )
        self._reported_at = perf_counter()
        self._report(totals)

    def report_if_due(self) -> None:
        if perf_counter() - self._reported_at >= REPORT_INTERVAL_S:
            self.report()
