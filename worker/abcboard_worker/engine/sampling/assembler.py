"""Turns proposals into ranges for the scheduler, and finished ranges into particles."""

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.errors import RunError
from abcboard_core.run_statistics import FAILURE_DESCRIPTIONS
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.stop_policy import StopPolicy
from abcboard_worker.engine.execution.tasks import SimulationTask
from abcboard_worker.engine.messages import (
    AcceptanceCriteria,
    OutputQuota,
    ParticleBatch,
    TaskResult,
)
from abcboard_worker.engine.progress import ProgressTracker
from abcboard_worker.engine.sampling.batch import ProposalBatch, SimulationRange
from abcboard_worker.engine.sampling.scheduler import TaskScheduler
from abcboard_worker.engine.storage.simulations import SimulationStore
from abcboard_worker.models.repeatability import MAX_CHECK_SIMULATIONS
from abcboard_worker.priors.joint import JointPrior

MAX_BATCH_SIZE = 2**16  # so that memory does not grow with the budget
MAX_INITIAL_FAILURES = 1000


class BatchAssembler:
    """Batches must be closed in the order of their indices."""

    def __init__(
        self,
        spec: ResolvedSpec,
        scheduler: TaskScheduler,
        tracker: ProgressTracker,
        store: SimulationStore,
        priors: list[JointPrior],
    ) -> None:
        self.spec, self.policy = spec, StopPolicy.from_spec(spec)
        self.scheduler, self.tracker, self.store, self.priors = scheduler, tracker, store, priors

    def get_quotas(self, first_index: int) -> list[OutputQuota | None]:
        """Return each model's quota, if the next simulation to be stored has `first_index`."""
        size = self.scheduler.output_size
        return [self.store.get_quota(m, size, first_index) for m in range(len(self.priors))]

    def open_batch(
        self,
        t: int,
        start: int,
        proposals: tuple[Ints, Floats],
        criteria: AcceptanceCriteria,
        quotas: list[OutputQuota | None],
        used_count: int,
    ) -> ProposalBatch:
        """Index `proposals` from `start` in round `t`, after `used_count` of the budget."""
        models, latent = proposals
        reserved_count = len(models) + MAX_CHECK_SIMULATIONS * len(self.priors)
        if self.policy.get_remaining_simulations(used_count) < reserved_count:
            # The cost of a deferred check may decide where this batch ends.
            used_count -= self.tracker.committed.simulations
            self.scheduler.run_deferred_check()
            used_count += self.tracker.committed.simulations
        remaining_count = self.policy.get_remaining_simulations(used_count)
        batch = ProposalBatch(start, models, latent, [])
        for model, prior in enumerate(self.priors):
            if not len(rows := np.flatnonzero(models == model)):
                continue
            task = SimulationTask(
                model,
                start,
                prior.to_parameters(latent[rows, : prior.dimension]),
                t,
                self.scheduler.get_block_size(model, len(rows)),
                criteria,
                quotas[model],
                timeout_s=self.spec.simulation_timeout_s,
                warmup_s=2 * self.tracker.committed.warmup_s,
            )
            self.scheduler.failures.record_proposals(task)
            end = start + int(rows.searchsorted(remaining_count))
            batch.ranges.append(SimulationRange(task, rows, end, task.stop, start))
            start = task.stop
        return batch

    def close_batch(self, batch: ProposalBatch) -> tuple[ParticleBatch, int]:
        """Count and store the leading simulations.

        Returns the accepted, indexed by row, and the number of leading rows that were simulated.
        """
        parts, count = [], len(batch.models)
        for part in batch.ranges:
            results = part.list_leading_results()
            for result in results:
                self.tracker.assign_result(part.task.model, result)
                self.scheduler.output_size = max(self.scheduler.output_size, result.output_size)
            task, rows = part.task, part.proposal_rows
            done_count = results[-1].stop - task.start if results else 0
            latent = batch.latent[rows[:done_count], : self.priors[task.model].dimension]
            blocks = TaskResult.list_leading_blocks(results)
            self.store.append_batch(task.model, task.start, latent, blocks)
            if done_count < len(rows):
                count = min(count, int(rows[done_count]))
            parts.append(batch.build_particles(part, results))
        particles = ParticleBatch.concatenate(parts)
        order = np.argsort(particles.indices)
        return particles[order[particles.indices[order] < count]], count

    def raise_if_all_failed(self) -> None:
        totals = self.tracker.get_totals()
        count = totals.simulations - totals.check_simulations
        is_conclusive = count >= MAX_INITIAL_FAILURES or (self.scheduler.stop_reason and count)
        if is_conclusive and totals.failed_simulations == count:
            counts = totals.failure_counts.items()
            details = " and ".join(
                f"{n:,} gave {FAILURE_DESCRIPTIONS[cause]}" for cause, n in counts
            )
            examples = self.scheduler.failures.sample.messages.values()
            summary = f"Every simulation failed: {details}. Check the model and its priors."
            raise RunError("\n".join([summary, *examples]))
