"""A run that a second ABCSMC object loads and continues."""

import numpy as np
import pyabc


def model(parameter):
    return {"y": parameter["mean"] + np.random.randn()}


def create_analysis():
    prior = pyabc.Distribution(mean=pyabc.RV("uniform", 0, 6))
    return pyabc.ABCSMC(model, prior, pyabc.PNormDistance(), population_size=600)


first = create_analysis()
run_id = first.new("sqlite:///resumed.db", {"y": 2.0}).id
first.run(max_nr_populations=2)

second = create_analysis()
second.load("sqlite:///resumed.db", run_id)
second.run(max_nr_populations=3)
