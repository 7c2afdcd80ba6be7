"""Noise models: the distribution of a measurement, given the model's output for it."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from abcboard_core.spec.base import SpecModel

NoiseValue = float | str
"""A number, or the name of a parameter or of a column of the data."""


def get_valid_range(field: str) -> tuple[float, float]:
    """Return the bounds of a noise model's `field`. The lower one is excluded, but for trials."""
    return 0, 1 if field == "probability" else math.inf


class BaseNoise(SpecModel):
    title: ClassVar[str]
    support: ClassVar[Literal["real", "positive", "count"]] = "real"
    """The values that a measurement can take."""

    def get_values(self) -> dict[str, NoiseValue]:
        return {name: value for name, value in self if name != "kind" and value is not None}

    @model_validator(mode="after")
    def _validate_numbers(self) -> Self:
        for field, value in self.get_values().items():
            low, high = get_valid_range(field)
            if not isinstance(value, str) and not low < value <= high:
                limit = f" and at most {high:g}" if high < math.inf else ""
                raise ValueError(f"{field} must be greater than {low:g}{limit}, but is {value:g}")
            if field == "trials" and not isinstance(value, str) and value % 1:
                raise ValueError(f"trials must be an integer, but is {value:g}")
        return self


class NormalNoise(BaseNoise):
    """Additive normal noise. The model's output is the mean."""

    title = "Normal"
    kind: Literal["normal"] = "normal"
    sd: NoiseValue
    """The standard deviation: a number, a parameter or a column."""


class LogNormalNoise(BaseNoise):
    """Multiplicative noise on positive values. The model's output is the median."""

    title, support = "Log-normal", "positive"
    kind: Literal["log_normal"] = "log_normal"
    sd: NoiseValue
    """The standard deviation of the natural logarithm: a number, a parameter or a column."""


class LaplaceNoise(BaseNoise):
    """Additive noise that tolerates outliers. The model's output is the median."""

    title = "Laplace"
    kind: Literal["laplace"] = "laplace"
    scale: NoiseValue
    """The mean absolute error: a number, a parameter or a column."""


class LogLaplaceNoise(BaseNoise):
    """Multiplicative noise that tolerates outliers. The model's output is the median."""

    title, support = "Log-Laplace", "positive"
    kind: Literal["log_laplace"] = "log_laplace"
    scale: NoiseValue
    """The mean absolute error of the natural logarithm: a number, a parameter or a column."""


class StudentTNoise(BaseNoise):
    """Additive noise with heavy tails. The model's output is the median."""

    title = "Student t"
    kind: Literal["student_t"] = "student_t"
    scale: NoiseValue
    """A number, a parameter or a column."""
    df: NoiseValue = 4
    """The degrees of freedom: a number, a parameter or a column."""


class PoissonNoise(BaseNoise):
    """Counts whose variance equals their mean. The model's output is the mean."""

    title, support = "Poisson", "count"
    kind: Literal["poisson"] = "poisson"


class NegativeBinomialNoise(BaseNoise):
    """Overdispersed counts. The model's output is the mean."""

    title, support = "Negative binomial", "count"
    kind: Literal["negative_binomial"] = "negative_binomial"
    dispersion: NoiseValue
    """The variance is mean + mean^2 / dispersion. A number, a parameter or a column."""


class BinomialNoise(BaseNoise):
    """Successes among trials. Give trials or probability; the model's output is the other."""

    title, support = "Binomial", "count"
    kind: Literal["binomial"] = "binomial"
    trials: NoiseValue | None = None
    """A number, a parameter or a column."""
    probability: NoiseValue | None = None
    """A number, a parameter or a column. The output is then rounded to a number of trials."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if (self.trials is None) == (self.probability is None):
            raise ValueError("give either trials or probability; the model's output is the other")
        return self


NoiseModel = Annotated[
    NormalNoise
    | LogNormalNoise
    | LaplaceNoise
    | LogLaplaceNoise
    | StudentTNoise
    | PoissonNoise
    | NegativeBinomialNoise
    | BinomialNoise,
    Field(discriminator="kind"),
]

_SINGLE_ADAPTER: TypeAdapter[NoiseModel] = TypeAdapter(NoiseModel)
_COLUMNS_ADAPTER = TypeAdapter(dict[str, NoiseModel])


def _parse_noise(value: Any) -> Any:
    """Select the union's branch first, so that an error is reported for that branch alone."""
    entries = value.values() if isinstance(value, dict) else ()
    is_by_column = any(isinstance(entry, dict | BaseNoise) for entry in entries)
    return (_COLUMNS_ADAPTER if is_by_column else _SINGLE_ADAPTER).validate_python(value)


Noise = Annotated[NoiseModel | dict[str, NoiseModel], BeforeValidator(_parse_noise)]
"""One noise model for all fitted columns, or one for each by its name."""


def list_noise_models(noise: Noise | None) -> list[NoiseModel]:
    return [*noise.values()] if isinstance(noise, dict) else [noise] if noise else []


def list_referenced_names(noise: Noise | None) -> list[str]:
    """List the parameters and columns that `noise` refers to."""
    values = (value for each in list_noise_models(noise) for value in each.get_values().values())
    return list(dict.fromkeys(value for value in values if isinstance(value, str)))


def format_noise_label(noise: Noise | None) -> str:
    """Format a label such as "Normal noise (sd=sigma)"."""
    if noise is None:
        return "The model's noise"
    if isinstance(noise, dict):
        return f"{' and '.join(dict.fromkeys(each.title for each in noise.values()))} noise"
    settings = ", ".join(
        f"{field}={value if isinstance(value, str) else format(value, 'g')}"
        for field, value in noise.get_values().items()
    )
    return f"{noise.title} noise ({settings})" if settings else f"{noise.title} noise"
