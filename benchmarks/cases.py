"""The fits that are timed, with fresh data for each seed."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from scipy import stats

_PRIOR_SD = 0.25


@dataclass(frozen=True)
class Case:
    distance: str
    generations: int
    family: str = "normal"
    rows: int = 100
    dimension: int = 2
    population: int = 200
    batched: bool = True
    """Whether abcboard gets the batched simulator. pyABC never does, and ELFI always."""
    busy_s: float = 0

    @property
    def source(self):
        text = Path(__file__).with_name("simulators.py").read_text()
        return f"{text}\nROWS = {self.rows}\nBUSY_S = {self.busy_s}\n"

    @property
    def entry(self):
        return f"{self.family}_batch" if self.batched else self.family

    @property
    def truth(self):
        if self.family == "g_and_k":
            return {"a": 3, "b": 1, "g": 2, "k": 0.5}
        return {f"p{index:02}": (-0.7, 0.1)[index % 2] for index in range(self.dimension)}

    @property
    def priors(self):
        if self.family == "g_and_k":
            return {name: {"kind": "uniform", "low": 0, "high": 10} for name in self.truth}
        return {k: {"kind": "normal", "mean": v, "sd": _PRIOR_SD} for k, v in self.truth.items()}

    def generate_data(self, seed):
        namespace = {}
        exec(self.source, namespace)
        truth = {name: np.array([value]) for name, value in self.truth.items()}
        return namespace[f"{self.family}_batch"](truth, np.random.default_rng(seed))[0]

    def build_job(self, seed):
        """Build the JSON input of a script in peers/."""
        inputs = {
            "source": self.source,
            "priors": self.priors,
            "data": self.generate_data(seed).tolist(),
        }
        return asdict(self) | inputs | {"seed": seed}

    def compute_exact_posterior(self, data):
        """Compute the exact posterior means (k,) and sds (k,) of the normal family."""
        truth, identity = np.array(list(self.truth.values())), np.eye(self.dimension)
        information = self.rows * np.linalg.inv((identity + 1) / 2)
        covariance = np.linalg.inv(information + identity / _PRIOR_SD**2)
        mean = covariance @ (information @ data.mean(axis=0) + truth / _PRIOR_SD**2)
        return mean, np.sqrt(covariance.diagonal())

    def compute_error(self, data, values, weights):
        """Average the marginal W1 distances of `values` (n, k) from the exact posterior, in sds.

        For g-and-k, which has no closed form, return the mean absolute error from the true values.
        """
        truth, values = np.array(list(self.truth.values())), np.asarray(values)
        weights = np.asarray(weights) / np.sum(weights)
        if self.family == "g_and_k":
            return float((weights @ np.abs(values - truth)).mean())
        mean, sd = self.compute_exact_posterior(data)
        exact = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
        scores = (values - mean) / sd
        return float(np.mean([stats.wasserstein_distance(z, exact, weights) for z in scores.T]))


REFERENCE = {
    "Euclidean": Case("euclidean", 6),
    "2-Wasserstein": Case("wasserstein", 8),
    "Sliced": Case("sliced_wasserstein", 7),
    "Summary": Case("summary", 8),
}

OTHERS = {
    "2-Wasserstein, 500 points, 2-D": Case("wasserstein", 4, rows=500),
    "2-Wasserstein, 500 points, 5-D": Case("wasserstein", 4, rows=500, dimension=5),
    "g-and-k, 250 points": Case("wasserstein", 12, family="g_and_k", rows=250),
    "A model of 20 ms": Case("summary", 3, population=100, batched=False, busy_s=0.02),
}
