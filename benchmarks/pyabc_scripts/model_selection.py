"""One simulator under two priors, with a distance that is calibrated on the prior."""

import pyabc
import scipy.stats


def model(parameter):
    return {"y": scipy.stats.norm(parameter.x, 0.6).rvs()}


priors = [pyabc.Distribution(x=pyabc.RV("norm", mean, 0.6)) for mean in (0, 1.2)]
distance = pyabc.PercentileDistance(measures_to_use=["y"])
abc = pyabc.ABCSMC([model, model], priors, distance, population_size=400)
abc.new("sqlite:///selection.db", {"y": 1.0})
print(abc.run(max_nr_populations=4).get_model_probabilities())
