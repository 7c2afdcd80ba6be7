import os
import time

import numpy as np


def simulate(params, rng):
    if call_log := os.environ.get("CALL_LOG"):
        with open(call_log, "a") as file:
            file.write(".")
    else:
        time.sleep(0.06)
    return rng.normal(params["mean"], 1, size=4) * (np.nan if rng.random() < 0.2 else 1)
