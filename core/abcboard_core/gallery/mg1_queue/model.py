"""The gaps between departures from a queue with one server.

Service takes between a and a + b, and customers arrive at random at rate c.
"""

import numpy as np
import pandas as pd


def simulate_batch(
    params: dict[str, np.ndarray], rng: np.random.Generator, observed: pd.DataFrame
) -> np.ndarray:
    """Each parameter is an array of B values; the result is (B, rows)."""
    a, b, c = (params[name][:, None] for name in ("a", "b", "c"))
    shape = (len(a), len(observed))
    service = a + b * rng.random(shape)
    arrivals = np.cumsum(rng.standard_exponential(shape) / c, axis=1)
    # A customer leaves after all the service so far, and all the time that the server stood idle.
    work = np.cumsum(service, axis=1)
    idle = np.maximum.accumulate(arrivals - (work - service), axis=1)
    gaps: np.ndarray = np.diff(work + idle, axis=1, prepend=0)
    return gaps
