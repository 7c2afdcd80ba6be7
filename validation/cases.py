"""The models, priors and data on which the schemes are evaluated."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tests.support.engine import Fit, normal, uniform
from validation import simulators
from validation.reference_implementations import LOG_LIKELIHOODS


@dataclass(frozen=True)
class Case:
    simulator: str
    priors: dict
    observed: tuple = ()
    """The observed data. If empty, it is simulated at `truth`."""
    truth: tuple = ()
    distance: dict = field(default_factory=lambda: {"kind": "euclidean"})

    def simulate(self, values, rng):
        """Simulate one output for each row of `values` (n, k)."""
        function = getattr(simulators, f"{self.simulator}_batch")
        return function(dict(zip(self.priors, np.transpose(values), strict=True)), rng)

    def data(self, seed):
        if self.observed:
            return np.array(self.observed, dtype=float)
        return self.simulate([self.truth], np.random.default_rng([seed, 7]))[0]

    def fit(self, directory, data, **spec):
        source = Path(simulators.__file__).read_text()
        spec = {"distance": self.distance, "population_size": 1000} | spec
        return Fit(directory, source, self.priors, data, f"{self.simulator}_batch", **spec)


def repeat_prior(count, prior):
    return {f"p{index:02}": prior for index in range(count)}


def _make_location_case(noise, dimension, prior):
    return Case(
        f"{noise}_noise", repeat_prior(dimension, prior), tuple(np.linspace(-1, 2, dimension))
    )


WIDE_PRIOR, POSITIVE_PRIOR = uniform(-10, 10), uniform(0, 10)
W1 = {"kind": "wasserstein", "p": 1}

POSTERIORS = {
    "Normal noise, 2-D": _make_location_case("normal", 2, WIDE_PRIOR),
    "Normal noise, 6-D": _make_location_case("normal", 6, normal(0, 3)),
    "Normal noise, 12-D": _make_location_case("normal", 12, WIDE_PRIOR),
    "Laplace noise": _make_location_case("laplace", 2, WIDE_PRIOR),
    "Heavy-tailed mixture": _make_location_case("mixture", 1, WIDE_PRIOR),
    "Mode of 10%": Case("tenth_mode", {"x": uniform(-6, 6)}, (0,)),
    "Mode of 3%": Case("thirtieth_mode", {"x": uniform(-6, 6)}, (0,)),
    "Against a bound": Case("normal_noise", repeat_prior(2, POSITIVE_PRIOR), (-1.5, 1)),
    "Thin curved ridge": Case("ridge", {"x": uniform(-2, 2), "y": uniform(-1, 3)}, (0,)),
    "Integer parameter": Case(
        "binomial", {"n": {"kind": "integer", "low": 1, "high": 20}, "p": uniform(0, 1)}, (6.1, 1.3)
    ),
    "Tied counts": Case("poisson", repeat_prior(2, POSITIVE_PRIOR), (1, 3)),
    "Fails on 60%": Case("failing", repeat_prior(2, uniform(-5, 5)), (1, 0.5)),
}

TUNED = {
    "Gamma": Case("gamma", repeat_prior(2, POSITIVE_PRIOR), truth=(3, 2), distance=W1),
    "Normal mixture": Case(
        "normal_mixture",
        {"share": uniform(0, 1), "first": WIDE_PRIOR, "second": WIDE_PRIOR},
        truth=(0.3, -1, 3),
        distance=W1,
    ),
    "g-and-k": Case("g_and_k", repeat_prior(4, POSITIVE_PRIOR), truth=(3, 1, 2, 0.5), distance=W1),
    "Two moons": Case("two_moons", repeat_prior(2, uniform(-1, 1)), truth=(-0.6, -0.3)),
    "Normal noise, 6-D": POSTERIORS["Normal noise, 6-D"],
    "Laplace noise": POSTERIORS["Laplace noise"],
}

HELD_OUT = {
    "Weibull": Case("weibull", repeat_prior(2, POSITIVE_PRIOR), truth=(2, 5), distance=W1),
    "Student t": Case(
        "student",
        {"m": WIDE_PRIOR, "s": POSITIVE_PRIOR, "df": uniform(1, 10)},
        truth=(3, 1, 4),
        distance=W1,
    ),
    "M/G/1 queue": Case(
        "queue",
        repeat_prior(2, POSITIVE_PRIOR) | {"rate": uniform(0, 1 / 3)},
        truth=(4, 3, 0.15),
        distance=W1,
    ),
    "Exponential decay (series)": Case("decay", repeat_prior(3, uniform(0, 5)), truth=(3, 1, 0.5)),
    "Correlated normal (2 columns)": Case(
        "correlated_normal",
        {
            "x": WIDE_PRIOR,
            "y": WIDE_PRIOR,
            "sd_x": POSITIVE_PRIOR,
            "sd_y": POSITIVE_PRIOR,
            "rho": uniform(-1, 1),
        },
        truth=(1, -2, 1, 2, 0.6),
        distance={"kind": "sliced_wasserstein"},
    ),
    "AR(1) (series)": Case(
        "autoregression",
        {"phi": uniform(-1, 1), "sigma": POSITIVE_PRIOR},
        truth=(0.7, 2),
        distance={"kind": "sliced_wasserstein", "transform": {"kind": "delay"}},
    ),
}

WITH_LIKELIHOOD = {
    name: case for name, case in (TUNED | HELD_OUT).items() if case.simulator in LOG_LIKELIHOODS
}


def _make_noise_case(simulator: str, upper_bounds: tuple, truth: tuple, **options) -> Case:
    """A curve's two parameters and the noise sd, with uniform priors from 0 to `upper_bounds`."""
    names = ("a", "b", "sigma")
    priors = {name: uniform(0, high) for name, high in zip(names, upper_bounds, strict=True)}
    return Case(simulator, priors, truth=truth, **options)


# Boys confined to bed in an English boarding school (British Medical Journal, 4 March 1978).
_INFLUENZA_COUNTS = (3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4)
INFLUENZA = _make_noise_case("sir", (5, 2, 100), (), observed=_INFLUENZA_COUNTS)

UNKNOWN_NOISE_TUNED = {
    "Influenza, 14 counts": INFLUENZA,
    "Line, 20 points": _make_noise_case("line", (10, 10, 5), (4, 3, 1)),
    "Saturation, 8 points": _make_noise_case("saturation", (20, 10, 3), (10, 2, 0.5)),
    "Elimination, 6 points": _make_noise_case("elimination", (30, 3, 5), (12, 0.7, 0.6)),
    "Two groups, 3 statistics": _make_noise_case("two_group_summary", (20, 20, 10), (8, 11, 1)),
}
"""The thresholds of the adjustment's checks were chosen on these and on `WITH_LIKELIHOOD`."""

UNKNOWN_NOISE_HELD_OUT = {
    "Logistic growth, 12 points": _make_noise_case("logistic", (200, 3, 30), (100, 0.8, 5)),
    "Damped oscillation, 40 points": _make_noise_case("oscillation", (10, 2, 3), (5, 0.4, 0.5)),
    "Power law, 5 points": _make_noise_case("power_law", (10, 2, 4), (3, 0.75, 0.5)),
    "Peak, 7 points": _make_noise_case("peak", (20, 6, 4), (9, 2.5, 0.7)),
    "Two groups, 30 points": _make_noise_case("two_group", (20, 20, 10), (8, 11, 2)),
}

BIRTH_DEATH = Case("birth_death", {"birth": uniform(0, 2), "death": uniform(0, 2)}, truth=(1.05, 1))

_NORMAL = Case("normal", {"mean": WIDE_PRIOR, "sd": POSITIVE_PRIOR}, distance=W1)

WRONG_MODELS = {
    "Normal fitted to g-and-k data": (_NORMAL, TUNED["g-and-k"]),
    "Normal fitted to gamma data": (_NORMAL, TUNED["Gamma"]),
    "Gamma fitted to queue data": (
        replace(TUNED["Gamma"], priors=repeat_prior(2, uniform(0, 20))),
        HELD_OUT["M/G/1 queue"],
    ),
}
"""Pairs of the fitted case and the data-generating case."""
