"""Calls the derived() of a run's model, and the one that was added to the run."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from abcboard_core.adjusted import Adjustment
from abcboard_core.analysis.derived import (
    AddedQuantities,
    DerivedFunction,
    DerivedRequest,
    DerivedResult,
    add_derived,
    may_define_derived,
)
from abcboard_core.analysis.population import Population, load_population
from abcboard_core.analysis.summary import compute_band_quantiles, replace_non_finite
from abcboard_core.errors import RunError
from abcboard_core.problem import ModelSource
from abcboard_core.store.run_directory import RunDirectory
from abcboard_worker.jobs.context import JobContext
from abcboard_worker.models.code import ModelCode
from abcboard_worker.models.seeding import fix_import_entropy


def load_job_population(
    context: JobContext, run_id: str, t: int, model: int, adjustment_job: str | None
) -> Population:
    """Load generation `t`, with the values of the finished `adjustment_job` if that is given."""
    population = load_population(context.data_directory.get_run_directory(run_id), t, model)
    if adjustment_job is None:
        return population
    result_file = context.data_directory.get_job_directory(adjustment_job).result_file
    adjustment = Adjustment.model_validate_json(result_file.read_bytes())
    return population.with_adjusted_values(np.array(adjustment.values))


def run_job(request: DerivedRequest, context: JobContext) -> DerivedResult:
    run_directory = context.data_directory.get_run_directory(request.run)
    problem = run_directory.load_problem()  # It raises unless the run may execute code.
    functions = load_functions(
        run_directory, problem.models[request.model], request.model, request.added, context
    )
    result = DerivedResult(values=[], true_values={})
    for t in request.generations:
        population = add_derived(
            load_job_population(context, request.run, t, request.model, request.adjustment_job),
            problem.spec,
            request.added.expressions,
            functions,
        )
        arrays = population.derived
        if request.quantiles_only:
            arrays = compute_band_quantiles(population, list(population.derived))
        result.values.append({name: replace_non_finite(array) for name, array in arrays.items()})
        result.true_values = population.true_values
    return result


def load_functions(
    run_directory: RunDirectory,
    model_source: ModelSource,
    model: int,
    added: AddedQuantities,
    context: JobContext,
) -> list[DerivedFunction]:
    """Import the model's derived() and the added function, where they exist."""
    functions = []
    if may_define_derived(run_directory, model):
        functions.append(_load_function(model_source, "derived", context))
    if added.source:
        directory = Path(tempfile.mkdtemp(dir=context.temporary_directory))
        (directory / "derived.py").write_text(added.source, encoding="utf-8")
        source = ModelSource("derived", directory, "derived.py")
        if not (function := _load_function(source, added.function, context)):
            raise RunError(f"The added source defines no function {added.function}.")
        functions.append(function)
    return list(filter(None, functions))


def _load_function(source: ModelSource, name: str, context: JobContext) -> DerivedFunction | None:
    code = ModelCode(source, context.temporary_directory)
    with fix_import_entropy():
        code.import_module()
    function = code.get_attribute(name)
    return partial(_call_function, code, function) if callable(function) else None


def _call_function(code: ModelCode, function: DerivedFunction, params: object) -> object:
    code.activate()
    return code.call_function(
        "derived(), which gets an array for each parameter,", function, params
    )
