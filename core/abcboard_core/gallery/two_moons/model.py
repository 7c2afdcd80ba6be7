"""Two moons: a point on a noisy half circle, shifted so that two crescents explain it."""

import numpy as np


def simulate_batch(params: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Each parameter is an array of B values; the result is (B, 1, 2)."""
    t1, t2 = params["t1"], params["t2"]
    angle = rng.uniform(-np.pi / 2, np.pi / 2, len(t1))
    radius = rng.normal(0.1, 0.01, len(t1))
    x = radius * np.cos(angle) + 0.25 - np.abs(t1 + t2) / np.sqrt(2)
    y = radius * np.sin(angle) + (t2 - t1) / np.sqrt(2)
    return np.column_stack([x, y])[:, None, :]
