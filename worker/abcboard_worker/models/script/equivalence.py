"""Recognizes the pyABC objects that have an exact equivalent in a run spec."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import pyabc

from abcboard_core.spec import priors as kinds
from abcboard_core.spec.priors import Prior
from abcboard_core.spec.run import MAX_GENERATIONS, EpsilonSchedule, StopRules
from abcboard_worker.models.fingerprint import get_value_fingerprint


class NoEquivalentError(Exception):
    """Only stock pyABC can run an object. The message names the object."""


# Each takes SciPy's arguments in SciPy's order. A TypeError selects the general ScipyPrior.
_PRIOR_CONVERTERS: dict[str, Callable[..., Prior]] = {
    "uniform": lambda loc=0, scale=1: kinds.UniformPrior(low=loc, high=_round(loc + scale)),
    "loguniform": lambda a, b: kinds.LogUniformPrior(low=a, high=b),
    "randint": lambda low, high: kinds.IntegerPrior(low=low, high=high - 1),
    "norm": lambda loc=0, scale=1: kinds.NormalPrior(mean=loc, sd=scale),
    "truncnorm": lambda a, b, loc=0, scale=1: kinds.TruncatedNormalPrior(
        mean=loc,
        sd=scale,
        low=None if a == -math.inf else _round(loc + a * scale),
        high=None if b == math.inf else _round(loc + b * scale),
    ),
    "lognorm": lambda s, *, scale=1: kinds.LogNormalPrior(mu=math.log(scale), sigma=s),
    "gamma": lambda a, *, scale=1: kinds.GammaPrior(shape=a, rate=1 / scale),
    "expon": lambda *, scale=1: kinds.ExponentialPrior(rate=1 / scale),
    "beta": lambda a, b: kinds.BetaPrior(alpha=a, beta=b),
}
_RUN_ARGUMENTS = {
    "minimum_epsilon": "min_epsilon",
    "max_nr_populations": "max_generations",
    "min_acceptance_rate": "min_acceptance_rate",
    "max_total_nr_simulations": "max_simulations",
    "max_walltime": "max_seconds",
}


def _round(value: float) -> float:
    """Give 0.1 + 0.2 as 0.3, where that moves it by no more than rounding did."""
    rounded = float(f"{value:.15g}")
    return rounded if abs(rounded - value) <= 2 * math.ulp(value) else value


def get_class_name(value: Any) -> str:
    return type(value).__name__


def require_same(value: Any, reference: Any, role: str) -> None:
    """Raise unless `value` has the class and all the attributes of `reference`.

    `reference` is built from the arguments that are translated. So any other argument, any later
    change of an attribute and any subclass is noticed, even one that this code does not know.
    """
    if type(value) is not type(reference):
        raise NoEquivalentError(f"the {role} {get_class_name(value)}")
    actual, expected = (get_value_fingerprint(vars(each), set()) for each in (value, reference))
    if different := [name for name in actual if actual[name] != expected.get(name, ...)]:
        settings = ", ".join(name.removeprefix("_arg").lstrip("_") for name in different)
        raise NoEquivalentError(f"the {role} {get_class_name(value)} with its {settings}")


def convert_prior(prior: Any) -> dict[str, Prior]:
    if type(prior) is not pyabc.Distribution:
        raise NoEquivalentError(f"the prior {get_class_name(prior)}")
    return {name: _convert_variable(name, variable) for name, variable in prior.items()}


def _convert_variable(name: str, variable: Any) -> Prior:
    if type(variable) is not pyabc.RV:
        raise NoEquivalentError(f"the prior {get_class_name(variable)} of {name}")
    try:
        shape_names = (variable.distribution.dist.shapes or "").replace(",", " ").split()
        arguments = dict(zip([*shape_names, "loc", "scale"], variable.args, strict=False))
        arguments |= variable.kwargs
        values = {
            key: np.asarray(value).item()
            for key, value in arguments.items()
            if (key, value) not in (("loc", 0), ("scale", 1))
        }
        with suppress(KeyError, TypeError):
            return _PRIOR_CONVERTERS[variable.name](**values)
        return kinds.ScipyPrior(name=variable.name, parameters=values)
    except (KeyError, TypeError, ValueError, ArithmeticError, AttributeError):
        raise NoEquivalentError(f"the prior {variable.name} of {name}") from None


def convert_epsilon(epsilon: Any, generation_count: int | None) -> EpsilonSchedule:
    """`generation_count` is the script's max_nr_populations, if it has one."""
    reference: Any = pyabc.MedianEpsilon()
    fields: dict[str, Any] = {}
    if type(epsilon) in (pyabc.QuantileEpsilon, pyabc.MedianEpsilon):
        config = epsilon.get_config()
        initial, multiplier = config["initial_epsilon"], config["quantile_multiplier"]
        alpha = [config["alpha"]] if type(epsilon) is pyabc.QuantileEpsilon else []
        reference = type(epsilon)(initial, *alpha, multiplier)
        fields = {
            "quantile": config["alpha"],
            "initial": None if isinstance(initial, str) else initial,
            "multiplier": None if multiplier == 1 else multiplier,
            "keep_ties": True,
        }
    elif type(epsilon) is pyabc.ListEpsilon:
        reference = pyabc.ListEpsilon(epsilon.epsilon_values)
        fields = {"thresholds": epsilon.epsilon_values}
    elif type(epsilon) is pyabc.ConstantEpsilon:
        reference = pyabc.ConstantEpsilon(epsilon.constant_epsilon_value)
        fields = {"thresholds": [epsilon.constant_epsilon_value] * (generation_count or 0)}
    require_same(epsilon, reference, "epsilon")
    try:
        return EpsilonSchedule(**fields)
    except ValueError:
        raise NoEquivalentError(f"the values of the epsilon {get_class_name(epsilon)}") from None


def convert_stop_rules(arguments: dict[str, Any], epsilon: Any) -> StopRules:
    """Convert the arguments of ABCSMC.run that a spec has; see `list_other_run_arguments`."""
    rules: dict[str, Any] = {}
    for argument, rule in _RUN_ARGUMENTS.items():
        value = arguments.get(argument)
        value = value.total_seconds() if isinstance(value, timedelta) else value
        if value is not None and 0 < value < math.inf:
            is_count = rule in ("max_generations", "max_simulations")
            rules[rule] = math.ceil(value) if is_count else float(value)
    if "max_generations" in rules:
        rules["max_generations"] = min(rules["max_generations"], MAX_GENERATIONS)
    if arguments.get("minimum_epsilon") is None and isinstance(epsilon, pyabc.TemperatureBase):
        rules["min_epsilon"] = 1
    if rules.keys() & {"max_simulations", "max_seconds"}:
        rules["finish_generation"] = True
    return StopRules(**{"min_epsilon": 0} | rules)


def list_other_run_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of ABCSMC.run that `convert_stop_rules` cannot express."""
    other = {name: value for name, value in arguments.items() if name not in _RUN_ARGUMENTS}
    if (arguments.get("minimum_epsilon") or 0) < 0:
        other["minimum_epsilon"] = arguments["minimum_epsilon"]
    return {name: value for name, value in other.items() if (name, value) != ("min_eps_diff", 0)}
