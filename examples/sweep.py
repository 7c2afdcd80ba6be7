"""Which distance recovers a heavy-tailed sample's location and scale best, across seeds?

Run it with `python examples/sweep.py`. It writes a row for each run to sweep.csv.
"""

import numpy as np

import abcboard

TRUTH = {"location": 1.0, "scale": 2.0}


def simulate_batch(params, rng):
    """50 draws of Student's t with two degrees of freedom, for each set of parameters."""
    noise = rng.standard_t(2, size=(len(params["scale"]), 50))
    return params["location"][:, None] + params["scale"][:, None] * noise


data = TRUTH["location"] + TRUTH["scale"] * np.random.default_rng(0).standard_t(2, size=50)

sweep = abcboard.compare(
    name="Sweep",
    model=simulate_batch,
    dataset=data,
    priors={
        "location": {"kind": "uniform", "low": -10, "high": 10},
        "scale": {"kind": "log_uniform", "low": 0.1, "high": 20},
    },
    true_values=TRUTH,
    distances=["summary", {"kind": "wasserstein", "p": 1}, "energy"],
    seed=1,
    replicates=3,  # seeds 1, 2 and 3
    population_size=200,
    stop={"max_simulations": 5000},
)

scores = sweep.scores()
scores.to_csv("sweep.csv")
print(scores.groupby("group")[["error", "contraction", "walltime_s"]].agg(["mean", "std"]).round(3))
print(sweep.scoreboard().headline)
