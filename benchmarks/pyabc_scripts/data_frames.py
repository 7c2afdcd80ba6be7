"""A simulator that returns a data frame, behind a main guard."""

import numpy as np
import pandas as pd
import pyabc

TIMES = np.linspace(0, 4, 9)


def model(parameter):
    level = np.exp(-parameter["rate"] * TIMES) + 0.03 * np.random.randn(len(TIMES))
    return {"series": pd.DataFrame({"time": TIMES, "level": level}), "peak": level.max()}


def main():
    prior = pyabc.Distribution(rate=pyabc.RV("loguniform", 0.01, 10))
    abc = pyabc.ABCSMC(model, prior, population_size=500, eps=pyabc.QuantileEpsilon(alpha=0.4))
    abc.new("sqlite:///frames.db", model({"rate": 0.7}))
    abc.run(max_nr_populations=8, min_acceptance_rate=0.15)


if __name__ == "__main__":
    main()
