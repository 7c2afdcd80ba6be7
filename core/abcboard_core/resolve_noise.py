"""Resolves a spec with a noise model to the importance scheme."""

from abcboard_core.dataset import Dataset
from abcboard_core.errors import InputError
from abcboard_core.noise_validation import validate_noise_data, validate_noise_parameters
from abcboard_core.spec.distances import LikelihoodDistance
from abcboard_core.spec.noise import Noise, list_referenced_names
from abcboard_core.spec.priors import Prior
from abcboard_core.spec.run import IMPORTANCE_BUDGET, IMPORTANCE_POPULATION, RunSpec, StopRules
from abcboard_core.store.inputs import ModelMetadata


def apply_noise(spec: RunSpec, models: list[ModelMetadata]) -> RunSpec:
    """If `spec` has a noise model, set its distance, scheme and defaults to match."""
    distance = spec.distance
    if spec.scheme == "pyabc":
        return spec
    if isinstance(distance, LikelihoodDistance):
        if spec.noise and distance.noise not in (None, spec.noise):
            raise InputError("it differs from distance.noise. Leave distance out.", field="noise")
        noise = spec.noise or distance.noise
    elif distance and spec.noise:
        raise InputError("a noise model replaces the distance. Give one of them.", field="noise")
    elif spec.noise or (not distance and models[0].kind == "petab"):
        noise = spec.noise
    elif spec.scheme == "importance":
        raise InputError("the importance scheme needs a noise model.", field="noise")
    else:
        return spec
    if noise is None and any(model.kind != "petab" and not model.analysis for model in models):
        raise InputError("choose a noise model. Only a PEtab problem has its own.", field="noise")
    if noise is None and spec.reuse:
        raise InputError(
            "the noise of a PEtab problem or a script needs more of each output than is stored. "
            "Give a noise model or a distance.",
            field="reuse",
        )
    if spec.scheme not in ("pooled", "importance"):
        raise InputError(
            f'a noise model runs on the importance scheme, not on "{spec.scheme}". Leave scheme '
            "out, or add the noise in the model and give a distance.",
            field="scheme",
        )
    has_size = "population_size" in spec.model_fields_set
    return spec.model_copy(
        update={
            "noise": noise,
            "distance": LikelihoodDistance(noise=noise),
            "scheme": "importance",
            "population_size": spec.population_size if has_size else IMPORTANCE_POPULATION,
            "stop": spec.stop or StopRules(max_simulations=IMPORTANCE_BUDGET),
        }
    )


def mark_noise_columns(data: Dataset, noise: Noise | None) -> Dataset:
    """Make the columns that `noise` refers to design columns, since they are not fitted."""
    names = {*data.design, *list_referenced_names(noise)}
    marked = Dataset(data.arrays, tuple(name for name in data.arrays if name in names))
    if not marked.fitted:
        raise InputError("it refers to every column, so none is left to fit.", field="noise")
    return marked if len(marked.design) > len(data.design) else data


def validate_noise(
    noise: Noise, model: ModelMetadata, priors: dict[str, Prior], data: Dataset | None
) -> None:
    """Without `data`, the engine validates the result of observed()."""
    validate_noise_parameters(noise, priors, "constraint" in model.defines)
    if data:
        validate_noise_data(noise, data, priors)


def get_double_noise_note(noise: Noise | None, models: list[ModelMetadata]) -> str | None:
    """Warn of a model that reads a noise parameter, as it does when it adds the noise itself."""
    for model in models:
        names = [name for name in list_referenced_names(noise) if name in model.parameters]
        if names and model.kind == "python":
            return (
                f"{model.name} reads {names[0]}, which is a parameter of the noise model. If the "
                "model adds that noise itself, it is counted twice: return the noise-free values."
            )
    return None
