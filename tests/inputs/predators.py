"""A predator-prey model as a SciPy user would write it. The tests upload this file."""

import numpy as np
from scipy.integrate import odeint


def simulate(params, rng, observed):
    alpha, beta, gamma, delta = params["alpha"], params["beta"], params["gamma"], params["delta"]

    def compute_derivatives(counts, year):
        hare, lynx = counts
        return (alpha - beta * lynx) * hare, (delta * hare - gamma) * lynx

    counts = odeint(
        compute_derivatives, [params["hare0"], params["lynx0"]], observed["year"], rtol=1e-4
    )
    return counts * rng.lognormal(0, params["sigma"], counts.shape)


def summary(data):
    return np.log(data).ravel()
