"""A noisy wave at the data's times t: A cos(2 pi omega t + phi) + sigma w[t]."""

import numpy as np
import pandas as pd


def simulate_batch(
    params: dict[str, np.ndarray], rng: np.random.Generator, observed: pd.DataFrame
) -> np.ndarray:
    """Each parameter is an array of B values; the result is (B, rows)."""
    omega, phi, sigma, a = (params[name][:, None] for name in ("omega", "phi", "sigma", "A"))
    wave = a * np.cos(2 * np.pi * omega * observed["t"].to_numpy() + phi)
    series: np.ndarray = wave + sigma * rng.standard_normal(wave.shape)
    return series
