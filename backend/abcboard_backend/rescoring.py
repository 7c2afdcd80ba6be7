"""The spec of a run that scores another run's stored simulations anew."""

from typing import Literal, Self

from pydantic import Field, model_validator

from abcboard_core.spec.base import SpecModel
from abcboard_core.spec.distances import Distance
from abcboard_core.spec.noise import Noise
from abcboard_core.spec.run import EpsilonSchedule, ResolvedSpec, RunSpec, StopRules


class Rescoring(SpecModel):
    """What differs from the run whose simulations are reused."""

    distance: Distance | None = None
    """Required, unless there is a noise model or the scheme is neural."""
    noise: Noise | None = None
    scheme: Literal["pooled", "classic", "neural"] | None = None
    """By default the run's own, or pooled if that is neural."""
    max_simulations: int = Field(0, ge=0, le=10**12)
    """The number of new simulations. With 0 the model is never called."""

    @model_validator(mode="after")
    def _require_distance(self) -> Self:
        if not (self.distance or self.noise) and self.scheme != "neural":
            raise ValueError('give a distance, a noise model, or the scheme "neural"')
        return self


def build_rescoring_spec(run_id: str, source: ResolvedSpec, rescoring: Rescoring) -> RunSpec:
    """`source` is the spec of run `run_id`, with the ids of inputs that exist."""
    has_noise = rescoring.noise or (rescoring.distance and rescoring.distance.kind == "likelihood")
    is_new_scheme = has_noise or source.scheme in ("neural", "importance")
    scheme = rescoring.scheme or ("pooled" if is_new_scheme else source.scheme)
    changes: dict[str, object] = {
        "scheme": scheme,
        "epsilon": None,
        "name": None,
        "reuse": [run_id],
        "distance": rescoring.distance,
        "noise": rescoring.noise,
        "stop": StopRules(max_simulations=rescoring.max_simulations),
    }
    if scheme == "classic" and (schedule := source.epsilon):
        # Given thresholds are in the units of the source's distance.
        changes["epsilon"] = EpsilonSchedule(
            quantile=schedule.quantile or 0.5,
            multiplier=schedule.multiplier,
            keep_ties=schedule.keep_ties,
        )
    fields = dict(source) | changes
    if bool(has_noise) != (source.scheme == "importance"):
        del fields["population_size"]  # under a noise model it is a limit, with its own default
    return RunSpec(**fields)
