"""The preflight: prior predictive simulations that detect errors before a run starts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from abcboard_core.analysis.predictive import extract_columns
from abcboard_core.analysis.reports import Predictive
from abcboard_core.api_model import ApiModel
from abcboard_core.arrays import Arrays, Floats
from abcboard_core.dataset import Dataset
from abcboard_core.errors import InputError
from abcboard_core.job import JobKind
from abcboard_core.resolve import resolve_comparison, resolve_run
from abcboard_core.resolve_datasets import list_dataset_ids
from abcboard_core.script import ScriptCapture
from abcboard_core.spec.distances import Distance
from abcboard_core.spec.run import ComparisonSpec, ResolvedSpec, RunSpec

MIN_SIMULATION_COUNT = 20
_MAX_CHECKED_COLUMNS = 20
_STATISTIC_NAMES = ("median", "10th percentile", "90th percentile", "standard deviation")


class PreflightSpec(ComparisonSpec, RunSpec):
    """The spec of a run or of a comparison."""

    distances: list[Distance] = Field([], max_length=20)

    @model_validator(mode="after")
    def _validate_distance_fields(self) -> Self:
        if self.distance and self.distances:
            raise ValueError("give either distance or distances")
        return self


class PreflightRequest(BaseModel):
    specs: list[ResolvedSpec]
    """One spec per distance. The preflight uses no other field in which they differ."""
    replicates: int
    capture: ScriptCapture | None = None


class Trial(ApiModel):
    """One model's prior predictive simulations."""

    model: str
    simulations: int
    failed_simulations: int
    """The number of simulations with a NaN or infinite output."""
    seconds_per_simulation: float
    is_deterministic: bool | None = None
    """Whether two seeds give the same output. Null if the model is too slow to test."""
    predictive: Predictive


class Estimate(ApiModel):
    """The estimated cost of the runs with one distance."""

    distance: str
    seconds: float | None
    """The wall time on an idle worker. Null if the stop rules do not bound it."""


class Recommendation(ApiModel):
    """A scheme that suits a slow model better than the spec's."""

    scheme: Literal["neural"] = "neural"
    max_simulations: int
    seconds: float
    """The estimated wall time of one run on an idle worker."""


class Preflight(ApiModel):
    """The result of a preflight."""

    trials: list[Trial]
    """In the order of the candidates."""
    estimates: list[Estimate]
    cores: int
    warnings: list[str]
    recommendation: Recommendation | None = None


PREFLIGHT = JobKind("preflight", PreflightRequest, Preflight, timeout_s=120)


def build_preflight_request(
    spec: PreflightSpec, root: Path, capture: ScriptCapture | None = None
) -> PreflightRequest:
    """Validate `spec` as a launch would. Of several analyses or data sets, use the first."""
    excluded_fields = {"distance", "distances", "analyses", "analysis", "replicates"}
    excluded_fields |= {"datasets", "split_by"}
    shared_fields = {
        field: getattr(spec, field) for field in spec.model_fields_set - excluded_fields
    }
    if dataset_ids := list_dataset_ids(spec, root):
        shared_fields["dataset"] = dataset_ids[0]
    analysis = spec.analyses[0] if spec.analyses else spec.analysis
    if spec.distances:
        analyses = None if analysis is None else [analysis]
        comparison = ComparisonSpec(**shared_fields, distances=spec.distances, analyses=analyses)
        runs = resolve_comparison(comparison, root, capture)
        runs = runs[: len(spec.distances)]
    else:
        runs = [
            resolve_run(
                RunSpec(**shared_fields, distance=spec.distance, analysis=analysis), root, capture
            )
        ]
    if runs[0].spec.scheme == "pyabc":
        raise InputError(
            "an analysis that stock pyABC runs has no preflight. Launch it.", field="scheme"
        )
    specs = [run.spec for run in runs]
    _validate_budget(specs[0])
    return PreflightRequest(specs=specs, replicates=spec.replicates, capture=capture)


def _validate_budget(spec: ResolvedSpec) -> None:
    """Raise InputError if the budget ends an ABC run before its first population."""
    budget = spec.stop.max_simulations
    is_limited = budget is not None and not (spec.reuse or spec.stop.finish_generation)
    if is_limited and spec.scheme in ("pooled", "classic") and (budget or 0) < spec.population_size:
        raise InputError(
            f"{budget:,} simulations cannot fill a population of {spec.population_size:,}, so the "
            "run would end without a posterior. Raise the budget, or lower the population size.",
            field="stop.max_simulations",
        )


def find_uncovered_columns(data: Dataset, simulations: Sequence[Arrays]) -> list[str]:
    """Return a message for each column of `data` that is outside the range of `simulations`."""
    aligned = [
        columns for simulation in simulations if (columns := extract_columns(simulation, data))
    ]
    messages = []
    for name, observed in list(data.fitted.items())[:_MAX_CHECKED_COLUMNS]:
        simulated = np.array([_compute_statistics(columns[name]) for columns in aligned]).reshape(
            -1, 4
        )
        values = _compute_statistics(observed)
        for statistic, value, draws in zip(_STATISTIC_NAMES, values, simulated.T, strict=True):
            draws = np.sort(draws[np.isfinite(draws)])
            if len(draws) >= MIN_SIMULATION_COUNT and _is_outside_range(value, draws):
                messages.append(
                    f"The {statistic} of {name!r} is {value:.3g} in the data, and from "
                    f"{draws[0]:.3g} to {draws[-1]:.3g} in the simulations."
                )
                break
    return messages


def _compute_statistics(array: Floats) -> Floats:
    """Compute the statistics (4,) of `_STATISTIC_NAMES` over the finite values."""
    values = array[np.isfinite(array)]
    if not len(values):
        return np.full(len(_STATISTIC_NAMES), np.nan)
    with np.errstate(all="ignore"):
        sd = values.std() if len(values) > 1 else np.nan
        return np.append(np.quantile(values, [0.5, 0.1, 0.9]), sd)


def _is_outside_range(value: float, draws: Floats) -> bool:
    """Return whether `value` exceeds the sorted `draws` (n,) by more than their tail width.

    The tail is the outermost tenth on that side. Without this margin, a value from the same
    distribution would be outside the range with probability 2 / (n + 1).
    """
    tail_size = max(len(draws) // 10, 5)
    low, high = 2 * draws[0] - draws[tail_size], 2 * draws[-1] - draws[-1 - tail_size]
    tolerance = 1e-9 * abs(value)
    return bool(value < low - tolerance or value > high + tolerance)
