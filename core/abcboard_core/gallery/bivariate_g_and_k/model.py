"""Two g-and-k variables, made from two standard normals with correlation rho."""

import numpy as np
import pandas as pd


def g_and_k(z: np.ndarray, params: dict[str, np.ndarray], suffix: str) -> np.ndarray:
    a, b, g, k = (params[name + suffix][:, None] for name in ("A", "B", "g", "k"))
    sample: np.ndarray = a + b * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z**2) ** k * z
    return sample


def simulate_batch(
    params: dict[str, np.ndarray], rng: np.random.Generator, observed: pd.DataFrame
) -> np.ndarray:
    """Each parameter is an array of B values; the result is (B, rows, 2)."""
    rho = params["rho"][:, None]
    z1, noise = rng.standard_normal((2, len(rho), len(observed)))
    z2 = rho * z1 + np.sqrt(1 - rho**2) * noise
    return np.stack([g_and_k(z1, params, "1"), g_and_k(z2, params, "2")], axis=-1)
