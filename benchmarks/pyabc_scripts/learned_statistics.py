"""Summary statistics from a linear regression, with a simulation budget."""

import numpy as np
import pyabc


def model(parameter):
    return {"signal": parameter["x"] + np.random.randn(3), "noise": 3 * np.random.randn(8)}


sumstat = pyabc.PredictorSumstat(pyabc.LinearPredictor(), fit_ixs={2})
prior = pyabc.Distribution(x=pyabc.RV("norm", 0, 5))
abc = pyabc.ABCSMC(model, prior, pyabc.AdaptivePNormDistance(sumstat=sumstat), 400)
abc.new("sqlite://", {"signal": np.ones(3), "noise": np.zeros(8)})
abc.run(max_total_nr_simulations=6000)
