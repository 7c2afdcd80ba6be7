"""Statistics on different scales, under an adaptive norm and an adaptive sum of distances."""

import tempfile

import numpy as np
import pyabc


def model(parameter):
    return {"signal": parameter["x"] + 0.1 * np.random.randn(), "noise": 20 * np.random.randn()}


def compare(key):
    return lambda x, x_0: abs(x[key] - x_0[key])


prior = pyabc.Distribution(x=pyabc.RV("uniform", 0, 10))
log_file = tempfile.mkstemp(suffix=".json")[1]
for distance in (
    pyabc.AdaptivePNormDistance(p=2, scale_log_file=log_file),
    pyabc.AdaptiveAggregatedDistance([compare("signal"), compare("noise")]),
):
    abc = pyabc.ABCSMC(model, prior, distance, population_size=300)
    abc.new("sqlite:///adaptive.db", {"signal": 4, "noise": 0})
    history = abc.run(max_nr_populations=5)
    pyabc.visualization.plot_sample_numbers(history)
    pyabc.visualization.plot_distance_weights(log_file)
