"""A prior on a triangle, as a subclass of DistributionBase."""

import numpy as np
import pyabc


class OrderedPrior(pyabc.DistributionBase):
    def rvs(self):
        low, high = np.sort(np.random.rand(2))
        return pyabc.Parameter(low=low, high=high)

    def pdf(self, x):
        return 2.0 * (0 < x["low"] < x["high"] < 1)


def model(parameter):
    return {"y": np.random.normal([parameter["low"], parameter["high"]], 0.1)}


abc = pyabc.ABCSMC(model, OrderedPrior(), pyabc.PNormDistance(p=2), population_size=800)
abc.new("sqlite://", {"y": np.array([0.5, 0.5])})
abc.run(max_nr_populations=5)
