import time


def simulate(params, rng):
    time.sleep(0.003)
    return rng.normal(params["mean"], 1, size=4)
