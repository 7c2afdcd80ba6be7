"""Distance specs. Each class docstring states the data that the distance suits."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from abcboard_core.spec.base import SpecModel
from abcboard_core.spec.noise import Noise, format_noise_label

MAX_ORDER = 16
MIN_TRAINING_SIMULATIONS = 50
Order = Annotated[float, Field(ge=1, le=MAX_ORDER)]


class VectorDistance(SpecModel):
    """Compares a simulation with the data cell by cell, or statistic by statistic."""

    p: Order = 2
    """The order of the norm: 2 is Euclidean, 1 sums the absolute differences."""
    on: Literal["data", "summary"] = "data"
    """Compare the data itself, or the model's summary (column means where it has none)."""
    scale: Literal["none", "mad"] = "none"
    """With "mad", each difference is divided by its spread in simulations from the prior."""
    missing: Literal["error", "ignore"] = "error"
    """With "ignore", the cells that are empty in the data are left out."""


class EuclideanDistance(VectorDistance):
    """For series and other data where each cell has its own meaning."""

    title: ClassVar[str] = "Euclidean"
    kind: Literal["euclidean"] = "euclidean"


class SummaryDistance(VectorDistance):
    """For data that a few statistics capture: the model's summary, or else the column means."""

    title: ClassVar[str] = "Summary"
    kind: Literal["summary"] = "summary"
    on: Literal["summary"] = "summary"
    """Always the summary."""


class AdaptiveEuclideanDistance(VectorDistance):
    """For statistics in different units: each generation rescales them by their spread."""

    title: ClassVar[str] = "Adaptive Euclidean"
    kind: Literal["adaptive_euclidean"] = "adaptive_euclidean"
    scale: Literal["mad"] = "mad"
    """Always the median absolute deviation."""


class LearnedDistance(SpecModel):
    """For more outputs than parameters: compares summaries that are learned from simulations."""

    title: ClassVar[str] = "Learned"
    kind: Literal["learned"] = "learned"
    on: Literal["data", "summary"] = "data"
    """Learn from the data itself, or from the model's summary (column means where it has none)."""
    exchangeable: bool | None = None
    """Whether the order of the rows means nothing. By default the simulations decide."""
    missing: Literal["error", "ignore"] = "error"
    """With "ignore", the cells that are empty in the data are left out."""
    training_simulations: int | None = Field(None, ge=MIN_TRAINING_SIMULATIONS, le=100_000)
    """The simulations to learn from. By default a quarter of the budget, up to 12,000."""


class DelayEmbedding(SpecModel):
    """For a stationary series: each point holds a value and those before it."""

    kind: Literal["delay"] = "delay"
    lags: int = Field(1, ge=1, le=50)
    """The number of earlier values in each point."""
    stride: int = Field(1, ge=1, le=10**6)
    """The subsampling step between points."""


class CurveMatching(SpecModel):
    """For a curve: each point holds its time, so that values move only a little in time."""

    kind: Literal["curve"] = "curve"
    weight: PositiveFloat = 1
    """The length of the time axis, in units of the data's range."""


class CloudDistance(SpecModel):
    """Compares the rows as two clouds of points, whatever their order and number."""

    standardize: bool = False
    """Divide each column by its standard deviation in the data."""
    transform: Annotated[DelayEmbedding | CurveMatching, Field(discriminator="kind")] | None = None
    """Turns a time series into points that keep its order."""
    missing: Literal["error", "ignore"] = "error"
    """With "ignore", the points that have an empty cell in the data are left out."""


class WassersteinDistance(CloudDistance):
    """For independent samples: exact optimal transport, with no summary to choose."""

    title: ClassVar[str] = "Wasserstein"
    kind: Literal["wasserstein"] = "wasserstein"
    p: Order = 2
    """The power of the cost of moving a point."""
    metric: Literal["euclidean", "cityblock"] = "euclidean"
    """The distance between two points."""


class SlicedWassersteinDistance(CloudDistance):
    """For large samples with several columns: close to Wasserstein, at a fraction of its cost."""

    title: ClassVar[str] = "Sliced Wasserstein"
    kind: Literal["sliced_wasserstein"] = "sliced_wasserstein"
    p: Order = 2
    """The power of the cost of moving a point."""
    projections: int = Field(10, ge=1, le=1000)
    """The number of directions; at least one for each column is used."""


class EnergyDistance(CloudDistance):
    """For independent samples with heavy tails or outliers."""

    title: ClassVar[str] = "Energy"
    kind: Literal["energy"] = "energy"


class MmdDistance(CloudDistance):
    """For independent samples where the bulk matters and far outliers must not."""

    title: ClassVar[str] = "MMD"
    kind: Literal["mmd"] = "mmd"
    bandwidth: PositiveFloat | None = None
    """The Gaussian kernel's bandwidth. By default the median distance between observed points."""


class CustomDistance(SpecModel):
    """For a model file that defines distance(simulated, observed)."""

    title: ClassVar[str] = "Custom"
    kind: Literal["custom"] = "custom"


class DistanceTerm(SpecModel):
    """One distance of a weighted sum."""

    distance: Annotated[
        EuclideanDistance
        | SummaryDistance
        | WassersteinDistance
        | SlicedWassersteinDistance
        | EnergyDistance
        | MmdDistance
        | CustomDistance,
        Field(discriminator="kind"),
    ]
    columns: list[str] | None = Field(None, min_length=1, max_length=1000)
    """The fitted columns that it compares; by default all. Their summary is their means."""
    weight: PositiveFloat = 1

    @model_validator(mode="after")
    def _validate_term(self) -> Self:
        if isinstance(self.distance, VectorDistance) and self.distance.scale != "none":
            raise ValueError("a term cannot have its own scale. Set the scale of the sum")
        if isinstance(self.distance, CustomDistance) and self.columns:
            raise ValueError("distance() gets the whole output. Leave columns out")
        if self.columns and len(set(self.columns)) < len(self.columns):
            raise ValueError(f"columns lists a name twice: {', '.join(self.columns)}")
        return self


class SumDistance(SpecModel):
    """For columns of different kinds: a weighted sum of distances, each on its own columns."""

    title: ClassVar[str] = "Weighted sum"
    kind: Literal["sum"] = "sum"
    terms: list[DistanceTerm] = Field(min_length=1, max_length=20)
    scale: Literal["none", "mad", "adaptive"] = "none"
    """Divides each term by its spread in simulations: the prior's (mad), or each generation's."""


class LikelihoodDistance(SpecModel):
    """For measurements with a known kind of noise: the exact posterior, with its evidence."""

    title: ClassVar[str] = "Noise model"
    kind: Literal["likelihood"] = "likelihood"
    noise: Noise | None = None
    """The same as the spec's `noise`. By default a PEtab problem's own, or a script's kernel."""


Distance = Annotated[
    EuclideanDistance
    | SummaryDistance
    | AdaptiveEuclideanDistance
    | LearnedDistance
    | WassersteinDistance
    | SlicedWassersteinDistance
    | EnergyDistance
    | MmdDistance
    | CustomDistance
    | SumDistance
    | LikelihoodDistance,
    Field(discriminator="kind"),
]


def is_adaptive(distance: Distance | None) -> bool:
    """Return whether `distance` is rescaled in each generation."""
    if isinstance(distance, SumDistance):
        return distance.scale == "adaptive"
    return isinstance(distance, AdaptiveEuclideanDistance)


def list_component_distances(distance: Distance) -> list[Distance]:
    """List the terms of a weighted sum, or else `distance` itself."""
    if isinstance(distance, SumDistance):
        return [term.distance for term in distance.terms]
    return [distance]


def is_on_summary(distance: Distance | None) -> bool:
    return isinstance(distance, VectorDistance | LearnedDistance) and distance.on == "summary"


def format_distance_label(distance: Distance, title: str | None = None) -> str:
    """Format the title and the non-default settings, as in "Wasserstein (p=1, delay)"."""
    if isinstance(distance, LikelihoodDistance):
        return format_noise_label(distance.noise)
    if isinstance(distance, SumDistance):
        terms = " + ".join(
            f"{term.weight:g} " * (term.weight != 1) + format_distance_label(term.distance)
            for term in distance.terms
        )
        return terms if distance.scale == "none" else f"{terms}, scale={distance.scale}"
    settings = []
    for field, value in distance.model_dump(exclude_defaults=True).items():
        if field == "transform":
            settings += [getattr(distance, field).kind, *(f"{k}={v:g}" for k, v in value.items())]
        elif field not in ("missing", "training_simulations"):
            text = f"{value:g}" if isinstance(value, float) else value
            settings.append(field if value is True else f"{field}={text}")
    title = title or distance.title
    return f"{title} ({', '.join(settings)})" if settings else title
