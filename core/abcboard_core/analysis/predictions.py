"""Predictions from a posterior, for a new design or with changed parameters."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, StrictFloat, StringConstraints, TypeAdapter

from abcboard_core.analysis.derived import Expression, build_params
from abcboard_core.analysis.expressions import evaluate_expression
from abcboard_core.analysis.population import Population
from abcboard_core.api_model import ApiModel
from abcboard_core.arrays import Arrays, Floats
from abcboard_core.dataset import ColumnArrays, Dataset, is_text
from abcboard_core.errors import InputError
from abcboard_core.job import JobKind
from abcboard_core.spec.base import SpecModel
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.store.run_directory import RunDirectory

MAX_DESIGN_ROWS = 10_000
MAX_SCENARIOS = 8
SCENARIOS_FILE = "scenarios.json"

DesignValue = StrictFloat | Annotated[str, StringConstraints(max_length=10_000)]
DesignColumn = Annotated[list[DesignValue], Field(min_length=1, max_length=MAX_DESIGN_ROWS)]


class Scenario(SpecModel):
    """What differs from the fit."""

    name: str = Field("", max_length=100)
    design: dict[str, DesignColumn | DesignValue] = Field({}, max_length=100)
    """By design column: a list, one value for all rows, or text such as "3, 6" or "0:10:0.5"."""
    parameters: dict[str, StrictFloat | Expression] = Field({}, max_length=100)
    """By parameter: a number, or an expression of the fitted values, such as "beta / 2"."""
    noise: bool = True
    """Whether the run's noise model, if it has one, is added to the outputs."""
    draws: int = Field(1000, ge=20, le=100_000)
    """The number of simulations. A slow model gives as many as it starts within a minute."""

    @property
    def label(self) -> str:
        changes = (
            f"{name} = {value if isinstance(value, str) else format(value, 'g')}"
            for name, value in self.parameters.items()
        )
        return self.name or ", ".join(changes) or "As fitted"


Scenarios = Annotated[list[Scenario], Field(max_length=MAX_SCENARIOS)]
SCENARIOS_ADAPTER = TypeAdapter[list[Scenario]](Scenarios)


class PredictionRequest(BaseModel):
    run: str
    t: int
    model: int
    adjustment_job: str | None
    scenario: Scenario


class PredictionBand(ApiModel):
    """Pointwise statistics by row. A row that no simulation gave a number for is null."""

    median: list[float | None]
    lower: list[float | None]
    """The 2.5% quantile."""
    upper: list[float | None]
    """The 97.5% quantile."""
    lower50: list[float | None]
    upper50: list[float | None]
    mean: list[float | None]


class Prediction(ApiModel):
    """Simulations from the posterior under one scenario."""

    design: dict[str, list[float | str]]
    """Every design column's values. An infinite value is the text "inf"."""
    outputs: dict[str, PredictionBand]
    """By fitted column. An array with several axes is flattened in row-major order."""
    simulations: int
    failed_simulations: int
    """They are left out of the bands."""
    warnings: list[str]


PREDICTION = JobKind("prediction", PredictionRequest, Prediction, timeout_s=600)


def read_scenarios(run_directory: RunDirectory) -> list[Scenario]:
    try:
        return SCENARIOS_ADAPTER.validate_json((run_directory.path / SCENARIOS_FILE).read_bytes())
    except FileNotFoundError:
        return []


def apply_design(data: Dataset, design: Mapping[str, Any]) -> Dataset:
    """Return `data` at the new `design`. Raises InputError.

    A fitted value is kept in the leading rows whose design is unchanged, and is NaN in the others.
    """
    if not design:
        return data
    for name in design:
        if name not in data.design:
            known = f"it has {', '.join(data.design)}" if data.design else "it has none"
            raise InputError(f"the data has no such design column; {known}.", f"design.{name}")
    old_shapes = {array.shape for array in data.arrays.values()}
    if len(old_shapes) > 1 or len(old_shape := old_shapes.pop()) > 1:
        raise InputError("a new design needs data that is a table.", field="design")
    columns = {name: _parse_column(name, design[name], data.arrays[name]) for name in design}
    lengths = {name: len(column) for name, column in columns.items() if column.ndim}
    if len(set(lengths.values())) > 1:
        raise InputError(f"the columns must be equally long, but have {lengths}.", field="design")
    # A single value for the only design column is one row, not one for each row of the data.
    row_count = max(lengths.values(), default=old_shape[0] if len(data.design) > 1 else 1)
    for name in data.design:
        old_values = data.arrays[name]
        if name not in columns and (old_values == old_values[0]).all():
            columns[name] = np.array(old_values[0])
        elif name not in columns and row_count != len(old_values):
            raise InputError(
                f"it varies in the data, so give its {row_count} values too, or one for all rows.",
                field=f"design.{name}",
            )
        columns[name] = np.broadcast_to(columns.get(name, old_values), row_count).copy()
    shared_count = min(row_count, old_shape[0])
    is_unchanged = np.logical_and.reduce(
        [columns[name][:shared_count] == data.arrays[name][:shared_count] for name in data.design]
    )
    kept_count = int(np.cumprod(is_unchanged).sum())
    for name, values in data.fitted.items():
        columns[name] = np.r_[values[:kept_count], np.full(row_count - kept_count, np.nan)]
    return Dataset({name: columns[name] for name in data.arrays}, data.design)


def _parse_column(name: str, value: Any, old_values: Any) -> Any:
    """Return a (n,) array of the type of `old_values`, or a 0-d array for a single value."""
    field = f"design.{name}"
    if is_text(old_values):
        if isinstance(value, str) and value not in old_values and "," in value:
            value = [part.strip() for part in value.split(",")]
        if not all(isinstance(label, str) for label in np.array(value, object, ndmin=1)):
            raise InputError("this column holds text, so give text.", field)
        return np.array(value)
    try:
        if isinstance(value, str) and re.search("[,:]", value):
            value = [number for part in value.split(",") for number in _parse_range(part)]
        array = np.array(value, dtype=float)
        if np.isnan(array).any() or array.size > MAX_DESIGN_ROWS:
            raise ValueError
    except (ValueError, ArithmeticError):
        raise InputError(
            f"expected at most {MAX_DESIGN_ROWS:,} numbers, as in 3, 6 or first:last or "
            f"first:last:step, but got {value!r:.100}.",
            field,
        ) from None
    return array


def _parse_range(text: str) -> list[float]:
    """Parse a number, first:last or first:last:step. The range includes `last`."""
    numbers = [float(part) for part in text.split(":")]
    if len(numbers) == 1:
        return numbers
    first, last, step = numbers if len(numbers) > 2 else [*numbers, 1.0]
    if not 0 < (count := math.floor((last - first) / step + 1e-9) + 1) <= MAX_DESIGN_ROWS:
        raise ValueError(text)
    return [float(f"{first + index * step:.15g}") for index in range(count)]


def compute_overrides(
    population: Population, spec: ResolvedSpec, changes: Mapping[str, float | str]
) -> Arrays:
    """Return the (n,) new values of each changed parameter. Raises InputError."""
    params, row_count = build_params(population, spec), len(population.values)
    overrides = {}
    for name, change in changes.items():
        try:
            if name not in params:
                raise InputError(f"the run has no such parameter; it has {', '.join(params)}.")
            values = evaluate_expression(str(change), params, row_count)
            if not np.isfinite(values).all():
                raise InputError(f"{change} is NaN or infinite for some particles.")
            if (prior := population.priors.get(name)) and prior.is_integer and np.any(values % 1):
                raise InputError(f"it is an integer, so write round({change}).")
        except InputError as error:
            raise InputError(error.message, field=f"parameters.{name}") from None
        overrides[name] = values
    return overrides


def format_design(arrays: ColumnArrays) -> dict[str, list[float | str]]:
    return {
        name: [v if isinstance(v, str) or math.isfinite(v) else str(v) for v in a.ravel().tolist()]
        for name, a in arrays.items()
    }


def compute_band(simulated: Floats) -> PredictionBand:
    """Summarize equally weighted outputs (simulations, rows). A non-finite row gives None."""
    with np.errstate(all="ignore"):
        quantiles = np.quantile(simulated, [0.5, 0.025, 0.975, 0.25, 0.75], axis=0)
        rows = np.vstack([quantiles, simulated.mean(axis=0)])
    rows = np.where(np.isfinite(rows), rows, np.array(None))
    return PredictionBand(**dict(zip(PredictionBand.model_fields, rows.tolist(), strict=True)))
