"""One fit by ELFI with a batched simulator and POT. Reads a job and prints the result, as JSON."""

import json
import sys
import time

import elfi
import numpy as np
import ot

JOB, NAMESPACE = json.load(sys.stdin), {}
exec(JOB["source"], NAMESPACE)
DATA = np.array(JOB["data"])
DIRECTIONS = ot.sliced.get_random_projections(DATA.shape[1], 10, seed=JOB["seed"])
OBSERVED_PROJECTIONS = np.sort(DATA @ DIRECTIONS, axis=0)


def simulate(*columns, batch_size=1, random_state=None):
    params = {name: np.ravel(column) for name, column in zip(JOB["priors"], columns, strict=True)}
    return NAMESPACE[f"{JOB['family']}_batch"](params, random_state)


def pass_through(tables):
    return tables


def compute_euclidean(tables, observed):
    return np.sqrt(((tables - DATA) ** 2).sum(axis=(1, 2)))


def compute_summary(tables, observed):
    return np.linalg.norm(tables.mean(axis=1) - DATA.mean(axis=0), axis=1)


def compute_wasserstein(tables, observed):
    mass = ot.unif(len(DATA))
    return np.sqrt([ot.emd2(mass, mass, ot.dist(table, DATA)) for table in tables])


def compute_sliced_wasserstein(tables, observed):
    return np.sqrt(
        ((np.sort(tables @ DIRECTIONS, axis=1) - OBSERVED_PROJECTIONS) ** 2).mean(axis=(1, 2))
    )


def main():
    if JOB["processes"] > 1:
        elfi.set_client("multiprocessing", num_processes=JOB["processes"])
    start_time = time.perf_counter()
    priors = [elfi.Prior("norm", p["mean"], p["sd"], name=k) for k, p in JOB["priors"].items()]
    tables = elfi.Summary(pass_through, elfi.Simulator(simulate, *priors, observed=DATA[None]))
    distance = elfi.Discrepancy(globals()[f"compute_{JOB['distance']}"], tables)
    smc = elfi.SMC(distance, batch_size=JOB["batch"], seed=JOB["seed"] % 2**32)
    sample = smc.sample(JOB["population"], quantiles=[0.5] * JOB["generations"], bar=False)
    result = {
        "seconds": time.perf_counter() - start_time,
        "simulations": int(sample.n_sim),
        "values": np.column_stack([sample.samples[name] for name in JOB["priors"]]).tolist(),
        "weights": sample.weights.tolist(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
