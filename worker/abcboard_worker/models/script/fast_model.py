"""Presents one model of a recorded analysis to the fast engine."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyabc

from abcboard_core.dataset import Dataset
from abcboard_core.errors import AbcboardError
from abcboard_core.spec.distances import Distance
from abcboard_worker.models.labels import build_observed_dataset
from abcboard_worker.models.script.distances import convert_distance
from abcboard_worker.models.script.equivalence import NoEquivalentError
from abcboard_worker.models.script.recorder import RunCall


@dataclass(frozen=True)
class ScriptModel:
    simulate: Callable[[dict[str, Any], Any], Any]
    """Returns the summary statistics, in the form that the distance takes."""
    observed: Any
    """The data in that same form."""
    dataset: Dataset
    """The numbers in `observed`."""
    distance_spec: Distance
    distance_function: Callable[[Any, Any], Any] | None


def build_script_model(call: RunCall, model_index: int) -> ScriptModel:
    """Raises NoEquivalentError where the fast engine cannot take the distance or the data."""
    abc = call.abc
    if not isinstance(abc.x_0, Mapping):
        raise NoEquivalentError(f"observed data of the type {type(abc.x_0).__name__}")
    distance = convert_distance(abc.distance_function, dict(abc.x_0))
    sample, summarize = abc.models[model_index].sample, abc.summary_statistics
    transform = distance.transform
    observed = transform(abc.x_0)
    numeric = {}
    for key, value in observed.items():
        with suppress(AbcboardError, ValueError, TypeError):
            build_observed_dataset({key: value})
            numeric[key] = value
    if not numeric or (distance.function is None and len(numeric) < len(observed)):
        raise NoEquivalentError("observed data that is not made of numbers")
    dataset = build_observed_dataset(numeric)
    is_finite = all(np.isfinite(array).all() for array in dataset.fitted.values())
    if distance.function is None and not is_finite:
        raise NoEquivalentError("observed data with NaN or infinite values")

    def simulate(params: dict[str, Any], rng: Any) -> Any:
        return transform(summarize(sample(pyabc.Parameter(params))))

    return ScriptModel(simulate, observed, dataset, distance.spec, distance.function)
