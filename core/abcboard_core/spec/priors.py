"""Prior specs, in their textbook parameterizations."""

import math
from abc import abstractmethod
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from abcboard_core.spec.base import SpecModel
from abcboard_core.spec.scipy_distributions import (
    is_discrete,
    make_distribution,
    truncate_distribution,
    validate_distribution,
)

# Parameters are stored as doubles, which represent integers exactly up to 2**53.
ExactInteger = Annotated[int, Field(ge=-(10**15), le=10**15)]
# SciPy's special functions overflow, or abort the process, far outside these ranges.
Shape = Annotated[float, Field(ge=1e-4, le=1e9)]
Rate = Annotated[float, Field(ge=1e-200, le=1e200)]


class FreePrior(SpecModel):
    """The prior of a parameter that is inferred."""

    @property
    def log_scale(self) -> bool:
        """Whether the parameter is proposed and plotted on a logarithmic scale."""
        return isinstance(self, LogUniformPrior | LogNormalPrior)

    @property
    def is_integer(self) -> bool:
        return isinstance(self, IntegerPrior)

    @property
    @abstractmethod
    def bounds(self) -> tuple[float, float]:
        """The bounds of the support, which may be infinite."""

    @abstractmethod
    def to_scipy(self) -> Any:
        """Return the frozen SciPy distribution."""


class _BoundedPrior(FreePrior):
    low: float
    """The smallest value, included."""
    high: float
    """The largest value, included."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be less than high ({self.high:g})")
        if math.isinf(self.high - self.low):
            raise ValueError(f"low ({self.low:g}) and high ({self.high:g}) overflow high - low")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high


class _PositivePrior(FreePrior):
    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, math.inf


class UniformPrior(_BoundedPrior):
    """Every value between two bounds is equally likely."""

    kind: Literal["uniform"] = "uniform"

    def to_scipy(self) -> Any:
        return make_distribution("uniform", loc=self.low, scale=self.high - self.low)


class LogUniformPrior(_BoundedPrior):
    """Every order of magnitude between two positive bounds is equally likely."""

    kind: Literal["log_uniform"] = "log_uniform"
    low: PositiveFloat
    """The smallest value, included."""

    def to_scipy(self) -> Any:
        return make_distribution("loguniform", self.low, self.high)


class IntegerPrior(_BoundedPrior):
    """Every integer between two bounds is equally likely."""

    kind: Literal["integer"] = "integer"
    low: ExactInteger
    """The smallest value, included."""
    high: ExactInteger
    """The largest value, included."""

    def to_scipy(self) -> Any:
        return make_distribution("randint", self.low, self.high + 1)


class BaseNormalPrior(FreePrior):
    mean: float
    sd: PositiveFloat
    """The standard deviation."""

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def to_scipy(self) -> Any:
        return make_distribution("norm", self.mean, self.sd)


class NormalPrior(BaseNormalPrior):
    """A normal distribution."""

    kind: Literal["normal"] = "normal"


class MultivariateNormalPrior(BaseNormalPrior):
    """One of several parameters that are jointly normal."""

    kind: Literal["multivariate_normal"] = "multivariate_normal"
    correlations: dict[str, Annotated[float, Field(gt=-1, lt=1)]] = {}
    """With the other such parameters, by name. Each pair is given once, and is 0 by default."""

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


class TruncatedNormalPrior(FreePrior):
    """A normal distribution, truncated at one bound or two."""

    kind: Literal["truncated_normal"] = "truncated_normal"
    mean: float
    """The mean before truncation."""
    sd: PositiveFloat
    """The standard deviation before truncation."""
    low: float | None = None
    """The smallest value, if there is one."""
    high: float | None = None
    """The largest value, if there is one."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        low, high = self.bounds
        if low >= high:
            raise ValueError(f"low ({low:g}) must be less than high ({high:g})")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -math.inf if self.low is None else self.low,
            math.inf if self.high is None else self.high,
        )

    def to_scipy(self) -> Any:
        standardized_bounds = ((bound - self.mean) / self.sd for bound in self.bounds)
        return make_distribution("truncnorm", *standardized_bounds, loc=self.mean, scale=self.sd)


class LogNormalPrior(_PositivePrior):
    """A positive value whose natural logarithm is normal."""

    kind: Literal["log_normal"] = "log_normal"
    mu: float = Field(ge=-500, le=500)
    """The mean of the natural logarithm."""
    sigma: float = Field(gt=0, le=20)
    """The standard deviation of the natural logarithm."""

    def to_scipy(self) -> Any:
        return make_distribution("lognorm", self.sigma, scale=math.exp(self.mu))


class GammaPrior(_PositivePrior):
    """A gamma distribution, with mean shape / rate."""

    kind: Literal["gamma"] = "gamma"
    shape: Shape
    rate: Rate
    """One over the scale."""

    def to_scipy(self) -> Any:
        return make_distribution("gamma", self.shape, scale=1 / self.rate)


class ExponentialPrior(_PositivePrior):
    """An exponential distribution, with mean 1 / rate."""

    kind: Literal["exponential"] = "exponential"
    rate: Rate
    """One over the mean."""

    def to_scipy(self) -> Any:
        return make_distribution("expon", scale=1 / self.rate)


class BetaPrior(FreePrior):
    """A beta distribution between 0 and 1, with mean alpha / (alpha + beta)."""

    kind: Literal["beta"] = "beta"
    alpha: Shape
    beta: Shape

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    def to_scipy(self) -> Any:
        return make_distribution("beta", self.alpha, self.beta)


class ScipyPrior(FreePrior):
    """Any univariate distribution of scipy.stats, with SciPy's own parameters."""

    kind: Literal["scipy"] = "scipy"
    name: str = Field(max_length=100)
    """Its name in scipy.stats, such as weibull_min."""
    parameters: dict[str, float | list[float]] = Field({}, max_length=10)
    """Its shape parameters, loc and scale, by name."""
    low: float | None = None
    """Truncates a continuous distribution below this value."""
    high: float | None = None
    """Truncates a continuous distribution above this value."""

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @model_validator(mode="after")
    def _validate_distribution(self) -> Self:
        self.to_scipy()
        return self

    @property
    def log_scale(self) -> bool:
        is_logarithmic = self.name in ("lognorm", "loglaplace", "loguniform", "reciprocal")
        return is_logarithmic and not self.parameters.get("loc")

    @property
    def is_integer(self) -> bool:
        return is_discrete(self.name)

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.to_scipy().support()
        return float(low), float(high)

    def to_scipy(self) -> Any:
        return _build_scipy_prior(self)


@lru_cache(maxsize=256)
def _build_scipy_prior(prior: ScipyPrior) -> Any:
    validate_distribution(prior.name, prior.parameters)
    distribution = make_distribution(prior.name, **prior.parameters)
    if prior.low is None and prior.high is None:
        return distribution
    if prior.is_integer:
        raise ValueError(f"low and high need a continuous distribution, but {prior.name} is not")
    low, high = distribution.support()
    return truncate_distribution(
        distribution,
        low if prior.low is None else max(low, prior.low),
        high if prior.high is None else min(high, prior.high),
    )


class FixedPrior(SpecModel):
    """A known value, which the model receives and the run does not infer."""

    kind: Literal["fixed"] = "fixed"
    value: ExactInteger | float


Prior = Annotated[
    UniformPrior
    | LogUniformPrior
    | NormalPrior
    | TruncatedNormalPrior
    | LogNormalPrior
    | GammaPrior
    | BetaPrior
    | ExponentialPrior
    | IntegerPrior
    | MultivariateNormalPrior
    | ScipyPrior
    | FixedPrior,
    Field(discriminator="kind"),
]


def select_free_priors(priors: dict[str, Prior]) -> dict[str, FreePrior]:
    """Return the priors of the inferred parameters, in the spec's order."""
    return {name: prior for name, prior in priors.items() if isinstance(prior, FreePrior)}
