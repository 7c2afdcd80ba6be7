"""Summaries of the API's posteriors, computed by NumPy alone."""

import numpy as np


def fit_posterior(server, **spec):
    return server.get(f"/runs/{server.run_to_completion(**spec)['id']}/posterior")


def mean(posterior, name):
    return np.average(posterior["parameters"][name], weights=posterior["weights"])


def compute_sd(posterior, name):
    return np.cov(posterior["parameters"][name], aweights=posterior["weights"]) ** 0.5


def interval(posterior, name, mass=0.95):
    levels, weights = [(1 - mass) / 2, (1 + mass) / 2], posterior["weights"]
    return np.quantile(
        posterior["parameters"][name], levels, weights=weights, method="inverted_cdf"
    )
