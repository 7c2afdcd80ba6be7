"""A random walk that gives up once its distance passes the threshold."""

import numpy as np
import pyabc

TRAJECTORY = np.cumsum(2 * np.random.default_rng(1).random(25))


class RandomWalk(pyabc.IntegratedModel):
    def integrated_simulate(self, pars, eps):
        position = total = 0
        for target in TRAJECTORY:
            position += pars["step"] * np.random.rand()
            total += abs(position - target)
            if total > eps:
                return pyabc.ModelResult(accepted=False)
        return pyabc.ModelResult(accepted=True, distance=total, sum_stat={"end": position})


prior = pyabc.Distribution(step=pyabc.RV("uniform", 0, 6))
abc = pyabc.ABCSMC(RandomWalk(), prior, pyabc.NoDistance(), 600, eps=pyabc.MedianEpsilon(400))
abc.new("sqlite:///walk.db")
abc.run(max_nr_populations=6)
