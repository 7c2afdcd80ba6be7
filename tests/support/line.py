"""A straight line with normal noise and normal priors, whose posterior has a closed form."""

import numpy as np

SOURCE = """
import numpy as np

def simulate_batch(params, rng, observed):
    return params["a"][:, None] + params["gain"][:, None] * np.outer(params["b"], observed["t"])

def derived(params):
    return {"total": params["a"] + params["b"]}
"""
TIMES, VALUES = np.arange(5.0), np.array([1.2, 2.9, 5.1, 6.8, 9.3])
TABLE = "t,y\n" + "".join(f"{t},{y}\n" for t, y in zip(TIMES, VALUES, strict=True))
NOISE_SD, PRIOR_SD = 0.5, 3
SPEC = {
    "priors": {
        "a": {"kind": "normal", "mean": 0, "sd": PRIOR_SD},
        "b": {"kind": "normal", "mean": 0, "sd": PRIOR_SD},
        "gain": {"kind": "fixed", "value": 1},
    },
    "noise": {"kind": "normal", "sd": NOISE_SD},
    "population_size": 2000,
    "stop": {"max_simulations": 5000},
}


def compute_exact_moments(coefficients):
    """Return the posterior means and sds (n,) of `coefficients` (n, 2) @ (a, b)."""
    design = np.column_stack([np.ones_like(TIMES), TIMES])
    covariance = np.linalg.inv(design.T @ design / NOISE_SD**2 + np.eye(2) / PRIOR_SD**2)
    mean = covariance @ design.T @ VALUES / NOISE_SD**2
    coefficients = np.array(coefficients, dtype=float)
    return coefficients @ mean, np.sqrt(np.diag(coefficients @ covariance @ coefficients.T))


def upload_table(server, table=TABLE, filename="line.csv"):
    return server.post("/datasets", files={"file": (filename, table)}, data={"design": "t"})["id"]


def fit_line(server, source=SOURCE, **spec):
    inputs = {"model": server.upload_model(source, "line"), "dataset": upload_table(server)}
    return server.run_to_completion(**SPEC | inputs | spec)
