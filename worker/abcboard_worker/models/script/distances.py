"""Translates a script's distance into a spec's, with values equal to pyABC's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyabc
from pyabc.distance.ot import uniform_unit_sphere_samples

from abcboard_core.arrays import Floats
from abcboard_core.spec import distances as kinds
from abcboard_worker.models.labels import PANDAS_TYPES
from abcboard_worker.models.script.equivalence import (
    NoEquivalentError,
    get_class_name,
    require_same,
)
from abcboard_worker.numerics import compute_1d_transport_costs, compute_sorted_projections

KERNEL_TYPES = (
    pyabc.NormalKernel, pyabc.IndependentNormalKernel, pyabc.IndependentLaplaceKernel,
    pyabc.BinomialKernel, pyabc.PoissonKernel, pyabc.NegativeBinomialKernel,
)  # fmt: skip
_STATEFUL_SUMSTAT_METHODS = (
    "initialize", "update", "configure_sampler", "requires_calibration", "is_adaptive",
)  # fmt: skip
_GROUND_METRICS = {  # pyABC takes the p-th root of the cost, but never raises `dist` to the p
    (2, "sqeuclidean"): "euclidean",
    (1, "euclidean"): "euclidean",
    (1, "cityblock"): "cityblock",
}


@dataclass(frozen=True)
class ScriptDistance:
    spec: kinds.Distance
    transform: Callable[[Any], Any] = lambda statistics: statistics
    """Applied to the summary statistics of each simulation and of the data."""
    function: Callable[[Any, Any], Any] | None = None
    """The custom distance between two transformed values, or the noise kernel."""


def convert_distance(distance: Any, observed: dict[str, Any]) -> ScriptDistance:
    """Raises NoEquivalentError for a distance that adapts, is calibrated or is a subclass."""
    converters = {
        pyabc.FunctionDistance: _convert_function,
        pyabc.PNormDistance: _convert_norm,
        pyabc.WassersteinDistance: _convert_wasserstein,
        pyabc.SlicedWassersteinDistance: _convert_sliced,
    }
    if type(distance) in KERNEL_TYPES:
        try:
            distance.initialize(t=0, get_sample=None, x_0=observed, total_sims=0)
        except (ValueError, TypeError, KeyError):  # stock pyABC then reports it in its own words
            raise NoEquivalentError(f"the distance {get_class_name(distance)}") from None
        return ScriptDistance(kinds.LikelihoodDistance(), function=distance)
    if type(distance) not in converters:
        raise NoEquivalentError(f"the distance {get_class_name(distance)}")
    return converters[type(distance)](distance, observed)


def _convert_function(distance: Any, observed: dict[str, Any]) -> ScriptDistance:
    require_same(distance, pyabc.FunctionDistance(distance.fun), "distance")
    return ScriptDistance(kinds.CustomDistance(), function=distance.fun)


def _initialize(distance: Any, observed: dict[str, Any]) -> None:
    """Initialize a distance whose Sumstat is a fixed function of the output."""
    sumstat = distance.sumstat
    while sumstat is not None:
        overridden = (
            getattr(type(sumstat), name, None) is not getattr(pyabc.Sumstat, name)
            for name in _STATEFUL_SUMSTAT_METHODS
        )
        if any(overridden):
            raise NoEquivalentError(f"the summary statistic {get_class_name(sumstat)}")
        sumstat = getattr(sumstat, "pre", None)
    distance.initialize(t=0, get_sample=None, x_0=observed, total_sims=0)


def _call_object(distance: Any) -> ScriptDistance:
    return ScriptDistance(kinds.CustomDistance(), function=lambda x, x_0: distance(x, x_0, 0))


def _convert_norm(distance: Any, observed: dict[str, Any]) -> ScriptDistance:
    weights = getattr(distance, "_arg_fixed_weights", None)
    require_same(distance, pyabc.PNormDistance(distance.p, weights, distance.sumstat), "distance")
    if weights and not all(isinstance(key, str) for key in weights):
        raise NoEquivalentError("the distance PNormDistance with weights for each generation")
    sumstat = distance.sumstat
    is_identity = type(sumstat) is pyabc.IdentitySumstat and not (sumstat.trafos or sumstat.pre)
    _initialize(distance, observed)
    if weights or distance.p > kinds.MAX_ORDER:
        return _call_object(distance)
    spec = kinds.EuclideanDistance(p=distance.p)
    if not is_identity:
        return ScriptDistance(spec, lambda statistics: {"summary": np.ravel(sumstat(statistics))})
    return ScriptDistance(spec, _make_position_matcher(observed))


def _make_position_matcher(observed: dict[str, Any]) -> Callable[[Any], dict[str, Any]]:
    """Make a function that drops labels and takes the data's shapes, as pyABC flattens values."""
    layouts = []
    for key, expected in observed.items():
        has_columns = isinstance(expected, pd.DataFrame) and expected.columns.is_unique
        names = [f"{key}: {label}" for label in expected.columns] if has_columns else []
        layouts.append((key, np.shape(expected), np.size(expected), names))

    def match_by_position(statistics: Any) -> dict[str, Any]:
        if isinstance(statistics, np.ndarray) and len(observed) == 1:
            statistics = dict.fromkeys(observed, statistics)
        matched: dict[str, Any] = {}
        for key, shape, size, names in layouts:
            value = statistics[key]
            array = value.to_numpy() if isinstance(value, PANDAS_TYPES) else np.asarray(value)
            array = array.reshape(shape) if array.size == size else array
            if names and array.size == size:
                matched.update(zip(names, array.T, strict=True))
            else:
                matched[str(key)] = array
        return matched

    return match_by_position


def _to_points(sumstat: Any, statistics: Any) -> dict[str, Floats]:
    return {"points": np.asarray(sumstat(statistics))}


def _convert_wasserstein(distance: Any, observed: dict[str, Any]) -> ScriptDistance:
    reference = pyabc.WassersteinDistance(
        distance.sumstat, distance.p, distance.dist, distance.emd_args
    )
    require_same(distance, reference, "distance")
    _initialize(distance, observed)
    is_named = isinstance(distance.dist, partial) and list(distance.dist.keywords) == ["metric"]
    metric = (
        _GROUND_METRICS.get((distance.p, distance.dist.keywords["metric"])) if is_named else None
    )
    if metric is None or distance.emd_args:
        return _call_object(distance)
    spec = kinds.WassersteinDistance.model_validate({"p": distance.p, "metric": metric})
    return ScriptDistance(spec, partial(_to_points, distance.sumstat))


def _convert_sliced(distance: Any, observed: dict[str, Any]) -> ScriptDistance:
    """pyABC's directions are random, unlike those of `sliced_wasserstein`, so they are kept."""
    arguments = [
        getattr(distance, name) for name in ("metric", "p", "n_proj", "seed", "emd_1d_args")
    ]
    require_same(
        distance, pyabc.SlicedWassersteinDistance(distance.sumstat, *arguments), "distance"
    )
    _initialize(distance, observed)
    power = {"sqeuclidean": 2, "cityblock": 1, "euclidean": 1}.get(distance.metric)
    if power is None or distance.emd_1d_args or isinstance(distance.seed, np.random.RandomState):
        return _call_object(distance)
    dimension = np.shape(distance.sumstat(observed))[1]
    is_seeded = distance.seed is not None
    fixed = uniform_unit_sphere_samples(distance.n_proj, dimension, distance.seed or 0)

    def compute_sliced_distance(x: dict[str, Floats], x_0: dict[str, Floats]) -> float:
        directions = fixed
        if not is_seeded:
            directions = np.random.normal(size=fixed.shape)
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        simulated, data = (
            compute_sorted_projections(each["points"][None], directions) for each in (x, x_0)
        )
        cost = float(compute_1d_transport_costs(simulated, data[0], power).mean())
        return cost ** (1 / distance.p) if distance.p < np.inf else cost

    transform = partial(_to_points, distance.sumstat)
    return ScriptDistance(kinds.CustomDistance(), transform, compute_sliced_distance)
