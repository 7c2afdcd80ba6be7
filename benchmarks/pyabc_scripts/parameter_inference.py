"""A normal mean with a distance function, followed by plots of each generation."""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyabc


def model(parameter):
    return {"level": parameter.mean + 0.4 * np.random.randn()}


def distance(x, x_0):
    return abs(x["level"] - x_0["level"])


prior = pyabc.Distribution(mean=pyabc.RV("uniform", -2, 8))
abc = pyabc.ABCSMC(model, prior, distance, population_size=1000)
abc.new(f"sqlite:///{Path(tempfile.gettempdir()) / 'inference.db'}", {"level": 1.5})
history = abc.run(minimum_epsilon=0.05, max_nr_populations=6)

figure, axes = plt.subplots()
for t in range(history.max_t + 1):
    pyabc.visualization.plot_kde_1d(*history.get_distribution(t=t), x="mean", ax=axes)
plt.show()
