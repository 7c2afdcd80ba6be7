"""Validates a noise model against the data and the priors."""

import numpy as np

from abcboard_core.arrays import Bools, Floats
from abcboard_core.dataset import Dataset, is_text
from abcboard_core.errors import InputError
from abcboard_core.spec.noise import Noise, NoiseModel, get_valid_range, list_noise_models
from abcboard_core.spec.priors import FixedPrior, Prior


def assign_noise_models(noise: Noise, data: Dataset) -> dict[str, NoiseModel]:
    """Return the noise model of each fitted column. Raises InputError if one has none."""
    if not isinstance(noise, dict):
        return dict.fromkeys(data.fitted, noise)
    if unknown_names := [name for name in noise if name not in data.fitted]:
        raise InputError(
            f"{unknown_names[0]!r} is not a fitted column; those are {', '.join(data.fitted)}."
        )
    if missing_names := [name for name in data.fitted if name not in noise]:
        raise InputError(
            f"the column {missing_names[0]!r} has no noise model. Give it one, or list it in the "
            "data set's design or ignored columns."
        )
    return {name: noise[name] for name in data.fitted}


def validate_noise_parameters(noise: Noise, priors: dict[str, Prior], is_constrained: bool) -> None:
    """Raise InputError if a prior allows a value at which the noise model is undefined.

    A prior that `is_constrained` may have a smaller support than its bounds, and is not checked.
    """
    for model in list_noise_models(noise):
        for field, name in model.get_values().items():
            if not isinstance(name, str) or (prior := priors.get(name)) is None:
                continue
            low, high = get_valid_range(field)
            if isinstance(prior, FixedPrior):
                bounds = (prior.value, prior.value)
                is_valid = bool(_is_valid_value(field, np.array(prior.value, float)))
            else:
                bounds = prior.bounds
                is_valid = is_constrained or (low <= bounds[0] and bounds[1] <= high)
                is_valid &= prior.is_integer or field != "trials"
            if not is_valid:
                raise InputError(
                    f"{field} must be {_describe_range(field)}, but the prior of {name} covers "
                    f"[{bounds[0]:g}, {bounds[1]:g}]. Give it a prior with that support."
                )


def validate_noise_data(noise: Noise, data: Dataset, priors: dict[str, Prior]) -> None:
    """Raise InputError for an unknown name, or a measurement that the noise cannot produce."""
    for column, model in assign_noise_models(noise, data).items():
        observed = data.fitted[column]
        is_present = ~np.isnan(observed)
        is_valid, expected = np.isfinite(observed), "finite values"
        if model.support == "positive":
            is_valid, expected = is_valid & (observed > 0), "positive values"
        elif model.support == "count":
            is_valid = is_valid & (observed >= 0) & (observed == np.round(observed))
            expected = "counts"
        requirement = f"{model.title} noise needs {expected}"
        _require_valid_cells(column, observed, is_present & ~is_valid, requirement)
        for field, value in model.get_values().items():
            if isinstance(value, str) and value in priors:
                if value in data.arrays:
                    raise InputError(f"{value!r} is both a parameter and a column. Rename one.")
                continue
            values = np.array(value) if not isinstance(value, str) else None
            if values is None:
                values = _get_noise_column(field, str(value), column, data, priors)
                is_invalid = is_present & ~_is_valid_value(field, values)
                requirement = f"{field} must be {_describe_range(field)}"
                _require_valid_cells(str(value), values, is_invalid, requirement)
            if field == "trials":
                requirement = "a count cannot exceed its trials"
                _require_valid_cells(column, observed, observed > values, requirement)


def _get_noise_column(
    field: str, name: str, column: str, data: Dataset, priors: dict[str, Prior]
) -> Floats:
    if name not in data.arrays:
        raise InputError(
            f"{field} is {name!r}, which is neither a parameter ({', '.join(priors)}) nor a column "
            f"({', '.join(data.arrays)}). To infer it, give it a prior."
        )
    values = data.arrays[name]
    if name not in data.design:
        raise InputError(
            f"{field} is {name!r}, which observed() returns to be fitted. Give the data as a data "
            "set, or make that column the index of a data frame."
        )
    if is_text(values) or values.shape != data.fitted[column].shape:
        raise InputError(f"{name!r} must hold one number for each value of {column!r}.")
    return values


def _is_valid_value(field: str, values: Floats) -> Bools:
    low, high = get_valid_range(field)
    if field == "trials":
        return np.asarray(np.isfinite(values) & (values >= 0) & (values == np.round(values)))
    return np.asarray(np.isfinite(values) & (low < values) & (values <= high))


def _describe_range(field: str) -> str:
    descriptions = {"trials": "a non-negative integer", "probability": "above 0 and at most 1"}
    return descriptions.get(field, "positive")


def _require_valid_cells(name: str, values: Floats, is_invalid: Bools, requirement: str) -> None:
    if is_invalid.any():
        value = values[is_invalid][0]
        raise InputError(
            f"{requirement}, but row {np.argwhere(is_invalid)[0, 0] + 1} of {name!r} is "
            f"{'empty' if np.isnan(value) else format(value, 'g')}."
        )
