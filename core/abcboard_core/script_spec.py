"""Fills a run spec from the settings of a pyABC script's analysis."""

from itertools import zip_longest
from typing import Any

from abcboard_core.errors import InputError
from abcboard_core.script import Analysis, ScriptCapture
from abcboard_core.spec.distances import (
    CustomDistance,
    LikelihoodDistance,
    is_on_summary,
    list_component_distances,
)
from abcboard_core.spec.noise import list_referenced_names
from abcboard_core.spec.priors import MultivariateNormalPrior, Prior, ScipyPrior, select_free_priors
from abcboard_core.spec.run import Candidate, EpsilonSchedule, RunSpec
from abcboard_core.store.inputs import ModelMetadata

_ENTRY_ADVICE = "To use the file as a plain model instead, give its simulator as the entry."
_DEFAULT_EPSILON = EpsilonSchedule(quantile=0.5, keep_ties=True)  # that of ABCSMC without eps

POOLED_SCRIPT_NOTE = "The pooled scheme sets its own thresholds, in place of the script's medians."
NEURAL_SCRIPT_NOTE = "The neural scheme replaces the script's distance, thresholds and stop rules."
IMPORTANCE_SCRIPT_NOTE = (
    "The importance scheme weights each simulation by its likelihood, in place of the script's "
    "acceptor, thresholds and number of generations."
)


def select_analysis(
    capture: ScriptCapture | None, index: int | None, model: ModelMetadata
) -> Analysis | None:
    """Return analysis `index`, or the only one. Return None if the model is not a script."""
    analyses = capture.analyses if capture else []
    if not analyses:
        if index is not None:
            raise InputError(
                f"{model.name} is not a pyABC script with an analysis.", field="analysis"
            )
        if not model.has_simulator:
            raise InputError(
                f"{model.name} never calls ABCSMC.run when it is executed, and defines no "
                "simulate_batch, simulate or model.",
                field="model",
            )
        return None
    if index is None and len(analyses) == 1:
        return analyses[0]
    if index is None or index >= len(analyses):
        choices = "; ".join(f"{analysis.index}: {analysis.name}" for analysis in analyses[:20])
        raise InputError(
            f"choose one of the analyses of {model.name}. {choices}.", field="analysis"
        )
    return analyses[index]


def apply_analysis(spec: RunSpec, analysis: Analysis, model: ModelMetadata) -> RunSpec:
    """Return the analysis as a spec, overridden by the fields that `spec` sets."""
    overrides_by_name = {
        field: value
        for field in spec.model_fields_set - {"model", "priors", "candidates"}
        if (value := getattr(spec, field)) is not None
    }
    fields = analysis.get_spec_fields() | overrides_by_name
    fields["analysis"] = analysis.index
    if analysis.distance.kind == "likelihood" or _has_noise(spec):
        fields = _apply_noise_overrides(spec, analysis, fields, overrides_by_name)
    if fields["scheme"] == "pooled" and "epsilon" not in overrides_by_name:
        if analysis.epsilon not in (None, _DEFAULT_EPSILON) and not analysis.stock_reasons:
            raise InputError(
                "the pooled scheme sets its own thresholds, so it would ignore the script's eps. "
                "Leave scheme out, or remove eps from the script.",
                field="scheme",
            )
        fields["epsilon"] = None
    if fields["scheme"] == "neural":
        fields |= {name: overrides_by_name.get(name) for name in ("distance", "epsilon", "stop")}
    priors = _merge_priors(spec, analysis)
    if "true_values" not in overrides_by_name and fields["true_values"] and any(priors):
        names = {name for model_priors in priors for name in model_priors}
        fields["true_values"] = {k: v for k, v in fields["true_values"].items() if k in names}
    if len(priors) == 1:
        fields |= {"model": model.id, "priors": priors[0]}
    else:
        given = [each.prior_probability for each in spec.candidates or []]
        fields["candidates"] = [
            Candidate(model=model.id, priors=model_priors, prior_probability=probability)
            for model_priors, probability in zip_longest(priors, given[: len(priors)])
        ]
    result = RunSpec(**fields)
    if result.scheme == "pyabc":
        _validate_stock_overrides(result, analysis, priors)
    else:
        _validate_fast_overrides(result, analysis, model)
    return result


def _has_noise(spec: RunSpec) -> bool:
    return spec.noise is not None or isinstance(spec.distance, LikelihoodDistance)


def _apply_noise_overrides(
    spec: RunSpec, analysis: Analysis, fields: dict[str, Any], overrides: dict[str, Any]
) -> dict[str, Any]:
    """Drop the script's settings that do not apply once `spec` adds or replaces a noise model."""
    if fields["scheme"] == "pyabc":
        return fields | {"stop": overrides.get("stop") or analysis.stock_stop or analysis.stop}
    replaced = ["distance"] if spec.noise else []
    if (spec.distance or spec.noise) and _has_noise(spec) != (
        analysis.distance.kind == "likelihood"
    ):
        replaced += ["epsilon", "stop"]
        default_scheme = "importance" if _has_noise(spec) else "pooled"
        fields = fields | {"scheme": overrides.get("scheme", default_scheme)}
    return fields | {name: overrides.get(name) for name in replaced}


def format_stock_reason(analysis: Analysis) -> str:
    """Describe which objects require stock pyABC, and which features are then unavailable."""
    reasons = " and ".join(analysis.stock_reasons)
    cause = f"because of {reasons}" if reasons else "as requested"
    return (
        f"Stock pyABC runs this analysis, {cause}. "
        "That gives up the fast engine's speed, a hard simulation budget, exact resumption, the "
        "adjusted posterior, and the checks that need fresh simulations."
    )


def _merge_priors(spec: RunSpec, analysis: Analysis) -> list[dict[str, Prior]]:
    captured_priors = analysis.priors
    noise = spec.noise or getattr(spec.distance, "noise", None)
    overrides = [candidate.priors or {} for candidate in spec.candidates or []] or [
        spec.priors or {}
    ]
    if overrides == [{}]:
        return captured_priors
    if len(overrides) != len(captured_priors):
        raise InputError(
            f"the analysis has {len(captured_priors)} model(s), but priors are given for "
            f"{len(overrides)}. Give one entry of candidates for each model, in the script's "
            "order.",
            field="priors",
        )
    for script_priors, overrides_by_name in zip(captured_priors, overrides, strict=True):
        known_names = {*script_priors, *list_referenced_names(noise)}
        if unknown_names := [name for name in overrides_by_name if name not in known_names]:
            hint = f"it has {', '.join(script_priors)}" if script_priors else "edit the script"
            raise InputError(
                f"the script has no such replaceable prior; {hint}.",
                field=f"priors.{unknown_names[0]}",
            )
    return [
        script_priors | overrides_by_name
        for script_priors, overrides_by_name in zip(captured_priors, overrides, strict=True)
    ]


def _validate_stock_overrides(
    spec: RunSpec, analysis: Analysis, priors: list[dict[str, Prior]]
) -> None:
    for field, is_overridden in (
        ("distance", spec.distance != analysis.distance),
        ("dataset", spec.dataset is not None),
        ("noise", spec.noise is not None),
        ("candidates", any(each.prior_probability for each in spec.candidates or [])),
    ):
        if is_overridden:
            raise InputError(
                f"stock pyABC runs this analysis with the script's own {field}. "
                f"Change it in the script. {_ENTRY_ADVICE}",
                field=field,
            )
    for name, prior in (item for model_priors in priors for item in model_priors.items()):
        is_truncated = isinstance(prior, ScipyPrior) and (prior.low, prior.high) != (None, None)
        if is_truncated or isinstance(prior, MultivariateNormalPrior):
            raise InputError(
                "stock pyABC has no such prior. Define it in the script.", field=f"priors.{name}"
            )
    if any(len(select_free_priors(model_priors)) < len(model_priors) for model_priors in priors):
        raise InputError(
            "stock pyABC has no fixed prior. Set the value in the script.", field="priors"
        )


def _validate_fast_overrides(spec: RunSpec, analysis: Analysis, model: ModelMetadata) -> None:
    if analysis.stock_reasons:
        raise InputError(
            f"only stock pyABC can run {' and '.join(analysis.stock_reasons)}. "
            f'Leave scheme out, or set it to "pyabc". {_ENTRY_ADVICE}',
            field="scheme",
        )
    distance = spec.distance
    if distance == LikelihoodDistance() and not spec.noise:
        if distance != analysis.distance:
            raise InputError(
                "the analysis has no noise kernel. Choose a noise model.", field="noise"
            )
        if spec.dataset:
            raise InputError(
                "the script's kernel is made for the script's data. Also give a noise model.",
                field="dataset",
            )
    components = list_component_distances(distance) if distance else []
    if CustomDistance() in components and distance != analysis.distance:
        raise InputError(
            f"the analysis has no distance function. {_ENTRY_ADVICE}", field="distance"
        )
    if any(map(is_on_summary, components)) and "summary" in model.defines:
        raise InputError(
            "an analysis applies the summary_statistics that ABCSMC is given, and never "
            f"the file's summary(). {_ENTRY_ADVICE}",
            field="distance",
        )
