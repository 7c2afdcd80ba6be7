"""Refuses the fields of a spec that its scheme would ignore."""

from abcboard_core.errors import InputError
from abcboard_core.spec.run import ResolvedSpec, RunSpec

_MIN_BUDGET = 50


def validate_scheme_fields(spec: RunSpec) -> None:
    """Raise InputError for a field that the scheme cannot use. `spec.stop` must be set."""
    assert spec.stop is not None
    if spec.stop.min_ess is not None and spec.scheme != "importance":
        raise InputError("this rule needs a noise model. Leave it out.", field="stop.min_ess")
    if spec.scheme not in ("neural", "importance"):
        return
    if spec.candidates and spec.scheme == "neural":
        raise InputError('a model choice needs the scheme "classic".', field="scheme")
    for field, value in (
        ("epsilon", spec.epsilon),
        ("stop.min_epsilon", spec.stop.min_epsilon),
        ("stop.min_acceptance_rate", spec.stop.min_acceptance_rate),
    ):
        if value is not None:
            raise InputError(
                f"the {spec.scheme} scheme has no threshold and rejects nothing. Leave this out.",
                field=field,
            )
    budget, needed = spec.stop.max_simulations, _MIN_BUDGET * len(spec.candidates or [spec])
    if not spec.reuse and budget is not None and budget < needed:
        raise InputError(
            f"the {spec.scheme} scheme needs at least {needed} simulations, but got {budget}.",
            field="stop.max_simulations",
        )


def validate_store_fields(spec: ResolvedSpec) -> None:
    """Raise InputError if the rest of `spec` rules out its `keep_simulations` or `reuse`."""
    if spec.scheme == "pyabc" and spec.keep_simulations == "all":
        raise InputError("stock pyABC keeps only accepted simulations.", field="keep_simulations")
    if not spec.reuse:
        if spec.stop.max_simulations == 0:
            raise InputError("it must be at least 1 without reuse.", field="stop.max_simulations")
    elif spec.scheme == "pyabc":
        raise InputError("stock pyABC cannot start from stored simulations.", field="reuse")
    elif spec.candidates:
        raise InputError("a model choice cannot start from stored simulations.", field="reuse")
    elif spec.epsilon and (spec.epsilon.thresholds or spec.epsilon.initial is not None):
        raise InputError(
            "the stored simulations set the first threshold, so epsilon can have neither "
            'thresholds nor initial. Give a quantile, or set scheme to "pooled".',
            field="reuse",
        )
