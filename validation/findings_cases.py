"""Correct and misspecified models on which the fit check is measured."""

from collections.abc import Callable
from dataclasses import dataclass, field
from textwrap import dedent, indent
from typing import Any

import numpy as np

from abcboard_core.arrays import Arrays, Floats
from abcboard_core.dataset import Dataset

EUCLIDEAN = {"kind": "euclidean"}
ADAPTIVE = {"kind": "adaptive_euclidean"}
SUMMARY = {"kind": "summary"}
SLICED = {"kind": "sliced_wasserstein"}
DELAY = SLICED | {"transform": {"kind": "delay"}}


@dataclass(frozen=True)
class FitCase:
    body: str
    """The batched model's statements. Each parameter and design column is a local variable."""
    bounds: dict[str, tuple[float, float]]
    """Of the uniform priors."""
    distance: dict[str, Any]
    design: Arrays = field(default_factory=dict)
    draw_data: Callable[[np.random.Generator], Floats] | None = None
    """By default the data is a simulation at parameter values drawn from the prior."""
    sorts_data: bool = False

    @property
    def priors(self) -> dict[str, Any]:
        return {
            name: {"kind": "uniform", "low": low, "high": high}
            for name, (low, high) in self.bounds.items()
        }

    @property
    def source(self) -> str:
        lines = [f"{name} = params[{name!r}][:, None]" for name in self.bounds]
        lines += [f"{name} = np.asarray(observed[{name!r}])" for name in self.design]
        lines += [f"size = len({next(iter(self.bounds))})", dedent(self.body)]
        header = "import numpy as np\n\ndef simulate_batch(params, rng, observed):\n"
        return header + indent("\n".join(lines), "    ")

    def draw_dataset(self, rng: np.random.Generator) -> Dataset:
        if self.draw_data:
            values = self.draw_data(rng)
        else:
            namespace: dict[str, Any] = {}
            exec(self.source, namespace)
            truth = {name: rng.uniform(*bounds, 1) for name, bounds in self.bounds.items()}
            values = namespace["simulate_batch"](truth, rng, self.design)[0]
        if self.sorts_data:
            values = np.sort(values)
        return Dataset(self.design | Dataset.from_object(values).arrays, tuple(self.design))


TIMES = np.linspace(0, 10, 40)


def _draw_clusters(rng: np.random.Generator) -> Floats:
    return rng.normal(np.repeat([-3.0, 3.0], 50))


def _draw_correlated(rng: np.random.Generator) -> Floats:
    return rng.multivariate_normal([0, 0], [[1, 0.999], [0.999, 1]], 100)


def _draw_decay_with_outliers(rng: np.random.Generator) -> Floats:
    values = rng.normal(10 * np.exp(-0.4 * TIMES), 0.3)
    values[rng.choice(40, 5, replace=False)] += 10
    return values


def _draw_negative_counts(rng: np.random.Generator) -> Floats:
    return np.concatenate([rng.poisson(4, 85), -rng.integers(1, 4, 15)]).astype(float)


def _draw_shifted_columns(rng: np.random.Generator) -> Floats:
    return rng.normal([0] * 12 + [30] * 2, size=(20, 14))


MISFITS = {
    "two_clusters": FitCase(
        "return rng.normal(mu, sd, (size, 100))",
        {"mu": (-5, 5), "sd": (0.1, 10)},
        SLICED,
        draw_data=_draw_clusters,
    ),
    "correlated_columns": FitCase(
        "return rng.normal(np.stack([a, b], axis=2), 1, (size, 100, 2))",
        {"a": (-3, 3), "b": (-3, 3)},
        SLICED,
        draw_data=_draw_correlated,
    ),
    "decay_with_outliers": FitCase(
        "return rng.normal(height * np.exp(-rate * time), 0.3)",
        {"height": (1, 20), "rate": (0, 2)},
        EUCLIDEAN,
        {"time": TIMES},
        _draw_decay_with_outliers,
    ),
    "negative_counts": FitCase(
        "return rng.poisson(rate, (size, 100))",
        {"rate": (0, 10)},
        SLICED,
        draw_data=_draw_negative_counts,
    ),
    "shifted_last_columns": FitCase(
        "return rng.normal(np.where(np.arange(14) < 12, mu, 0)[:, None], 1, (size, 20, 14))",
        {"mu": (-5, 5)},
        EUCLIDEAN,
        draw_data=_draw_shifted_columns,
    ),
}

# No statistic or constant of the check was chosen on these models.
CORRECT_MODELS = {
    "Gamma sample, sorted rows": FitCase(
        "return rng.gamma(shape, scale, (size, 60))",
        {"shape": (0.5, 5), "scale": (0.5, 3)},
        SLICED,
        sorts_data=True,
    ),
    "Negative binomial counts": FitCase(
        "return rng.negative_binomial(3, p, (size, 80))", {"p": (0.1, 0.9)}, SUMMARY
    ),
    "Student's t, 2 degrees of freedom": FitCase(
        "return mu + scale * rng.standard_t(2, (size, 50))",
        {"mu": (-3, 3), "scale": (0.3, 3)},
        SLICED | {"p": 1},
    ),
    "Logistic growth, log-normal noise": FitCase(
        "return limit / (1 + 20 * np.exp(-rate * time)) * rng.lognormal(0, 0.1, (size, 40))",
        {"limit": (50, 150), "rate": (0.4, 1.5)},
        EUCLIDEAN,
        {"time": TIMES},
    ),
    "Binomial dose response": FitCase(
        "return rng.binomial(20, 1 / (1 + np.exp(-slope * (dose - middle))))",
        {"slope": (0.5, 3), "middle": (1, 4)},
        EUCLIDEAN,
        {"dose": np.repeat(np.arange(6.0), 4)},
    ),
    "Moving average": FitCase(
        """
        noise = rng.normal(0, sd, (size, 101))
        return noise[:, 1:] + theta * noise[:, :-1]
        """,
        {"theta": (-0.9, 0.9), "sd": (0.5, 2)},
        DELAY,
    ),
    "Random walk with drift": FitCase(
        "return rng.normal(drift, 1, (size, 30)).cumsum(axis=1)", {"drift": (-1, 1)}, EUCLIDEAN
    ),
    "Six columns with a common factor": FitCase(
        """
        factor = loading * rng.normal(size=(size, 30))
        return rng.laplace(factor[:, :, None], 1, (size, 30, 6))
        """,
        {"loading": (0, 3)},
        SLICED,
    ),
    "One row of three statistics": FitCase(
        """
        sample = scale * rng.weibull(shape, (size, 30))
        return np.quantile(sample, [0.1, 0.5, 0.9], axis=1).T[:, None, :]
        """,
        {"shape": (0.7, 4), "scale": (1, 5)},
        ADAPTIVE,
    ),
    "Damped oscillator without noise": FitCase(
        "return np.exp(-damping * time) * np.cos(frequency * time)",
        {"damping": (0.05, 0.5), "frequency": (0.5, 2)},
        EUCLIDEAN,
        {"time": TIMES},
    ),
}
