"""An ODE with a local transition and a threshold multiplier."""

import numpy as np
import pyabc
from scipy.integrate import odeint

TIMES = np.arange(10)


def model(parameter):
    def compute_derivative(x, t):
        flux = parameter["forward"] * x[0] - parameter["backward"] * x[1]
        return -flux, flux

    return {"product": odeint(compute_derivative, [1, 0], TIMES)[:, 1]}


truth = {"forward": 0.1, "backward": 0.2}
abc = pyabc.ABCSMC(
    models=model,
    parameter_priors=pyabc.Distribution({name: pyabc.RV("uniform", 0, 1) for name in truth}),
    distance_function=lambda x, x_0: np.abs(x["product"] - x_0["product"]).sum(),
    population_size=400,
    transitions=pyabc.LocalTransition(k_fraction=0.3),
    eps=pyabc.MedianEpsilon(100, median_multiplier=0.8),
)
abc.new("sqlite:///conversion.db", model(truth), gt_par=truth)
abc.run(minimum_epsilon=0.05, max_nr_populations=5)
