"""The g-and-k distribution: location A, scale B, skewness g and tail weight k."""

import numpy as np
import pandas as pd


def simulate_batch(
    params: dict[str, np.ndarray], rng: np.random.Generator, observed: pd.DataFrame
) -> np.ndarray:
    """Each parameter is an array of B values; the result is (B, rows)."""
    a, b, g, k = (params[name][:, None] for name in ("A", "B", "g", "k"))
    z = rng.standard_normal((len(a), len(observed)))
    sample: np.ndarray = a + b * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z**2) ** k * z
    return sample
