"""Merges a spec's priors into those that its model supplies."""

from collections.abc import Sequence

from abcboard_core.errors import InputError
from abcboard_core.gallery import load_gallery
from abcboard_core.spec.priors import Prior, select_free_priors
from abcboard_core.store.inputs import ModelMetadata


def resolve_priors(
    model: ModelMetadata,
    overrides: dict[str, Prior],
    noise_names: Sequence[str],
    require_free_parameter: bool,
) -> dict[str, Prior]:
    """Merge `overrides` into the defaults of a gallery model or PEtab problem, and validate them.

    `noise_names` may have priors although the model has no such parameters.
    """
    gallery_model = load_gallery().get(model.id)
    defaults = (gallery_model.comparison.priors or {}) if gallery_model else model.priors
    if gallery_model or model.kind == "petab":
        known_names = {*defaults, *model.fixed_parameters, *noise_names}
        if unknown_names := [name for name in overrides if name not in known_names]:
            raise InputError(
                f"{model.name} has no parameter {unknown_names[0]!r}; it has {', '.join(defaults)}."
            )
    priors = defaults | overrides
    if not priors:
        hint = f" It seems to read {', '.join(model.parameters)}." if model.parameters else ""
        raise InputError(f"give a prior for each parameter of {model.name}.{hint}")
    if require_free_parameter and not select_free_priors(priors):
        raise InputError("every parameter is fixed, so there is nothing to infer.")
    return priors
