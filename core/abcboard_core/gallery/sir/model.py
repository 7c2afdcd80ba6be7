"""A stochastic epidemic: the number of infected people on each of the data's days.

Each of them infects others at rate beta while all are susceptible, and recovers at rate gamma.
"""

import numpy as np
import pandas as pd

POPULATION = 1000
FIRST_CASES = 10  # on day 0
STEPS_A_DAY = 4


def simulate_batch(
    params: dict[str, np.ndarray], rng: np.random.Generator, observed: pd.DataFrame
) -> np.ndarray:
    """Each parameter is an array of B values; the result is (B, rows)."""
    beta, gamma = params["beta"] / STEPS_A_DAY, params["gamma"] / STEPS_A_DAY
    steps = np.rint(observed["day"].to_numpy() * STEPS_A_DAY).astype(int)
    susceptible = np.full(len(beta), POPULATION - FIRST_CASES)
    infected = [np.full(len(beta), FIRST_CASES)]
    for _ in range(steps.max()):
        cases = rng.binomial(susceptible, 1 - np.exp(-beta * infected[-1] / POPULATION))
        recoveries = rng.binomial(infected[-1], 1 - np.exp(-gamma))
        susceptible -= cases
        infected.append(infected[-1] + cases - recoveries)
    counts: np.ndarray = np.column_stack(infected)[:, steps]
    return counts


def summary(data: np.ndarray) -> dict[str, float]:
    """The height and the day of the peak, and the person-days of illness."""
    return {"peak": data.max(), "peak_day": float(data.argmax()), "total": data.sum()}
