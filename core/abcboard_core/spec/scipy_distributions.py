"""Builds SciPy distributions. scipy.stats is imported lazily, since that takes a second."""

import difflib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def make_distribution(name: str, *args: Any, **kwargs: Any) -> Any:
    import scipy.stats

    return getattr(scipy.stats, name)(*args, **kwargs)


def is_discrete(name: str) -> bool:
    import scipy.stats

    return isinstance(getattr(scipy.stats, name), scipy.stats.rv_discrete)


def validate_distribution(name: str, parameters: Mapping[str, float | list[float]]) -> None:
    """Raise ValueError unless `name` is a univariate distribution with valid `parameters`."""
    import scipy.stats

    families = {
        key: value
        for key, value in vars(scipy.stats).items()
        if isinstance(value, scipy.stats.rv_continuous | scipy.stats.rv_discrete)
    }
    if name not in families:
        hint = "".join(
            f"; did you mean {x!r}?" for x in difflib.get_close_matches(name, families, 1)
        )
        raise ValueError(f"scipy.stats has no univariate distribution {name!r}{hint}")
    shapes = (families[name].shapes or "").replace(",", " ").split()
    optional = ["loc"] if is_discrete(name) else ["loc", "scale"]
    if not set(shapes) <= parameters.keys() <= {*shapes, *optional}:
        required = f"{', '.join(shapes)}, and " if shapes else ""
        raise ValueError(
            f"{name} takes {required}optionally {' and '.join(optional)}, but got "
            f"{', '.join(parameters) or 'no parameters'}"
        )
    try:
        with np.errstate(all="ignore"):
            low, high = map(float, make_distribution(name, **parameters).support())
    except (TypeError, ValueError, ArithmeticError):
        low = high = math.nan
    if not low < high:
        values = ", ".join(f"{key}={value}" for key, value in parameters.items())
        raise ValueError(f"{values} are not valid parameters of scipy.stats.{name}")
    if is_discrete(name) and np.any(np.mod(parameters.get("loc", 0), 1)):
        raise ValueError(f"loc must be an integer for {name}, but is {parameters['loc']}")


def truncate_distribution(base: Any, low: float, high: float) -> Any:
    """Restrict the frozen continuous distribution `base` to [low, high].

    Raises ValueError if that interval has no probability.
    """
    import scipy.stats

    # In the upper tail, differences of the survival function keep their precision.
    is_upper = base.cdf(low) > 0.5
    cumulate, invert = (base.sf, base.isf) if is_upper else (base.cdf, base.ppf)
    start, span = cumulate(low), cumulate(high) - cumulate(low)
    if not (low < high and abs(span) > 0):
        raise ValueError(f"there is no probability between low ({low:g}) and high ({high:g})")

    class Truncated(scipy.stats.rv_continuous):
        def _pdf(self, x: Any) -> Any:
            return base.pdf(x) / abs(span)

        def _cdf(self, x: Any) -> Any:
            return (cumulate(x) - start) / span

        def _ppf(self, q: Any) -> Any:
            return np.clip(invert(start + q * span), low, high)

        def _isf(self, q: Any) -> Any:
            if math.isinf(high):
                return np.maximum(base.isf(q * abs(span)), low)
            return self._ppf(1 - q)

    return Truncated(a=low, b=high, name="truncated")()
