"""Prey and predators, counted with log-normal noise in each of the data's years.

hare' = (alpha - beta lynx) hare and lynx' = (delta hare - gamma) lynx.
"""

import numpy as np
import pandas as pd
from scipy.fft import dct

STEP = 0.25  # of the Runge-Kutta solver, in years
NOISE_WEIGHT = 3  # of the one statistic for the noise, against about twenty for the cycle


def simulate_batch(
    params: dict[str, np.ndarray], rng: np.random.Generator, observed: pd.DataFrame
) -> np.ndarray:
    """Each parameter is an array of B values; the result is (B, rows, 2)."""
    growth = np.array([params["alpha"], -params["gamma"]])
    meeting = np.array([-params["beta"], params["delta"]])

    def slope(logs: np.ndarray) -> np.ndarray:
        return np.asarray(growth + meeting * np.exp(logs[::-1]))

    logs = np.log([params["hare0"], params["lynx0"]])
    path = [logs]
    with np.errstate(all="ignore"):  # a solution that explodes is rejected
        for gap in np.diff(observed["year"]):
            steps = int(np.ceil(gap / STEP))
            for h in np.full(steps, gap) / steps:
                k1 = slope(logs)
                k2 = slope(logs + h / 2 * k1)
                k3 = slope(logs + h / 2 * k2)
                logs = logs + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(logs + h * k3))
            path.append(logs)
        exact = np.transpose(path, (2, 0, 1))
        counts: np.ndarray = np.exp(rng.normal(exact, params["sigma"][:, None, None]))
    return counts


def summary(data: np.ndarray) -> np.ndarray:
    """The slow waves in the log counts, which show the cycle, and the size of the fast ones.

    Compared one by one, the fast waves would favour simulations with no noise at all.
    """
    waves = dct(np.log(data.clip(1e-9)), axis=0, norm="ortho")
    slow, fast = np.array_split(waves, 2)
    return np.append(slow, NOISE_WEIGHT * np.linalg.norm(fast))
