"""Conversion of a REST posterior to data frames and ArviZ data."""

import warnings
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pandas as pd

from abcboard_core.errors import InputError
from abcboard_core.weighted import resample_indices

Json = Mapping[str, Any]


def build_particle_frame(posterior: Json, priors: Json) -> pd.DataFrame:
    """Build the particle table. `weight` and `distance` get the prefix `particle_` on a clash."""
    frame = pd.DataFrame(_build_parameter_columns(posterior, priors))
    for name in ("weight", "distance"):
        values = np.array(posterior[f"{name}s"], dtype=float)
        frame[_make_unique_name(name, "particle_", frame)] = values
    return frame


def build_summary_frame(posterior: Json) -> pd.DataFrame:
    frame = pd.DataFrame.from_dict(posterior["summary"], orient="index", dtype=float)
    frame = frame.rename(columns={"low": "2.5%", "high": "97.5%"}).rename_axis("parameter")
    return frame.dropna(axis="columns", how="all")


def build_prediction_frame(prediction: Json) -> pd.DataFrame:
    """Build one row per output and row of the design, indexed by both."""
    frames = {}
    for name, band in prediction["outputs"].items():
        frame = pd.DataFrame(band, dtype=float).rename_axis("row")
        design = pd.DataFrame(
            {n: c for n, c in prediction["design"].items() if len(c) == len(frame)}
        )
        frames[name] = frame.set_index(pd.MultiIndex.from_frame(design)) if design.size else frame
    return pd.concat(frames, names=["output"])


def build_arviz_data(posterior: Json, priors: Json, draws: int | None) -> Any:
    """Build one chain by systematic resampling: each count is within 1 of its expectation."""
    try:
        import arviz
    except ModuleNotFoundError as error:
        error.add_note("ArviZ is optional. Install it with: pip install arviz")
        raise
    if draws is not None and draws < 1:
        raise InputError(f"must be at least 1, but is {draws}.", field="draws")
    weights = np.array(posterior["weights"])
    indices = resample_indices(weights, draws or len(weights))
    # Particles are sorted by distance, which would appear as autocorrelation in a chain.
    np.random.default_rng(0).shuffle(indices)
    parameters = _build_parameter_columns(posterior, priors)
    chain = {}
    for name, values in parameters.items():
        variable_name = name
        if name in ("chain", "draw"):
            variable_name = _make_unique_name(name, "parameter_", parameters)
            message = f"ArviZ reserves {name!r} for a dimension: renamed to {variable_name!r}."
            warnings.warn(message, stacklevel=3)
        chain[variable_name] = values[None, indices]
    is_legacy_arviz = arviz.__version__.startswith("0.")
    data = (
        arviz.from_dict(posterior=chain)
        if is_legacy_arviz
        else arviz.from_dict({"posterior": chain})
    )
    data["posterior"].attrs.update(
        inference_library="abcboard", epsilon=posterior["epsilon"], ess=posterior["ess"]
    )
    return data


def _make_unique_name(name: str, prefix: str, used_names: Container[str]) -> str:
    while name in used_names:
        name = prefix + name
    return name


def _build_parameter_columns(posterior: Json, priors: Json) -> dict[str, Any]:
    columns = {}
    for name, values in posterior["parameters"].items():
        column = np.array(values, dtype=float)
        is_integer = priors.get(name, {}).get("kind") == "integer" and not np.any(column % 1)
        columns[name] = column.astype(np.int64) if is_integer else column
    derived = posterior["derived"].items()
    return columns | {name: np.array(values, dtype=float) for name, values in derived}
