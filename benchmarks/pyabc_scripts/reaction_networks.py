"""Two stochastic reaction networks as callable objects, with outputs of varying length."""

import numpy as np
import pyabc

GRID = np.linspace(0, 1, 12)


class Decay:
    order = 1

    def __call__(self, parameter):
        times, counts = [0.0], [20]
        while times[-1] < 1 and counts[-1]:
            propensity = parameter["rate"] * 20 * (counts[-1] / 20) ** self.order
            times.append(times[-1] + np.random.exponential(1 / propensity))
            counts.append(counts[-1] - 1)
        return {"t": np.array(times), "count": np.array(counts)}


class PairwiseDecay(Decay):
    order = 2


def distance(x, x_0):
    a, b = (each["count"][np.searchsorted(each["t"], GRID, "right") - 1] for each in (x, x_0))
    return np.abs(a - b).mean()


np.random.seed(4)
observation = Decay()({"rate": 2.5})
prior = pyabc.Distribution(rate=pyabc.RV("uniform", 0.1, 10))
abc = pyabc.ABCSMC([Decay(), PairwiseDecay()], [prior, prior], distance, population_size=400)
abc.new("sqlite:///networks.db", observation)
abc.run(max_nr_populations=5)
