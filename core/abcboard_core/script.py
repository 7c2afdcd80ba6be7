"""The analyses of a pyABC script, as a worker captured them."""

from typing import Any

from pydantic import BaseModel

from abcboard_core.api_model import ApiModel
from abcboard_core.job import JobKind
from abcboard_core.spec.distances import Distance, LikelihoodDistance
from abcboard_core.spec.priors import Prior
from abcboard_core.spec.run import EpsilonSchedule, StopRules


class Analysis(ApiModel):
    """One call of ABCSMC.run, with the objects that were given to ABCSMC and to `new`."""

    index: int
    name: str
    line: int
    """The line of the entry file that led to the call."""
    model_names: list[str]
    priors: list[dict[str, Prior]]
    """One entry per model. It is empty where a spec cannot express that model's prior."""
    distance: Distance
    """`custom` stands for the script's own function or object."""
    epsilon: EpsilonSchedule | None
    population_size: int
    stop: StopRules
    stock_stop: StopRules | None = None
    """The script's own rules, where `stop` has those of the importance scheme instead."""
    true_values: dict[str, float]
    stock_reasons: list[str] = []
    """The objects that only stock pyABC can run. If it is empty, the fast engine runs it."""
    needs_earlier_results: bool = False
    """Whether the script's earlier analyses must really be run to set this one up."""

    def get_spec_fields(self) -> dict[str, Any]:
        """Return the fields of a run spec that the script states, apart from the priors."""
        fast_scheme = "importance" if isinstance(self.distance, LikelihoodDistance) else "classic"
        return {
            "scheme": "pyabc" if self.stock_reasons else fast_scheme,
            "distance": self.distance,
            "epsilon": self.epsilon,
            "population_size": self.population_size,
            "stop": self.stop,
            "true_values": self.true_values or None,
        }


class ScriptCapture(ApiModel):
    """The result of executing a script to capture its analyses."""

    analyses: list[Analysis]
    warnings: list[str]
    """The statements that failed after an analysis and were skipped."""


class CaptureRequest(BaseModel):
    model: str


CAPTURE = JobKind("capture", CaptureRequest, ScriptCapture, timeout_s=600)
