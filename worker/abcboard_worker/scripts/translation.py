"""Describes a recorded call as an Analysis, and decides whether the fast engine can run it."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any

import numpy as np
import pyabc

from abcboard_core.evidence import MIN_TRUSTED_ESS
from abcboard_core.script import Analysis
from abcboard_core.spec.distances import CustomDistance, Distance
from abcboard_core.spec.joint_priors import MAX_PARAMETERS
from abcboard_core.spec.priors import Prior
from abcboard_core.spec.run import MAX_CANDIDATES, MAX_POPULATION, StopRules
from abcboard_worker.models.script import equivalence
from abcboard_worker.models.script.equivalence import (
    NoEquivalentError,
    get_class_name,
    require_same,
)
from abcboard_worker.models.script.fast_model import build_script_model
from abcboard_worker.models.script.recorder import RunCall

_KNOWN_CONSTRUCTOR_ARGUMENTS = {
    "models", "parameter_priors", "distance_function", "population_size", "summary_statistics",
    "model_prior", "model_perturbation_kernel", "transitions", "eps", "sampler", "acceptor",
    "stop_if_only_single_model_alive", "max_nr_recorded_particles",
}  # fmt: skip
_KNOWN_NEW_ARGUMENTS = {"db", "observed_sum_stat", "gt_model", "gt_par", "meta_info"}


def has_own_sampler(abc: Any) -> bool:
    """pyABC's samplers differ only in where they simulate; any other may change the result."""
    return not type(abc.sampler).__module__.startswith("pyabc.")


def describe_analysis(call: RunCall, index: int) -> Analysis:
    abc, reasons = call.abc, list[str]()

    @contextmanager
    def record_reason() -> Iterator[None]:
        try:
            yield
        except NoEquivalentError as error:
            reasons.append(str(error))

    stop = equivalence.convert_stop_rules(call.run_arguments, abc.eps)
    priors: list[dict[str, Prior]] = [{} for _ in abc.models]
    distance: Distance = CustomDistance()
    epsilon = None
    for position, prior in enumerate(abc.parameter_priors):
        with record_reason():
            priors[position] = equivalence.convert_prior(prior)
            if len(prior) > MAX_PARAMETERS or not (prior or len(abc.models) > 1):
                priors[position] = {}
                raise NoEquivalentError(f"a prior with {len(prior)} parameters")
    with record_reason():
        distance = build_script_model(_copy_distance(call), 0).distance_spec
    is_exact = distance.kind == "likelihood" and _targets_exact_posterior(abc, stop)
    if distance.kind == "likelihood" and not is_exact:
        reasons.append(f"the distance {get_class_name(abc.distance_function)}")
    with record_reason():
        epsilon = None if is_exact else equivalence.convert_epsilon(abc.eps, stop.max_generations)
    population_size = int(abc.population_size(0))
    references = [
        (abc.population_size, pyabc.ConstantPopulationSize(population_size), "population strategy"),
        *([] if is_exact else [(abc.acceptor, pyabc.UniformAcceptor(), "acceptor")]),
        *((each, pyabc.MultivariateNormalTransition(), "transition") for each in abc.transitions),
        *((model, _make_reference_model(model), "model") for model in abc.models),
    ]
    if (count := len(abc.models)) > 1:
        kernel = pyabc.ModelPerturbationKernel(count, probability_to_stay=0.7)
        references.append((abc.model_perturbation_kernel, kernel, "model perturbation kernel"))
    for value, reference, role in references:
        with record_reason():
            require_same(value, reference, role)
    reasons += _list_other_reasons(call, population_size)

    stock_stop = None
    if is_exact and not reasons:
        stock_stop, stop = (
            stop,
            StopRules(
                min_ess=max(population_size, MIN_TRUSTED_ESS),
                max_simulations=stop.max_simulations,
                max_seconds=stop.max_seconds,
            ),
        )
    true_values = (call.new_arguments or {}).get("gt_par") or {}
    return Analysis(
        index=index,
        name=f"{' or '.join(str(model.name) for model in abc.models)}, {_name_distance(abc)}"[:150],
        line=call.line,
        model_names=[str(model.name)[:200] for model in abc.models],
        priors=priors,
        distance=CustomDistance() if reasons else distance,
        epsilon=epsilon,
        population_size=min(max(population_size, 2), MAX_POPULATION),
        stop=stop,
        stock_stop=stock_stop,
        true_values={
            name: float(value)
            for name, value in true_values.items()
            if isinstance(value, Real)
            and math.isfinite(value)
            and _may_have_parameter(priors, name)
        },
        stock_reasons=list(dict.fromkeys(reasons)),
    )


def _targets_exact_posterior(abc: Any, stop: StopRules) -> bool:
    """Return whether the analysis lowers its temperature to 1, however it gets there."""
    return bool(
        type(abc.acceptor) is pyabc.StochasticAcceptor
        and abc.acceptor.apply_importance_weighting
        and type(abc.eps) is pyabc.Temperature
        and abc.eps.enforce_exact_final_temperature
        and (stop.min_epsilon or 0) <= 1
        and stop.min_acceptance_rate is None
    )


def _may_have_parameter(priors: list[dict[str, Prior]], name: str) -> bool:
    return not any(priors) or any(name in each for each in priors)


def _copy_distance(call: RunCall) -> RunCall:
    """Conversion initializes the distance, which the script may use again in another analysis."""
    abc = copy.copy(call.abc)
    abc.distance_function = copy.copy(abc.distance_function)
    return RunCall(abc, call.line, {}, call.new_arguments, call.run_arguments)


def _make_reference_model(model: Any) -> Any:
    return pyabc.FunctionModel(getattr(model, "sample_function", id), model.name)


def _list_other_reasons(call: RunCall, population_size: int) -> Iterator[str]:
    abc, model_count = call.abc, len(call.abc.models)
    if type(abc) is not pyabc.ABCSMC:
        yield f"the subclass {get_class_name(abc)} of ABCSMC"
    yield from (f"the replaced method {name}" for name in vars(abc) if hasattr(pyabc.ABCSMC, name))
    if has_own_sampler(abc):
        yield f"the sampler {get_class_name(abc.sampler)}"
    elif getattr(abc.sampler, "check_max_eval", False):
        yield "the sampler's check_max_eval"
    if call.new_arguments is None:
        yield "the continuation of an earlier history"
    unknown = [
        *(call.constructor_arguments.keys() - _KNOWN_CONSTRUCTOR_ARGUMENTS),
        *((call.new_arguments or {}).keys() - _KNOWN_NEW_ARGUMENTS),
        *equivalence.list_other_run_arguments(call.run_arguments),
    ]
    yield from (f"the argument {name}" for name in sorted(unknown))
    if abc.stop_if_only_single_model_alive:
        yield "the argument stop_if_only_single_model_alive"
    if not np.allclose([abc.model_prior.pmf(m) for m in range(model_count)], 1 / model_count):
        yield "the argument model_prior"
    if model_count > MAX_CANDIDATES or not 2 <= population_size <= MAX_POPULATION:
        yield f"{model_count} model(s) with {population_size} particle(s)"


def _name_distance(abc: Any) -> str:
    distance = abc.distance_function
    if type(distance) is pyabc.FunctionDistance:
        return str(getattr(distance.fun, "__name__", get_class_name(distance.fun)))
    settings = []
    with suppress(AttributeError, TypeError, ValueError):
        settings.append(f"p={distance.p:g}")
        if type(distance.sumstat) is not pyabc.IdentitySumstat:
            settings.append(get_class_name(distance.sumstat))
    return get_class_name(distance) + (f"({', '.join(settings)})" if settings else "")
