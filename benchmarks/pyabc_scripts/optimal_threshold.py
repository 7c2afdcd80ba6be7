"""A narrow optimum beside a wide one, with an adaptive population size."""

import numpy as np
import pyabc


def model(parameter):
    x = parameter["x"]
    return {"y": (x - 8) ** 2 - 60 * np.exp(-40 * (x - 2) ** 2)}


abc = pyabc.ABCSMC(
    model,
    pyabc.Distribution(x=pyabc.RV("uniform", 0, 12)),
    eps=pyabc.QuantileEpsilon(alpha=0.3, weighted=False),
    population_size=pyabc.AdaptivePopulationSize(300, mean_cv=0.15, max_population_size=500),
)
abc.new("sqlite://", model({"x": 2}))
abc.run(max_nr_populations=4)
