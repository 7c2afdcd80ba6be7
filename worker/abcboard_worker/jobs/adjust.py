"""Adjusts one generation of a run by regression."""

from abcboard_core.adjusted import Adjustment, AdjustRequest
from abcboard_worker.adjustment.adjust import adjust_generation
from abcboard_worker.adjustment.errors import AdjustmentNotApplicableError
from abcboard_worker.jobs.context import JobContext


def run_job(request: AdjustRequest, context: JobContext) -> Adjustment:
    run_directory = context.data_directory.get_run_directory(request.run)
    if run_directory.read_record().spec is None:
        return Adjustment(reason="An imported history does not store its priors.")
    try:
        values = adjust_generation(
            run_directory.load_problem(),
            run_directory.history,
            request.t,
            request.model,
            context.temporary_directory,
            run_has_failures=run_directory.read_state().failed_simulations > 0,
        )
    except AdjustmentNotApplicableError as error:
        return Adjustment(reason=str(error))
    return Adjustment(values=values.tolist())
