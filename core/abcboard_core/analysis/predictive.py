"""Predictive bands over a series, or over a sample's distribution function."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Literal

import numpy as np

from abcboard_core.analysis.population import StoredGeneration
from abcboard_core.analysis.reports import Cloud, Panel, Predictive
from abcboard_core.analysis.summary import BAND_LEVELS, Band, replace_non_finite
from abcboard_core.arrays import Arrays, Bools, Floats
from abcboard_core.checkpoint import read_observed_dataset
from abcboard_core.dataset import Dataset, to_table
from abcboard_core.errors import ConflictError
from abcboard_core.history import OBSERVED_GENERATION, open_history, read_outputs
from abcboard_core.preview import get_series_advice
from abcboard_core.spec.distances import CloudDistance, Distance
from abcboard_core.store.inputs import read_dataset
from abcboard_core.store.run_directory import RunDirectory
from abcboard_core.weighted import resample_indices

MAX_PANELS = 12
_MAX_SERIES_POINTS = 1000
_MAX_QUANTILES = 100
_DRAW_COUNT = 5
_MAX_CLOUD_POINTS = 1000

Kind = Literal["series", "sample"]


def get_simulation_count(data: Dataset) -> int:
    """Choose the number of simulations for a 95% band: 200, or fewer to bound the memory."""
    value_count = sum(array.size for array in data.fitted.values())
    return int(np.clip(10_000_000 // max(value_count, 1), 20, 200))


def read_observed_data(run_directory: RunDirectory) -> Dataset:
    """Read the data that a run fitted, from its data set or else from its history."""
    if run_directory.dataset.exists():
        return read_dataset(run_directory.dataset)
    with open_history(run_directory.history) as connection:
        with suppress(ValueError, LookupError, EOFError, MemoryError, TypeError):  # corrupt import
            if dataset := read_observed_dataset(connection):
                return dataset
        outputs = read_outputs(connection, OBSERVED_GENERATION)
    if not outputs:
        raise ConflictError("The history stores no observed data of a numeric type.")
    return Dataset.from_object(outputs[0])


def compute_accepted_predictive(generation: StoredGeneration) -> Predictive:
    """Compute the bands of the generation's stored simulations, resampled by weight."""
    weights, data = (
        generation.load_population().weights,
        read_observed_data(generation.run_directory),
    )
    indices = resample_indices(weights, get_simulation_count(data)).tolist()
    with open_history(generation.run_directory.history) as connection:
        simulations = read_outputs(connection, generation.t, generation.model, indices)
    if not simulations:
        raise ConflictError("The history stores no simulations of a numeric type.")
    distance = generation.spec.distance if generation.spec else None
    return compute_predictive_check(data, simulations, "accepted", generation.t, distance)


def compute_predictive_check(
    data: Dataset,
    simulations: Sequence[Arrays],
    source: Literal["accepted", "fresh", "prior"],
    t: int = OBSERVED_GENERATION,
    distance: Distance | None = None,
) -> Predictive:
    """Compute the bands of equally weighted model outputs. Failed outputs are only counted."""
    observed = {name: array.ravel() for name, array in list(data.fitted.items())[:MAX_PANELS]}
    usable = list(filter(None, (align_simulation(simulation, data) for simulation in simulations)))
    kind = _choose_kind(data, usable, distance)
    panels = []
    for name, values in observed.items() if usable else ():
        simulated = [columns[name].ravel() for columns in usable]
        if np.isfinite(values).any():
            if kind == "series" and len(values) > 1:
                panels.append(_build_series_panel(name, values, simulated, data))
            else:
                panels.append(_build_sample_panel(name, values, simulated))
    has_cloud = usable and kind == "sample" and len(observed) > 1 and data.table is not None
    return Predictive(
        source=source,
        kind=kind,
        t=t,
        simulations=len(simulations),
        failed_simulations=len(simulations) - len(usable),
        panels=panels,
        cloud=_build_cloud(observed, usable) if has_cloud else None,
    )


def extract_columns(simulation: Arrays, data: Dataset) -> Arrays | None:
    """Key a simulation by the names of the data's fitted arrays; None if they do not match."""
    fitted = data.fitted
    if fitted.keys() <= simulation.keys():
        return {name: simulation[name] for name in fitted}
    if len(fitted) == len(simulation) == 1:
        return dict(zip(fitted, simulation.values(), strict=True))
    table = to_table(simulation)
    if table is None or data.table is None:
        return None
    if len(data.table) == 1 and table.size == len(fitted):  # one row, as a flat array
        table = table.reshape(1, -1)
    return dict(zip(fitted, table.T, strict=True)) if table.shape[1] == len(fitted) else None


def align_simulation(simulation: Arrays, data: Dataset) -> Arrays | None:
    """Call `extract_columns`. Return None if a column is empty, or non-finite unlike the data."""
    columns = extract_columns(simulation, data)
    if columns is None:
        return None
    for name, observed in data.fitted.items():
        is_finite = np.isfinite(columns[name]).ravel()
        if not is_finite.size:
            return None
        if not is_finite.all() and (
            is_finite.size != observed.size or np.isfinite(observed.ravel()[~is_finite]).any()
        ):
            return None
    return columns


def _choose_kind(data: Dataset, simulations: list[Arrays], distance: Distance | None) -> Kind:
    sizes = {name: array.size for name, array in data.fitted.items()}
    sizes_match = all(
        columns[name].size == size for columns in simulations for name, size in sizes.items()
    )
    if not sizes_match or max(sizes.values()) == 1:
        return "sample"
    if data.table is None or data.design or get_series_advice(data):
        return "series"
    if isinstance(distance, CloudDistance):
        return "series" if distance.transform else "sample"
    # A short vector is more likely a list of statistics than a sample.
    return "series" if len(data.table) < 20 else "sample"


def _build_series_panel(
    name: str, observed: Floats, simulations: list[Floats], data: Dataset
) -> Panel:
    x_name, x = "Row" if data.table is not None else "Cell", np.arange(1.0, len(observed) + 1)
    for column in data.design:
        values = data.arrays[column]
        is_numeric = values.dtype.kind in "fiu" and values.shape == observed.shape
        if is_numeric and np.isfinite(values).all() and np.ptp(values):
            x_name, x = column, values
            break
    indices = np.argsort(x, kind="stable")[:: math.ceil(len(x) / _MAX_SERIES_POINTS)]
    simulated = np.array([values[indices] for values in simulations])
    is_finite = np.isfinite(simulated).all(axis=0)
    indices = indices[is_finite]
    return _build_panel(name, x_name, x[indices], observed[indices], simulated[:, is_finite])


def _build_sample_panel(name: str, observed: Floats, simulations: list[Floats]) -> Panel:
    observed = observed[np.isfinite(observed)]
    count = min(len(observed), _MAX_QUANTILES)
    # The distribution function of a single value is a vertical line.
    levels = (np.arange(count) + 0.5) / count if count > 1 else np.linspace(0, 0.999, 40)

    def compute_quantiles(values: Floats) -> Floats:
        # Truncating to the data's size gives the band the data's sampling variance.
        ordered = np.sort(values[np.isfinite(values)][: len(observed)])
        return np.asarray(ordered[(levels * len(ordered)).astype(int)])

    simulated = np.array([compute_quantiles(values) for values in simulations])
    quantiles = compute_quantiles(observed)
    return _build_panel(name, "Cumulative probability", levels, quantiles, simulated)


def _build_panel(name: str, x_name: str, x: Floats, observed: Floats, simulated: Floats) -> Panel:
    band = np.quantile(simulated, BAND_LEVELS, axis=0)
    is_observed: Bools = np.isfinite(observed)
    low, _, median, _, high = band[:, is_observed]

    def compute_scaled_deviation(values: Floats) -> Floats:
        """Divide |values - median| by the band's half-width on that side, and cap it at 3."""
        deviation = np.abs(values - median)
        width = np.maximum(np.where(values > median, high - median, median - low), deviation / 3)
        return np.asarray(np.divide(deviation, width, out=np.zeros_like(width), where=width > 0))

    observed_deviation = compute_scaled_deviation(observed[is_observed])
    simulated_deviation = compute_scaled_deviation(simulated[:, is_observed])
    outside = float(np.mean(observed_deviation > 1)) if is_observed.any() else 0
    threshold = 2 * np.quantile((simulated_deviation**2).sum(axis=1), 0.99)
    return Panel(
        name=name,
        x_name=x_name,
        x=x.tolist(),
        observed=replace_non_finite(observed),
        band=Band.from_quantiles(band),
        draws=simulated[:: max(len(simulated) // _DRAW_COUNT, 1)][:_DRAW_COUNT].tolist(),
        outside=outside,
        misfit=outside > 0.2 and bool(observed_deviation @ observed_deviation > threshold),
    )


def _build_cloud(observed: Arrays, simulations: list[Arrays]) -> Cloud:
    first, second = list(observed)[:2]

    def collect_points(samples: list[Arrays]) -> list[tuple[float, float]]:
        row_count = max(_MAX_CLOUD_POINTS // len(samples), 1)
        pairs = (
            zip(sample[first].flat[:row_count], sample[second].flat, strict=False)
            for sample in samples
        )
        return [(x, y) for x, y in chain(*pairs) if math.isfinite(x) and math.isfinite(y)]

    return Cloud(
        names=(first, second),
        observed=collect_points([observed]),
        simulated=collect_points(simulations),
    )
