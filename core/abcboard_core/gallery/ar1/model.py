"""A stationary autoregressive series: y[t] = phi y[t - 1] + sigma w[t]."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def simulate_batch(
    params: dict[str, np.ndarray], rng: np.random.Generator, observed: pd.DataFrame
) -> np.ndarray:
    """Each parameter is an array of B values; the result is (B, rows)."""
    phi, sigma = params["phi"], np.exp(params["log_sigma"])
    noise = sigma[:, None] * rng.standard_normal((len(phi), len(observed)))
    noise[:, 0] /= np.sqrt(1 - phi**2)  # the first value has the stationary spread
    return np.array([lfilter([1], [1, -p], w) for p, w in zip(phi, noise, strict=True)])
