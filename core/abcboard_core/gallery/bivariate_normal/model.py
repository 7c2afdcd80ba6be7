"""Draws from a bivariate normal with mean (p0, p1), unit variances and covariance 0.5."""

import numpy as np
import pandas as pd

CORRELATION = 0.5


def simulate_batch(
    params: dict[str, np.ndarray], rng: np.random.Generator, observed: pd.DataFrame
) -> np.ndarray:
    """Each parameter is an array of B values; the result is (B, rows, 2)."""
    p0, p1 = params["p0"][:, None], params["p1"][:, None]
    points = rng.standard_normal((len(p0), len(observed), 2))
    x, y = points[..., 0], points[..., 1]  # views, so the points change in place
    y *= np.sqrt(1 - CORRELATION**2)
    y += CORRELATION * x + p1
    x += p0
    return points
