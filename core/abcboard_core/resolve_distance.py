"""Chooses a run's distance, and validates it against the scheme, the models and the data."""

import numpy as np

from abcboard_core.dataset import Dataset
from abcboard_core.errors import InputError
from abcboard_core.gallery import load_gallery
from abcboard_core.spec.distances import (
    MIN_TRAINING_SIMULATIONS,
    CloudDistance,
    CustomDistance,
    DelayEmbedding,
    Distance,
    EuclideanDistance,
    LearnedDistance,
    LikelihoodDistance,
    SumDistance,
    SummaryDistance,
    is_on_summary,
    list_component_distances,
)
from abcboard_core.spec.run import RunSpec
from abcboard_core.store.inputs import ModelMetadata

_MAX_DEFAULT_TRAINING = 12_000


def resolve_distance(
    spec: RunSpec, models: list[ModelMetadata], data: Dataset | None, parameter_count: int
) -> Distance:
    """Return the distance of `spec`, whose `stop` is set, with every default resolved."""
    if spec.scheme == "neural":
        distance: Distance = _get_neural_input(spec.distance, models[0])
    else:
        distance = spec.distance or _get_default_distance(spec, models, data, parameter_count)
        if isinstance(distance, LearnedDistance):
            distance = _resolve_training(spec, distance)
    if not models[0].analysis:
        for component in list_component_distances(distance):
            _validate_model_functions(component, models)
    if data:
        _validate_distance_data(distance, data)
    return distance


def _get_default_distance(
    spec: RunSpec, models: list[ModelMetadata], data: Dataset | None, parameter_count: int
) -> Distance:
    if gallery_model := load_gallery().get(models[0].id):
        return gallery_model.distance
    function_names = {name for model in models for name in model.defines}
    if "distance" in function_names:
        return CustomDistance()
    if "summary" in function_names:
        return SummaryDistance()
    assert spec.stop is not None
    schedule = spec.epsilon
    # A given threshold is in the data's units, which a learned distance does not have.
    has_threshold = bool(spec.stop.min_epsilon) or bool(
        schedule and (schedule.thresholds or schedule.initial is not None)
    )
    # The size of what observed() returns is not known yet. The engine then makes this comparison.
    is_small = data and sum(np.isfinite(a).sum() for a in data.fitted.values()) <= parameter_count
    has_budget = _get_default_training_count(spec) >= MIN_TRAINING_SIMULATIONS
    if spec.candidates or has_threshold or is_small or not has_budget:
        return EuclideanDistance()
    return LearnedDistance()


def _get_default_training_count(spec: RunSpec) -> int:
    assert spec.stop is not None
    if spec.reuse:
        return _MAX_DEFAULT_TRAINING
    if (budget := spec.stop.max_simulations) is None:
        return min(max(2 * spec.population_size, 300), _MAX_DEFAULT_TRAINING)
    return min(budget // 4, budget - 2 * spec.population_size, _MAX_DEFAULT_TRAINING)


def _resolve_training(spec: RunSpec, distance: LearnedDistance) -> LearnedDistance:
    """Fix the training size in the spec, so that extending the run does not change its distance."""
    if spec.candidates:
        raise InputError(
            "summaries that are learned for one model's parameters cannot compare models. "
            "Choose another distance for a model choice."
        )
    assert spec.stop is not None
    count = distance.training_simulations or _get_default_training_count(spec)
    budget = None if spec.reuse else spec.stop.max_simulations
    needed = max(count, MIN_TRAINING_SIMULATIONS) + spec.population_size
    if count < MIN_TRAINING_SIMULATIONS or (budget is not None and budget < needed):
        raise InputError(
            f"max_simulations={budget:,} leaves no room both for training_simulations and for a "
            f"population of {spec.population_size:,}. Raise it, lower those, or use the neural "
            "scheme."
        )
    return distance.model_copy(update={"training_simulations": count})


def _get_neural_input(distance: Distance | None, model: ModelMetadata) -> LearnedDistance:
    """The neural scheme takes from a distance only what is compared."""
    if isinstance(distance, CustomDistance | SumDistance | LikelihoodDistance):
        name = "custom distance" if distance.kind == "custom" else distance.title.lower()
        raise InputError(f"the neural scheme cannot use a {name}. Leave distance out.")
    if isinstance(distance, LearnedDistance):
        if distance.training_simulations:
            raise InputError(
                "the neural scheme learns from every simulation. Leave training_simulations out."
            )
        return distance
    if isinstance(distance, CloudDistance):
        return LearnedDistance(exchangeable=not distance.transform, missing=distance.missing)
    if distance:
        return LearnedDistance(on=distance.on, missing=distance.missing)
    if gallery_model := load_gallery().get(model.id):
        on_summary = is_on_summary(gallery_model.distance)
    else:
        on_summary = "summary" in model.defines and not model.analysis
    return LearnedDistance(on="summary" if on_summary else "data", missing="ignore")


def get_neural_note(spec: RunSpec, model: ModelMetadata) -> str | None:
    """Say what the neural scheme does with a distance that the spec or the model's file gives."""
    if spec.distance and not isinstance(spec.distance, LearnedDistance):
        return (
            f"The neural scheme computes no distance. {spec.distance.title} only tells it which "
            "outputs to use, and whether their order matters."
        )
    if "distance" in model.defines:
        return "The neural scheme computes no distance, so the file's distance() is not called."
    return None


def _validate_model_functions(distance: Distance, models: list[ModelMetadata]) -> None:
    """Raise InputError unless every model's file defines the functions that `distance` needs."""
    uses_summary = is_on_summary(distance)
    names_with_summary = [model.name for model in models if "summary" in model.defines]
    for model in models:
        if isinstance(distance, CustomDistance) and model.is_missing_function("distance"):
            raise InputError(f"{model.name} defines no distance(simulated, observed).")
        if uses_summary and names_with_summary and model.is_missing_function("summary"):
            raise InputError(
                f"{names_with_summary[0]} defines a summary and {model.name} does not, so their "
                "distances cannot be compared. Give each candidate the same summary."
            )


def _validate_distance_data(distance: Distance, data: Dataset) -> None:
    if isinstance(distance, CustomDistance | LikelihoodDistance):
        return
    if isinstance(distance, SumDistance):
        for term in distance.terms:
            _validate_distance_data(term.distance, data.select_columns(term.columns))
        return
    if distance.missing == "error":
        _reject_missing_values(data)
    if isinstance(distance, CloudDistance):
        if (table := data.table) is None:
            shapes = ", ".join(f"{name} {array.shape}" for name, array in data.fitted.items())
            raise InputError(
                f"{distance.title} compares the rows of a table, and the data is not a table: "
                f"{shapes}. Use a vector distance or a custom one."
            )
        if isinstance(distance.transform, DelayEmbedding) and distance.transform.lags >= len(table):
            raise InputError(f"lags must be less than the data's {len(table)} rows.")


def _reject_missing_values(data: Dataset) -> None:
    for name, array in data.fitted.items():
        if len(missing_indices := np.argwhere(np.isnan(array))):
            raise InputError(
                f"the data has empty cells, the first in row {missing_indices[0][0] + 1} of "
                f'{name!r}. Set "missing" to "ignore" to leave them out.'
            )
