"""A bivariate sample under four distances, in a loop with plots."""

import matplotlib.pyplot as plt
import numpy as np
import pyabc

FACTOR = np.linalg.cholesky([[1, 0.4], [0.4, 1]])


def model(parameter):
    return {"y": [parameter["a"], parameter["b"]] + np.random.randn(80, 2) @ FACTOR.T}


class Rows(pyabc.Sumstat):
    def __call__(self, data):
        return data["y"]


class Means(pyabc.Sumstat):
    def __call__(self, data):
        return data["y"].mean(axis=0)


data = model({"a": 0.5, "b": -1})
prior = pyabc.Distribution(a=pyabc.RV("norm", 0, 2), b=pyabc.RV("norm", 0, 2))
distances = {
    "Euclidean": pyabc.PNormDistance(p=2),
    "Wasserstein": pyabc.WassersteinDistance(Rows(), p=2),
    "Sliced": pyabc.SlicedWassersteinDistance(Rows(), p=2, n_proj=10),
    "Means": pyabc.PNormDistance(p=2, sumstat=Means()),
}
for name, distance in distances.items():
    abc = pyabc.ABCSMC(model, prior, distance, population_size=500)
    abc.new("sqlite:///wasserstein.db", data)
    history = abc.run(max_nr_populations=5)
    pyabc.visualization.plot_kde_1d_highlevel(history, "a", label=name)
    plt.savefig(f"{name}.png")
