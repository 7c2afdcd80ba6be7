"""A discrete and a continuous parameter, with a population size for each generation."""

import numpy as np
import pyabc

DOMAIN = np.arange(6)


def model(parameter):
    return {"y": np.random.normal([parameter["count"], parameter["shift"]], 0.5)}


prior = pyabc.Distribution(
    count=pyabc.RV("rv_discrete", values=(DOMAIN, np.full(6, 1 / 6))),
    shift=pyabc.RV("uniform", 0, 3),
)
transition = pyabc.AggregatedTransition(
    {
        "count": pyabc.DiscreteJumpTransition(domain=DOMAIN, p_stay=0.7),
        "shift": pyabc.MultivariateNormalTransition(),
    }
)
sizes = pyabc.populationstrategy.ListPopulationSize([200, 250, 300, 400], 200)
abc = pyabc.ABCSMC(model, prior, transitions=transition, population_size=sizes)
abc.new("sqlite://", {"y": np.array([2.2, 1.0])})
abc.run(max_nr_populations=4)
